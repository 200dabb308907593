package stream_test

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

func wantHolds(t *testing.T, s *stream.Stream, want ...stream.Hold) {
	t.Helper()
	if got := s.Holds(); !slices.Equal(got, want) {
		t.Errorf("the holds are %+v, want %+v", got, want)
	}
}

func reopen(g *accesstest.Gateway, o stream.Options) *stream.Stream {
	g.CloseStream(o.Name)
	return g.AddStream(o)
}

// eachWay runs a test with a Stream that is reopened for each change, and with one that is reconfigured.
func eachWay(t *testing.T, test func(*testing.T, func(*accesstest.Gateway, stream.Options) *stream.Stream)) {
	t.Run("reopened", func(t *testing.T) { test(t, reopen) })
	t.Run("in place", func(t *testing.T) { test(t, (*accesstest.Gateway).AddStream) })
}

func TestAgeRemovesNothingThatARemovedReaderLacksUntilItIsReleased(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g, _ := behind(t, "wal")
		o := options()
		o.MaxAge = time.Minute
		for range 2 {
			g = g.Restart()
			s := g.AddStream(o)
			send(g, 0, 1)
			time.Sleep(time.Hour)
			if first := s.Shards()[0].Bounds().First; first != 4 {
				t.Fatalf("the first offset is %d", first)
			}
		}
		s := g.Stream("s")
		wantHolds(t, s, stream.Hold{Reader: "up", Records: 8, Backlog: 6})
		if err := s.Release(t.Context(), "up"); err != nil {
			t.Fatal(err)
		}
		g = accesstest.Start(t, accesstest.Options{Dir: g.Cut(0)})
		s = g.AddStream(o)
		time.Sleep(time.Hour)
		wantHolds(t, s)
		c := reopen(g, options("up")).Cursor("up")
		if read, gaps := drain(t, c), c.Gaps(); read != 0 || len(gaps) != 1 || gaps[0].First != 4 || gaps[0].Next != 12 {
			t.Errorf("back after its release, it read %d with gaps %+v", read, gaps)
		}
	})
}

func TestAHoldOutlastsTheStateFile(t *testing.T) {
	g, _ := behind(t, "wal")
	if err := os.Remove(filepath.Join(g.Dir, "state.db")); err != nil {
		t.Fatal(err)
	}
	wantHolds(t, g.Restart().AddStream(options()), stream.Hold{Reader: "up", Records: 10, Backlog: 10})
}

func TestAFullStreamProtectsOnlyTheBacklogThatNoLinkHasSent(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		backlog    int
		other      *stream.Reader
		dropOldest bool
		want       error
	}{
		"a backlog":               {backlog: 3, want: wal.ErrFull},
		"no backlog":              {},
		"under drop_oldest":       {backlog: 3, dropOldest: true},
		"sent by another link":    {backlog: 3, other: &stream.Reader{Name: "other"}},
		"read by a route":         {backlog: 3, other: &stream.Reader{Name: "other", Local: true}, want: wal.ErrFull},
		"passed by a narrow link": {backlog: 3, other: &stream.Reader{Name: "other", Filters: []string{"x"}}, want: wal.ErrFull},
	} {
		t.Run(name, func(t *testing.T) {
			g := accesstest.Start(t, accesstest.Options{})
			g.AddStream(options("up"))
			send(g, 0, c.backlog)
			o := options()
			o.DropOldest = c.dropOldest
			if c.other != nil {
				o.Readers = append(o.Readers, *c.other)
			}
			s := g.AddStream(o)
			err := flood(g, 2, func() {
				if c.other != nil {
					drain(t, s.Cursor("other"))
				}
			})
			if !errors.Is(err, c.want) {
				t.Fatalf("got %v, want %v", err, c.want)
			}
			back := accesstest.Start(t, accesstest.Options{Dir: g.Cut(0)}).AddStream(options("up")).Cursor("up")
			accounted := uint64(drain(t, back))
			for _, gap := range back.Gaps() {
				accounted += gap.Len()
				if gap.Cause != stream.Dropped || c.want != nil {
					t.Errorf("it has the gap %+v", gap)
				}
			}
			if accounted != g.Stats().Published {
				t.Errorf("%d of %d records are read or declared", accounted, g.Stats().Published)
			}
		})
	}
}

func TestARemovedLinkDoesNotLetTheDiskStopPublishers(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	g.Disk.SetSize(6 << 20)
	g.AddStream(options("up"))
	o := options()
	o.MaxBytes = 1 << 30
	reopen(g, o)
	if err := flood(g, 3, func() {}); err != nil {
		t.Error(err)
	}
}

func TestWhatArrivesOnceAReaderHasFinishedIsNoBacklog(t *testing.T) { eachWay(t, testFinished) }

func testFinished(t *testing.T, reopen func(*accesstest.Gateway, stream.Options) *stream.Stream) {
	synctest.Test(t, func(t *testing.T) {
		g := accesstest.Start(t, accesstest.Options{})
		s := g.AddStream(options("up"))
		send(g, 0, 5)
		finished := make(chan struct{})
		go func() { s.Cursor("up").Finish(t.Context()); close(finished) }()
		time.Sleep(time.Second)
		drain(t, s.Cursor("up"))
		send(g, 5, 7)
		<-finished
		wantHolds(t, reopen(g, options()), stream.Hold{Reader: "up", Records: 2})
	})
}

func TestALateRenamedFromEndsTheOldNamesHold(t *testing.T) { eachWay(t, testLateRename) }

func testLateRename(t *testing.T, reopen func(*accesstest.Gateway, stream.Options) *stream.Stream) {
	g, _ := behind(t, "wal")
	g = g.Restart()
	wantHolds(t, g.AddStream(options("hq")), stream.Hold{Reader: "up", Records: 6, Backlog: 6})
	o := options()
	o.Readers = []stream.Reader{{Name: "hq", RenamedFrom: "up"}}
	wantHolds(t, reopen(g, o))
	s := accesstest.Start(t, accesstest.Options{Dir: g.Cut(0)}).AddStream(options("hq"))
	wantHolds(t, s)
	if s.Cursor("hq").Backlog() != 10 {
		t.Errorf("the backlog is %d", s.Cursor("hq").Backlog())
	}
}

func TestAReaderThatOnlyTheStateKnowsAsRemovedHoldsOnlyIfItsBacklogIsThere(t *testing.T) {
	for left, want := range map[uint64][]stream.Hold{4: nil, 7: {{Reader: "up", Records: 6, Backlog: 3}}} {
		g, _ := behind(t, "wal")
		g = g.Restart()
		const key = "cursor/default/s/up/0"
		st := g.Storage()
		st.State.Put(key, binary.LittleEndian.AppendUint64(slices.Clone(st.State.Get(key)), left))
		if err := st.Control.Commit(t.Context(), control.Change{Key: "reader/default/s/up"}); err != nil {
			t.Fatal(err)
		}
		wantHolds(t, g.AddStream(options()), want...)
		wantHolds(t, g.Restart().AddStream(options()), want...)
	}
}

func TestAReaderOfAConfigThatWasNeverAcceptedLeavesNoHold(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	o := g.AddStream(options("up")).Options()
	send(g, 0, 3)
	o.Readers = options("up", "new").Readers
	prepare(t, g, o).Abandon()
	wantHolds(t, g.Restart().AddStream(options()), stream.Hold{Reader: "up", Records: 3, Backlog: 3})
}

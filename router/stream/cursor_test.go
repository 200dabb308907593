package stream_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

// behind returns a stopped Gateway whose reader "up" has read 4 of 10 records.
func behind(t *testing.T, engine string) (*accesstest.Gateway, stream.Options) {
	g := accesstest.Start(t, accesstest.Options{})
	o := options("up")
	o.Engine = engine
	c := g.AddStream(o).Cursor("up")
	send(g, 0, 4)
	drain(t, c)
	for i := 4; i < 10; i++ {
		g.Send("t", accesstest.Padded(fmt.Sprintf("<%d>", i), 2000)) // uncompressed, so that damage can hit just one
	}
	g.Stop()
	return g, o
}

func TestEachOffsetIsReadOrDeclared(t *testing.T) {
	t.Parallel()
	const shard = "wal/default/streams/s"
	for name, c := range map[string]struct {
		engine      string
		harm        func(t *testing.T, dir string)
		read        int
		cause       stream.Cause
		first, next uint64
		logged      string
	}{
		"clean restart": {engine: "wal", harm: func(*testing.T, string) {}, read: 6},
		"state is zeros": {engine: "wal", read: 10, logged: "state file is damaged", harm: func(_ *testing.T, dir string) {
			_ = os.WriteFile(filepath.Join(dir, "state.db"), make([]byte, 32<<10), 0)
		}},
		"state is gone": {engine: "wal", read: 10, logged: "state file is missing", harm: func(_ *testing.T, dir string) {
			_ = os.Remove(filepath.Join(dir, "state.db"))
		}},
		"bad byte": {"wal", func(t *testing.T, dir string) {
			shardtest.Spoil(t, dir, []byte("<6>"), shardtest.Flip)
		}, 5, stream.Damaged, 6, 7, "cause=damaged"},
		"zeroed tail": {"file", func(t *testing.T, dir string) {
			shardtest.Spoil(t, dir, []byte("<8>"), func(rest []byte) { clear(rest) })
		}, 4, stream.Damaged, 8, 10, "missing from the end"},
		"Stream's folder is gone": {"wal", func(_ *testing.T, dir string) {
			_ = os.RemoveAll(filepath.Join(dir, shard))
		}, 0, stream.Missing, 4, 10, "cause=missing"},
		"memory engine": {"memory", func(*testing.T, string) {}, 0, stream.Missing, 4, 10, "cause=missing"},
	} {
		t.Run(name, func(t *testing.T) {
			g, o := behind(t, c.engine)
			c.harm(t, g.Dir)
			g = g.Restart()
			cursor := g.AddStream(o).Cursor("up")
			if read := drain(t, cursor); read != c.read || cursor.Backlog() != 0 || !strings.Contains(g.Log(), c.logged) {
				t.Errorf("read %d, want %d, and the log is\n%s", read, c.read, g.Log())
			}
			gaps := g.Restart().AddStream(o).Cursor("up").Gaps()
			if c.cause == "" && len(gaps) == 0 {
				return
			}
			if len(gaps) != 1 || gaps[0].Cause != c.cause || gaps[0].First != c.first || gaps[0].Next != c.next || gaps[0].Epoch == 0 {
				t.Errorf("gaps are %+v", gaps)
			}
		})
	}
}

func TestRenamedReaderAdoptsProgressAndGaps(t *testing.T) {
	g, o := behind(t, "wal")
	g = g.Restart()
	gap := stream.Gap{Span: wal.Span{Epoch: 1, First: 1, Next: 2}, Cause: stream.SetAside}
	if err := g.AddStream(o).Cursor("up").Declare(t.Context(), gap); err != nil {
		t.Fatal(err)
	}
	o.Readers = []stream.Reader{{Name: "cloud", RenamedFrom: "up"}}
	for range 2 {
		g = g.Restart()
		s := g.AddStream(o)
		if c := s.Cursor("cloud"); c.Backlog() != 6 || len(c.Gaps()) != 1 || len(s.Holds()) != 0 {
			t.Errorf("backlog %d, gaps %v, holds %v", c.Backlog(), c.Gaps(), s.Holds())
		}
	}
}

func TestRemovedReaderIsReportedAndCanReturn(t *testing.T) {
	g, o := behind(t, "wal")
	for start := range 2 {
		g = g.Restart()
		s := g.AddStream(options("new"))
		send(g, 0, 1)
		wantHolds(t, s, stream.Hold{Reader: "up", Records: uint64(7 + start), Backlog: 6})
		if at := s.Cursor("new").Position(0).Offset; at != 0 {
			t.Errorf("start %d: the new reader is at %d", start, at)
		}
	}
	if backlog := g.Restart().AddStream(o).Cursor("up").Backlog(); backlog != 8 {
		t.Errorf("its backlog is %d", backlog)
	}
}

func TestWhatAnotherLinkSendsIsNoLongerARemovedReadersBacklog(t *testing.T) {
	g, _ := behind(t, "wal")
	s := g.Restart().AddStream(options("new"))
	l := s.Shards()[0]
	s.Cursor("new").Advance(0, l.Position(l.Bounds().Next))
	wantHolds(t, s, stream.Hold{Reader: "up", Records: 6})
}

func TestGapsAreCappedWithoutLeavingAnOffsetOut(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	c := g.AddStream(options("up")).Cursor("up")
	for offset := uint64(0); offset < 2100; offset += 2 {
		for range 2 {
			if err := c.Declare(t.Context(), stream.Gap{Span: wal.Span{First: offset, Next: offset + 1}, Cause: stream.SetAside}); err != nil {
				t.Fatal(err)
			}
		}
	}
	gaps := c.Gaps()
	if last := gaps[len(gaps)-1]; len(gaps) != 1024 || !last.Widened || last.First != 2046 || last.Next != 2099 {
		t.Fatalf("%d gaps end with %+v", len(gaps), last)
	}
	grown := gaps[1023]
	grown.Next--
	if c.Forget(t.Context(), gaps[0]) != nil || c.Forget(t.Context(), grown) != nil {
		t.Fatal("forgetting failed")
	}
	if gaps := g.Restart().AddStream(options("up")).Cursor("up").Gaps(); len(gaps) != 1023 || gaps[0].First != 2 {
		t.Errorf("%d gaps start with %+v", len(gaps), gaps[0])
	}
}

func TestPowerCutIsReportedAndACleanStopIsNot(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	if log := accesstest.Start(t, accesstest.Options{Dir: g.Cut(0)}).Log(); !strings.Contains(log, "event=unclean_stop") {
		t.Errorf("after a cut: %s", log)
	}
	if log := g.Log() + g.Restart().Log(); log != "" {
		t.Errorf("after a clean stop: %s", log)
	}
}

func TestVanishedShardIsDeclaredAfterAStartThatDidNotGetToIt(t *testing.T) {
	for _, engine := range []string{"wal", "memory"} {
		g, o := behind(t, engine)
		if err := os.RemoveAll(filepath.Join(g.Dir, "wal/default/streams/s")); err != nil {
			t.Fatal(err)
		}
		g = accesstest.Start(t, accesstest.Options{Dir: g.Restart().Cut(0)})
		c := g.Restart().AddStream(o).Cursor("up")
		drain(t, c)
		if len(c.Gaps()) != 1 || c.Gaps()[0].First != 4 || c.Gaps()[0].Next != 10 {
			t.Errorf("%s: gaps are %+v", engine, c.Gaps())
		}
	}
}

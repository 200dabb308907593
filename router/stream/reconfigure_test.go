package stream_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/replay"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

func prepare(t *testing.T, g *accesstest.Gateway, o stream.Options) namespace.Change {
	t.Helper()
	change, err := g.Streams().Prepare([]stream.Options{o}, namespace.Allowance[stream.Options]{})
	if err != nil {
		t.Fatal(err)
	}
	return change
}

func TestReadersAndConsumersGoOnThroughAChange(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	s := g.AddStream(options("up", "leaving"))
	cursor := s.Cursor("up")
	c := g.Consume(0, func(o feed.Options) (feed.Feed, error) {
		return replay.Read(t.Context(), g.Handle(""), "s", "", feed.Start{}, o)
	})
	g.Send("old", "1")
	drain(t, cursor)

	o := options("up", "new")
	o.Filters, o.MaxBytes, o.MaxAge, o.Index.Keys, o.Engine = []string{"new"}, 2*quota, year, true, "wal"
	if g.AddStream(o) != s || s.Cursor("up") != cursor || s.Cursor("leaving") != nil || s.Index() == nil {
		t.Fatal("it was not changed in place")
	}
	g.Send("old", "2")
	g.Send("new", "3")
	c.Expect("1", "3")
	if up, added := drain(t, cursor), drain(t, s.Cursor("new")); up != 1 || added != 2 {
		t.Errorf("the readers got %d and %d", up, added)
	}
	wantHolds(t, s, stream.Hold{Reader: "leaving", Records: 2})
	o.Index.Keys = false
	g.AddStream(o)
	if s.Index() != nil {
		t.Error("the index stayed")
	}
}

func TestAPreparedChangeExpiresAndTrimsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := accesstest.Start(t, accesstest.Options{})
		s := g.AddStream(options())
		send(g, 0, 3)
		o := s.Options()
		o.MaxAge = time.Minute
		change := prepare(t, g, o)
		time.Sleep(time.Hour)
		if n := len(g.Stored(s)); n != 3 {
			t.Fatalf("%d records are left", n)
		}
		change.Commit()
		if n := len(g.Stored(s)); n != 0 {
			t.Errorf("after the commit, %d records are left", n)
		}
	})
}

func TestFewerShardsKeepWhatArrivedAfterThePrepare(t *testing.T) {
	g, o := accesstest.Start(t, accesstest.Options{}), options("up")
	o.Shards = 4
	s := g.AddStream(o)
	o = s.Options()
	o.Shards = 1
	change := prepare(t, g, o)
	p := router.Publish{Messages: []*router.Message{{Topic: "t"}}, Target: s, Shard: 2}
	if _, err := g.System().Publish(t.Context(), &p); err != nil {
		t.Fatal(err)
	}
	gap := stream.Gap{Span: wal.Span{First: 7, Next: 8}, Cause: stream.Damaged}
	if err := s.Cursor("up").Declare(t.Context(), gap); err != nil {
		t.Fatal(err)
	}
	change.Commit()
	c := g.Stream("s").Cursor("up")
	if shards, read := len(c.Stream().Shards()), drain(t, c); shards != 3 || read != 1 || len(c.Gaps()) != 1 {
		t.Errorf("it has %d Shards, %d records and the gaps %+v", shards, read, c.Gaps())
	}
}

func TestANewEngineGetsWhatArrivedAfterThePrepare(t *testing.T) {
	for _, late := range []int{0, 2} {
		g := accesstest.Start(t, accesstest.Options{})
		s := g.AddStream(options("up"))
		o := s.Options()
		o.Engine = "file"
		change := prepare(t, g, o)
		send(g, 0, late)
		if engine := s.Shards()[0].Engine(); engine != "wal" {
			t.Fatalf("before the commit it is on %s", engine)
		}
		change.Commit()
		g.Until("it has moved", func() bool { return s.Shards()[0].Engine() == "file" })
		if read := drain(t, g.Restart().AddStream(o).Cursor("up")); read != late {
			t.Errorf("read %d of %d", read, late)
		}
	}
}

// What is published at most once waits for its write, with its room reserved.
func TestTheCapHoldsAfterChangesWithWritesUnderWay(t *testing.T) {
	eachWay(t, func(t *testing.T, change func(*accesstest.Gateway, stream.Options) *stream.Stream) {
		synctest.Test(t, func(t *testing.T) {
			g, o := accesstest.Start(t, accesstest.Options{}), options("up")
			g.AddStream(o)
			for range 7 { // just under what would start a round
				if _, err := g.System().Publish(t.Context(), &router.Publish{Messages: []*router.Message{{Topic: "t", Payload: []byte(padding)}}}); err != nil {
					t.Fatal(err)
				}
			}
			o.MaxBytes++
			s := change(g, o)
			if err := flood(g, 2, func() {}); !errors.Is(err, wal.ErrFull) || s.Bytes() > o.MaxBytes {
				t.Errorf("it takes %d bytes of %d (%v)", s.Bytes(), o.MaxBytes, err)
			}
		})
	})
}

func TestWhatIsSetAsideMayBeLargerThanAnyPacket(t *testing.T) {
	g, o := accesstest.Start(t, accesstest.Options{}), options("up")
	o.MaxBytes = 64 << 20
	aside := g.AddStream(o).OpenAside("up")
	if err := aside.Add(t.Context(), "id", "too large", make([]byte, 17<<20)); err != nil || aside.Span().Len() != 1 {
		t.Errorf("%v, and %+v are kept", err, aside.Span())
	}
}

func TestAFullStreamKeepsWhatAReaderThatLeftHadSetAside(t *testing.T) {
	eachWay(t, func(t *testing.T, change func(*accesstest.Gateway, stream.Options) *stream.Stream) {
		g, o := accesstest.Start(t, accesstest.Options{}), options("up")
		o.DropOldest = true
		aside := g.AddStream(o).OpenAside("up")
		for i := range 12 {
			if err := aside.Add(t.Context(), fmt.Sprint(i), "refused", []byte(padding)); err != nil {
				t.Fatal(err)
			}
		}
		o.Readers = options("other").Readers
		change(g, o)
		if err := flood(g, 2, func() {}); err != nil || stream.CountAside(g.Storage(), "default", "s") != 12 {
			t.Errorf("%v, and %d are left", err, stream.CountAside(g.Storage(), "default", "s"))
		}
		losses := g.Storage().Losses.List()
		if len(losses) != 2 || losses[0].Where != "stream s, for other" || losses[0].Cause != loss.NoRoom {
			t.Errorf("the losses are %+v", losses)
		}
	})
}

package stream_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestADropCountsOnlyWhatTheReaderWanted(t *testing.T) {
	g, o := accesstest.Start(t, accesstest.Options{}), options("all")
	o.DropOldest = true
	o.Readers = append(o.Readers, stream.Reader{Name: "few", Filters: []string{"t/0"}}, stream.Reader{Name: "none", Filters: []string{"other"}})
	s := g.AddStream(o)
	if err := flood(g, 2, func() {}); err != nil {
		t.Fatal(err)
	}
	g.Stop()
	gone := s.Shards()[0].Bounds().First
	g.AwaitLosses(fmt.Sprintf("stream s, for all lost no_room %d; stream s, for few lost no_room %d", gone, (gone+6)/7))
}

func TestRollingThatTheConfigAsksForIsNoLoss(t *testing.T) {
	reports := options("up")
	reports.Filters, reports.DropOldest = []string{"$SYS/sluice/heartbeat"}, true
	for topic, o := range map[string]stream.Options{"t": options(), "$SYS/sluice/heartbeat": reports} {
		g := accesstest.Start(t, accesstest.Options{})
		s := g.AddStream(o)
		for range 2 * quota / len(padding) {
			m := &router.Message{Topic: topic, Payload: []byte(padding), QoS: router.AtLeastOnce}
			if err := wal.Await(g.System().Publish(t.Context(), &router.Publish{Messages: []*router.Message{m}})); err != nil {
				t.Fatal(err)
			}
		}
		if first := s.Shards()[0].Bounds().First; first == 0 || g.Losses() != "" {
			t.Errorf("%s: %d rolled, and the losses are %q", topic, first, g.Losses())
		}
	}
}

func TestWhatAnOperatorGivesUpIsCountedAsDiscarded(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	s := g.AddStream(options("up"))
	send(g, 0, 3)
	if err := s.Discard(t.Context()); err != nil {
		t.Fatal(err)
	}
	send(g, 3, 5)
	if err := g.AddStream(options()).Release(t.Context(), "up"); err != nil {
		t.Fatal(err)
	}
	g.AwaitLosses("stream s, for up lost discarded 5")
}

func TestDamageWithNoReaderIsCountedOnceAcrossRestarts(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	for _, next := range []uint64{10, 10, 12} {
		s := g.AddStream(options())
		s.CountDamage(s.Shards()[0], wal.Span{First: 3, Next: next})
		g = g.Restart()
	}
	g.AwaitLosses("stream s lost damaged 9")
}

func TestAClientsStreamCountsWhatItGivesUpThoughTheRemovalFails(t *testing.T) {
	g, o := accesstest.Start(t, accesstest.Options{}), options()
	o.Created = true
	s := g.AddStream(o)
	for range 20 {
		g.Send("t", padding)
	}
	g.Disk.SetSize(shardtest.Usage(g.Dir) + wal.FloorBytes/2)
	g.Disk.FailSyncs("/streams/")
	g.Until("a piece is given up", func() bool { return s.Shards()[0].Bounds().First > 0 })
	g.AwaitLosses(fmt.Sprintf("streams made by clients lost no_room %d", s.Shards()[0].Bounds().First))
	g.Disk.OnSync(nil)
}

func TestAnOverfullStreamCountsWhatItGivesUpThoughTheRemovalFails(t *testing.T) {
	d := onDiskOf(t, 40*mib)
	d.AddStream(tooLarge("a"))
	d.fillUp("a")
	s := d.restart(tooLarge("a"), 0)
	var failed atomic.Bool
	d.Disk.OnSync(func(path string) error {
		if first(s) > 0 && strings.Contains(path, "/streams/") && failed.CompareAndSwap(false, true) {
			return syscall.EIO
		}
		return nil
	})
	for first(s) == 0 {
		_ = d.fill("a", len(padding))
	}
	s = d.restart(tooLarge("a"), 0)
	if want := fmt.Sprint("stream a lost no_room ", first(s)); !slices.Contains(strings.Split(d.Losses(), "; "), want) {
		t.Errorf("the losses are %q, want %q", d.Losses(), want)
	}
}

func TestADiscardThatFailsBetweenEpochsSendsNothingThatItCounted(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	g.AddStream(options("up"))
	send(g, 0, 3)
	g = g.Restart()
	s := g.AddStream(options("up"))
	send(g, 3, 5)
	g.Disk.OnSync(func(string) error {
		if len(s.Cursor("up").Gaps()) > 0 {
			return syscall.EIO
		}
		return nil
	})
	if s.Discard(t.Context()) == nil {
		t.Fatal("the second gap was declared without a sync")
	}
	g.Disk.OnSync(nil)
	g = g.Restart()
	if sent := drain(t, g.AddStream(options("up")).Cursor("up")); sent != 2 {
		t.Errorf("%d were sent", sent)
	}
	g.AwaitLosses("stream s, for up lost discarded 3")
}

func setAside(t *testing.T, a *stream.Aside, records int) {
	t.Helper()
	for i := range records {
		if err := a.Add(t.Context(), fmt.Sprint(i), "refused", []byte("x")); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAReleaseThatFailsCountsWhatWasSetAsideOnce(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	setAside(t, g.AddStream(options("up")).OpenAside("up"), 4)
	s := g.AddStream(options())
	g.Disk.FailSyncs("")
	if s.Release(t.Context(), "up") == nil {
		t.Fatal("released without a sync")
	}
	g.Disk.OnSync(nil)
	g.Until("it is released", func() bool { return s.Release(t.Context(), "up") == nil })
	g.Restart().AwaitLosses("stream s, for up lost discarded 4")
}

func TestADeleteThatFailsDoesNotCountWhatIsStillSetAside(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	s := g.AddStream(options("a", "b"))
	setAside(t, s.OpenAside("a"), 4)
	setAside(t, s.OpenAside("b"), 4)
	send(g, 0, 5)
	g.CloseStream("s")
	g.Disk.OnSync(func(string) error {
		if stream.CountAside(g.Storage(), "default", "s") < 8 {
			return syscall.EIO
		}
		return nil
	})
	gone, err := g.Streams().Delete(t.Context(), "s")
	g.Disk.OnSync(nil)
	if left := stream.CountAside(g.Restart().Storage(), "default", "s"); err == nil || gone+left != 13 {
		t.Errorf("of 13, %d are counted and %d kept: %v", gone, left, err)
	}
}

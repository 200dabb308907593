package stream_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
)

// A reload waits for the publishes under way and closes Streams, while it holds back every publisher.
func TestNeitherRollingNorClosingWaitsForADatabase(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const slowRead = 4 * time.Second
		var reads atomic.Int32
		engines := accesstest.Remote(func() { reads.Add(1); time.Sleep(slowRead) })
		g, o := accesstest.Start(t, accesstest.Options{Engines: engines}), options()
		o.Engine, o.Shards, o.MaxAge = "remote", 3, time.Hour
		s := g.AddStream(o)
		if err := flood(g, 2, func() {}); err != nil || reads.Load() > 0 {
			t.Errorf("publishers read %d times (%v)", reads.Load(), err)
		}
		for shard, l := range s.Shards() {
			if b := l.Bounds(); b.Bytes < quota/8 {
				t.Errorf("Shard %d is left with %+v", shard, b)
			}
		}

		for reads.Store(0); reads.Load() == 0; {
			time.Sleep(time.Second)
		}
		began := time.Now()
		g.CloseStream(o.Name)
		if time.Since(began) > 0 {
			t.Errorf("closing took %v", time.Since(began))
		}
		time.Sleep(slowRead)

		s = g.AddStream(o)
		time.Sleep(2 * time.Hour)
		if b := s.Shards()[2].Bounds(); b.First < b.Next {
			t.Errorf("after max_age, it has %+v", b)
		}
	})
}

// Moving it would wait for the new engine, which may be down, while every publisher is held back.
func TestARecordThatAwaitsItsSyncCountsAgainstAnEditedEngine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, o := accesstest.Start(t, accesstest.Options{Engines: accesstest.Remote(func() {})}), options()
		o = g.AddStream(o).Options()
		if _, err := g.System().Publish(t.Context(), &router.Publish{Messages: []*router.Message{{Topic: "t"}}}); err != nil {
			t.Fatal(err)
		}
		if g.Storage().CheckEngine(o.Owner(), "remote") == nil {
			t.Error("the Stream was taken for empty")
		}
	})
}

package router_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/stream"
)

// holdOnePublish keeps a publish to "slow" under way, as a wait for room does. Finish lets it end, and gives its outcome.
func holdOnePublish(t *testing.T, g *accesstest.Gateway) (finish func() error) {
	slow, outcome := &slowStager{letGo: make(chan struct{})}, make(chan error)
	if _, err := g.Router().Bind(slow, "slow", nil); err != nil {
		t.Fatal(err)
	}
	go func() { outcome <- g.Try(&router.Message{Topic: "slow"}) }()
	synctest.Wait()
	return func() error {
		close(slow.letGo)
		return <-outcome
	}
}

func TestDeletingAQueueNeitherWaitsForAPublishNorRefusesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := accesstest.Start(t, accesstest.Options{})
		g.AllowCreated(1)
		s := g.AddStream(stream.Options{Name: "s", Filters: []string{"#"}})
		if _, err := queue.Create(t.Context(), g.Queues(), "q", queue.Terms{}, "slow"); err != nil {
			t.Fatal(err)
		}
		finish := holdOnePublish(t, g)
		if _, err := g.Queues().Delete(t.Context(), "q"); err != nil {
			t.Fatal(err)
		}
		g.Send("other", "")
		if err := finish(); err != nil || len(g.Stored(s)) != 2 {
			t.Errorf("got %v, and the Stream has %d records", err, len(g.Stored(s)))
		}
	})
}

func TestHoldKeepsOthersWaitingOnlyOnceAPublishThatWaitsHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := accesstest.Start(t, accesstest.Options{})
		other := g.AddNamespace("other")
		finish := holdOnePublish(t, g)
		held := make(chan func())
		go func() { held <- other.Router().Hold(g.Router()) }()
		synctest.Wait()

		began := time.Now()
		g.Send("a", "")
		other.Send("a", "")
		if waited := time.Since(began); waited > 50*time.Millisecond {
			t.Errorf("other publishers waited for %s", waited)
		}
		time.Sleep(time.Minute)
		select {
		case <-held:
			t.Fatal("Hold returned while a publish was under way")
		default:
		}

		if err := finish(); err != nil {
			t.Fatal(err)
		}
		release, sent := <-held, make(chan error, 1)
		go func() { sent <- g.Try(&router.Message{Topic: "a"}) }()
		time.Sleep(time.Minute)
		if len(sent) > 0 {
			t.Error("a publish passed the Hold")
		}
		release()
		if err := <-sent; err != nil {
			t.Error(err)
		}
	})
}

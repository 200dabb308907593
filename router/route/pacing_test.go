package route

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal/pace"
)

func pacedBubble(t *testing.T, o Options, test func(r *rig)) {
	synctest.Test(t, func(t *testing.T) { test(openOn(t, accesstest.Options{Pacing: time.Second}, o)) })
}

func (r *rig) sendPatiently(count int) {
	p := router.Publish{Pace: pace.Patient}
	for i := range count {
		p.Messages = append(p.Messages, &router.Message{Topic: "in/a", Payload: []byte(strconv.Itoa(i)), QoS: router.AtLeastOnce})
	}
	if _, err := r.Trusted().Publish(r.t.Context(), &p); err != nil {
		r.t.Fatal(err)
	}
}

func TestARouteThatHasCaughtUpAddsNoCommits(t *testing.T) {
	pacedBubble(t, Options{FromStream: "in"}, func(r *rig) {
		store := r.Storage().Store
		before := store.Stats().Rounds
		for range 200 {
			r.sendPatiently(1)
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(2 * time.Second)
		if sent, rounds := len(r.payloads(r.out)), store.Stats().Rounds-before; sent != 200 || rounds > 25 {
			t.Errorf("it sent %d in %d commits", sent, rounds)
		}
	})
}

func TestARouteThatIsBehindDoesNotWaitForTheBudget(t *testing.T) {
	for name, c := range map[string]struct {
		options Options
		count   int
	}{"a Stream": {Options{FromStream: "in"}, 8 * commitCount}, "a Queue that deals one at a time": {Options{FromQueue: "in"}, 20}} {
		t.Run(name, func(t *testing.T) {
			pacedBubble(t, c.options, func(r *rig) {
				r.sendPatiently(c.count)
				time.Sleep(2 * time.Second)
				if sent := len(r.payloads(r.out)); sent != c.count {
					t.Errorf("it sent %d of %d", sent, c.count)
				}
				r.WantForcedBy(pace.Who{Name: "route r", Namespace: "default"})
			})
		})
	}
}

func TestClosingARouteDoesNotWaitForTheBudget(t *testing.T) {
	pacedBubble(t, Options{FromStream: "in"}, func(r *rig) {
		r.send("in/a", "1")
		synctest.Wait()
		began := time.Now()
		r.route.Close()
		if took := time.Since(began); took > 0 {
			t.Errorf("it took %v", took)
		}
		r.sent("1")
	})
}

func TestARouteThatFallsBehindWhileItWaitsStopsWaiting(t *testing.T) {
	pacedBubble(t, Options{FromStream: "in"}, func(r *rig) {
		time.Sleep(2 * time.Second)
		store := r.Storage().Store
		synced := make(chan struct{})
		r.Disk.OnSync(func(string) error { <-synced; return nil })
		for range 2 { // the second round is taken as the first ends
			r.sendPatiently(1)
			go func() { _ = store.Flush() }()
			synctest.Wait()
		}
		for stream.Kind.In(r.Namespace).Get("in").Shards()[0].Bounds().Next == 0 {
			synced <- struct{}{}
			synctest.Wait()
		}
		close(synced)
		time.Sleep(100 * time.Millisecond)
		if len(r.payloads(r.out)) == 0 {
			t.Error("it waits for the budget with more to read")
		}
	})
}

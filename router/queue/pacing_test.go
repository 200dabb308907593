package queue_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/queue"
)

func TestDeadLettersWaitForTheBudgetUnlessTheyHoldOthersUp(t *testing.T) {
	for maxInFlight, wantForced := range map[int]uint64{10: 0, 1: 1} {
		synctest.Test(t, func(t *testing.T) {
			g := accesstest.Start(t, accesstest.Options{Pacing: time.Second})
			jobs := g.AddQueue(queue.Options{Name: "jobs", Filters: []string{"jobs/#"}, DeadLetter: "dead", MaxInFlight: maxInFlight})
			r := &rig{g, t, jobs, g.AddQueue(queue.Options{Name: "dead"})}
			r.put("first", "a", "b")
			c, store := r.consume("jobs", 1), g.Storage().Store
			c.Answer(c.Expect("first"), feed.Reject) // whose count is saved at once
			time.Sleep(5 * time.Second)
			began, before := time.Now(), store.ForcedCommits().Commits
			c.Answer(c.Expect("a"), feed.Reject)
			c.Answer(c.Expect("b"), feed.Ack)
			if took := time.Since(began); took > 200*time.Millisecond {
				t.Errorf("the next message came after %v", took)
			}
			time.Sleep(2 * time.Second)
			r.holds(r.dead, "first", "a")
			r.holds(r.jobs)
			if forced := store.ForcedCommits().Commits - before; forced != wantForced {
				t.Errorf("with max_in_flight %d it forced %d commits", maxInFlight, forced)
			}
		})
	}
}

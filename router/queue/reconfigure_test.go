package queue_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/queue"
)

func (r *rig) reconfigure(edit func(*queue.Options)) *queue.Queue {
	o := r.jobs.Options()
	edit(&o)
	return r.AddQueue(o)
}

func TestAConsumerKeepsItsDeliveriesThroughAChangeOfFiltersAndLimits(t *testing.T) {
	r := start(t, queue.Options{MaxInFlight: 1})
	r.put("a", "b")
	c := r.consume("jobs", 5)
	first := c.Expect("a")
	c.ExpectNothing()
	r.reconfigure(func(o *queue.Options) { o.Filters, o.MaxInFlight, o.MaxBytes = []string{"new"}, 5, 8<<20 })
	r.put("c")
	r.Send("new", "d")
	c.Expect("b", "d")
	c.Answer(first, feed.Ack)
	if s := r.jobs.Stats(); s.Acked != 1 || s.Redelivered != 0 {
		t.Errorf("%+v", s)
	}
}

func TestANewMaxAgeAppliesToMessagesThatAreOpenAlready(t *testing.T) {
	for name, c := range map[string]struct {
		from, to time.Duration
		want     []string
	}{"longer": {time.Minute, 2 * time.Hour, []string{"a"}}, "none": {time.Minute, 0, []string{"a"}}, "shorter": {0, time.Minute, nil}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := start(t, queue.Options{MaxAge: c.from})
				r.put("a")
				consumer := r.consume("jobs", 1)
				consumer.Expect("a")
				consumer.Close()
				r.reconfigure(func(o *queue.Options) { o.MaxAge = c.to })
				time.Sleep(2 * time.Minute)
				r.holds(r.jobs, c.want...)
			})
		})
	}
}

func TestALowerDeliveryLimitAppliesToMessagesThatWait(t *testing.T) {
	r := start(t, queue.Options{DeadLetter: "dead"})
	r.put("a")
	c := r.consume("jobs", 1)
	c.Expect("a")
	c.Close()
	r.reconfigure(func(o *queue.Options) { o.MaxDeliveries = 1 })
	r.holds(r.dead, "a")
}

func TestDeadLettersThatWaitAreGivenUpWithTheirQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, queue.Options{DeadLetter: "dead"})
		r.CloseQueue("dead")
		r.put("a")
		c := r.consume("jobs", 1)
		c.Answer(c.Expect("a"), feed.Reject)
		r.Until("it is held up", func() bool { return r.jobs.Stats().Err != nil })
		r.reconfigure(func(o *queue.Options) { o.DeadLetter = "" })
		r.Until("it is given up", func() bool { s := r.jobs.Stats(); return s.Undeliverable == 1 && s.Messages == 0 && s.Err == nil })
	})
}

func TestAReopenedQueueHasWhatHappenedAfterThePrepare(t *testing.T) {
	r := start(t, queue.Options{})
	r.put("a", "b")
	o := r.jobs.Options()
	o.OrderByKey = true
	change, err := r.Queues().Prepare([]queue.Options{o}, namespace.Allowance[queue.Options]{})
	if err == nil {
		err = queue.AddRule(t.Context(), r.Queues(), "jobs", queue.Rule{Label: "l", Pattern: "bound"}, 1)
	}
	if err != nil {
		t.Fatal(err)
	}
	c := r.consume("jobs", 1)
	c.Answer(c.Expect("a"), feed.Ack)
	change.Commit()
	if _, err := c.Await(); !errors.Is(err, feed.ErrEnded) {
		t.Errorf("the consumer got %v", err)
	}
	r.Send("bound", "c")
	r.holds(r.Queues().Get("jobs"), "b", "c")
}

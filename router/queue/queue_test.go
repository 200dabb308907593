package queue_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/wal"
)

// A rig has the Queue "jobs" on jobs/#, and the Queue "dead" with no filter.
type rig struct {
	*accesstest.Gateway
	t          *testing.T
	jobs, dead *queue.Queue
}

func start(t *testing.T, o queue.Options) *rig { return startIn(t, "", o) }

func startIn(t *testing.T, dir string, o queue.Options) *rig {
	g := accesstest.Start(t, accesstest.Options{Dir: dir})
	o.Name, o.Filters = "jobs", []string{"jobs/#"}
	return &rig{g, t, g.AddQueue(o), g.AddQueue(queue.Options{Name: "dead"})}
}

func (r *rig) restart() *rig {
	r.Stop()
	return startIn(r.t, r.Dir, r.jobs.Options())
}

// put sends each payload with its first letter as the Topic's last level, and so as its key.
func (r *rig) put(payloads ...string) {
	r.t.Helper()
	if err := r.try(payloads...); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) try(payloads ...string) error {
	var messages []*router.Message
	for _, p := range payloads {
		messages = append(messages, &router.Message{Topic: "jobs/" + p[:1], Payload: []byte(p)})
	}
	return r.Try(messages...)
}

func (r *rig) consume(name string, prefetch int) *accesstest.Consumer {
	return r.Consume(prefetch, func(o feed.Options) (feed.Feed, error) {
		return queue.Consume(r.t.Context(), r.Handle(""), name, "", o)
	})
}

func (r *rig) peek(q *queue.Queue) (payloads []string) {
	r.t.Helper()
	if err := q.Peek(func(d *feed.Delivery) bool { payloads = append(payloads, string(d.Message.Payload)); return true }); err != nil {
		r.t.Fatal(err)
	}
	return payloads
}

func (r *rig) holds(q *queue.Queue, want ...string) {
	r.t.Helper()
	r.Until(fmt.Sprintf("%s counts %d", q.Options().Name, len(want)), func() bool { return q.Stats().Messages == uint64(len(want)) })
	if got := r.peek(q); !slices.Equal(got, want) {
		r.t.Fatalf("%s holds %.20q, want %.20q", q.Options().Name, got, want)
	}
}

// bulky gives numbered payloads that take 4 KiB on flash.
func bulky(key string, from, count int) (payloads []string) {
	for i := range count {
		payloads = append(payloads, accesstest.Padded(fmt.Sprintf("%s%-9d", key, from+i), 4096))
	}
	return payloads
}

func TestMessageStaysUntilItIsAcked(t *testing.T) {
	for _, engine := range []string{"wal", "file"} {
		r := start(t, queue.Options{Engine: engine})
		r.put("a", "b", "c", "d")
		c := r.consume("jobs", 2)
		c.Expect("a")
		b := c.Expect("b")
		c.ExpectNothing()
		c.Answer(b, feed.Ack)
		c.Expect("c")
		if s := r.jobs.Stats(); s.Messages != 3 || s.InFlight != 2 || s.Acked != 1 || s.Consumers != 1 {
			t.Errorf("%+v", s)
		}
		r = r.restart()
		r.holds(r.jobs, "a", "c", "d")
		c = r.consume("jobs", 0)
		if d := c.Expect("a"); d.Attempt != 2 || d.Message.Topic != "jobs/a" {
			t.Errorf("%+v", d)
		}
		c.Expect("c", "d")
		r = r.restart()
		r.holds(r.jobs)
	}
}

func TestNothingIsDeliveredBeforeItsSync(t *testing.T) {
	r := start(t, queue.Options{})
	c := r.consume("jobs", 1)
	r.Disk.OnSync(func(string) error { return errors.New("worn out") })
	if r.try("a") == nil {
		t.Fatal("acked without a sync")
	}
	c.ExpectNothing()
	r.Disk.OnSync(nil)
	r.Until("the disk is back", func() bool { return r.try("b") == nil })
	c.Expect("b")
}

func TestConsumersTakeTurns(t *testing.T) {
	r := start(t, queue.Options{})
	one, two := r.consume("jobs", 10), r.consume("jobs", 10)
	r.put("a", "b", "c", "d")
	one.Expect("a", "c")
	two.Expect("b", "d")
}

func TestLeastInFlightSparesTheBusyConsumer(t *testing.T) {
	r := start(t, queue.Options{LeastInFlight: true})
	slow, quick := r.consume("jobs", 10), r.consume("jobs", 10)
	r.put("a")
	slow.Expect("a")
	for _, p := range []string{"b", "c", "d"} {
		r.put(p)
		quick.Answer(quick.Expect(p), feed.Ack)
	}
	slow.ExpectNothing()
}

func TestNackAndCloseRedeliverToAnother(t *testing.T) {
	r := start(t, queue.Options{})
	one, two := r.consume("jobs", 10), r.consume("jobs", 10)
	r.put("a", "b")
	two.Expect("b")
	one.Answer(one.Expect("a"), feed.Nack)
	if d := two.Expect("a"); d.Attempt != 2 {
		t.Errorf("attempt %d", d.Attempt)
	}
	two.Close()
	got := []string{string(one.Take().Message.Payload), string(one.Take().Message.Payload)}
	slices.Sort(got)
	if !slices.Equal(got, []string{"a", "b"}) || r.jobs.Stats().Redelivered != 3 {
		t.Errorf("%q, %+v", got, r.jobs.Stats())
	}
}

func TestConsumerThatStopsAskingHoldsNothingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, queue.Options{})
		r.consume("jobs", 10)
		c := r.consume("jobs", 10)
		r.put("a", "b")
		if d := c.Expect("b", "a"); d.Attempt != 1 {
			t.Errorf("attempt %d", d.Attempt)
		}
	})
}

func TestConsumerThatIsLateToAskStillGetsTheOldestFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, queue.Options{})
		c := r.consume("jobs", 10)
		r.put("a")
		time.Sleep(1900 * time.Millisecond)
		r.put("b")
		time.Sleep(1500 * time.Millisecond) // it is now too late for the first, but not for the second
		c.Expect("a", "b")
	})
}

func TestAckTimeoutRedeliversAndALateAckStillCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, queue.Options{AckTimeout: 10 * time.Second})
		r.put("a")
		c := r.consume("jobs", 1)
		first, began := c.Expect("a"), time.Now()
		c.Expect("a")
		if took := time.Since(began); took < 10*time.Second || took > 11*time.Second {
			t.Errorf("redelivered after %v", took)
		}
		if err := c.Settle(first.Receipt, feed.Nack); !errors.Is(err, feed.ErrReceipt) {
			t.Errorf("a late nack: %v", err)
		}
		c.Answer(first, feed.Ack)
		r.holds(r.jobs)
	})
}

func TestDeadLettersSayWhyAndCanBeRequeued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, queue.Options{MaxDeliveries: 2, MaxAge: time.Minute, DeadLetter: "dead"})
		r.put("a", "b")
		c := r.consume("jobs", 1)
		c.Answer(c.Expect("a"), feed.Nack)
		c.Answer(c.Expect("a"), feed.Nack)
		c.Answer(c.Expect("b"), feed.Reject)
		c.Close()
		r.put("c")
		time.Sleep(62 * time.Second)
		r.holds(r.dead, "a", "b", "c")

		c = r.consume("dead", 3)
		for _, want := range []string{"delivery_limit jobs 2", "rejected jobs 1", "expired jobs 0"} {
			var got []string
			for _, h := range c.Take().Message.Headers {
				got = append(got, h.Value)
			}
			if strings.Join(got, " ") != want {
				t.Errorf("headers %q, want %s", got, want)
			}
		}
		if n, err := r.dead.Requeue(t.Context()); n != 0 || err != nil {
			t.Errorf("took %d from a consumer: %v", n, err)
		}
		c.Close()
		if n, err := r.dead.Requeue(t.Context()); n != 3 || err != nil {
			t.Errorf("requeued %d: %v", n, err)
		}
		r.holds(r.dead)
		if d := r.consume("jobs", 3).Expect("a", "b", "c"); d.Attempt != 1 || len(d.Message.Headers) > 0 || d.Message.Topic != "jobs/c" {
			t.Errorf("%+v", d)
		}
	})
}

func TestRequeueGoesBeyondTheWindowAndLosesNothingToAFullQueue(t *testing.T) {
	t.Parallel()
	r := start(t, queue.Options{MaxBytes: 4 << 20, DeadLetter: "dead"})
	c := r.consume("jobs", 100)
	const count = 1500
	for from := 0; from < count; from += 100 {
		r.put(bulky("a", from, 100)...)
		for range 100 {
			c.Answer(c.Take(), feed.Reject)
		}
		r.holds(r.jobs) // or dead letters that have yet to move could fill it
	}
	c.Close()
	var got []string
	for refusals := 0; len(got) < count; refusals++ {
		n, err := r.dead.Requeue(t.Context())
		if n == 0 || refusals == 0 && !errors.Is(err, wal.ErrFull) {
			t.Fatalf("requeued %d: %v", n, err)
		}
		c = r.consume("jobs", 0)
		for range n {
			got = append(got, string(c.Take().Message.Payload))
		}
		c.Close()
	}
	if !slices.Equal(got, bulky("a", 0, count)) {
		t.Error("the requeued Messages are not those that were rejected, in order")
	}
	r.holds(r.dead)
}

func TestDeadLettersWaitForTheirQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, queue.Options{DeadLetter: "dead"})
		r.CloseQueue("dead")
		r.put("a")
		c := r.consume("jobs", 1)
		c.Answer(c.Expect("a"), feed.Reject)
		r.Until("it is held up", func() bool { return r.jobs.Stats().Err != nil })
		r = r.restart()
		r.holds(r.dead, "a")
		r.holds(r.jobs)
	})
}

func TestLossesAreCountedAndLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, queue.Options{MaxDeliveries: 1})
		if err := r.Try(&router.Message{Topic: "jobs/a", Expires: r.Storage().Clock.Now() + 1e6}); err != nil {
			t.Fatal(err)
		}
		r.put("b")
		time.Sleep(3 * time.Second)
		c := r.consume("jobs", 1)
		c.Answer(c.Expect("b"), feed.Nack)
		r.holds(r.jobs)
		r.Stop()
		if got := r.jobs.Stats().Losses; got != (queue.Losses{Expired: 1, Undeliverable: 1}) ||
			!strings.Contains(r.Log(), "expired=1") || !strings.Contains(r.Log(), "undeliverable=1") {
			t.Errorf("%+v\n%s", got, r.Log())
		}
	})
}

func TestOrderByKeyHoldsAKeyBackAndNoOther(t *testing.T) {
	r := start(t, queue.Options{OrderByKey: true})
	r.put("a1", "a2", "b1", "a3")
	c := r.consume("jobs", 10)
	a := c.Expect("a1")
	c.Answer(c.Expect("b1"), feed.Ack)
	c.ExpectNothing()
	c.Answer(a, feed.Nack)
	c.Expect("a1")
	r = r.restart()
	c = r.consume("jobs", 10)
	for _, want := range []string{"a1", "a2", "a3"} {
		d := c.Expect(want)
		c.ExpectNothing()
		c.Answer(d, feed.Ack)
	}
}

func TestLastValueReplacesWhatWaits(t *testing.T) {
	r := start(t, queue.Options{LastValue: true})
	r.put("a1", "b1", "a2")
	r = r.restart()
	r.holds(r.jobs, "b1", "a2")
	c := r.consume("jobs", 1)
	b := c.Expect("b1")
	r.put("b2", "a3")
	r.holds(r.jobs, "b1", "b2", "a3")
	c.Answer(b, feed.Nack)
	c.Answer(c.Expect("b2"), feed.Ack)
	c.Answer(c.Expect("a3"), feed.Ack)
	r.holds(r.jobs)
}

func TestLastValueQueueWithNoConsumerNeverFills(t *testing.T) {
	t.Parallel()
	r := start(t, queue.Options{LastValue: true, MaxBytes: 4 << 20})
	r.put("rare")
	for from := 0; from < 3000; from += 50 {
		r.put(bulky("a", from, 50)...)
	}
	r = r.restart()
	r.Until("it has two", func() bool { return r.jobs.Stats().Messages == 2 })
	got := r.peek(r.jobs)
	slices.Sort(got)
	if !slices.Equal(got, append(bulky("a", 2999, 1), "rare")) {
		t.Errorf("%.10q", got)
	}
}

func TestFullQueueRefusesUntilItIsConsumed(t *testing.T) {
	r := start(t, queue.Options{MaxBytes: 4 << 20})
	var err error
	var sent int
	for ; err == nil; sent += 10 {
		err = r.try(bulky("a", sent, 10)...)
	}
	sent -= 10
	if s := r.jobs.Stats(); !errors.Is(err, wal.ErrFull) || s.Bytes > 4<<20 || sent < 800 {
		t.Fatalf("after %d: %v, %+v", sent, err, s)
	}
	r.consume("jobs", 0).Expect(bulky("a", 0, sent)...)
	r.put(bulky("a", 0, 100)...)
}

func TestDropOldestCountsWhatItDrops(t *testing.T) {
	r := start(t, queue.Options{MaxBytes: 4 << 20, DropOldest: true})
	for from := 0; from < 2000; from += 50 {
		r.put(bulky("a", from, 50)...)
	}
	s := r.jobs.Stats()
	if s.Dropped == 0 || s.Bytes > 4<<20 {
		t.Fatalf("%+v", s)
	}
	r.holds(r.jobs, bulky("a", int(s.Dropped), 2000-int(s.Dropped))...)
}

// churn passes 12 MiB through the Queue.
func (r *rig) churn(c *accesstest.Consumer) {
	for from := 0; from < 3000; from += 50 {
		payloads := bulky("a", from, 50)
		r.put(payloads...)
		for _, p := range payloads {
			c.Answer(c.Expect(p), feed.Ack)
		}
	}
}

func TestStuckMessageDoesNotPinTheDisk(t *testing.T) {
	t.Parallel()
	for _, maxBytes := range []int64{4 << 20, 32 << 20} {
		r := start(t, queue.Options{MaxBytes: maxBytes})
		r.put("stuck")
		c := r.consume("jobs", 10)
		c.Expect("stuck")
		r.churn(c)
		r.Until("the space is back", func() bool { return r.jobs.Stats().Bytes < maxBytes/4 })
		r = r.restart()
		r.holds(r.jobs, "stuck")
		if d := r.consume("jobs", 1).Expect("stuck"); d.Offset != 0 || d.Attempt != 2 {
			t.Errorf("%+v", d)
		}
	}
}

func TestPurgeLeavesOnlyWhatIsWithConsumers(t *testing.T) {
	r := start(t, queue.Options{MaxBytes: 4 << 20})
	r.put("held")
	r.put(bulky("a", 0, 200)...)
	r.consume("jobs", 1).Expect("held")
	if n, err := r.jobs.Purge(); n != 200 || err != nil {
		t.Fatalf("purged %d: %v", n, err)
	}
	r.put("later")
	r = startIn(t, r.Cut(1), r.jobs.Options())
	r.consume("jobs", 5).Expect("held", "later")
}

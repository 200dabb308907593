package queue_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/wal"
)

func startRemote(t *testing.T, o queue.Options, beforeRead func()) *rig {
	g := accesstest.Start(t, accesstest.Options{Engines: accesstest.Remote(beforeRead), FullWait: time.Minute})
	o.Name, o.Filters, o.Engine = "jobs", []string{"jobs/#"}, "remote"
	return &rig{g, t, g.AddQueue(o), g.AddQueue(queue.Options{Name: "dead", Engine: "remote"})}
}

// Status asks every Queue, a connection serves many, and a reload closes one while it holds back every publisher.
func TestASilentDatabaseHoldsUpOnlyTheReadsThatNeedIt(t *testing.T) {
	var silent atomic.Bool
	var waiting atomic.Int32
	answer := make(chan struct{})
	defer close(answer)
	r := startRemote(t, queue.Options{}, func() {
		if silent.Load() {
			waiting.Add(1)
			<-answer
		}
	})
	r.put("a")
	c := r.consume("jobs", 2)
	a := c.Expect("a")
	silent.Store(true)
	r.put("b")
	r.Until("it reads", func() bool { return waiting.Load() > 0 })

	var others sync.WaitGroup
	var done atomic.Bool
	others.Go(func() { _ = r.jobs.Peek(func(*feed.Delivery) bool { return true }) })
	go func() {
		defer done.Store(true)
		if ok, err := c.Next(new(feed.Delivery)); ok || err != nil {
			t.Errorf("Next gave %v, %v", ok, err)
		}
		if err := c.Settle(a.Receipt, feed.Ack); err != nil {
			t.Error(err)
		}
		if s := r.jobs.Stats(); s.Messages != 1 || s.Err != nil {
			t.Errorf("%+v", s)
		}
		r.Stop()
		others.Wait()
	}()
	r.Until("all the rest is done", done.Load)
}

// slowly has others come upon a read while it is under way.
func slowly() { time.Sleep(8 * time.Millisecond) }

func TestAQueueDoesAllItsWorkOnASlowDatabase(t *testing.T) {
	for _, lastValue := range []bool{false, true} {
		r := startRemote(t, queue.Options{DeadLetter: "dead", LastValue: lastValue}, slowly)
		var all []string
		for _, key := range "abcdefghijkl" {
			all = append(all, bulky(string(key), 0, 1)...)
		}
		r.put(all...)
		r.holds(r.jobs, all...)

		poller, err := r.jobs.Join(feed.Options{Prefetch: 100}, queue.Poller)
		if err != nil {
			t.Fatal(err)
		}
		for _, want := range all {
			var d feed.Delivery
			if ok, err := poller.Fetch(&d); !ok || err != nil || string(d.Message.Payload) != want {
				t.Fatalf("fetched %.9q (%v, %v), want %.9q", d.Message.Payload, ok, err, want)
			}
		}
		r.holds(r.jobs, all...)
		poller.Close()

		c := r.consume("jobs", 100)
		for _, want := range all {
			c.Answer(c.Expect(want), feed.Reject)
		}
		r.holds(r.dead, all...)
		r.holds(r.jobs)
		c.Close()

		if moved, err := r.dead.Requeue(t.Context()); moved != uint64(len(all)) || err != nil {
			t.Fatalf("requeued %d (%v)", moved, err)
		}
		r.holds(r.jobs, all...)
	}
}

func TestAFullQueueOnASlowDatabaseDropsItsOldest(t *testing.T) {
	r := startRemote(t, queue.Options{MaxBytes: 256 << 10, DropOldest: true}, slowly)
	all := bulky("a", 0, 100)
	for some := range slices.Chunk(all, 5) {
		r.put(some...)
	}
	dropped := r.jobs.Stats().Dropped
	if dropped == 0 {
		t.Fatal("it never filled")
	}
	r.holds(r.jobs, all[dropped:]...)
}

var errTimeout = errors.New("the database timed out")

// failing is an engine whose reads all fail, slowly.
type failing struct{ wal.Engine }

type failingShard struct {
	wal.Shard
	wal.Remote
}

func (e failing) Open(name string) (wal.Shard, wal.Tail, error) {
	s, tail, err := e.Engine.Open(name)
	return failingShard{s, s.(wal.Remote)}, tail, err
}

func (failingShard) Fetch(context.Context, uint64, *wal.Page) error { slowly(); return errTimeout }

// The Queue's own goroutine asks for the same page, and may be the one that is told.
func TestAFailedReadEndsEveryWaitForIt(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{Engines: []wal.Engine{failing{accesstest.Remote(slowly)[0]}}})
	r := &rig{Gateway: g, t: t, jobs: g.AddQueue(queue.Options{Name: "jobs", Filters: []string{"jobs/#"}, Engine: "remote"})}
	r.put("a")
	poller, err := r.jobs.Join(feed.Options{Prefetch: 1}, queue.Poller)
	if err != nil {
		t.Fatal(err)
	}
	defer poller.Close()
	for range 5 {
		if err := r.jobs.Peek(func(*feed.Delivery) bool { return true }); !errors.Is(err, errTimeout) {
			t.Fatalf("Peek gave %v", err)
		}
		if ok, err := poller.Fetch(new(feed.Delivery)); ok || err != nil {
			t.Fatalf("Fetch gave %v, %v", ok, err)
		}
	}
	r.Until("the status has the cause", func() bool { return errors.Is(r.jobs.Stats().Err, errTimeout) })
}

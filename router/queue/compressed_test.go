package queue_test

import (
	"fmt"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

// compressible gives Messages of 16 KiB, each with a key of its own, that take little flash.
func compressible(from, count int) (messages []*router.Message) {
	for i := from; i < from+count; i++ {
		messages = append(messages, &router.Message{Topic: fmt.Sprint("jobs/", i), Payload: fmt.Appendf(nil, "%-16384d", i)})
	}
	return messages
}

// overfill stores three times the Queue's cap of 4 MiB, and counts the Messages.
func (r *rig) overfill() (count int) {
	r.t.Helper()
	for ; count < 768; count += 16 {
		if err := r.Try(compressible(count, 16)...); err != nil {
			r.t.Fatal(err)
		}
	}
	return count
}

func TestLastValuesThatFitOnlyCompressedLeaveRoomForChanges(t *testing.T) {
	t.Parallel()
	r := start(t, queue.Options{LastValue: true, MaxBytes: 4 << 20})
	keys := r.overfill()
	for from := 0; from < 2000; from += 50 {
		r.put(bulky("a", from, 50)...)
	}
	r.Until("each key has one value", func() bool { return r.jobs.Stats().Messages == uint64(keys+1) })
	if s := r.jobs.Stats(); s.Bytes > 4<<20 || len(r.peek(r.jobs)) != keys+1 {
		t.Errorf("%+v", s)
	}
}

func TestStuckMessagesThatFitOnlyCompressedDoNotFillTheQueue(t *testing.T) {
	t.Parallel()
	r := start(t, queue.Options{MaxBytes: 4 << 20, MaxInFlight: 1000})
	stuck, c := r.overfill(), r.consume("jobs", 1000)
	for range stuck {
		c.Take()
	}
	r.churn(c)
	r = r.restart()
	if s := r.jobs.Stats(); s.Bytes > 4<<20 || len(r.peek(r.jobs)) != stuck {
		t.Errorf("%+v", s)
	}
}

func TestCopiesBehindWaitingMessagesDoNotHideWhatIsWasted(t *testing.T) {
	t.Parallel()
	r := start(t, queue.Options{MaxBytes: 4 << 20, MaxInFlight: 1000})
	const stuck, waiting = 768, 700
	c := r.consume("jobs", stuck+1)
	for from := 0; from < stuck; from += 16 {
		if err := r.Try(compressible(from, 16)...); err != nil {
			t.Fatal(err)
		}
		for range 16 {
			c.Take()
		}
		for _, p := range bulky("done", from, 16) {
			r.put(p)
			c.Answer(c.Expect(p), feed.Ack)
		}
	}
	// The consumer takes only one of these, so the cursor never reaches the copies that make room for them.
	for from := 0; from < waiting; from += 50 {
		r.put(bulky("waiting", from, 50)...)
	}
	if s := r.jobs.Stats(); s.Bytes > 4<<20 || s.Messages != stuck+waiting {
		t.Errorf("%+v", s)
	}
}

func TestAQueueThatKeepsDrainingKeepsItsSegment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, queue.Options{})
		c, segments := r.consume("jobs", 1), map[string]bool{}
		r.put("first")
		for i := range 20 {
			if err := r.Storage().Store.Checkpoint(); err != nil { // as other Shards' traffic would bring about
				t.Fatal(err)
			}
			c.Answer(c.Take(), feed.Ack)
			r.put(fmt.Sprint(i))
			time.Sleep(3 * time.Second)
			for _, path := range shardtest.Files(filepath.Join(r.Dir, "wal/default/queues/jobs")) {
				segments[path] = true
			}
		}
		if len(segments) != 1 {
			t.Errorf("it went through %d segments", len(segments))
		}
	})
}

func TestCompressedMessagesInFlightDoNotHideReplacedValues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, queue.Options{LastValue: true, MaxBytes: 4 << 20, MaxInFlight: 1000})
		for from := 0; from < 256; from += 16 {
			if err := r.Try(compressible(from, 16)...); err != nil {
				t.Fatal(err)
			}
		}
		c := r.consume("jobs", 256)
		for range 256 {
			c.Take()
		}
		r.put("z") // a current value, at which the cursor waits for the consumer
		for from := 0; from < 2000; from += 50 {
			if err := r.try(bulky("a", from, 50)...); err != nil {
				time.Sleep(5 * time.Second)
				t.Fatalf("after %d changes of one key: %v; again: %v; %+v", from, err, r.try(bulky("a", from, 50)...), r.jobs.Stats())
			}
			synctest.Wait()
		}
	})
}

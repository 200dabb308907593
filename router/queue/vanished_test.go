package queue_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/queue"
)

func TestWhatWaitedInAShardThatIsGoneCountsOnce(t *testing.T) {
	for name, c := range map[string]struct {
		queue.Options
		want string
	}{
		"folder":     {queue.Options{}, "queue jobs lost missing 3"},
		"memory":     {queue.Options{Engine: "memory"}, "queue jobs lost missing 3"},
		"last value": {queue.Options{Engine: "memory", LastValue: true}, "queue jobs lost missing 2"},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, c.Options)
			r.put("finished")
			consumer := r.consume("jobs", 1)
			consumer.Answer(consumer.Expect("finished"), feed.Ack)
			r.put("a1")
			consumer.Expect("a1")
			r.put("b1", "b2")
			if c.LastValue {
				r.holds(r.jobs, "a1", "b2")
			}
			r.Stop()
			if err := os.RemoveAll(filepath.Join(r.Dir, "wal/default/queues/jobs")); err != nil {
				t.Fatal(err)
			}
			for range 3 {
				if r = r.restart(); r.Losses() != c.want {
					t.Fatalf("the losses are %q, want %q", r.Losses(), c.want)
				}
			}
		})
	}
}

func TestWhatAMemoryQueueLosesInAPowerCutCountsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := queue.Options{Engine: "memory"}
		r := start(t, o)
		c := r.consume("jobs", 10)
		for i := range 30 {
			r.put(fmt.Sprint(i))
			c.Answer(c.Take(), feed.Ack)
			time.Sleep(time.Second)
		}
		r.put("a", "b", "c")
		c.Expect("a", "b", "c") // with the consumer
		time.Sleep(10 * time.Second)
		synctest.Wait()
		after := startIn(t, r.Cut(0), o)
		time.Sleep(3 * time.Second)
		if got := after.Losses(); got != "queue jobs lost missing 3" {
			t.Errorf("three were lost, and the losses are %q", got)
		}
	})
}

package queue_test

import (
	"os"
	"path/filepath"
	"testing"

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

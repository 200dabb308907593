package config

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const jobs = "[queues.q]\nfilters = ['a']\n"

func TestQueuesAndTablesResolve(t *testing.T) {
	t.Chdir(t.TempDir())
	c := mustLoad(t, jobs+`max_deliveries = 3
dead_letter = "z"
dispatch = "least_in_flight"
order_by_key = true
[queues.z]
[tables.t]
filters = ["a"]
engine = "memory"`)
	plain := Queue{
		Name: "z", Namespace: "default", Engine: "wal", MaxSize: 1 << 30,
		QueueRules: QueueRules{WhenFull: "reject", AckTimeout: 5 * time.Minute, MaxInFlight: 1000, Dispatch: "round_robin"},
	}
	q := plain
	q.Name, q.Filters, q.MaxDeliveries, q.DeadLetter, q.Dispatch, q.OrderByKey = "q", []string{"a"}, 3, "z", "least_in_flight", true
	if diff := cmp.Diff([]Queue{q, plain}, c.Queues) + cmp.Diff([]Table{{"t", "default", []string{"a"}, "memory", 4 << 20}}, c.Tables); diff != "" {
		t.Error(diff)
	}
	if len(c.Warnings()) > 0 {
		t.Error(c.Warnings())
	}
}

func TestBadQueuesAndTablesAreExplained(t *testing.T) {
	t.Chdir(t.TempDir())
	refusals(t, map[string]string{
		jobs + "dead_letter = 'q'":            "3: queues.q.dead_letter: …its own dead letters",
		jobs + "dead_letter = 'z'":            "3: queues.q.dead_letter: …no such Queue",
		"[runtime_queues]\ndead_letter = 'z'": "2: runtime_queues.dead_letter: …no such Queue",
		jobs + "max_deliveries = 0":           "3: queues.q.max_deliveries: ",
		jobs + "namespace = 'n'":              "3: queues.q.namespace: ",
		"[queues.q]\nfilters = ['a#']":        "2: queues.q.filters[1]: ",
		"[tables.t]":                          "1: tables.t.filters: missing",

		jobs + "dead_letter = 'z'\n[queues.z]\nnamespace = 'n'\n[namespaces.n]": "3: queues.q.dead_letter: …another namespace",
	})
}

func TestQueuesThatWouldLoseMessagesGetAWarning(t *testing.T) {
	t.Chdir(t.TempDir())
	for text, want := range map[string]string{
		"[queues.q]":                "1: queues.q: …sent straight to it",
		jobs + "max_deliveries = 3": "3: queues.q.max_deliveries: …dropped",

		jobs + "dead_letter = 'z'\n[queues.z]\nengine = 'memory'": "3: queues.q.dead_letter: …memory engine",
	} {
		if got := strings.Join(mustLoad(t, text).Warnings(), "\n"); !says(got, want) {
			t.Errorf("%s\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestAQueueWithEmptyFiltersGetsNoWarning(t *testing.T) {
	t.Chdir(t.TempDir())
	if warnings := mustLoad(t, "[queues.q]\nfilters = []").Warnings(); len(warnings) > 0 {
		t.Error(warnings)
	}
}

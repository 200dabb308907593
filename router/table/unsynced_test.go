package table_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/table"
)

// post publishes at QoS 0, which leaves the round to fill until time passes.
func (r *rig) post(topic, payload string) {
	r.t.Helper()
	if _, err := r.Handle("").Publish(r.t.Context(), &router.Publish{Messages: []*router.Message{value(topic, payload)}}); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) readRetained(filter string) *accesstest.Consumer {
	return r.Consume(0, func(o feed.Options) (feed.Feed, error) { return table.ReadRetained(r.Handle(""), filter, o) })
}

func TestASubscriberGetsUnsyncedRetainedMessagesWithNoCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, "")
		r.put(value("a/kept", "old"), value("a/replaced", "old"), value("a/deleted", "old"))
		synctest.Wait()
		rounds, began := r.Storage().Store.Stats().Rounds, time.Now()
		r.post("a/replaced", "newer")
		r.post("a/replaced", "newest")
		r.post("a/deleted", "")
		r.post("a/new", "new")
		r.post("b", "unwanted")
		want := map[string]string{"a/kept": "old", "a/replaced": "newest", "a/new": "new"}
		if got := r.retainedRows("a/#"); !maps.Equal(got, want) {
			t.Errorf("got %v", got)
		}
		if commits := r.Storage().Store.Stats().Rounds - rounds; commits != 0 || time.Since(began) != 0 {
			t.Errorf("it took %d commits and %v", commits, time.Since(began))
		}
	})
}

func TestUnsyncedRetainedMessagesComeInOrderOfTopicLikeTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, "")
		r.put(value("b", "b"), value("d", "d"))
		synctest.Wait()
		for _, name := range []string{"e", "c", "a"} {
			r.post(name, name)
		}
		r.readRetained("#").Expect("a", "b", "c", "d", "e")
	})
}

// A session that is resumed finds by its offset the row that it had not acknowledged.
func TestARetainedMessageHasOneOffsetBeforeAndAfterItsSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, "")
		r.post("a", "1")
		r.post("b", "2")
		reader := r.readRetained("b")
		before := reader.Take()
		if r.Storage().Memory.Used(budget.Messages) == 0 {
			t.Error("its copy is not counted")
		}
		reader.Close()
		if used := r.Storage().Memory.Used(budget.Messages); used != 0 {
			t.Errorf("%d bytes are still counted", used)
		}
		time.Sleep(time.Second)
		if after := r.readRetained("b").Take(); before.Offset != after.Offset {
			t.Errorf("it was %d and is %d", before.Offset, after.Offset)
		}
	})
}

func TestASubscriberDoesNotWaitForALargeRoundOfRetainedMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, "")
		for i := range 100 {
			r.post(fmt.Sprint(i), strings.Repeat("x", 1000))
		}
		began := time.Now()
		if got := r.retainedRows("#"); len(got) != 100 || time.Since(began) != 0 {
			t.Errorf("got %d after %v", len(got), time.Since(began))
		}
	})
}

package route

import (
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/wal/worker"
)

// An interlude is a Destination that does something in the middle of a publish.
type interlude struct{ do func() }

func (i *interlude) Stage(*router.Publish, *router.Message, []*router.Binding) error {
	i.do()
	return nil
}

func (*interlude) Deliver(*router.Message, []*router.Binding) {}

func TestASubscriberWhoComesBetweenARetainedMessageAndItsResultGetsBoth(t *testing.T) {
	r := open(t, "", Options{Retain: true})
	r.AddRetained()
	var retained feed.Feed
	wake := worker.NewSignal()
	_, err := r.System().Bind(&interlude{func() {
		var err error
		if retained, err = table.ReadRetained(r.System(), "#", feed.Options{Wake: wake.Send}); err != nil {
			t.Fatal(err)
		}
		_, _ = retained.Next(new(feed.Delivery))
		time.Sleep(100 * time.Millisecond) // for the Table to start waiting on this publish
	}}, "in/#", nil)
	if err == nil {
		err = r.Try(&router.Message{Topic: "in/a", Payload: []byte("1"), Retain: true})
	}
	if err != nil {
		t.Fatal(err)
	}
	defer retained.Close()
	for got := map[string]bool{}; !got["in/a"] || !got["out/in/a"]; {
		var d feed.Delivery
		if ok, err := retained.Next(&d); err != nil {
			t.Fatal(err)
		} else if ok {
			got[d.Message.Topic] = true
		} else {
			<-wake
		}
	}
}

package queue_test

import (
	"testing"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/queue"
)

func TestSparkplugNodeIsOrderedAsOneKeyAndReplacedByTopic(t *testing.T) {
	for _, o := range []queue.Options{{OrderByKey: true}, {LastValue: true}, {OrderByKey: true, LastValue: true}} {
		o.Name, o.Filters = "nodes", []string{"spBv1.0/#"}
		r := start(t, queue.Options{})
		r.AddQueue(o)
		for _, kind := range []string{"NBIRTH", "NDATA"} {
			if err := r.Try(&router.Message{Topic: "spBv1.0/plant/" + kind + "/edge", Payload: []byte(kind)}); err != nil {
				t.Fatal(err)
			}
		}
		c := r.consume("nodes", 10)
		birth := c.Expect("NBIRTH")
		if !o.LastValue {
			c.ExpectNothing()
		}
		c.Answer(birth, feed.Ack)
		c.Expect("NDATA")
	}
}

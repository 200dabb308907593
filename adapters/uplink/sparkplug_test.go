package uplink

import (
	"testing"

	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/test/rig/kafka"
)

func TestCompactedTopicKeepsTheTopicAsTheKeyAndAnEdgeNodeInOnePartition(t *testing.T) {
	t.Parallel()
	r := newRig(t, newCloud(t), false)
	must(t, r.CreateTopic("telemetry", 16, nil))
	r.configure("telemetry", "cleanup.policy", "compact")
	r.streams[0].Filters = []string{"#"}
	r.start()
	for _, name := range []string{"NBIRTH/edge", "DBIRTH/edge/press", "NDATA/edge", "DDATA/edge/press", "NDEATH/edge"} {
		must(t, r.Try(&router.Message{Topic: "spBv1.0/plant/" + name, Payload: []byte{8, 1}}))
	}
	r.drain()
	records := r.read("telemetry")
	for _, got := range records {
		if string(got.Key) != kafka.Header(got, record.TopicHeader) || got.Partition != records[0].Partition || len(records) != 5 {
			t.Errorf("one of %d has the key %s, in partition %d", len(records), got.Key, got.Partition)
		}
	}
}

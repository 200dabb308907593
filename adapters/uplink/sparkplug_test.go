package uplink

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/test/rig/kafka"
)

func TestCompactedTopicKeepsTheTopicAsTheKeyAndAnEdgeNodeInOnePartition(t *testing.T) {
	t.Parallel()
	for _, described := range []bool{true, false} {
		r := newRig(t, newCloud(t), false)
		must(t, r.CreateTopic("telemetry", 16, nil))
		r.configure("telemetry", "cleanup.policy", "compact")
		if !described {
			r.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: kerr.TopicAuthorizationFailed, Count: -1})
		}
		r.streams[0].Filters = []string{"#"}
		r.start()
		for _, name := range []string{"NBIRTH/edge", "DBIRTH/edge/press", "NDATA/edge", "DDATA/edge/press", "NDEATH/edge"} {
			must(t, r.Try(&router.Message{Topic: "spBv1.0/plant/" + name, Payload: []byte{8, 1}}))
		}
		r.drain()
		records := r.read("telemetry")
		if len(records) != 5 {
			t.Fatalf("%d of 5 arrived", len(records))
		}
		for _, got := range records {
			if string(got.Key) != kafka.Header(got, record.TopicHeader) || got.Partition != records[0].Partition {
				t.Errorf("described %v: one has the key %s, in partition %d", described, got.Key, got.Partition)
			}
		}
	}
}

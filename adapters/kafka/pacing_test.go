package kafka

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/wal/pace"
)

func TestAProducerThatWaitsForItsAcksIsNotHeldAndIsNamed(t *testing.T) {
	r := startWith(t, accesstest.Options{Pacing: time.Hour})
	client := r.client(kgo.ClientID("mes"), kgo.DefaultProduceTopic("a.b"), kgo.AllowAutoTopicCreation(), kgo.ProducerLinger(0))
	for range 40 {
		must(t, client.ProduceSync(r.ctx(), kgo.StringRecord("1")).FirstErr())
	}
	r.WantForcedBy(pace.Who{Name: "mes", Protocol: "Kafka", Namespace: "default", Address: "127.0.0.1"})
}

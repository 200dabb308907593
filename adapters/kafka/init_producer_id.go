package kafka

import (
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/kafka/internal/batch"
)

// initProducerID draws ids at random, so that they need no counter on flash and cannot be guessed.
func (c *call) initProducerID(in *kmsg.InitProducerIDRequest, out *kmsg.InitProducerIDResponse) error {
	if in.TransactionalID != nil {
		c.socket.Complain("refused a Kafka producer", batch.ErrTransactional)
		out.ErrorCode, out.ProducerEpoch = codeOf(batch.ErrTransactional), -1
		return nil
	}
	out.ProducerID = rand.Int64()
	return nil
}

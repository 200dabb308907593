package kafka

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/kafka/internal/batch"
)

func (c *call) findCoordinator(in *kmsg.FindCoordinatorRequest, out *kmsg.FindCoordinatorResponse) error {
	if in.CoordinatorType == 0 { // a group's
		out.Host, out.Port = c.advertised()
		out.NodeID = nodeID
	} else {
		c.socket.Complain("refused a Kafka producer", batch.ErrTransactional)
		out.ErrorCode, out.ErrorMessage = explain(batch.ErrTransactional)
		if in.Version < 3 { // librdkafka, which asks in these, retries any other error for ever and shows none
			out.ErrorCode = kerr.TransactionalIDAuthorizationFailed.Code
		}
		out.NodeID, out.Port = -1, -1
	}
	keys, err := distinct(in.CoordinatorKeys, itself)
	for _, key := range keys {
		out.Coordinators = append(out.Coordinators, kmsg.FindCoordinatorResponseCoordinator{
			Key: key, NodeID: out.NodeID, Host: out.Host, Port: out.Port, ErrorCode: out.ErrorCode, ErrorMessage: out.ErrorMessage,
		})
	}
	return err
}

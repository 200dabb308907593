package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/stream"
)

func (c *call) deleteTopics(in *kmsg.DeleteTopicsRequest, out *kmsg.DeleteTopicsResponse) error {
	names, err := distinct(in.TopicNames, itself)
	for _, name := range names {
		answer := kmsg.DeleteTopicsResponseTopic{Topic: &name}
		_, err := stream.Delete(c.ctx, c.handle, streamName(name))
		answer.ErrorCode, answer.ErrorMessage = explain(err)
		if err != nil { // only the last version has room for the message
			c.socket.Complain("refused to delete a Kafka topic", err, "topic", listen.Clip(name))
		}
		out.Topics = append(out.Topics, answer)
	}
	return err
}

package kafka

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/router/replay"
)

func (c *call) offsetDelete(in *kmsg.OffsetDeleteRequest, out *kmsg.OffsetDeleteResponse) error {
	if err := checkCount(in.Topics, func(t kmsg.OffsetDeleteRequestTopic) int { return len(t.Partitions) }); err != nil {
		return err
	}
	for _, t := range in.Topics {
		refused := c.mayUseGroup(in.Group, t.Topic)
		if refused == nil && slices.Contains(c.tenant.groups.Topics(in.Group), t.Topic) {
			refused = kerr.GroupSubscribedToTopic
		}
		marks := map[int]replay.Mark{}
		for _, p := range t.Partitions {
			marks[int(p.Partition)] = replay.Mark{Offset: -1}
		}
		codeFor := c.setMarks(in.Group, t.Topic, marks, refused)
		answer := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: codeFor(p.Partition)})
		}
		out.Topics = append(out.Topics, answer)
	}
	return nil
}

package kafka

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/router/replay"
)

func (c *call) offsetCommit(in *kmsg.OffsetCommitRequest, out *kmsg.OffsetCommitResponse) error {
	if err := checkCount(in.Topics, func(t kmsg.OffsetCommitRequestTopic) int { return len(t.Partitions) }); err != nil {
		return err
	}
	for _, t := range in.Topics {
		refused := c.mayUseGroup(in.Group, t.Topic)
		if refused == nil {
			refused = c.tenant.groups.MayCommit(c.claim(in.Group, in.MemberID, in.InstanceID, in.Generation))
		}
		marks := map[int]replay.Mark{}
		for _, p := range t.Partitions {
			marks[int(p.Partition)] = replay.Mark{Offset: p.Offset, Note: deref(p.Metadata)}
		}
		codeFor := c.setMarks(in.Group, t.Topic, marks, refused)
		answer := kmsg.OffsetCommitResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: codeFor(p.Partition)})
		}
		out.Topics = append(out.Topics, answer)
	}
	return nil
}

// setMarks puts them on flash unless they are refused, and returns how each partition fared.
func (c *call) setMarks(id, name string, marks map[int]replay.Mark, refused error) (codeFor func(partition int32) int16) {
	s, err := c.findReadable(name)
	if refused != nil || err != nil {
		return func(int32) int16 { return groupCode(cmp.Or(refused, err)) }
	}
	if err = c.offsets().SetMarks(c.ctx, s, groupName(id), marks); err != nil {
		c.socket.Complain("cannot store a Kafka group's offsets", err, "group", id, "topic", name)
	}
	return func(partition int32) int16 {
		_, missing := shardOf(s, partition)
		return groupCode(cmp.Or(missing, err))
	}
}

package kafka

import (
	"cmp"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/router/feed"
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
		committed := map[int]replay.CommittedOffset{}
		for _, p := range t.Partitions {
			committed[int(p.Partition)] = replay.CommittedOffset{Offset: p.Offset, Note: deref(p.Metadata)}
		}
		codeFor := c.commitOffsets(in.Group, t.Topic, committed, refused)
		answer := kmsg.OffsetCommitResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: codeFor(p.Partition)})
		}
		out.Topics = append(out.Topics, answer)
	}
	return nil
}

// commitOffsets puts them on flash unless they are refused, and returns how each partition fared.
func (c *call) commitOffsets(id, name string, committed map[int]replay.CommittedOffset, refused error) (codeFor func(partition int32) int16) {
	s, err := c.findReadable(name)
	if refused != nil || err != nil {
		return func(int32) int16 { return groupCode(cmp.Or(refused, err)) }
	}
	if err = c.offsets().CommitOffsets(c.ctx, s, groupName(id), committed); err != nil {
		c.socket.Complain("cannot store a Kafka group's offsets", err, "group", id, "topic", name)
	}
	return func(partition int32) int16 {
		_, missing := shardOf(s, partition)
		return groupCode(cmp.Or(missing, err))
	}
}

func (c *call) offsetFetch(in *kmsg.OffsetFetchRequest, out *kmsg.OffsetFetchResponse) error {
	if err := checkCount(in.Topics, func(t kmsg.OffsetFetchRequestTopic) int { return len(t.Partitions) }); err != nil {
		return err
	}
	topics, everything := in.Topics, in.Topics == nil && in.Version >= 2
	if everything {
		streams, err := c.offsets().Streams()
		out.ErrorCode = groupCode(err)
		for _, name := range streams[groupName(in.Group)] {
			topics = append(topics, kmsg.OffsetFetchRequestTopic{Topic: name})
		}
	}
	noteBytes := 0
	for _, t := range topics {
		committed, err := c.committedOffsets(in.Group, t.Topic)
		// Clients look for the group's errors here, and would take a partition's for a fault.
		if code := groupCode(err); code != 0 && code != kerr.TopicAuthorizationFailed.Code && code != kerr.InvalidTopicException.Code {
			out.ErrorCode = code
		}
		for shard, offset := range committed {
			if everything && offset.Offset >= 0 {
				t.Partitions = append(t.Partitions, int32(shard))
			}
		}
		answer := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, partition := range t.Partitions {
			offset := replay.CommittedOffset{Offset: -1}
			if partition >= 0 && int(partition) < len(committed) {
				offset = committed[partition]
			}
			if noteBytes += len(offset.Note); noteBytes > 1<<20 { // by asking for one many times
				return errTooMany
			}
			answer.Partitions = append(answer.Partitions, kmsg.OffsetFetchResponseTopicPartition{
				Partition: partition, Offset: offset.Offset, LeaderEpoch: -1, Metadata: &offset.Note, ErrorCode: groupCode(err),
			})
		}
		if len(answer.Partitions) > 0 {
			out.Topics = append(out.Topics, answer)
		}
	}
	return nil
}

// committedOffsets has none for a topic that does not exist.
func (c *call) committedOffsets(id, name string) ([]replay.CommittedOffset, error) {
	if err := c.mayUseGroup(id, name); err != nil {
		return nil, err
	}
	s, err := c.findStream(name)
	if errors.Is(err, feed.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return c.offsets().CommittedOffsets(s, groupName(id))
}

func (c *call) offsetDelete(in *kmsg.OffsetDeleteRequest, out *kmsg.OffsetDeleteResponse) error {
	if err := checkCount(in.Topics, func(t kmsg.OffsetDeleteRequestTopic) int { return len(t.Partitions) }); err != nil {
		return err
	}
	for _, t := range in.Topics {
		refused := c.mayUseGroup(in.Group, t.Topic)
		if refused == nil && slices.Contains(c.tenant.groups.Topics(in.Group), t.Topic) {
			refused = kerr.GroupSubscribedToTopic
		}
		committed := map[int]replay.CommittedOffset{}
		for _, p := range t.Partitions {
			committed[int(p.Partition)] = replay.CommittedOffset{Offset: -1}
		}
		codeFor := c.commitOffsets(in.Group, t.Topic, committed, refused)
		answer := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answer.Partitions = append(answer.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: codeFor(p.Partition)})
		}
		out.Topics = append(out.Topics, answer)
	}
	return nil
}

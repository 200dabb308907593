package kafka

import (
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/router/stream"
)

// maxPartitions is the config's cap on a Stream's Shards.
const maxPartitions = 64

func (c *call) createTopics(in *kmsg.CreateTopicsRequest, out *kmsg.CreateTopicsResponse) error {
	topics, err := distinct(in.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic })
	for _, t := range topics {
		answer := kmsg.NewCreateTopicsResponseTopic()
		answer.Topic = t.Topic
		answer.ErrorCode, answer.ErrorMessage = explain(c.createTopic(t, in.ValidateOnly, &answer))
		out.Topics = append(out.Topics, answer)
	}
	return err
}

func (c *call) createTopic(t kmsg.CreateTopicsRequestTopic, rehearsal bool, out *kmsg.CreateTopicsResponseTopic) error {
	d := stream.Definition{Topic: topicName(t.Topic), Shards: max(int(t.NumPartitions), len(t.ReplicaAssignment))}
	elsewhere := func(a kmsg.CreateTopicsRequestTopicReplicaAssignment) bool {
		return !slices.Equal(a.Replicas, []int32{nodeID})
	}
	switch {
	case d.Shards > maxPartitions || d.Shards == 0 && t.NumPartitions != -1:
		return refusal(kerr.InvalidPartitions, "a topic has 1 to %d partitions", maxPartitions)
	case t.ReplicationFactor != 1 && t.ReplicationFactor != -1:
		return refusal(kerr.InvalidReplicationFactor, "a gateway is one broker, so the replication factor must be 1")
	case slices.ContainsFunc(t.ReplicaAssignment, elsewhere):
		return refusal(kerr.InvalidReplicaAssignment, "the one broker has the id %d", nodeID)
	}
	for _, setting := range t.Configs {
		if err := configure(&d, setting.Name, deref(setting.Value)); err != nil {
			return err
		}
	}
	o, err := stream.Create(c.ctx, c.handle, streamName(t.Topic), d, rehearsal)
	if err != nil {
		return err
	}
	out.TopicID, out.NumPartitions, out.ReplicationFactor = topicID(t.Topic), int32(o.Shards), 1
	for _, s := range c.settingsOf(o) {
		out.Configs = append(out.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: s.Name, Value: s.Value, ReadOnly: true, Source: int8(s.Source)})
	}
	return nil
}

// configure refuses a setting that would be relied on and not kept.
func configure(d *stream.Definition, name, value string) error {
	number, notNumber := strconv.ParseInt(value, 10, 64)
	switch name + "=" + value {
	case "cleanup.policy=delete", "message.timestamp.type=CreateTime", "min.insync.replicas=1":
		return nil
	}
	switch name {
	case "segment.bytes", "segment.ms", "flush.messages", "flush.ms", "compression.type", "unclean.leader.election.enable":
		return nil // no client can tell
	case "retention.ms":
		d.MaxAgeMillis = max(number, 0)
	case "retention.bytes":
		d.MaxShardBytes = max(number, 0)
	default:
		return refusal(kerr.InvalidConfig, "this gateway cannot set %.80q to %.80q; a topic takes retention.ms and retention.bytes", name, value)
	}
	if notNumber != nil || number < -1 || number == 0 {
		return refusal(kerr.InvalidConfig, "%s must be above 0, or -1 for the gateway's limit", name)
	}
	return nil
}

package kafka

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/listen"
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

func (c *call) createTopic(t kmsg.CreateTopicsRequestTopic, validateOnly bool, out *kmsg.CreateTopicsResponseTopic) error {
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
	o, err := stream.Create(c.ctx, c.handle, streamName(t.Topic), d, validateOnly)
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

type setting = kmsg.DescribeConfigsResponseResourceConfig

func (c *call) describeConfigs(in *kmsg.DescribeConfigsRequest, out *kmsg.DescribeConfigsResponse) error {
	if len(in.Resources) > maxItems {
		return errTooMany
	}
	for _, r := range in.Resources {
		answer := kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		var err error
		switch r.ResourceType {
		case kmsg.ConfigResourceTypeTopic:
			var s *stream.Stream
			if s, err = c.findStream(r.ResourceName); err == nil {
				answer.Configs = c.settingsOf(s.Options())
			}
		case kmsg.ConfigResourceTypeBroker:
			answer.Configs = []setting{
				fixed("auto.create.topics.enable", strconv.FormatBool(c.server.options.AutoCreate), kmsg.ConfigTypeBoolean),
				fixed("message.max.bytes", strconv.Itoa(c.server.options.MaxBatchBytes), kmsg.ConfigTypeInt),
			}
		default:
			err = refusal(kerr.InvalidRequest, "only topics and the broker have configs")
		}
		if len(r.ConfigNames) > 0 {
			answer.Configs = slices.DeleteFunc(answer.Configs, func(s setting) bool { return !slices.Contains(r.ConfigNames, s.Name) })
		}
		answer.ErrorCode, answer.ErrorMessage = explain(err)
		out.Resources = append(out.Resources, answer)
	}
	return nil
}

func fixed(name, value string, kind kmsg.ConfigType) setting {
	return setting{Name: name, Value: &value, ReadOnly: true, IsDefault: true, Source: kmsg.ConfigSourceDefaultConfig, ConfigType: kind}
}

func (c *call) settingsOf(o stream.Options) []setting {
	own := func(name string, value int64) setting {
		s := fixed(name, strconv.FormatInt(value, 10), kmsg.ConfigTypeLong)
		s.IsDefault, s.Source = false, kmsg.ConfigSourceDynamicTopicConfig
		return s
	}
	return []setting{
		fixed("cleanup.policy", "delete", kmsg.ConfigTypeList),
		fixed("max.message.bytes", strconv.Itoa(c.server.options.MaxBatchBytes), kmsg.ConfigTypeInt),
		fixed("message.timestamp.type", "CreateTime", kmsg.ConfigTypeString),
		fixed("min.insync.replicas", "1", kmsg.ConfigTypeInt),
		own("retention.bytes", o.MaxBytes/int64(o.Shards)),
		own("retention.ms", cmp.Or(o.MaxAge.Milliseconds(), -1)),
	}
}

package kafka

import (
	"encoding/base64"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/stream"
)

func (c *call) metadata(in *kmsg.MetadataRequest, out *kmsg.MetadataResponse) error {
	host, port := c.advertised()
	cluster := topicID("gateway/" + c.server.options.Gateway)
	out.Brokers = []kmsg.MetadataResponseBroker{{NodeID: nodeID, Host: host, Port: port}}
	out.ClusterID, out.ControllerID = new(base64.RawURLEncoding.EncodeToString(cluster[:])), nodeID
	if in.Topics == nil || in.Version == 0 && len(in.Topics) == 0 {
		for _, s := range c.streams() {
			out.Topics = append(out.Topics, describeTopic(s.Options().Name, s, nil))
		}
		return nil
	}
	type identity struct {
		name string
		id   [16]byte
	}
	topics, err := distinct(in.Topics, func(t kmsg.MetadataRequestTopic) identity { return identity{deref(t.Topic), t.TopicID} })
	var byID map[[16]byte]*stream.Stream
	partitions, hinted := 0, false
	for _, t := range topics {
		var s *stream.Stream
		var missing error
		switch name := deref(t.Topic); {
		case name == "" && t.TopicID != [16]byte{}:
			if byID == nil {
				byID = c.streamsByID()
			}
			if s = byID[t.TopicID]; s == nil {
				out.Topics = append(out.Topics, kmsg.MetadataResponseTopic{TopicID: t.TopicID, ErrorCode: kerr.UnknownTopicID.Code})
				continue
			}
			t.Topic = new(s.Options().Name)
		case in.AllowAutoTopicCreation || in.Version < 4:
			s, missing = c.ensureStream(name)
		default:
			s, missing = c.findStream(name)
		}
		if errors.Is(missing, feed.ErrNotFound) && !hinted {
			hinted = true
			c.hintAtStream(deref(t.Topic))
		}
		answer := describeTopic(deref(t.Topic), s, missing)
		if partitions += len(answer.Partitions); partitions > 4*maxItems { // a Stream has many spellings
			return errTooMany
		}
		out.Topics = append(out.Topics, answer)
	}
	return err
}

// streams lists those that the account may use. A consumer of a pattern would be refused for any other.
func (c *conn) streams() (all []*stream.Stream) {
	for _, s := range stream.Kind.In(c.handle.Namespace()).List() {
		name := s.Options().Name
		if stream.MayView(c.handle, name) == nil && (stream.MayReadAny(c.handle, s) == nil || c.handle.MayWrite(topicName(name)) == nil) {
			all = append(all, s)
		}
	}
	return all
}

func (c *conn) streamsByID() map[[16]byte]*stream.Stream {
	byID := map[[16]byte]*stream.Stream{}
	for _, s := range c.streams() {
		byID[topicID(s.Options().Name)] = s
	}
	return byID
}

// describeTopic gives no leader epoch, so clients do not ask where one ended.
func describeTopic(name string, s *stream.Stream, err error) kmsg.MetadataResponseTopic {
	t := kmsg.NewMetadataResponseTopic()
	t.Topic, t.ErrorCode = &name, codeOf(err)
	if err != nil {
		return t
	}
	t.TopicID, t.IsInternal = topicID(name), s.Options().Essential
	replicas := []int32{nodeID}
	for shard := range s.Shards() {
		t.Partitions = append(t.Partitions, kmsg.MetadataResponseTopicPartition{
			Partition: int32(shard), Leader: nodeID, LeaderEpoch: -1, Replicas: replicas, ISR: replicas,
		})
	}
	return t
}

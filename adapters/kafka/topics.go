package kafka

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// The Kafka topics a.b.c and a/b/c are both the Stream a.b.c and the Topic a/b/c.
func streamName(name string) string { return strings.ReplaceAll(name, "/", ".") }
func topicName(name string) string  { return strings.ReplaceAll(name, ".", "/") }

func (c *conn) findStream(name string) (*stream.Stream, error) {
	return stream.Find(c.handle, streamName(name))
}

// findReadable is findStream for a consumer. Kafka's error has no room for the cause, so the log has it.
func (c *conn) findReadable(name string) (*stream.Stream, error) {
	s, err := c.findStream(name)
	if err != nil {
		return nil, err
	}
	if err = stream.MayReadAny(c.handle, s); err != nil {
		c.socket.Complain("refused a Kafka consumer", err, "topic", name)
	}
	return s, err
}

// ensureStream makes a missing Stream if it may. A client that could only read it is left to wait for it.
func (c *conn) ensureStream(name string) (*stream.Stream, error) {
	s, missing := c.findStream(name)
	if !errors.Is(missing, feed.ErrNotFound) || !c.server.options.AutoCreate || strings.HasPrefix(name, "__") { // Kafka's own
		return s, missing
	}
	_, err := stream.Create(c.ctx, c.handle, streamName(name), stream.Definition{Topic: topicName(name)}, false)
	switch {
	case err == nil || errors.Is(err, namespace.ErrExists):
		return c.findStream(name)
	case errors.Is(err, access.ErrDenied) && c.handle.MayRead(topicName(name)):
		return nil, missing
	}
	c.socket.Complain("cannot make a Stream for a Kafka topic", err, "topic", name)
	return nil, err
}

// hintAtStream explains a common mistake, asking for a Topic in place of the Stream that keeps it. The response has no room for words.
func (c *conn) hintAtStream(name string) {
	wanted := topicName(name)
	for _, s := range c.streams() {
		if slices.ContainsFunc(s.Options().Filters, func(filter string) bool { return topic.Match(filter, wanted) }) {
			cause := fmt.Errorf("no Stream has that name; to read messages on that Topic, consume %s", s.Options().Name)
			c.socket.Complain("a Kafka client asked for an unknown topic", cause, "topic", listen.Clip(name))
			return
		}
	}
}

func shardOf(s *stream.Stream, partition int32) (*wal.Log, error) {
	if partition < 0 || int(partition) >= len(s.Shards()) {
		return nil, refusal(kerr.UnknownTopicOrPartition, "the topic has the partitions 0 to %d", len(s.Shards())-1)
	}
	return s.Shards()[partition], nil
}

func (c *conn) findShard(name string, partition int32) (*wal.Log, error) {
	s, err := c.findStream(name)
	if err != nil {
		return nil, err
	}
	return shardOf(s, partition)
}

// topicID need not tell a topic from a deleted namesake, whose offsets it continues.
func topicID(name string) [16]byte {
	sum := sha256.Sum256([]byte(name))
	return [16]byte(sum[:])
}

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
	byID := sync.OnceValue(c.streamsByID)
	partitions, hinted := 0, false
	for _, t := range topics {
		var s *stream.Stream
		var missing error
		switch name := deref(t.Topic); {
		case name == "" && t.TopicID != [16]byte{}:
			if s = byID()[t.TopicID]; s == nil {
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

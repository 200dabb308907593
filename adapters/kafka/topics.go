package kafka

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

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

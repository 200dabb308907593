package changeover

import (
	"fmt"
	"strings"

	"github.com/sluice-mq/sluice/daemon/config"
)

// The most that a config can allow.
const (
	maxPacketBytes = 16 << 20
	maxTopicBytes  = 65535
	maxTopicDepth  = 1024
	maxCount       = 1_000_000
)

// recordOverhead is at least what a message takes on flash besides its own bytes.
const recordOverhead = 96

// Needs are what a database takes of each limit. All namespaces count together.
type Needs struct {
	packetBytes, topicBytes, topicDepth     int64
	sessions, subscriptionsOfOne            int64
	retainedBytes, sessionBytes, bytesOfOne int64
	// memoryBytes is about what the sessions take of the budget for clients.
	memoryBytes int64
}

func (n *Needs) noteSession(id string, subscriptions int64) {
	const sessionBytes, subscriptionBytes = 1200, 200
	n.sessions++
	n.subscriptionsOfOne = max(n.subscriptionsOfOne, subscriptions)
	n.memoryBytes += sessionBytes + int64(len(id)) + subscriptions*subscriptionBytes
}

// MemoryLimit is about the least under which the sessions fit. They may take 48% of a
// budget that is 78% of what the limit has beyond 20 MiB.
func (n Needs) MemoryLimit() int64 { return 20<<20 + n.memoryBytes*100/48*100/78 }

func (n *Needs) noteTopic(name string) {
	if depth := int64(strings.Count(name, "/") + 1); depth <= maxTopicDepth {
		n.topicBytes, n.topicDepth = max(n.topicBytes, int64(len(name))), max(n.topicDepth, depth)
	}
}

// A Limit is a key of the config, with a value under which a database fits.
type Limit struct {
	Table, Key string
	Value      int64
	// InBytes says that the key is a size.
	InBytes bool
}

// TOML is the key's line.
func (l Limit) TOML() string {
	if l.InBytes {
		return fmt.Sprintf(`%s = "%dMiB"`, l.Key, l.Value>>20)
	}
	return fmt.Sprintf("%s = %d", l.Key, l.Value)
}

// Beyond lists the limits of a config that are too low. Where the plant will add more, each Value leaves room for as much again.
func (n Needs) Beyond(c *config.Config) (raised []Limit) {
	add := func(table, key string, has, needs, value int64) {
		l := Limit{table, key, value, strings.Contains(key, "size")}
		if l.InBytes {
			l.Value = (value + 1<<20 - 1) >> 20 << 20
		}
		if has < needs {
			raised = append(raised, l)
		}
	}
	s := c.MQTT.Sessions
	add("mqtt", "max_packet_size", int64(c.MQTT.MaxPacketSize), n.packetBytes, n.packetBytes)
	add("mqtt.sessions", "max_count", int64(s.MaxCount), min(n.sessions, maxCount), min(2*n.sessions, maxCount))
	add("mqtt.sessions", "max_subscriptions", int64(s.MaxSubscriptions), min(n.subscriptionsOfOne, maxCount), min(2*n.subscriptionsOfOne, maxCount))
	// Sessions can count on a quarter of their max_size, and rows on half of a Table's. The rest is room to compact in.
	add("mqtt.sessions", "max_size", int64(s.MaxSize), 4*n.sessionBytes, 8*n.sessionBytes)
	add("mqtt.sessions", "max_size_each", int64(s.MaxSizeEach), n.bytesOfOne, 2*n.bytesOfOne)
	add("retained", "max_size", int64(c.Retained.MaxSize), 2*n.retainedBytes, 4*n.retainedBytes)
	add("limits", "max_topic_length", int64(c.Limits.MaxTopicLength), n.topicBytes, n.topicBytes)
	add("limits", "max_topic_depth", int64(c.Limits.MaxTopicDepth), n.topicDepth, n.topicDepth)
	return raised
}

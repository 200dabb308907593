// Package state owns the records of the state topic, which docs/audit.md describes.
package state

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net/url"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/wal"
)

// Version is that of the records' form. Fields may be added within it.
const Version = 1

// Settings are those with which the state topic is created.
func Settings() map[string]string {
	return map[string]string{
		"cleanup.policy": "compact",
		"retention.ms":   "-1",
		// Only closed segments are compacted, and a gateway may have to read past all the rest.
		"segment.bytes": strconv.Itoa(16 << 20),
		// The broker's stamps tell a gateway the true time.
		"message.timestamp.type": "LogAppendTime",
	}
}

// Partition holds all that a gateway writes while the topic has so many partitions, which keeps it in order.
func Partition(gateway string, partitions int) int32 {
	return int32(crc32.ChecksumIEEE([]byte(gateway)) % uint32(partitions))
}

// An Entry is one record. With none of the fields after Partitions, it says only that the gateway has connected.
type Entry struct {
	Version     int    `json:"version"`
	Gateway     string `json:"gateway"`
	Uplink      string `json:"uplink"`
	RenamedFrom string `json:"renamed_from,omitempty"`
	// Folder is drawn at random for each data folder, and Run for each start.
	Folder string `json:"folder"`
	Run    string `json:"run"`
	// Partitions is how many the topic had, or 0 from a release that did not say.
	Partitions int `json:"partitions,omitempty"`

	// Cursors holds a Position for each Shard, by "namespace/stream".
	Cursors  map[string][]Position `json:"cursors,omitempty"`
	Bounds   *Bounds               `json:"bounds,omitempty"`
	Gap      *Gap                  `json:"gap,omitempty"`
	Arrivals *Arrivals             `json:"arrivals,omitempty"`
	Account  *Account              `json:"account,omitempty"`
	Loss     *Loss                 `json:"loss,omitempty"`
	Stretch  *Stretch              `json:"stretch,omitempty"`
	Filtered *Filtered             `json:"filtered,omitempty"`
	// Downlink comes with no Uplink, Folder or Run, as it is no report of a forward's.
	Downlink *Downlink `json:"downlink,omitempty"`
}

// A Downlink says how far a gateway may have published a topic's records.
type Downlink struct {
	Uplink    string `json:"uplink"`
	Namespace string `json:"namespace"`
	Topic     string `json:"topic"`
	Cluster   string `json:"cluster"`
	TopicID   string `json:"topic_id"`
	// Next holds an offset for each partition.
	Next []int64 `json:"next"`
	// Epochs holds, for each partition, its last leader epochs and the offset from which each was read.
	Epochs [][][2]int64 `json:"epochs,omitempty"`
}

// IsDownlinkKey reports whether a key may be that of a gateway's position in a topic.
func IsDownlinkKey(key []byte, gateway, topic string) bool {
	return bytes.HasPrefix(key, []byte(gateway+"/")) && bytes.HasSuffix(key, []byte("/"+topic)) && bytes.Contains(key, []byte("/downlink/"))
}

// An Epoch is written in hex, as in a record's id.
type Epoch wal.Epoch

// MarshalText implements [encoding.TextMarshaler].
func (e Epoch) MarshalText() ([]byte, error) { return []byte(wal.Epoch(e).String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (e *Epoch) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	*e = Epoch(n)
	return err
}

// A Position is a [wal.Position].
type Position struct {
	Epoch  Epoch  `json:"epoch"`
	Offset uint64 `json:"offset"`
	// LeftOut is as in Bounds.
	LeftOut *Tally `json:"left_out,omitempty"`
}

// A Range is offsets of one epoch of a Shard, from First up to, but not including, Next.
type Range struct {
	Namespace string `json:"namespace"`
	Stream    string `json:"stream"`
	Shard     int    `json:"shard"`
	Epoch     Epoch  `json:"epoch"`
	First     uint64 `json:"first"`
	Next      uint64 `json:"next"`
}

// Bounds say what the gateway has stored, and what one run has sent of it.
type Bounds struct {
	Range
	// From is where the run began. All before Sent is in Kafka, left out by the filters, or in a Gap.
	From uint64 `json:"from"`
	Sent uint64 `json:"sent"`
	// Topic is the forward's, and may hold {topic}.
	Topic       string `json:"topic"`
	ExactlyOnce bool   `json:"exactly_once"`
	Marks       []Mark `json:"marks,omitempty"`
	// LeftOut is the last Tally before Sent, if any.
	LeftOut *Tally `json:"left_out,omitempty"`
}

// A Mark says that no record from Offset up to the next Mark has a timestamp
// before Time, in Unix milliseconds. So it says how soon retention may take them.
type Mark struct {
	Offset uint64 `json:"offset"`
	Time   int64  `json:"time"`
}

// A Gap declares that records may never arrive.
type Gap struct {
	Range
	Cause  string `json:"cause"`
	Detail string `json:"detail,omitempty"`
	// Widened says that the Gap stands for several, and the records between them.
	Widened bool `json:"widened,omitempty"`
	// LeftOut counts those of its records that the forward's filters would have left out.
	LeftOut uint64 `json:"left_out,omitempty"`
	// Declared is by the gateway's clock, in Unix microseconds.
	Declared int64 `json:"declared"`
}

// CursorKey is the key of an uplink's Cursors.
func CursorKey(gateway, uplink string) string { return gateway + "/" + uplink + "/cursors" }

// ProbeKey is the key of the tombstone by which the broker's time is asked.
func ProbeKey(gateway, uplink string) string { return gateway + "/" + uplink + "/probe" }

// key is shared only with records that the Entry makes needless.
func (e *Entry) key() string {
	within := func(kind string, r Range) string {
		return fmt.Sprintf("%s/%s/%s/%s/%s/%d/%s", e.Gateway, e.Uplink, kind, r.Namespace, r.Stream, r.Shard, wal.Epoch(r.Epoch))
	}
	switch {
	case e.Cursors != nil:
		return CursorKey(e.Gateway, e.Uplink)
	case e.Bounds != nil:
		return within("bounds", e.Bounds.Range) + "/" + e.Run
	case e.Downlink != nil:
		return fmt.Sprintf("%s/%s/downlink/%s/%s", e.Gateway, e.Downlink.Uplink, e.Downlink.Namespace, e.Downlink.Topic)
	case e.Gap != nil:
		return fmt.Sprintf("%s/%d-%d", within("gap", e.Gap.Range), e.Gap.First, e.Gap.Next)
	case e.Arrivals != nil:
		return fmt.Sprintf("%s/%d/%s", within("arrivals", e.Arrivals.Range), e.Arrivals.First, e.Run)
	case e.Filtered != nil:
		return e.Gateway + "/" + e.Uplink + "/" + e.Filtered.key()
	case e.Account != nil:
		return fmt.Sprintf("%s/%s/account/%s", e.Gateway, e.Uplink, e.Run)
	case e.Loss != nil:
		// A crash may set a count back, so a later run must not replace it.
		l := e.Loss
		return fmt.Sprintf("%s/%s/loss/%s/%s/%s/%d/%s", e.Gateway, e.Uplink, url.PathEscape(l.Where), l.Outcome, l.Cause, l.Before, e.Run)
	case e.Stretch != nil:
		return fmt.Sprintf("%s/%s/stretch/%s/%s/%d", e.Gateway, e.Uplink, e.Folder, e.Stretch.Reason, e.Stretch.From)
	}
	return e.Gateway + "/" + e.Uplink + "/connected"
}

// Record encodes the Entry. It has no timestamp, so a wrong clock cannot get it refused.
func (e Entry) Record(topic string, partition int32) *kgo.Record {
	e.Version = Version
	value, _ := json.Marshal(e) // plain fields
	return &kgo.Record{Topic: topic, Partition: partition, Key: []byte(e.key()), Value: value, Timestamp: time.UnixMilli(-1)}
}

// Decode reads an Entry.
func Decode(r *kgo.Record) (e Entry, err error) {
	if err = json.Unmarshal(r.Value, &e); err == nil && e.Version != Version {
		err = fmt.Errorf("its version is %d, and this sluice reads %d", e.Version, Version)
	}
	if err != nil {
		return Entry{}, fmt.Errorf("record %d of partition %d: %w", r.Offset, r.Partition, err)
	}
	return e, nil
}

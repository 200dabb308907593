package daemon

import "github.com/sluice-mq/sluice/wal"

// A StreamStatus says what a Stream holds.
type StreamStatus struct {
	Namespace string        `json:"namespace"`
	Name      string        `json:"name"`
	Filters   []string      `json:"filters,omitempty"`
	Engine    string        `json:"engine"`
	Records   uint64        `json:"records"`
	Bytes     int64         `json:"bytes"`
	MaxBytes  int64         `json:"max_bytes"`
	Shards    []ShardStatus `json:"shards"`
	Index     *IndexStatus  `json:"index,omitempty"`
	// Held counts the records that are kept for each reader that was taken out of the config, and not released.
	Held map[string]uint64 `json:"held,omitempty"`
	// Abandoned counts those among them that the reader left as a backlog, and that no link has sent.
	Abandoned map[string]uint64 `json:"abandoned,omitempty"`
	// Unconfigured says that the Stream itself was taken out of the config.
	Unconfigured bool `json:"unconfigured,omitempty"`
}

// A ShardStatus gives a Shard's first offset, and the one after its last.
type ShardStatus struct {
	First uint64 `json:"first"`
	Next  uint64 `json:"next"`
}

func (s *StreamStatus) add(b wal.Bounds) {
	s.Records += b.Next - b.First
	s.Bytes += b.Bytes
	s.Shards = append(s.Shards, ShardStatus{b.First, b.Next})
}

func (d *Daemon) reportStreams(s *Status) {
	for _, stream := range d.streams() {
		o := stream.Options()
		status := StreamStatus{Namespace: o.Namespace, Name: o.Name, Filters: o.Filters, Engine: stream.Shards()[0].Engine(), MaxBytes: o.MaxBytes}
		for _, l := range stream.Shards() {
			status.add(l.Bounds())
		}
		status.addIndex(stream)
		status.addHolds(stream)
		s.Streams = append(s.Streams, status)
	}
	s.Streams = append(s.Streams, d.unconfiguredStreams()...)
}

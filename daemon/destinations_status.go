package daemon

import (
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/table"
)

// ShownBindings is how many of a Queue's bindings the Status lists, so that the heartbeat stays small.
const ShownBindings = 16

// A DestinationStatus holds the parts of the Status for Destinations other than Streams.
type DestinationStatus struct {
	Queues []QueueStatus `json:"queues"`
	Tables []TableStatus `json:"tables"`
	// Retained has one nameless Table for each namespace.
	Retained []TableStatus `json:"retained"`
	Groups   []GroupStatus `json:"groups"`
}

// A QueueStatus says what a Queue holds, and what became of its Messages since it was opened.
type QueueStatus struct {
	Namespace  string   `json:"namespace"`
	Name       string   `json:"name"`
	Filters    []string `json:"filters,omitempty"`
	Engine     string   `json:"engine"`
	DeadLetter string   `json:"dead_letter,omitempty"`
	// Bindings counts the filters that clients have added. Filters ends with the first [ShownBindings] of them.
	Bindings int `json:"bindings,omitempty"`
	// Created says that a client made the Queue, and Unconfigured that it was taken out of the config.
	Created      bool `json:"created,omitempty"`
	Unconfigured bool `json:"unconfigured,omitempty"`
	// Error is why the Queue is held up.
	Error string `json:"error,omitempty"`

	// Messages are all that are not finished, InFlight among them.
	Messages  uint64 `json:"messages"`
	InFlight  uint64 `json:"in_flight"`
	Consumers int    `json:"consumers"`
	Bytes     int64  `json:"bytes"`
	MaxBytes  int64  `json:"max_bytes"`

	Acked         uint64 `json:"acked"`
	Redelivered   uint64 `json:"redelivered"`
	Replaced      uint64 `json:"replaced"`
	DeadLettered  uint64 `json:"dead_lettered"`
	Expired       uint64 `json:"expired"`
	Undeliverable uint64 `json:"undeliverable"`
	Dropped       uint64 `json:"dropped"`
	Damaged       uint64 `json:"damaged"`
}

// A TableStatus says what a Table holds.
type TableStatus struct {
	Namespace    string   `json:"namespace"`
	Name         string   `json:"name,omitempty"`
	Filters      []string `json:"filters,omitempty"`
	Engine       string   `json:"engine"`
	Unconfigured bool     `json:"unconfigured,omitempty"`
	Rows         int64    `json:"rows"`
	RowBytes     int64    `json:"row_bytes"`
	Bytes        int64    `json:"bytes"`
	MaxBytes     int64    `json:"max_bytes"`
	Readers      int      `json:"readers"`
	Damaged      uint64   `json:"damaged"`
}

// A GroupStatus says how far a group has read its Stream.
type GroupStatus struct {
	Namespace string   `json:"namespace"`
	Stream    string   `json:"stream"`
	Name      string   `json:"name"`
	Members   int      `json:"members"`
	Offsets   []uint64 `json:"offsets"`
	Backlog   uint64   `json:"backlog"`
}

func (d *Daemon) destinationStatus() DestinationStatus {
	s := DestinationStatus{[]QueueStatus{}, []TableStatus{}, []TableStatus{}, []GroupStatus{}}
	for _, n := range d.gate.Namespaces() {
		s.add(n)
	}
	for _, l := range d.storage.Store.Logs() {
		// A Queue whose namespace has left the config is in no Set.
		if namespace, name, ok := strings.Cut(l.Name(), "/queues/"); ok && !strings.Contains(namespace, "/") && d.gate.Namespace(namespace) == nil {
			if n := queue.Unfinished(d.storage, namespace, name); n > 0 {
				s.Queues = append(s.Queues, QueueStatus{Namespace: namespace, Name: name, Engine: l.Engine(), Unconfigured: true, Messages: n, Bytes: l.Bounds().Bytes})
			}
		}
		namespace, name, ok := table.ParseLogName(l.Name())
		if n, b := d.gate.Namespace(namespace), l.Bounds(); ok && b.First < b.Next && (n == nil || n.Table(name) == nil) {
			s.Tables = append(s.Tables, TableStatus{Namespace: namespace, Name: name, Engine: l.Engine(), Unconfigured: true, Bytes: b.Bytes})
		}
	}
	return s
}

func (s *DestinationStatus) add(n *access.Namespace) {
	for _, q := range n.Queues().List() {
		s.Queues = append(s.Queues, queueStatus(n.Name(), q))
	}
	for _, l := range n.Queues().Leftovers() {
		s.Queues = append(s.Queues, QueueStatus{Namespace: n.Name(), Name: l.Name, Engine: l.Engine, Unconfigured: true, Messages: l.Messages, Bytes: l.Bytes})
	}
	for _, t := range n.Tables() {
		s.Tables = append(s.Tables, tableStatus(t))
	}
	if t := n.Retained(); t != nil {
		s.Retained = append(s.Retained, tableStatus(t))
	}
	for _, stream := range n.Streams() {
		groups, _ := n.Groups().List(stream) // a disk that cannot be read shows in the storage's status
		for _, g := range groups {
			s.Groups = append(s.Groups, GroupStatus{n.Name(), stream.Options().Name, g.Name, g.Members, g.Offsets, g.Backlog})
		}
	}
}

func queueStatus(namespace string, q *queue.Queue) QueueStatus {
	o, n := q.Options(), q.Stats()
	s := QueueStatus{
		Namespace: namespace, Name: o.Name, Filters: o.Filters, Engine: q.Log().Engine(), DeadLetter: o.DeadLetter, Created: o.Created,
		Messages: n.Messages, InFlight: n.InFlight, Consumers: n.Consumers, Bytes: n.Bytes, MaxBytes: o.MaxBytes,
		Acked: n.Acked, Redelivered: n.Redelivered, Replaced: n.Replaced, DeadLettered: n.DeadLettered,
		Expired: n.Expired, Undeliverable: n.Undeliverable, Dropped: n.Dropped, Damaged: n.Damaged,
	}
	rules := q.Rules()
	s.Bindings, s.Filters = len(rules), slices.Clone(s.Filters)
	for _, r := range rules[:min(len(rules), ShownBindings)] {
		s.Filters = append(s.Filters, r.Pattern)
	}
	if n.Err != nil {
		s.Error = n.Err.Error()
	}
	return s
}

func tableStatus(t *table.Table) TableStatus {
	o, n := t.Options(), t.Stats()
	return TableStatus{
		Namespace: o.Namespace, Name: o.Name, Filters: o.Filters, Engine: o.Engine,
		Rows: n.Rows, RowBytes: n.RowBytes, Bytes: n.Bytes, MaxBytes: o.MaxBytes, Readers: n.Readers, Damaged: n.Damaged,
	}
}

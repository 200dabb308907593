// Package stream owns the Stream: a Destination that appends to Shards, which
// can be replayed, and keeps what its Cursors have yet to pass.
package stream

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/lookup"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
)

// ErrClosed refuses a publish whose Target was closed. Its successor, if any, takes it.
var ErrClosed = errors.New("the Stream was closed")

// Options define a Stream.
type Options struct {
	Namespace, Name string
	Filters         []string
	Shards          int
	Engine          string
	// MaxBytes caps all Shards together. MaxAge is 0 for none.
	MaxBytes int64
	MaxAge   time.Duration
	// DropOldest makes room by dropping unsent records, where the default is to refuse new ones.
	DropOldest bool
	// Essential is as in [wal.QuotaOptions].
	Essential bool
	// Internal says that only the gateway writes to it.
	Internal bool
	// Created marks a Stream that a client made. It gives up its oldest records to
	// a disk that is full, so that filling it cannot hold up the config's Destinations.
	Created bool
	// ID tells a Created Stream from any that had its name before.
	ID string
	// Index says what the records can be looked up by.
	Index lookup.Fields
	// Readers each get a Cursor. They are named here so that nothing is
	// reclaimed before they start.
	Readers []Reader
}

// A Stream is an open Stream. It is safe for concurrent use.
type Stream struct {
	options   Options
	storage   *storage.Storage
	logs      []*wal.Log
	quota     *wal.Quota
	bindings  []*router.Binding
	cursors   []*Cursor
	retired   []*Cursor                    // of the readers that have left, and hold the Stream until released
	newcomers []*Cursor                    // of the Readers that did not hold the Stream before
	index     atomic.Pointer[lookup.Index] // set once the Quota can call trim
	closed    atomic.Bool
	yielding  rate.Sometimes

	accepted bool
	stop     context.CancelFunc // nil unless records expire
	running  sync.WaitGroup
}

// logName names the Log of a Stream's Shard.
func logName(namespace, stream string, shard int) string {
	return fmt.Sprintf("%s/streams/%s/%d", namespace, stream, shard)
}

// ParseLogName undoes logName.
func ParseLogName(name string) (namespace, stream string, shard int, ok bool) {
	parts := strings.Split(name, "/")
	if len(parts) != 4 || parts[1] != "streams" {
		return "", "", 0, false
	}
	shard, err := strconv.Atoi(parts[3])
	return parts[0], parts[2], shard, err == nil
}

// Open opens or creates a Stream, and binds its filters. Accept must follow.
func Open(st *storage.Storage, r *router.Router, o Options) (*Stream, error) {
	s := &Stream{options: o, storage: st, yielding: rate.Sometimes{Interval: time.Hour}}
	if err := s.open(r); err != nil {
		s.unbind()
		return nil, fmt.Errorf("stream %s: %w", o.Name, err)
	}
	return s, nil
}

// Accept says that the Options are there to stay. Until then MaxAge removes nothing, and a new
// Reader leaves no Hold, so a config that is refused after all has changed nothing. It may be
// called again, but not at the same time as Close.
func (s *Stream) Accept() {
	if !s.accepted && s.options.MaxAge > 0 {
		s.startExpiry()
	}
	s.accepted = true
}

func (s *Stream) open(r *router.Router) error {
	o := s.options
	if err := s.openLogs(); err != nil {
		return err
	}
	if err := s.openCursors(); err != nil {
		return err
	}
	s.quota = s.storage.Store.NewQuota(wal.QuotaOptions{
		Name: "Stream " + o.Name, MaxBytes: o.MaxBytes, Reclaim: s.reclaim, Essential: o.Essential,
	}, s.logs...)
	s.openIndex()
	for _, filter := range o.Filters {
		b, err := r.Bind(s, filter, nil)
		if err != nil {
			return err
		}
		s.bindings = append(s.bindings, b)
	}
	return nil
}

// openLogs also opens Shards beyond the configured count, which take nothing new
// but may have a backlog.
func (s *Stream) openLogs() error {
	o := s.options
	count, err := o.shardCount(s.storage)
	if err != nil {
		return err
	}
	for shard := range count {
		l, err := s.storage.Log(o.Owner(), o.Engine, logName(o.Namespace, o.Name, shard))
		if err != nil {
			return err
		}
		s.logs = append(s.logs, l)
	}
	return nil
}

func (o Options) shardCount(st *storage.Storage) (int, error) {
	count := o.Shards
	for _, l := range st.Store.Logs() {
		namespace, name, shard, ok := ParseLogName(l.Name())
		if b := l.Bounds(); !ok || namespace != o.Namespace || name != o.Name || b.First == b.Next {
			continue
		}
		count = max(count, shard+1)
	}
	return count, st.CheckEngine(o.Owner(), o.Engine)
}

// Owner names the Stream to the Storage.
func (o Options) Owner() storage.Owner {
	return storage.Owner{Namespace: o.Namespace, Kind: "stream", Name: o.Name}
}

// Options returns the Stream's definition.
func (s *Stream) Options() Options { return s.options }

// Shards returns the Logs, for reading. Each record is a [router.Message].
func (s *Stream) Shards() []*wal.Log { return s.logs }

// Bytes is the space that the Stream takes.
func (s *Stream) Bytes() int64 { return s.quota.Stored() }

// OffsetAt finds a Shard's first record that arrived at or after a wall time, in Unix microseconds.
func (s *Stream) OffsetAt(shard int, wall int64) (uint64, error) {
	return s.logs[shard].OffsetAt(s.storage.Clock.Steady(wall))
}

// Stage implements [router.Destination].
func (s *Stream) Stage(p *router.Publish, m *router.Message, _ []*router.Binding) error {
	shard := p.Shard
	if p.Target != router.Destination(s) {
		shard = s.shardOf(m)
	} else if s.closed.Load() {
		return ErrClosed
	} else if shard < 0 || shard >= len(s.logs) {
		return fmt.Errorf("stream %s has no Shard %d", s.options.Name, shard)
	}
	p.Store(s.logs[shard], nil, m)
	return nil
}

// shardOf must never change its answers, or an upgrade would reorder keys.
func (s *Stream) shardOf(m *router.Message) int {
	if s.options.Shards == 1 {
		return 0
	}
	key := m.Key
	if key == nil {
		key = []byte(m.Topic)
	}
	return int(crc32.ChecksumIEEE(key) % uint32(s.options.Shards))
}

// Deliver implements [router.Destination]. A Stream's readers wait for the sync.
func (*Stream) Deliver(*router.Message, []*router.Binding) {}

// Close stops the Stream from taking or removing records.
func (s *Stream) Close() {
	s.closed.Store(true)
	s.unbind()
	if s.stop != nil {
		s.stop()
	}
	s.running.Wait()
	if !s.accepted {
		_ = s.release(context.Background(), s.newcomers...) // or else an operator can
	}
}

func (s *Stream) unbind() {
	for _, b := range s.bindings {
		b.Remove()
	}
	if x := s.Index(); x != nil {
		x.Close()
	}
	if s.quota != nil {
		s.quota.Close()
	}
}

// key names one of the Stream's entries in the state or the control Shard.
func (s *Stream) key(kind, rest string) string {
	return kind + "/" + s.options.Namespace + "/" + s.options.Name + "/" + rest
}

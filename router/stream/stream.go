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
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/lookup"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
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
	// SharesDisk lets unsent records pass MaxBytes, as far as the [Space] allows. Sent ones still roll there.
	SharesDisk bool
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
	// Readers each get a Cursor. They are named here so that nothing is reclaimed before they start.
	Readers []Reader
}

// Spec implements [namespace.Options].
func (o Options) Spec() namespace.Spec {
	return namespace.Spec{Name: o.Name, Filters: o.Filters, Engine: o.Engine, MaxBytes: o.MaxBytes, Shards: o.Shards, Created: o.Created}
}

// A Set is the Streams of one namespace.
type Set = namespace.Set[Options, *Stream]

const kindName = "stream"

// Kind is the Stream as a Namespace holds it.
var Kind = &namespace.Kind[Options, *Stream]{
	Name: kindName, Open: open, Erase: erase, Define: define, SkipBroken: true,
	// Whatever reads a Stream has a place in each Shard.
	NeedsReopen: func(from, to Options) bool { return from.Shards != to.Shards },
	Unfinished: func(st *storage.Storage, left namespace.Leftover) uint64 {
		return left.Messages + CountAside(st, left.Namespace, left.Name)
	},
}

// A Stream is an open Stream. It is safe for concurrent use.
type Stream struct {
	namespace, name string
	place           string // at which its losses are counted
	storage         *storage.Storage
	home            *namespace.Namespace
	// These three are fixed by Start. earlierRecords counts all that were stored before it.
	logs           []*wal.Log
	quota          *wal.Quota
	earlierRecords uint64
	// history is what open read, until Start.
	history history

	// trimming keeps records from being removed while the readers change. It is held to
	// replace settings, and is taken after the Quota's lock and before any of a Cursor.
	trimming sync.Mutex
	settings atomic.Pointer[settings]

	room   atomic.Pointer[room] // nil unless a Space has the Stream
	index  atomic.Pointer[lookup.Index]
	closed atomic.Bool
	// discarding says that the Gaps being declared are an operator's doing.
	discarding atomic.Bool
	dropping   rate.Sometimes

	expiry *worker.Worker // nil unless records expire
}

// settings are what a reload replaces. They are never changed.
type settings struct {
	Options
	cursors []*Cursor // of the Readers, in their order
	retired []*Cursor // of the readers that have left, and hold the Stream until released
}

func (s *Stream) current() *settings { return s.settings.Load() }

// ParseLogName says which Shard of which Stream a Log is, if any.
func ParseLogName(name string) (namespace, stream string, shard int, ok bool) {
	parts := strings.Split(name, "/")
	if len(parts) != 4 || parts[1] != "streams" {
		return "", "", 0, false
	}
	shard, err := strconv.Atoi(parts[3])
	return parts[0], parts[2], shard, err == nil
}

func newStream(st *storage.Storage, o Options, logs []*wal.Log) (s *Stream, err error) {
	s = &Stream{namespace: o.Namespace, name: o.Name, storage: st, logs: logs, dropping: rate.Sometimes{Interval: time.Hour}}
	s.settings.Store(&settings{Options: o})
	s.history, err = s.readHistory()
	return s, err
}

func open(set *Set, o Options, logs []*wal.Log) (*Stream, error) {
	s, err := newStream(set.Namespace().Storage(), o, logs)
	s.home, s.place = set.Namespace(), set.Place(o.Spec())
	return s, err
}

// Start implements [namespace.Destination].
func (s *Stream) Start(predecessor *Stream) {
	o := s.Options()
	// Shards beyond the configured count take nothing new, and stay only for their backlog.
	for len(s.logs) > o.Shards && s.logs[len(s.logs)-1].Bounds().Len() == 0 {
		s.logs = s.logs[:len(s.logs)-1]
	}
	past := s.history
	if predecessor != nil {
		past = historyOf(predecessor.current().all())
	}
	s.history = history{}
	s.setReaders(o, s.resumeCursors(past), past)
	s.quota = s.storage.Store.NewQuota(wal.QuotaOptions{
		Name: "Stream " + o.Name, MaxBytes: o.MaxBytes, Reclaim: s.reclaim, Essential: o.Essential,
	}, s.logs...)
	for _, end := range s.ends() {
		s.earlierRecords += end
	}
	s.allowWhatItHolds(o)
	s.sizePieces()
	s.countVanished()
	s.openIndex()
	s.startExpiry()
}

// Reconfigure implements [namespace.Destination]. A Reader that stays keeps its Cursor and its Aside.
func (s *Stream) Reconfigure(o Options) {
	was := s.current()
	s.stopExpiry()
	// The readers come before a lower cap, since they decide what it may remove.
	s.quota.SetMaxBytes(max(o.MaxBytes, was.MaxBytes))
	s.setReaders(o, was.all(), historyOf(was.all()))
	if o.MaxBytes != was.MaxBytes || o.SharesDisk != was.SharesDisk {
		s.allowWhatItHolds(o)
	}
	s.quota.SetMaxBytes(o.MaxBytes)
	s.sizePieces()
	if o.Index != was.Index {
		s.closeIndex()
		s.openIndex()
	}
	s.startExpiry()
}

// erase leaves the groups of a configured Stream, which may come back.
func erase(ctx context.Context, n *namespace.Namespace, name string, logs []*wal.Log, created bool) ([]control.Change, error) {
	st := n.Storage()
	for _, l := range logs {
		if err := lookup.Remove(st.Store.Volume(), l.Name()); err != nil {
			return nil, err
		}
	}
	if groups := namespace.Part[groups](n); groups != nil && created {
		if err := groups.DeleteAll(ctx, name); err != nil {
			return nil, err
		}
	}
	firsts := n.Key(firstKind, name+"/")
	for shard := range st.State.Scan(firsts) {
		st.State.Put(firsts+shard, nil)
	}
	// A namesake starts without the Holds.
	s, err := inspect(st, Options{Namespace: n.Name(), Name: name})
	if err != nil {
		return nil, err
	}
	return nil, s.release(ctx, s.held()...)
}

// groups is the part of a Namespace that knows where consumers are in its Streams.
type groups interface {
	DeleteAll(ctx context.Context, stream string) error
	NoteRemoved(stream string, l *wal.Log, shard int, removed wal.Span) (unacked uint64)
	Overtaken(stream string, logs []*wal.Log) []string
}

// Owner names the Stream to the Storage.
func (o Options) Owner() storage.Owner {
	return storage.Owner{Namespace: o.Namespace, Kind: kindName, Name: o.Name}
}

// Options returns the Stream's definition.
func (s *Stream) Options() Options { return s.current().Options }

// Shards returns the Logs, for reading. Each record is a [router.Message].
func (s *Stream) Shards() []*wal.Log { return s.logs }

// Bytes is the space that the Stream takes.
func (s *Stream) Bytes() int64 { return s.quota.Stored() }

// OffsetAt finds a Shard's first record that arrived at or after a wall time, in Unix microseconds.
func (s *Stream) OffsetAt(shard int, wall int64) (uint64, error) {
	return s.logs[shard].FindTime(context.Background(), s.storage.Clock.Steady(wall))
}

// Stage implements [router.Destination].
func (s *Stream) Stage(p *router.Publish, m *router.Message, _ []*router.Binding) error {
	shard := p.Shard
	if p.Target != router.Destination(s) {
		shard = s.shardOf(m)
	} else if s.closed.Load() {
		return ErrClosed
	} else if shard < 0 || shard >= len(s.logs) {
		return fmt.Errorf("stream %s has no Shard %d", s.name, shard)
	}
	if len(s.logs) > 1 {
		p.OrderByTime()
	}
	p.Store(s.logs[shard], nil, m)
	return nil
}

// shardOf must never change its answers, or an upgrade would reorder keys.
func (s *Stream) shardOf(m *router.Message) int {
	shards := s.current().Shards
	if shards == 1 {
		return 0
	}
	key := m.Key
	if key == nil {
		key = []byte(topic.DefaultKey(m.Topic))
	}
	return int(crc32.ChecksumIEEE(key) % uint32(shards))
}

// Deliver implements [router.Destination]. A Stream's readers wait for the sync.
func (*Stream) Deliver(*router.Message, []*router.Binding) {}

// Index finds the Stream's records by key and by tag. It is nil unless the Options ask for one, which a reload may change.
func (s *Stream) Index() *lookup.Index { return s.index.Load() }

func (s *Stream) openIndex() {
	v, fields := s.storage.Store.Volume(), s.current().Index
	if fields != (lookup.Fields{}) && !v.ReadOnly() {
		s.index.Store(lookup.Open(lookup.Options{
			Fields: fields, Volume: v, Logs: s.logs, Quota: s.quota, Logger: s.storage.Logger.With("stream", s.name),
		}))
		return
	}
	for _, l := range s.logs {
		_ = lookup.Remove(v, l.Name()) // tried again at each start
	}
}

func (s *Stream) closeIndex() {
	s.trimming.Lock() // a trim tells the Index
	x := s.index.Swap(nil)
	s.trimming.Unlock()
	if x != nil {
		x.Close()
	}
}

// Close implements [namespace.Destination].
func (s *Stream) Close(bool) {
	s.trimming.Lock()
	s.closed.Store(true)
	s.trimming.Unlock()
	s.stopExpiry()
	s.closeIndex()
	s.quota.Close()
}

// key names one of the Stream's entries in the state or the control Shard.
func (s *Stream) key(kind, rest string) string {
	return kind + "/" + s.namespace + "/" + s.name + "/" + rest
}

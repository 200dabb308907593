// Package table owns the Table: a Destination that keeps the last Message for
// each key, in a Shard that is compacted and a key index beside it.
//
// The Shard is the truth. Publishers only append to it; the index follows by
// reading what is committed, so it is never on the way to an ack.
package table

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/table/index"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

// Options define a Table.
type Options struct {
	Name    string
	Filters []string
	Engine  string
	// MaxBytes caps the Shard. Rows may take half, and the rest is room to compact in.
	MaxBytes int64
}

// Spec implements [namespace.Options].
func (o Options) Spec() namespace.Spec {
	return namespace.Spec{Name: o.Name, Filters: o.Filters, Engine: o.Engine, MaxBytes: o.MaxBytes}
}

// shardBytes leaves room within MaxBytes for what compaction overdraws.
func (o Options) shardBytes() int64 { return o.MaxBytes / 8 * 7 }

// A Table is an open Table. It is safe for concurrent use.
type Table struct {
	options  atomic.Pointer[Options]
	title    string
	retained bool
	storage  *storage.Storage
	log      *wal.Log
	quota    *wal.Quota
	router   *router.Router
	arrivals arrivals
	overflow overflow // stays empty unless it is retained

	// rows and rowBytes are changed under mu. unindexed is about how many bytes
	// were accepted and are not yet counted in them.
	rows, rowBytes, unindexed atomic.Int64
	// recordBytes is the size of all the indexed records, dead ones too, or less if the index was
	// loaded or damage was met. Like rowBytes it is changed under mu, and takes no account of compression.
	recordBytes atomic.Int64

	damaged atomic.Uint64
	place   string // at which its losses are counted
	closed  atomic.Bool
	// overdue and failing are for Delayed.
	overdue, failing atomic.Bool
	worker           *worker.Worker
	upkeep           upkeep
	unwatch          func()

	compacting sync.Mutex // guards spared; taken after the Quota's lock and before mu
	spared     int64

	mu    sync.Mutex // guards the fields up to page
	index *index.Index
	// indexed is the offset up to which the index has read, and sealed the same for its file.
	indexed, sealed uint64
	// whole says that the index is loaded or rebuilt, and sealing that it is being synced.
	whole, sealing bool
	indexAwaited   chan struct{}
	// unchecked is the bytes that were admitted while the index was not whole.
	unchecked int64
	searches  []*search
	// sweepAt is the steady time at which a row is next due to be dropped.
	sweepAt int64
	// forgotten is one past the last deletion that compaction has dropped.
	forgotten uint64
	failure   error
	reported  []wal.Span
	page      wal.Page

	readersMu sync.Mutex // guards readers; taken last, also by the committer
	readers   map[*reader]struct{}
}

// A Set is the Tables of one namespace.
type Set = namespace.Set[Options, *Table]

// Kind is the Table as a Namespace holds it.
var Kind = &namespace.Kind[Options, *Table]{Name: "table", Open: open}

// RetainedKind has one Table, with no Name and no Filters, that keeps by Topic every
// Message with Retain set. It is opened before any publish, and stays open.
var RetainedKind = &namespace.Kind[Options, *Table]{Name: "retained", Open: open}

// Retained returns a Namespace's Table of retained Messages, or nil.
func Retained(n *namespace.Namespace) *Table { return RetainedKind.In(n).Get("") }

func open(set *Set, o Options, logs []*wal.Log) (*Table, error) {
	n := set.Namespace()
	t := &Table{
		title: "Table " + o.Name, retained: o.Name == "", router: n.Router(), storage: n.Storage(), log: logs[0],
		place: set.Place(o.Spec()), readers: map[*reader]struct{}{},
	}
	t.log.ExpectRandomReads()
	if t.retained {
		t.title = "the Table of retained messages"
	}
	t.overflow.table = t
	t.options.Store(&o)
	return t, nil
}

// Start implements [namespace.Destination].
func (t *Table) Start(*Table) {
	st := t.storage
	t.countVanished()
	t.index = index.New(st.Store.Volume(), t.log.Name())
	t.worker = worker.New(worker.Options{Every: maintainEvery, Retry: maintainEvery}, t.maintain)
	t.upkeep = upkeep{sealed: time.Now(), fault: "the index of " + t.log.Name() + " cannot be kept up to date"}
	t.upkeep.smallSeals = rate.NewLimiter(rate.Every(smallSealEvery), smallSealBurst)
	t.upkeep.overdue = time.AfterFunc(delayedAfter, t.noteOverdue)
	t.unindexed.Store(t.log.Bounds().Bytes)
	reclaim := func(wal.Shortage) bool { return t.compact(context.Background(), true) }
	t.compacting.Lock()
	t.quota = st.Store.NewQuota(wal.QuotaOptions{Name: t.title, MaxBytes: t.Options().shardBytes(), Reclaim: reclaim}, t.log)
	t.compacting.Unlock()

	t.unwatch = t.log.Watch(func() { t.worker.Wake(); t.wakeReaders() })
	t.worker.Wake()
	t.worker.Start()
	if t.retained {
		t.log.SetOverflow(&t.overflow)
		t.router.SetRetainer(t)
	}
}

// Reconfigure implements [namespace.Destination].
func (t *Table) Reconfigure(o Options) {
	t.options.Store(&o)
	t.quota.SetMaxBytes(o.shardBytes())
}

// Options returns the Table's definition.
func (t *Table) Options() Options { return *t.options.Load() }

// Shards implements [namespace.Destination].
func (t *Table) Shards() []*wal.Log { return []*wal.Log{t.log} }

// Stats say what a Table holds. Rows follow the Shard by a moment.
type Stats struct {
	Rows     int64 `json:"rows"`
	RowBytes int64 `json:"row_bytes"`
	// Bytes is the Shard's size.
	Bytes    int64 `json:"bytes"`
	MaxBytes int64 `json:"max_bytes"`
	Readers  int   `json:"readers"`
	// Damaged counts the unreadable records that were met since the opening.
	Damaged uint64 `json:"damaged"`
}

// Stats returns the Table's figures.
func (t *Table) Stats() Stats {
	t.readersMu.Lock()
	defer t.readersMu.Unlock()
	return Stats{t.rows.Load(), t.rowBytes.Load(), t.quota.Stored(), t.Options().MaxBytes, len(t.readers), t.damaged.Load()}
}

// keyOf gives the key of a Message's row.
func (t *Table) keyOf(m *router.Message) string {
	if t.retained || m.Key == nil {
		return m.Topic
	}
	return string(m.Key)
}

// estimate is about what a Message's record takes.
func estimate(m *router.Message) int64 {
	size := len(m.Topic) + len(m.Key) + len(m.Payload) + len(m.Account) + len(m.Sender) + len(m.ContentType) + len(m.ReplyTo) + len(m.Correlation)
	for _, h := range m.Headers {
		size += len(h.Name) + len(h.Value) + 4
	}
	return int64(size) + 16 + recordOverhead
}

// Stage implements [router.Destination].
func (t *Table) Stage(p *router.Publish, m *router.Message, _ []*router.Binding) (err error) {
	if p.Resend != nil {
		if m = t.asResent(m, p.Resend.Arrived); m == nil {
			return nil
		}
	}
	var overdraw bool
	if t.rowBytes.Load()+t.unindexed.Load()+estimate(m) > t.options.Load().MaxBytes/2 {
		if overdraw, err = t.admit(m); err != nil {
			return err
		}
	}
	p.Store(t.log, originalPrefix, m)
	entries := p.Stored()
	entries[len(entries)-1].Overdraw = overdraw
	return nil
}

// admit decides for a Table that is nearly full, which takes a look at the index.
// A row can always be deleted, and rows that exist have some room to grow.
func (t *Table) admit(m *router.Message) (overdraw bool, err error) {
	if t.admitUnchecked(estimate(m)) {
		return false, nil
	}
	if err := t.lockIndex(context.Background()); err != nil {
		return false, fmt.Errorf("%w: %w", wal.ErrFailed, err)
	}
	defer t.mu.Unlock()
	_, old, err := t.find(t.keyOf(m))
	if t.noteFault(err) != nil {
		return false, fmt.Errorf("%w: %w", wal.ErrFailed, err)
	}
	if len(m.Payload) == 0 {
		return old.live(), nil
	}
	growth, limit := estimate(m), t.options.Load().MaxBytes/2
	if old.live() {
		growth, limit = growth-int64(old.size), t.options.Load().MaxBytes/16*9
	}
	if growth > 0 && t.rowBytes.Load()+t.unindexed.Load()+growth > limit {
		return false, wal.CapError(t.title + " is full; delete rows, or raise its max_size")
	}
	return false, nil
}

// admitUnchecked spares publishers the wait for a long rebuild, for as many bytes as still leave room to compact in.
func (t *Table) admitUnchecked(bytes int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.whole || t.unchecked+bytes > t.options.Load().MaxBytes/32 {
		return false
	}
	t.unchecked += bytes
	return true
}

// Deliver implements [router.Destination]. A Table's readers wait for the sync.
func (t *Table) Deliver(m *router.Message, _ []*router.Binding) { t.unindexed.Add(estimate(m)) }

// Close ends the Feeds, and seals the index so that the next start need not rebuild it.
func (t *Table) Close(bool) {
	if t.retained {
		t.overflow.close()
	}
	t.quota.Close()
	t.unwatch()
	t.worker.Stop()
	t.upkeep.overdue.Stop()
	t.storage.Store.Volume().NoteOutcome(t.upkeep.fault, nil)
	t.compacting.Lock()
	defer t.compacting.Unlock()
	defer t.wakeReaders()
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed.Swap(true) && t.whole && (t.indexed > t.sealed || t.index.Unsealed()) {
		_ = t.seal() // without it the next start rebuilds
	}
	t.noteRows()
	t.index.Close()
	t.announceIndex()
}

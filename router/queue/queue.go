// Package queue owns the Queue: a Destination that gives each Message to one of
// its consumers, until one acks it.
//
// A Queue is a Shard and a cursor. What lies before the cursor is finished,
// except for a capped window of open entries, so memory and saved progress stay
// small whatever the backlog. Progress that is lost or stale only redelivers.
package queue

import (
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/table/index"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

// AddressPrefix and a name make the Topic of a Message that is sent straight to a Queue.
const AddressPrefix = "$queue/"

// Options define a Queue.
type Options struct {
	Name    string
	Filters []string
	Engine  string
	// MaxBytes caps the Shard. DropOldest makes room where the default is to refuse.
	MaxBytes   int64
	DropOldest bool
	// MaxAge, AckTimeout and MaxDeliveries are 0 for none.
	MaxAge, AckTimeout time.Duration
	MaxDeliveries      int
	// MaxInFlight caps the Messages that are with consumers, or are waiting to
	// be redelivered or for their key.
	MaxInFlight int
	// DeadLetter names the Queue that gets what this one gives up on.
	DeadLetter string
	// LeastInFlight prefers the consumer with the fewest, where the default is to take turns.
	LeastInFlight bool
	// OrderByKey holds a Message back until the one before it with that key is finished.
	OrderByKey bool
	// LastValue lets a Message replace those with its key that are still waiting.
	LastValue bool
	// Created says that the Queue was made at run time.
	Created bool
	// Terms are those that its creator asked for.
	Terms Terms
}

// Spec implements [namespace.Options].
func (o Options) Spec() namespace.Spec {
	return namespace.Spec{Name: o.Name, Filters: o.Filters, Engine: o.Engine, MaxBytes: o.MaxBytes, Created: o.Created}
}

// shardBytes leaves room within MaxBytes for what copying forward overdraws.
func (o Options) shardBytes() int64 { return o.MaxBytes / 16 * 15 }

// Stats say what a Queue holds, and count from its opening.
type Stats struct {
	// Messages are all that are not finished, InFlight among them.
	Messages  uint64 `json:"messages"`
	InFlight  uint64 `json:"in_flight"`
	Consumers int    `json:"consumers"`
	Bytes     int64  `json:"bytes"`
	MaxBytes  int64  `json:"max_bytes"`
	Counts
	// Err is why the Queue is held up, if it is.
	Err error `json:"-"`
}

// Counts say what became of Messages.
type Counts struct {
	Acked        uint64 `json:"acked"`
	Redelivered  uint64 `json:"redelivered"`
	Replaced     uint64 `json:"replaced"`
	DeadLettered uint64 `json:"dead_lettered"`
	Losses
}

// A Queue is an open Queue. It is safe for concurrent use.
type Queue struct {
	options atomic.Pointer[Options] // replaced under mu
	owner   storage.Owner
	set     *Set
	storage *storage.Storage
	log     *wal.Log
	quota   *wal.Quota
	address *router.Binding
	seed    maphash.Seed
	deleted atomic.Bool
	// These are what open read from the control Shard, until Start.
	movedProgress []byte
	storedRules   []Rule
	staleRules    []control.Change

	// rules are by label. They change under both the Set's lock and rulesMu, which never waits for the disk.
	rulesMu sync.Mutex
	rules   map[string]boundRule

	// ctx ends when the Queue begins to close.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	worker  *worker.Worker
	unwatch func()

	losses     losses
	reported   Losses
	reportedAt time.Time

	mover      sync.Mutex // one move at a time; taken first
	reclaiming sync.Mutex // held to remove records; taken after the Quota's lock and before mu
	// measured starts at the oldest record, and is guarded by reclaiming.
	measured measuredSpan

	mu sync.Mutex // guards the rest
	progress
	// loaded says that the open entries have been read since the start.
	loaded     bool
	ready      int // open entries in that state
	topicBytes int // of the open entries
	// headDue is when the record at the cursor next needs a look, unless a consumer wants it.
	headDue int64
	latest  *latest // nil without LastValue
	// ahead is the page at the cursor, and behind the last one read for an open entry.
	ahead, behind wal.Page
	// reader lets the Queue read while it holds mu. arrived is signalled when a read
	// that gave [wal.ErrNotYet] is worth repeating.
	reader  wal.Reader
	arrived sync.Cond
	// readFailure is the last of the readFailures, which whoever comes first picks up.
	readFailure  error
	readFailures uint64

	consumers []*Consumer
	turn      int

	counts           Counts
	readErr, moveErr error
	moveDue          int64 // the next try after moveErr
	// changed says that the progress is unsaved. While moving, it must stay so.
	changed, moving bool
	closed          bool
}

// A Set is the Queues of one namespace.
type Set = namespace.Set[Options, *Queue]

const kindName = "queue"

// Kind is the Queue as a Namespace holds it.
var Kind = &namespace.Kind[Options, *Queue]{
	Name: kindName, Open: open, Unfinished: unfinished, Erase: erase, Define: define, Stale: isStale,
	// The first two decide what the open entries hold, and the third the Queue's address.
	NeedsReopen: func(from, to Options) bool {
		return from.OrderByKey != to.OrderByKey || from.LastValue != to.LastValue || from.Terms != to.Terms
	},
}

// key names one of the Queue's entries in the state or the control Shard.
func (q *Queue) key(kind string) string { return kind + "/" + q.owner.Namespace + "/" + q.owner.Name }

// inspect gives a Queue as its saved progress has it. It changes nothing, and the Queue may be open meanwhile.
func inspect(st *storage.Storage, owner storage.Owner, o Options, l *wal.Log) (q *Queue, err error) {
	q = &Queue{owner: owner, storage: st, log: l}
	q.options.Store(&o)
	q.movedProgress, err = st.Control.Get(q.key(progressKind))
	q.resume()
	return q, err
}

func open(set *Set, o Options, logs []*wal.Log) (*Queue, error) {
	q, err := inspect(set.Namespace().Storage(), set.Owner(o.Name), o, logs[0])
	if err != nil {
		return nil, err
	}
	q.set, q.seed, q.rules = set, maphash.MakeSeed(), map[string]boundRule{}
	q.initLosses()
	return q, q.readRules()
}

// Start implements [namespace.Destination].
func (q *Queue) Start(predecessor *Queue) {
	o := q.Options()
	q.resume() // again, as a predecessor has just saved its own
	saved, _ := q.savedProgress()
	q.countVanished(saved)
	q.movedProgress = nil
	q.ctx, q.cancel = context.WithCancelCause(context.Background())
	q.worker = worker.New(worker.Options{Every: busyEvery}, q.maintain)
	q.reader, q.arrived.L = wal.Reader{MaxPages: maxPages, Wake: q.wakeReaders}, &q.mu
	context.AfterFunc(q.ctx, q.wakeReaders)
	q.releasePages()
	if o.LastValue {
		q.latest = &latest{queue: q, index: index.New(q.storage.Store.Volume(), q.log.Name())}
		q.latest.reset()
	}
	q.reclaiming.Lock()
	q.quota = q.storage.Store.NewQuota(wal.QuotaOptions{Name: "Queue " + o.Name, MaxBytes: o.shardBytes(), Reclaim: q.reclaim, ReclaimReads: true}, q.log)
	q.reclaiming.Unlock()
	q.unwatch = q.log.Watch(q.worker.Wake)
	q.worker.Wake()
	q.worker.Start()
	// An address that is past the limits on Topics cannot be published to either.
	q.address, _ = q.set.Namespace().Router().Bind(q, q.Address(), nil)
	q.startRules(predecessor)
}

// Reconfigure implements [namespace.Destination]. A new AckTimeout applies from the next delivery.
func (q *Queue) Reconfigure(o Options) {
	q.mu.Lock()
	q.options.Store(&o)
	q.headDue, q.moveErr = 0, nil
	for _, e := range slices.Backward(slices.Clone(q.open)) {
		e.expires = q.expiry(e)
		if q.loaded && e.state != unacked && e.state != dead && q.atDeliveryLimit(e) {
			q.giveUp(e, deliveryLimit)
		}
	}
	q.mu.Unlock()
	q.quota.SetMaxBytes(o.shardBytes())
	q.worker.Wake()
}

func unfinished(st *storage.Storage, left namespace.Leftover) (count uint64) {
	for _, l := range left.Logs {
		q, _ := inspect(st, left.Owner, Options{}, l) // without its progress, every record counts
		count += q.unread() + uint64(len(q.open))
	}
	return count
}

func erase(_ context.Context, n *namespace.Namespace, name string, _ []*wal.Log, _ bool) ([]control.Change, error) {
	st, progress, rules := n.Storage(), n.Key(progressKind, name), n.Key(ruleKind, name+"/")
	st.State.Put(progress, nil)
	st.State.Put(n.Key(unreadKind, name), nil)
	changes := []control.Change{{Key: progress}}
	stored, err := st.Control.Scan(rules)
	for label := range stored {
		changes = append(changes, control.Change{Key: rules + label})
	}
	return changes, err
}

// Address is the Topic that reaches the Queue whatever its filters. Private Queues
// have their own prefix, so that one line of an ACL can let an account answer them all.
func (q *Queue) Address() string {
	if q.current().Terms.Private {
		return "$reply/" + q.current().Name
	}
	return AddressPrefix + q.current().Name
}

// Options returns the Queue's definition.
func (q *Queue) Options() Options { return *q.current() }

// current is Options without the copy.
func (q *Queue) current() *Options { return q.options.Load() }

// Shards implements [namespace.Destination].
func (q *Queue) Shards() []*wal.Log { return []*wal.Log{q.log} }

// Stage implements [router.Destination].
func (q *Queue) Stage(p *router.Publish, m *router.Message, _ []*router.Binding) error {
	if !q.deleted.Load() {
		p.Store(q.log, originalPrefix, m)
	}
	return nil
}

// Deliver implements [router.Destination]. A Queue's consumers wait for the sync.
func (*Queue) Deliver(*router.Message, []*router.Binding) {}

// Stats returns the Queue's figures.
func (q *Queue) Stats() Stats {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := Stats{Messages: q.unread() + uint64(len(q.open)), Consumers: q.consumerCount(), Bytes: q.quota.Stored(), Counts: q.counts, Err: q.readErr}
	s.MaxBytes = q.current().MaxBytes
	s.DeadLettered, s.Losses = q.losses.deadLettered(), q.losses.counts()
	s.InFlight = q.countOpen(func(e *entry) bool { return e.state == unacked })
	if s.Err == nil && q.current().DeadLetter != "" {
		s.Err = q.moveErr
	}
	return s
}

// unread counts the Messages from the cursor on. The caller holds mu.
func (q *Queue) unread() uint64 {
	end := q.log.Bounds().Next
	if q.latest != nil {
		return q.latest.keys + end - q.latest.indexed
	}
	return end - q.cursor - min(q.copiesAhead, end-q.cursor)
}

// Close implements [namespace.Destination]. It ends the Feeds and hands the progress to the state.
func (q *Queue) Close(deleted bool) {
	q.deleted.Store(deleted)
	if q.address != nil {
		q.address.Remove()
	}
	for _, r := range q.rules {
		r.binding.Remove()
	}
	q.quota.Close()
	q.unwatch()
	q.cancel(wal.ErrClosed) // which ends every wait for a read
	q.worker.Stop()
	q.reportLosses()
	q.mover.Lock()
	defer q.mover.Unlock()
	q.reclaiming.Lock()
	defer q.reclaiming.Unlock()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.save()
	q.noteUnread()
	q.reader.Close()
	q.closed = true
	if q.latest != nil {
		q.latest.index.Reset()
	}
	for _, c := range q.consumers {
		c.notifier.Notify()
	}
}

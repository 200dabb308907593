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
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/worker"
	"github.com/sluice-mq/sluice/wal"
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

// shardBytes leaves room within MaxBytes for what copying forward overdraws.
func (o Options) shardBytes() int64 { return o.MaxBytes / 16 * 15 }

// Stats say what a Queue holds, and count from its opening.
type Stats struct {
	// Messages are all that are not finished, InFlight among them.
	Messages, InFlight uint64
	Consumers          int
	Bytes              int64
	Counts
	// Err is why the Queue is held up, if it is.
	Err error
}

// Counts say what became of Messages.
type Counts struct {
	Acked, Redelivered, Replaced, DeadLettered uint64
	Losses
}

// A Queue is an open Queue. It is safe for concurrent use.
type Queue struct {
	options  Options
	set      *Set
	storage  *storage.Storage
	log      *wal.Log
	quota    *wal.Quota
	bindings []*router.Binding
	seed     maphash.Seed
	// rules are by label. They change under both the Set's defining and ruling, which never waits for the disk.
	ruling  sync.Mutex
	rules   map[string]boundRule
	deleted atomic.Bool

	// ctx ends when the Queue begins to close.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	worker  *worker.Worker
	unwatch func()

	losses     losses
	reported   Losses
	reportedAt time.Time

	mover      sync.Mutex // one move at a time; taken first
	reclaiming sync.Mutex // taken before mu

	mu sync.Mutex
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
	reads         reads

	consumers []*consumer
	turn      int

	counts           Counts
	readErr, moveErr error
	moveDue          int64 // the next try after moveErr
	// changed says that the progress is unsaved. While moving, it must stay so.
	changed, moving bool
	closed          bool
}

func (s *Set) logName(queue string) string { return s.namespace + "/queues/" + queue }

// key names one of a Queue's entries in the state or the control Shard.
func (s *Set) key(kind, queue string) string { return kind + "/" + s.namespace + "/" + queue }

// open opens or creates a Queue. It does nothing until it is started.
func (s *Set) open(o Options) (_ *Queue, err error) {
	st := s.storage
	q := &Queue{options: o, set: s, storage: st, seed: maphash.MakeSeed(), unwatch: func() {}}
	q.ctx, q.cancel = context.WithCancelCause(context.Background())
	q.worker = worker.New(worker.Options{Every: busyEvery}, q.maintain)
	q.initReads()
	q.initLosses()
	if err := st.CheckEngine(q.Owner(), o.Engine); err != nil {
		return nil, err
	}
	if q.log, err = st.Log(q.Owner(), o.Engine, s.logName(o.Name)); err != nil {
		return nil, err
	}
	if err := q.resume(); err != nil {
		return nil, err
	}
	q.releasePages()
	if o.LastValue {
		q.latest = newLatest(q)
	}
	q.reclaiming.Lock()
	defer q.reclaiming.Unlock()
	q.quota = st.Store.NewQuota(wal.QuotaOptions{Name: "Queue " + o.Name, MaxBytes: o.shardBytes(), Reclaim: q.reclaim, ReclaimReads: true}, q.log)
	return q, nil
}

// start puts the Queue in its Set, also if a filter is refused.
func (q *Queue) start() error {
	defer q.set.add(q)
	q.unwatch = q.log.Watch(q.worker.Wake)
	q.worker.Wake()
	q.worker.Start()
	for _, filter := range q.options.Filters {
		b, err := q.set.router.Bind(q, filter, nil)
		if err != nil {
			return err
		}
		q.bindings = append(q.bindings, b)
	}
	// An address that is past the limits on Topics cannot be published to either.
	if b, err := q.set.router.Bind(q, q.Address(), nil); err == nil {
		q.bindings = append(q.bindings, b)
	}
	return q.restoreRules()
}

// Address is the Topic that reaches the Queue whatever its filters. Private Queues
// have their own prefix, so that one line of an ACL can let an account answer them all.
func (q *Queue) Address() string {
	if q.options.Terms.Private {
		return "$reply/" + q.options.Name
	}
	return AddressPrefix + q.options.Name
}

// Options returns the Queue's definition.
func (q *Queue) Options() Options { return q.options }

// Owner names the Queue to the Storage.
func (q *Queue) Owner() storage.Owner {
	return storage.Owner{Namespace: q.set.namespace, Kind: "queue", Name: q.options.Name}
}

// Log is where the Queue keeps its Messages.
func (q *Queue) Log() *wal.Log { return q.log }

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
	s := Stats{Messages: q.unread() + uint64(len(q.open)), Consumers: q.seated(), Bytes: q.quota.Stored(), Counts: q.counts, Err: q.readErr}
	s.DeadLettered, s.Losses = q.losses.deadLettered.Load(), q.losses.counts()
	for _, e := range q.open {
		if e.state == out {
			s.InFlight++
		}
	}
	if s.Err == nil {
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

// stop ends the worker, and every wait for a read.
func (q *Queue) stop() {
	q.unwatch()
	q.cancel(wal.ErrClosed)
	q.worker.Stop()
}

// close ends the Feeds and hands the progress to the state.
func (q *Queue) close() {
	for _, b := range q.bindings {
		b.Remove()
	}
	for label := range q.rules {
		q.unapply(label)
	}
	q.quota.Close()
	q.stop()
	q.reportLosses()
	q.mover.Lock()
	defer q.mover.Unlock()
	q.reclaiming.Lock()
	defer q.reclaiming.Unlock()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.save()
	q.reads.reader.Close()
	q.closed, q.bindings = true, nil
	if q.latest != nil {
		q.latest.index.Reset()
	}
	for _, c := range q.consumers {
		c.notifier.Notify()
	}
}

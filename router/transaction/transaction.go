// Package transaction owns the Messages that are stored but hidden until their
// producer decides.
//
// A transaction is a fact in the control Shard and a body in a Shard of its own,
// written in one round. A commit publishes the body and replaces the fact with an
// outcome, also in one round, so a power cut leaves it either open or wholly published.
package transaction

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

// Options configure a Set.
type Options struct {
	Namespace string
	// MaxOpen caps the undecided transactions. MaxBytes caps their Shard, of
	// which they may take a quarter, the rest being room to compact.
	MaxOpen  int
	MaxBytes int64
	// Timeout is how long one may stay undecided, and CheckEvery how often its producer is asked meanwhile.
	Timeout, CheckEvery time.Duration
}

// A State is how far a transaction has got.
type State uint8

// The States. Those after Open are outcomes, and are stored as these numbers.
const (
	// Unknown is a transaction that was never prepared, or was decided too long ago.
	Unknown State = iota
	Open
	Committed
	RolledBack
	TimedOut
	// Damaged is one that was rolled back since its Messages could not be read.
	Damaged
)

func (s State) String() string {
	return [...]string{"unknown", "open", "committed", "rolled_back", "timed_out", "damaged"}[s]
}

// A StateError says that a transaction's State rules out what was asked.
type StateError struct{ State State }

func (e *StateError) Error() string {
	return map[State]string{
		Unknown:    fmt.Sprintf("the transaction was never prepared, or is not among the last %d decided", remembered),
		Committed:  "the transaction is committed already",
		RolledBack: "the transaction was rolled back",
		TimedOut:   "the transaction was rolled back, since it was undecided for longer than transactions.timeout",
		Damaged:    "the transaction was rolled back, since its messages were damaged on disk",
	}[e.State]
}

// A name is a transaction's. Accounts cannot see each other's.
type name struct{ account, producer, id string }

// A transaction is an open one.
type transaction struct {
	body uint64
	// messages is 0 if the body could not be read at the start.
	messages int
	// prepared and askAt are on the steady clock.
	prepared, askAt int64
	// owner prepared it, and is nil once that has gone.
	owner *Transactor
}

// A step is the one change that a name may have under way.
type step struct {
	// begun is closed once the step has failed, or has its ticket and end.
	begun  chan struct{}
	ticket wal.Ticket
	end    func(stored bool)
}

// A Set is the transactions of one namespace. It is safe for concurrent use, and
// holds no goroutine and no Shard until there has been one.
type Set struct {
	options Options
	storage *storage.Storage
	bodies  bodies
	// graceEnds is before no timeout, so that producers can return after the gateway was off.
	graceEnds int64

	worker *worker.Worker
	// These count transactions, as their Messages are not known without reading them.
	timedOut, damaged *loss.Counter

	mu       sync.Mutex // guards the rest; taken before the bodies'
	open     map[name]*transaction
	steps    map[name]*step
	opening  int // steps that will add to open
	outcomes outcomes
	askers   map[*asker]struct{}
	counts   struct{ Prepared, Committed, RolledBack, TimedOut, Damaged uint64 }
}

// startGrace is the least that a transaction is given after a start, if its Timeout is not less.
const startGrace = 5 * time.Minute

// OpenSet restores a namespace's transactions.
func OpenSet(st *storage.Storage, o Options) (*Set, error) {
	s := &Set{
		options: o, storage: st, graceEnds: st.Clock.Now() + min(startGrace, o.Timeout).Microseconds(),
		bodies: bodies{store: st.Store, name: o.Namespace + "/transactions", maxBytes: o.MaxBytes, places: map[uint64]*place{}},
		open:   map[name]*transaction{}, steps: map[name]*step{}, askers: map[*asker]struct{}{},
	}
	if err := s.restore(); err != nil {
		return nil, fmt.Errorf("transactions of namespace %s: %w", o.Namespace, err)
	}
	where := "transactions"
	if o.Namespace != "default" {
		where += " " + o.Namespace
	}
	s.timedOut, s.damaged = st.Losses.Counter(where, loss.Lost, loss.Expired), st.Losses.Counter(where, loss.Lost, loss.Damaged)
	s.worker = worker.New(worker.Options{Every: min(time.Second, o.CheckEvery/2, o.Timeout/2)}, s.maintain)
	return s, nil
}

// Start begins the timeouts of the transactions that were restored.
func (s *Set) Start() {
	s.lock()
	defer s.mu.Unlock()
	if len(s.open) > 0 {
		s.worker.Start()
	}
}

// Close stops the timeouts. Open transactions stay so.
func (s *Set) Close() {
	s.worker.Stop()
	s.bodies.close()
}

// Stats describe a Set, as the API gives it. The counts of outcomes run from its opening.
type Stats struct {
	Namespace string `json:"namespace"`
	// Open counts the undecided. Bytes is their size, and OldestSeconds the greatest age.
	Open          int    `json:"open"`
	MaxOpen       int    `json:"max_open"`
	Bytes         int64  `json:"bytes"`
	OldestSeconds int64  `json:"oldest_seconds"`
	Prepared      uint64 `json:"prepared"`
	Committed     uint64 `json:"committed"`
	RolledBack    uint64 `json:"rolled_back"`
	// TimedOut and Damaged count those that the gateway itself rolled back.
	TimedOut uint64 `json:"timed_out"`
	Damaged  uint64 `json:"damaged"`
}

// Stats returns the Set's figures.
func (s *Set) Stats() Stats {
	s.lock()
	defer s.mu.Unlock()
	stats := Stats{
		Namespace: s.options.Namespace, Open: len(s.open), MaxOpen: s.options.MaxOpen, Bytes: s.bodies.liveBytes(),
		Prepared: s.counts.Prepared, Committed: s.counts.Committed, RolledBack: s.counts.RolledBack,
		TimedOut: s.counts.TimedOut, Damaged: s.counts.Damaged,
	}
	now := s.storage.Clock.Now()
	for _, t := range s.open {
		stats.OldestSeconds = max(stats.OldestSeconds, (now-t.prepared)/time.Second.Microseconds())
	}
	return stats
}

// lock takes mu and ends the steps whose Tickets have resolved. So whoever has
// been acknowledged finds the effect, and a failed round leaves nothing to undo.
func (s *Set) lock() {
	s.mu.Lock()
	for n, st := range s.steps {
		if st.end != nil && st.ticket.Resolved() {
			st.end(st.ticket.Wait() == nil)
			delete(s.steps, n)
		}
	}
}

// lockIdle is lock at a moment when the name has no step. After an error mu is not held.
func (s *Set) lockIdle(ctx context.Context, n name) error {
	for {
		s.lock()
		st := s.steps[n]
		if st == nil {
			return nil
		}
		var wait <-chan struct{} = st.begun
		if st.end != nil {
			wait = st.ticket.Done()
		}
		s.mu.Unlock()
		if !worker.Wait(ctx, wait) {
			return ctx.Err()
		}
	}
}

// take makes a write the name's step, and has end called under mu once its fate
// is known. The caller holds mu, which it lets go of meanwhile.
func (s *Set) take(n name, write func() (wal.Ticket, error), end func(stored bool)) (wal.Ticket, error) {
	st := &step{begun: make(chan struct{})}
	s.steps[n] = st
	s.mu.Unlock()
	ticket, err := write()
	s.mu.Lock()
	defer close(st.begun)
	if err != nil {
		end(false)
		delete(s.steps, n)
		return wal.Ticket{}, err
	}
	st.ticket, st.end = ticket, end
	return ticket, nil
}

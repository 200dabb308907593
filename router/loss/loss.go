// Package loss keeps the account of the Messages that did not get where they were bound, by place, outcome
// and cause. Whatever refuses, drops or skips a Message counts it on a Counter, and every view reads the Account.
//
// A Counter only adds to a number. The Account collects those numbers in the background, dates them,
// and hands them to the state before each of its saves.
package loss

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/router/sorted"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// A Kind is going on once it has had ongoingFrom Messages, so a stray one is no problem, until a pause of ongoingFor.
	ongoingFrom = 3
	ongoingFor  = time.Minute
	// maxKinds caps the Totals. Any more share the place Elsewhere.
	maxKinds = 256
)

// Elsewhere stands for the places that came after the Account was full.
const Elsewhere = "other places"

// A Total is all that was ever counted of one Kind.
type Total struct {
	Kind
	Count uint64 `json:"count"`
	// Unacknowledged is the part of Count that awaits an operator. It is 0 unless the Kind needs an ack.
	Unacknowledged uint64 `json:"unacknowledged"`
	// Problem says that some are unacknowledged or, for a Kind that needs no ack, that it is going on.
	Problem bool `json:"problem"`
	// First and Last are zero if the wall clock was not set at the time.
	First time.Time `json:"first,omitzero"`
	Last  time.Time `json:"last,omitzero"`
}

// A Report is the whole Account at one moment.
type Report struct {
	Totals []Total
	// History has the Periods of each Total, oldest first. Their counts add up to it.
	History map[Kind][]Period
	// Incomplete lists the Stretches in which the counts are only a lower bound, oldest first.
	Incomplete []Stretch
}

// An Account holds a gateway's losses. The zero value counts in memory, and Open adds what is on flash.
type Account struct {
	// keeper is nil unless the Account is open.
	keeper atomic.Pointer[worker.Worker]

	spare spareState

	copying sync.Mutex // keeps the Copy's updates in order; taken before mu

	mu      sync.Mutex // guards the rest; only the state's lock is taken under it
	options Options
	// fresh has what the Counters have added since the last collection.
	fresh   map[Kind]*atomic.Uint64
	entries map[Kind]*entry
	// begun lists the Kinds that the keeper has yet to put on flash as a problem.
	begun            []Kind
	stretches        []Stretch
	stretchesChanged bool
	head, savedHead  head
	// startedAt is the steady time of Open.
	startedAt int64
	closed    bool
}

// An entry is what is known of one Kind.
type entry struct {
	history      []period
	acknowledged uint64
	// changed says that the State lacks something, and copied that the Copy does not.
	changed, copied bool
	// latest is the steady time of the last Message in this run, or 0.
	latest int64
	// streak counts the Messages since the last pause of ongoingFor.
	streak uint64
	// undatedFrom is the steady time at which the last period began, if that was in this run and the clock is not set yet.
	undatedFrom int64
}

func (e *entry) isRecent(now moment) bool {
	return e.latest != 0 && now.steady-e.latest < ongoingFor.Microseconds()
}

func (e *entry) count() (n uint64) {
	for _, p := range e.history {
		n += p.count
	}
	return n
}

// A Counter counts for its owner's own status, and for the Total that outlasts the owner.
type Counter struct {
	own     atomic.Uint64
	fresh   *atomic.Uint64
	account *Account
}

// Counter returns a new Counter that adds to the Total of a place, such as "queue jobs".
// A Total is kept for good, so what clients make and name must share one place.
func (a *Account) Counter(where string, outcome Outcome, cause Cause) *Counter {
	a.mu.Lock()
	defer a.mu.Unlock()
	k := Kind{where, outcome, cause}
	if a.fresh[k] == nil {
		if a.fresh == nil {
			a.fresh = map[Kind]*atomic.Uint64{}
		}
		a.fresh[k] = new(atomic.Uint64)
	}
	return &Counter{fresh: a.fresh[k], account: a}
}

// Add counts Messages. It never waits.
func (c *Counter) Add(n uint64) {
	if n == 0 {
		return
	}
	c.own.Add(n)
	if c.fresh.Add(n) > n {
		return // whoever added the first has woken the keeper
	}
	if keeper := c.account.keeper.Load(); keeper != nil {
		keeper.Wake()
	}
}

// Load returns what this Counter alone has counted.
func (c *Counter) Load() uint64 { return c.own.Load() }

// lock takes mu, and collects what the Counters have added. It returns the time.
func (a *Account) lock() moment {
	now := a.now()
	a.mu.Lock()
	a.dateUndated(now)
	for k, fresh := range a.fresh {
		if fresh.Load() > 0 {
			a.add(k, fresh.Swap(0), now)
		}
	}
	return now
}

func (a *Account) add(k Kind, n uint64, now moment) {
	if a.entries[k] == nil && len(a.entries) >= maxKinds {
		k.Where = Elsewhere
	}
	e := a.entries[k]
	if e == nil {
		if a.entries == nil {
			a.entries = map[Kind]*entry{}
		}
		e = new(entry)
		a.entries[k] = e
	}
	if len(e.history) == 0 || k.NeedsAck() && e.acknowledged == e.count() {
		a.begun = append(a.begun, k)
	}
	if e.extend(n, now) {
		a.foldHistories(e)
	}
	if !e.isRecent(now) {
		e.streak = 0
	}
	e.streak += n
	e.latest, e.changed, e.copied = now.steady, true, false
}

// List returns the Totals, in the order of their places.
func (a *Account) List() []Total {
	now := a.lock()
	defer a.mu.Unlock()
	return a.totals(now)
}

func (a *Account) totals(now moment) []Total {
	list := []Total{}
	for _, k := range sorted.Collect(maps.Keys(a.entries), Kind.compare) {
		e := a.entries[k]
		t := Total{Kind: k, Count: e.count(), First: timeOf(e.history[0].first), Last: timeOf(e.history[len(e.history)-1].last)}
		if k.NeedsAck() {
			t.Unacknowledged = t.Count - e.acknowledged
			t.Problem = t.Unacknowledged > 0
		} else {
			t.Problem = !k.neverAProblem() && e.streak >= ongoingFrom && e.isRecent(now)
		}
		list = append(list, t)
	}
	return list
}

// Report returns a copy of all that the Account knows, saved or not.
func (a *Account) Report() Report {
	now := a.lock()
	defer a.mu.Unlock()
	r := Report{Totals: a.totals(now), History: map[Kind][]Period{}, Incomplete: append([]Stretch{}, a.stretches...)}
	for k, e := range a.entries {
		for _, p := range e.history {
			r.History[k] = append(r.History[k], Period{timeOf(p.first), timeOf(p.last), p.count})
		}
	}
	return r
}

// Acknowledge marks a Kind's first count Messages as seen, so any that came after those
// were shown are still a problem. It returns how many had not been. The caller Saves.
func (a *Account) Acknowledge(k Kind, count uint64) (marked uint64) {
	a.lock()
	defer a.mu.Unlock()
	e := a.entries[k]
	if e == nil || !k.NeedsAck() || count <= e.acknowledged {
		return 0
	}
	marked = min(count, e.count()) - e.acknowledged
	e.acknowledged += marked
	e.changed, e.copied = true, false
	return marked
}

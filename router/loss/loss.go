// Package loss keeps the account of the Messages that did not get where they were bound, by place, outcome
// and cause. Whatever refuses, drops or skips a Message counts it on a Counter, and every view reads the Account.
package loss

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Total is all that was ever counted of one Kind.
type Total struct {
	Kind
	Count uint64 `json:"count"`
	// First and Last are zero if the wall clock was not set at the time.
	First time.Time `json:"first,omitzero"`
	Last  time.Time `json:"last,omitzero"`
}

// An Account holds a gateway's losses. The zero value is ready.
type Account struct {
	mu     sync.Mutex
	counts map[Kind]*atomic.Uint64
}

// Counter returns a new Counter that adds to the Total of a place, such as "queue jobs".
// A Total is kept for good, so what clients make and name must share one place.
func (a *Account) Counter(where string, outcome Outcome, causes ...Cause) *Counter {
	if len(causes) == 0 { // until the Table gives its Outcome
		outcome, causes = Lost, []Cause{Cause(outcome)}
	}
	cause := causes[0]
	a.mu.Lock()
	defer a.mu.Unlock()
	k := Kind{where, outcome, cause}
	if a.counts[k] == nil {
		if a.counts == nil {
			a.counts = map[Kind]*atomic.Uint64{}
		}
		a.counts[k] = new(atomic.Uint64)
	}
	return &Counter{total: a.counts[k]}
}

// List returns the Totals above zero, in the order of their places.
func (a *Account) List() []Total {
	a.mu.Lock()
	defer a.mu.Unlock()
	list := []Total{}
	for k, count := range a.counts {
		if n := count.Load(); n > 0 {
			list = append(list, Total{Kind: k, Count: n})
		}
	}
	slices.SortFunc(list, func(a, b Total) int {
		return cmp.Or(cmp.Compare(a.Where, b.Where), cmp.Compare(a.Outcome, b.Outcome), cmp.Compare(a.Cause, b.Cause))
	})
	return list
}

// A Counter counts for its owner's own status, and for the Total that outlasts the owner.
type Counter struct {
	own   atomic.Uint64
	total *atomic.Uint64
}

// Add counts Messages.
func (c *Counter) Add(n uint64) {
	c.own.Add(n)
	c.total.Add(n)
}

// Load returns what this Counter alone has counted.
func (c *Counter) Load() uint64 { return c.own.Load() }

// Package loss counts the Messages that did not get where they were bound, by place and cause.
// Whatever refuses, drops or skips a Message counts it on a Counter, and every view reads the Totals.
package loss

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
)

// A Cause says what became of a Message.
type Cause string

// The Causes.
const (
	// Refused Messages were not acknowledged, so their sender may try again.
	Refused Cause = "refused"
	// NotStored Messages asked for no ack, and reached only live subscribers.
	NotStored Cause = "not_stored"
	// Dropped Messages were pushed out or passed over for want of room.
	Dropped Cause = "dropped"
	// Expired Messages outlived their time before they were delivered.
	Expired Cause = "expired"
	// DeadLettered Messages failed, and are kept in a dead-letter Stream or Queue.
	DeadLettered Cause = "dead_lettered"
	// SetAside records were rejected by a remote, and are kept for an operator.
	SetAside Cause = "set_aside"
	// Invalid ones could not be made into a Message, or sent as one.
	Invalid Cause = "invalid"
	// Missed records were deleted at their source before they were read.
	Missed Cause = "missed"
	// Damaged records could not be read back from storage.
	Damaged Cause = "damaged"
)

// A Total is all that one place has lost to one Cause.
type Total struct {
	Where string `json:"where"`
	Cause Cause  `json:"cause"`
	Count uint64 `json:"count"`
}

type key struct {
	where string
	cause Cause
}

// Totals hold a gateway's losses. The zero value is ready.
type Totals struct {
	mu     sync.Mutex
	counts map[key]*atomic.Uint64
}

// Counter returns a new Counter that adds to the Total of a place, such as "queue jobs".
// A Total is kept for good, so what clients make and name must share one place.
func (t *Totals) Counter(where string, cause Cause) *Counter {
	t.mu.Lock()
	defer t.mu.Unlock()
	k := key{where, cause}
	if t.counts[k] == nil {
		if t.counts == nil {
			t.counts = map[key]*atomic.Uint64{}
		}
		t.counts[k] = new(atomic.Uint64)
	}
	return &Counter{total: t.counts[k]}
}

// List returns the Totals above zero, in the order of their places.
func (t *Totals) List() []Total {
	t.mu.Lock()
	defer t.mu.Unlock()
	list := []Total{}
	for k, count := range t.counts {
		if n := count.Load(); n > 0 {
			list = append(list, Total{k.where, k.cause, n})
		}
	}
	slices.SortFunc(list, func(a, b Total) int { return cmp.Or(cmp.Compare(a.Where, b.Where), cmp.Compare(a.Cause, b.Cause)) })
	return list
}

// A Counter counts for its owner's own status, and for the Total that outlasts the owner.
type Counter struct {
	own   atomic.Uint64
	total *atomic.Uint64
}

// Add counts lost Messages.
func (c *Counter) Add(n uint64) {
	c.own.Add(n)
	c.total.Add(n)
}

// Load returns what this Counter alone has counted.
func (c *Counter) Load() uint64 { return c.own.Load() }

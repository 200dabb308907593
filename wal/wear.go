package wal

import (
	"sync"
	"time"
)

// Wear is estimated, because the kernel does not count a journal's writes
// against the process that caused them. The model is ext4's.
const (
	// BlockBytes is the unit in which files are written and allocated.
	BlockBytes = 4 << 10
	// JournalBytes is the cost of syncing a change to a file's size, blocks or name.
	JournalBytes = 4 * BlockBytes
)

const (
	day = 24 * time.Hour
	// maxCredit is how much unused budget may be spent in a burst.
	maxCredit = time.Second
	// maxDelay is how long acks stay slow after a load that did not fit has ended.
	maxDelay = 10 * time.Minute
	// overBudgetDelay is the delay beyond which the load is said not to fit.
	overBudgetDelay = 10 * time.Second
)

// Wear reports what a Volume writes to flash.
type Wear struct {
	// Total counts from the start. PerDay is the rate over the last day or less.
	Total, PerDay int64
	// OverBudget says that commits cannot be spaced out enough for the budget.
	OverBudget bool
}

type wear struct {
	perDay   int64
	givesWay bool
	started  time.Time

	mu     sync.Mutex
	paidAt time.Duration // the uptime at which the budget covers all writes
	total  int64
	hour   int64
	totals [24]int64 // total at the start of each of the last hours
}

// advance returns the uptime.
func (w *wear) advance() time.Duration {
	now := time.Since(w.started)
	for w.hour < int64(now/time.Hour) {
		w.hour++
		w.totals[w.hour%24] = w.total
	}
	return now
}

// Charge counts bytes that reached the flash.
func (v *Volume) Charge(bytes int64) {
	w := &v.wear
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.advance()
	w.total += bytes
	if w.perDay > 0 {
		cost := min(float64(bytes)/float64(w.perDay)*float64(day), float64(maxDelay))
		w.paidAt = min(max(w.paidAt, now-maxCredit)+time.Duration(cost), now+maxDelay)
	}
}

// PacingDelay is how long writers should wait to stay within the budget.
func (v *Volume) PacingDelay() time.Duration {
	w := &v.wear
	if w.perDay == 0 {
		return 0
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return max(0, w.paidAt-w.advance())
}

// BudgetGivesWay reports whether the budget is the default one, which holds back no sender that waits for its acks.
func (v *Volume) BudgetGivesWay() bool { return v.wear.givesWay }

// Wear reports the Volume's writes.
func (v *Volume) Wear() Wear {
	w := &v.wear
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.advance()
	oldest := max(0, w.hour-23)
	window := max(now-time.Duration(oldest)*time.Hour, time.Minute) // or the start itself would seem a flood
	return Wear{
		Total:      w.total,
		PerDay:     int64(float64(w.total-w.totals[oldest%24]) * float64(day) / float64(window)),
		OverBudget: w.paidAt-now > overBudgetDelay,
	}
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

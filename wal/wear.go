package wal

import (
	"cmp"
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
	// timestampsEvery is how long ext4 leaves a change of a file's times, which any write makes, before it commits its journal.
	timestampsEvery = 5 * time.Second
	// maxCredit is how much unused budget may be spent in a burst.
	maxCredit = time.Second
	// maxDelay is how long acks stay slow after a load that did not fit has ended.
	maxDelay = 10 * time.Minute
	// maxDefaultDelay is the same for the default budget. It is enough to make up for the writes that come in lumps.
	maxDefaultDelay = 2 * time.Minute
	// overBudgetDelay is the delay beyond which the load is said not to fit.
	overBudgetDelay = 10 * time.Second
)

// Wear reports what a Volume writes to flash.
type Wear struct {
	// Total counts from the start.
	Total int64
	// OverBudget says that commits cannot be spaced out enough for a budget that does not give way.
	OverBudget bool
}

type wear struct {
	perDay   int64
	givesWay bool
	started  time.Time

	mu     sync.Mutex
	paidAt time.Duration // the uptime at which the budget covers all writes
	total  int64
	// timestampsPaid is the uptime up to which writes share a commit of their timestamps that has been counted.
	timestampsPaid time.Duration
	// adjusted takes the place of perDay, unless it is 0.
	adjusted int64
}

// Charge counts bytes that reached the flash.
func (v *Volume) Charge(bytes int64) {
	w := &v.wear
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Since(w.started)
	if now >= w.timestampsPaid {
		bytes, w.timestampsPaid = bytes+JournalBytes, now+timestampsEvery
	}
	w.total += bytes
	if w.perDay == 0 {
		return
	}
	longest := maxDelay
	if w.givesWay {
		longest = maxDefaultDelay
	}
	cost := min(float64(bytes)/float64(cmp.Or(w.adjusted, w.perDay))*float64(day), float64(longest))
	w.paidAt = min(max(w.paidAt, now-maxCredit)+time.Duration(cost), now+longest)
}

// AdjustBudget changes the bytes a day of a Volume that has a budget.
func (v *Volume) AdjustBudget(perDay int64) {
	v.wear.mu.Lock()
	defer v.wear.mu.Unlock()
	v.wear.adjusted = perDay
}

// ResetPacing has nobody wait for what has been written so far.
func (v *Volume) ResetPacing() {
	w := &v.wear
	w.mu.Lock()
	defer w.mu.Unlock()
	w.paidAt = time.Since(w.started) - maxCredit
}

// PacingDelay is how long writers should wait to stay within the budget.
func (v *Volume) PacingDelay() time.Duration {
	w := &v.wear
	if w.perDay == 0 {
		return 0
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return max(0, w.paidAt-time.Since(w.started))
}

// BudgetGivesWay reports whether the budget is the default one, which holds back no sender that waits for its acks.
func (v *Volume) BudgetGivesWay() bool { return v.wear.givesWay }

// Wear reports the Volume's writes.
func (v *Volume) Wear() Wear {
	w := &v.wear
	w.mu.Lock()
	defer w.mu.Unlock()
	return Wear{Total: w.total, OverBudget: !w.givesWay && w.paidAt-time.Since(w.started) > overBudgetDelay}
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

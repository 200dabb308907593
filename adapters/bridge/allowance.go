package bridge

import "time"

const (
	allowanceBytesPerSecond = 10
	// allowanceBurst is the cost of 16 KiB.
	allowanceBurst = (16 << 10) / allowanceBytesPerSecond * time.Second
	// maxAllowanceWait is the longest that one round puts off the next.
	maxAllowanceWait = time.Hour
)

// An allowance spaces out rounds of retained Messages, as the link can be a metered one.
// It outlasts the connection, so a link that keeps breaking costs no more. The first round is free.
type allowance struct {
	used bool
	// paidUntil is when it will have covered the rounds so far.
	paidUntil time.Time
}

// spend takes the size of a round that has ended, or was cut short.
func (a *allowance) spend(bytes int) {
	if a.used {
		owed := max(time.Until(a.paidUntil), 0) + time.Duration(bytes)*(time.Second/allowanceBytesPerSecond)
		a.paidUntil = time.Now().Add(min(owed, allowanceBurst+maxAllowanceWait))
	}
	a.used = true
}

// next is when another round may begin.
func (a *allowance) next() time.Time { return a.paidUntil.Add(-allowanceBurst) }

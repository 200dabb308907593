package loss

import (
	"cmp"
	"slices"
	"time"
)

// maxStretches caps the list. Past it, the two oldest are joined.
const maxStretches = 128

// A Reason says why some Messages may not have been counted.
type Reason string

// The Reasons.
const (
	// UncleanStop is a crash, a power cut, a stop that could not store all, or a failed disk whose Spare is gone.
	UncleanStop Reason = "unclean_stop"
	// DiskFailed is a run that ended on a disk that could not be written. The counts went on from their Spare.
	DiskFailed Reason = "disk_failed"
	// StateLost is a state file that was damaged or missing. The counts went on from their Copy.
	StateLost Reason = "state_lost"
	// EarlierRelease is a release that kept no account.
	EarlierRelease Reason = "earlier_release"
)

// A Stretch is a time in which the counts are only a lower bound.
type Stretch struct {
	// From is zero if it is not known. To is zero until the wall clock is set.
	From   time.Time `json:"from,omitzero"`
	To     time.Time `json:"to,omitzero"`
	Reason Reason    `json:"reason"`
}

// A Past is what the data folder shows of earlier runs, apart from the Account.
type Past struct {
	Used, StateLost bool
}

// noteStretch adds the one that ends with this start, if there is one.
func (a *Account) noteStretch(last head, found, diskFailed bool) {
	var reason Reason
	switch past := a.options.Past; {
	case past.StateLost:
		reason = StateLost
	case !found && past.Used:
		reason = EarlierRelease
	case diskFailed:
		reason = DiskFailed
	case last.Running:
		reason = UncleanStop
	default:
		return
	}
	a.stretches = append(a.stretches, Stretch{From: timeOf(last.Wall), Reason: reason})
	if s := a.stretches; len(s) > maxStretches {
		s[0].To = cmp.Or(s[1].To, s[0].To)
		a.stretches = slices.Delete(s, 1, 2)
	}
	a.stretchesChanged = true
}

// endStretches ends the open ones at this run's start. The wall clock is set.
func (a *Account) endStretches(now moment) {
	for i := len(a.stretches) - 1; i >= 0 && a.stretches[i].To.IsZero(); i-- {
		s := &a.stretches[i]
		s.To = timeOf(now.wallAt(a.startedAt))
		if s.To.Before(s.From) { // the clock is behind
			s.To = s.From
		}
		a.stretchesChanged = true
	}
}

// Incomplete returns the Stretches, oldest first.
func (a *Account) Incomplete() []Stretch {
	a.lock()
	defer a.mu.Unlock()
	return append([]Stretch{}, a.stretches...)
}

// Package pace decides how long a round may wait for the write budget without slowing
// those who wait for it, and counts who makes it commit sooner.
//
// No client says whether it waits for its acks, so each [Sender] is judged by the times of
// its writes. Three estimates each give a deadline, and the latest holds: cycles.go is for
// senders that may wait for every ack, stream.go for those that send steadily without
// waiting, and random.go for those that do so at random times.
//
// The package reads no clock and takes no lock. Every time is an uptime that the caller gives.
package pace

import (
	"math"
	"time"
)

// Never is the deadline of a round that nobody is in a hurry for.
const Never = time.Duration(math.MaxInt64)

// A Hint is what a writer knows of its own write.
type Hint uint8

const (
	// ByHistory leaves the deadline to the Sender's history. With no Sender it is AtOnce.
	ByHistory Hint = iota
	// Continues is ByHistory for a write that an ack has asked for, such as MQTT's PUBREL.
	Continues
	// Patient has no deadline, since waiting holds nothing up.
	Patient
	// AtOnce does not wait for the budget.
	AtOnce
)

// A Round is the writes that share a commit. The zero Round is empty.
type Round struct {
	senders []*Sender
	// due is no later than any deadline, if hasDue. It is worked out again when it has passed, unless it is final.
	due           time.Duration
	hasDue, final bool
	// by is whose deadline that is, or nil for the gateway's.
	by  *Sender
	why Reason
	// free is when the round could first have been taken, as the one before it had ended.
	free, taken, acked time.Duration
	committed          bool
}

// A Pacer follows the rounds of one committer. The zero Pacer is ready for use.
type Pacer struct {
	writing *Round
	// lastAck is when the last commit ended, and sync about the longest that recent ones took.
	lastAck, sync time.Duration
	// lastForced is when a round was last taken early for a sender that had no credit.
	lastForced time.Duration
	spare      []*Sender
	forced     tally
}

// AddQuickly is [Pacer.Add] for a write whose time does not matter. It reports false for any other.
func (r *Round) AddQuickly(s *Sender, h Hint) bool {
	if h == Patient {
		return true
	}
	if r.final && s != nil && s.round == r && !s.stream.armed {
		s.stream.writes++
		s.stream.untimed = true
		return true
	}
	return false
}

// Add notes an awaited write, and reports whether the Round is now due sooner.
func (p *Pacer) Add(r *Round, s *Sender, h Hint, now time.Duration) (sooner bool) {
	switch {
	case h == Patient:
		return false
	case s == nil || h == AtOnce:
		return r.Hurry(s, Gateway)
	}
	if s.round != r {
		if r.senders == nil {
			r.senders, p.spare = p.spare, nil
		}
		r.senders = append(r.senders, s)
		if s.isNew() {
			s.rounds++
			if !s.isNew() {
				p.forced.retract(s, now)
			}
		}
	}
	if last := s.round; last != nil && last != r && last != p.writing && !last.committed {
		*s = Sender{Who: s.Who, RoundTrip: s.RoundTrip, rounds: s.rounds, blamed: s.blamed} // its round failed, which says nothing of its habits
	}
	s.write(p, r, h == Continues, now)
	if s.deadline <= now {
		return r.Hurry(s, s.reason())
	}
	if r.final || r.hasDue && r.due <= s.deadline {
		return false
	}
	r.due, r.hasDue, r.by = s.deadline, true, s
	return true
}

// Hurry makes the Round due at once, and reports whether it was not. The Sender may be nil.
func (r *Round) Hurry(s *Sender, why Reason) (sooner bool) {
	if r.final {
		return false
	}
	r.due, r.hasDue, r.final, r.by, r.why = 0, true, true, s, why
	return true
}

// Hurried reports whether somebody could not wait for the Round at all.
func (r *Round) Hurried() bool { return r.final }

// Due is when the Round must be taken, or when to ask again. It may be Never.
func (r *Round) Due(now time.Duration) time.Duration {
	if !r.hasDue {
		return Never
	}
	if r.due <= now && !r.final {
		r.due = Never
		for _, s := range r.senders {
			if s.deadline < r.due {
				r.due, r.by = s.deadline, s
			}
		}
	}
	return r.due
}

// Sync is about the longest that a recent commit took.
func (p *Pacer) Sync() time.Duration { return p.sync }

// Take notes that the Round's commit begins. early says that the budget does not cover it yet.
func (p *Pacer) Take(r *Round, now time.Duration, early bool) {
	if early && r.Due(now) <= now {
		if !r.final {
			r.why = r.by.reason()
		}
		p.forced.count(r.by, r.why, now)
		if r.by == nil || !r.by.stream.armed {
			p.lastForced = now
		}
	}
	r.free, r.taken, p.writing = p.lastAck, now, r
	if r.senders != nil {
		clear(r.senders)
		p.spare = r.senders[:0]
	}
	r.senders, r.by = nil, nil // an idle Sender keeps its last Round, which must not keep others
}

// Idle is how long the committer had nothing to write before it took the Round.
func (r *Round) Idle() time.Duration { return r.taken - r.free }

// Commit notes that the Round's writers are about to get their acks.
func (p *Pacer) Commit(r *Round, now time.Duration) {
	r.acked, r.committed, p.lastAck = now, true, now
	p.sync = max(now-r.taken, p.sync-p.sync/8)
}

// approach moves a running mean one part in n of the way to a sample.
func approach(mean *time.Duration, sample time.Duration, n int) {
	*mean += (sample - *mean) / time.Duration(n)
}

package wal

import (
	"context"
	"time"

	"github.com/sluice-mq/sluice/wal/pace"
)

const (
	// A Lazy Write is on flash within lazyLimit. lazyDelay leaves half of that for the sync.
	lazyLimit = time.Second
	lazyDelay = lazyLimit / 2
	// pacedBytes is the size at which the default budget holds a round no longer. More would save little flash, and take memory.
	pacedBytes = maxJournaledBytes * 3 / 4
)

// pacing is what the Store remembers from one round to the next. Store.mu guards it.
type pacing struct {
	linger linger
	pacer  pace.Pacer
	// suspended counts the calls of SuspendPacing that are in force.
	suspended int
}

// roundPacing is what decides when a round is due.
type roundPacing struct {
	// deadlines are kept only under the default budget.
	deadlines pace.Round
	// excused is the part of its wait that is not the disk's doing.
	excused time.Duration
	// lazy says that the round has a Lazy Write.
	lazy bool
	// large says that it has reached pacedBytes.
	large bool
	// hurried says that senders wait for the round, so it is better quick than small.
	hurried bool
}

// uptime is the Pacer's clock.
func (s *Store) uptime() time.Duration { return time.Since(s.volume.wear.started) }

// noteWrite follows a Write into the filling round, and reports whether that may be due sooner. The caller holds mu.
func (s *Store) noteWrite(r *round, w *Write) (sooner bool) {
	p := &r.pacing
	grown := !p.large && r.bytes >= pacedBytes
	p.large = p.large || grown
	if w.Lazy {
		sooner, p.lazy = !p.lazy && s.options.MaxDelay > lazyLimit, true
		return sooner || grown
	}
	r.awaited++
	if s.volume.BudgetGivesWay() && !p.deadlines.AddQuickly(w.Sender, w.Pace) {
		sooner = s.pacing.pacer.Add(&p.deadlines, w.Sender, w.Pace, s.uptime())
	}
	return sooner || grown || r.awaited == 1 || r.awaited == s.pacing.linger.expected
}

// untilDue says how much longer the filling round should fill. The caller holds mu.
func (s *Store) untilDue() time.Duration {
	r := s.filling
	switch {
	case len(r.logs) == 0:
		return forever
	case r.forced || r.bytes >= roundBytes || !r.durable:
		return 0
	}
	age := time.Since(r.opened)
	wait := lazyDelay - age
	if r.awaited > 0 {
		wait = s.pacing.linger.remaining(r.awaited)
	}
	limit := s.options.MaxDelay - age
	if s.volume.BudgetGivesWay() {
		limit = s.untilDeadline(r, age)
	}
	if limit <= wait || s.pacing.suspended > 0 {
		return wait
	}
	return max(wait, min(s.volume.PacingDelay(), limit))
}

// untilDeadline says how much longer the default budget may hold a round. The caller holds mu.
func (s *Store) untilDeadline(r *round, age time.Duration) time.Duration {
	if r.pacing.deadlines.Hurried() || r.pacing.large {
		return 0
	}
	limit := s.options.MaxDelay
	if r.pacing.lazy {
		limit = min(limit, lazyLimit)
	}
	// The limit is on the ack, so it must also cover the sync, and one that is slower than usual.
	limit -= limit/10 + s.pacing.pacer.Sync()
	now := s.uptime()
	return min(limit-age, r.pacing.deadlines.Due(now)-now)
}

// noteTaken follows the committer's taking of a round. The caller holds mu.
func (s *Store) noteTaken(r *round) {
	p := &r.pacing
	p.hurried = r.bytes >= roundBytes || r.awaited > 0 && time.Since(r.opened) < 4*maxLinger
	if !s.volume.BudgetGivesWay() {
		if s.volume.wear.perDay > 0 {
			p.excused = s.options.MaxDelay
		}
		return
	}
	if r.forced {
		p.deadlines.Hurry(nil, pace.Gateway)
	}
	now := s.uptime()
	s.pacing.pacer.Take(&p.deadlines, now, r.durable && s.volume.PacingDelay() > 0)
	p.excused = min(time.Since(r.opened), p.deadlines.Idle())
	if !r.durable {
		s.pacing.pacer.Commit(&p.deadlines, now)
	}
}

// noteCommitted follows the sync of a durable round, before its Tickets resolve. The caller holds mu.
func (s *Store) noteCommitted(r *round, took time.Duration) {
	s.pacing.linger.after(took, r.awaited+s.filling.awaited)
	if s.volume.BudgetGivesWay() {
		s.pacing.pacer.Commit(&r.pacing.deadlines, s.uptime())
	}
}

// Hurry keeps the default budget from holding a Ticket any longer. The Sender may be nil.
func (s *Store) Hurry(t Ticket, by *pace.Sender, why pace.Reason) {
	if !s.volume.BudgetGivesWay() || t.Resolved() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.round == s.filling && t.round.pacing.deadlines.Hurry(by, why) {
		s.wake.Send()
	}
}

// Extend returns a Ticket that covers a sender's own, and also waits for another, whose Write was Patient and not Lazy.
// That round is then paced as if the sender had written to it.
func (s *Store) Extend(own, other Ticket, by *pace.Sender, hint pace.Hint) Ticket {
	if own == other || other.Resolved() {
		return own
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if own.round != nil {
		if own.round.err != nil || own.round == s.filling || other.round != s.filling && other.round != s.writing {
			return own
		}
		hint = max(hint, pace.Continues) // it is no new message
	}
	if r := s.filling; other.round == r && s.volume.BudgetGivesWay() && s.pacing.pacer.Add(&r.pacing.deadlines, by, hint, s.uptime()) {
		s.wake.Send()
	}
	return other
}

// AwaitPaced waits for a Ticket, which it hurries if the context ends first.
func (s *Store) AwaitPaced(ctx context.Context, t Ticket) error {
	select {
	case <-t.Done():
	case <-ctx.Done():
		s.Hurry(t, nil, pace.Gateway)
	}
	return t.Wait()
}

// FlushPaced is Flush for a caller that can wait for the default budget, until the context ends.
func (s *Store) FlushPaced(ctx context.Context) error {
	if !s.volume.BudgetGivesWay() {
		return s.Flush()
	}
	s.mu.Lock()
	ticket := Ticket{s.writing}
	if len(s.filling.logs) > 0 {
		s.filling.awaited++
		ticket = Ticket{s.filling}
	}
	s.mu.Unlock()
	s.wake.Send()
	return s.AwaitPaced(ctx, ticket)
}

// SuspendPacing has no round wait for the budget until resume is called.
func (s *Store) SuspendPacing() (resume func()) {
	add := func(n int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.pacing.suspended += n
		s.wake.Send()
	}
	add(1)
	return func() { add(-1) }
}

// ForcedCommits says who has made rounds commit ahead of the default budget.
func (s *Store) ForcedCommits() pace.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pacing.pacer.Report(s.uptime())
}

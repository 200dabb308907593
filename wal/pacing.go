package wal

import "time"

// lazyDelay leaves half of the promised second for the sync.
const lazyDelay = 500 * time.Millisecond

// roundPacing is what decides when a round is due.
type roundPacing struct {
	// hurried says that senders wait for the round, so it is better quick than small.
	hurried bool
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
	return max(wait, min(s.volume.PacingDelay(), s.options.MaxDelay-age))
}

// noteTaken follows the committer's taking of a round. The caller holds mu.
func (s *Store) noteTaken(r *round) {
	r.pacing.hurried = r.bytes >= roundBytes || r.awaited > 0 && time.Since(r.opened) < 4*maxLinger
}

// noteCommitted follows the sync of a durable round, before its Tickets resolve. The caller holds mu.
func (s *Store) noteCommitted(r *round, took time.Duration) {
	s.pacing.linger.after(took, r.awaited+s.filling.awaited)
}

// pacing is what the Store remembers from one round to the next. Store.mu guards it.
type pacing struct {
	linger linger
}

package session

// An eviction takes the oldest Messages from the Sessions that have more than an even share, until the excess is gone.
// It counts entries by their own sizes, since what each takes in a compressed block is not known.
type eviction struct {
	store *Store
	// measured is all entries, wanted those that some Session waits for, and limit what may stay of them.
	measured, wanted, limit int64
	shares                  map[*Session]int64
	// lose is told of each Message to be taken, and may refuse.
	lose  func(*Session, *entry) bool
	label []byte
}

// newEviction takes nothing until it has measured too much.
func (k *Store) newEviction() *eviction {
	return &eviction{store: k, limit: k.rewriteLimit(), shares: map[*Session]int64{}}
}

// measure counts an entry, and reports whether any Session wants it.
func (e *eviction) measure(l *entry) bool {
	e.label = e.store.appendWaiting(l, e.label[:0], func(s *Session) bool {
		e.shares[s] += l.bytes()
		return true
	})
	e.measured += l.bytes() + int64(len(l.label))
	if len(e.label) > 0 {
		e.wanted += l.bytes() + int64(len(e.label))
	}
	return len(e.label) > 0
}

// compression is how many times the measured entries have shrunk, given the bytes that they take on flash.
func (e *eviction) compression(onFlash int64) float64 {
	return max(1, float64(e.measured)/float64(max(onFlash, 1)))
}

// allowFor raises the limit for a compression, and reports whether it did. It
// leaves a margin, since the entries that stay may compress less than the whole.
func (e *eviction) allowFor(compression float64) bool {
	raised := int64(float64(e.limit) * compression * 3 / 4)
	e.limit = max(e.limit, raised)
	return e.limit == raised
}

// apply gives the label of those who still get an entry. It lasts until the next call.
func (e *eviction) apply(l *entry) []byte {
	evicted := false
	e.label = e.store.appendWaiting(l, e.label[:0], func(s *Session) bool {
		lost := e.wanted > e.limit && e.shares[s] > e.limit/int64(len(e.shares)) && e.lose(s, l)
		evicted = evicted || lost
		return !lost
	})
	if evicted && len(e.label) == 0 {
		e.wanted -= l.bytes()
	}
	return e.label
}

// evict drops the Session's oldest unread entry. One that has been sent stays.
func (s *Session) evict(l *entry) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.seq < s.sent {
		return false
	}
	s.take(l)
	s.Dropped(1)
	return true
}

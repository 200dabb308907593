package wal

import "slices"

// An Observer is an Overflow that also sees each record of its Log as it joins a round, for readers that
// must not wait for the sync. If the round fails, its Ticket says so before any offset is given out again.
type Observer interface {
	// Accepted is called in order of offset under the Store's lock, so it must neither block nor use
	// the Store. It reports whether the round must be committed at once, whatever the budget.
	Accepted(e *Entry, t Ticket) (force bool)
}

// observe shows an Entry that has its offset to the Log's Observer, if any. The caller holds mu.
func (s *Store) observe(e *Entry) {
	o, ok := e.Log.Overflow().(Observer)
	if r := s.filling; ok && o.Accepted(e, Ticket{r}) && !r.forced {
		r.forced = true
		s.wake.Send()
	}
}

// Unsynced visits the records that a Log with an Overflow has taken and not committed. visit runs under the Store's
// lock, and must copy what it keeps. Unsynced reports false, and visits none, if some are being written or handed to
// the Overflow just now, or if they come to over maxBytes.
func (l *Log) Unsynced(maxBytes int, visit func(Record)) bool {
	s := l.store
	s.mu.Lock()
	defer s.mu.Unlock()
	ofLog := func(p part) bool { return p.log == l }
	switch writing := (Ticket{s.writing}); {
	case !writing.Resolved() && (s.failure != nil || slices.ContainsFunc(s.writing.logs, ofLog)):
		return false
	case l.batch == nil:
		return true
	case len(l.batch.frames) > maxBytes:
		return false
	}
	for r := range l.batch.Records() {
		visit(r)
	}
	return true
}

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

// Unsynced visits the records that a Log with an Overflow has taken and not committed, and returns the offset of the
// first. visit runs under the Store's lock, and must copy what it keeps. Unsynced reports false, and visits none, if some
// are being written just now or they come to over maxBytes.
func (l *Log) Unsynced(maxBytes int64, visit func(Record)) (first uint64, ok bool) {
	s := l.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isWriting(l) {
		return 0, false
	}
	if l.batch == nil {
		return l.next, true
	}
	if int64(len(l.batch.frames)) > maxBytes {
		return 0, false
	}
	for r := range l.batch.Records() {
		visit(r)
	}
	return l.batch.First, true
}

// isWriting reports whether the round that the committer has taken, and has yet to resolve, has records of a Log. The caller holds mu.
func (s *Store) isWriting(l *Log) bool {
	return !Ticket{s.writing}.Resolved() && slices.ContainsFunc(s.writing.logs, func(p part) bool { return p.log == l })
}

// AwaitWriting waits for the round that is being written, if any. It hurries no other.
func (s *Store) AwaitWriting() {
	s.mu.Lock()
	ticket := Ticket{s.writing}
	s.mu.Unlock()
	<-ticket.Done()
}

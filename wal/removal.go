package wal

import (
	"cmp"
	"errors"
)

// Delete removes the Log and its records for good. After an error the Log is untouched, unless it is
// [Log.Deleted]. Then its files may be back after a power cut, until a later call or the Store's own retry succeeds.
func (l *Log) Delete() error {
	s := l.store
	s.mu.Lock()
	l.deleted = true
	s.mu.Unlock()
	_ = s.Flush() // only to be rid of its buffered records

	s.opening.Lock()
	defer s.opening.Unlock()
	h := l.at()
	s.mu.Lock()
	if s.logs[h.key] != l {
		s.mu.Unlock()
		return s.removeDeleted(h.key)
	}
	// The peers of an unsettled Log would keep the failed round if it were gone.
	if _, unsettled := s.unsettled[l]; unsettled && !l.replaying || h.durable && isDiskFault(s.failure) {
		defer s.mu.Unlock()
		l.deleted = false
		return writerError{s.failure}
	}
	delete(s.logs, h.key)
	delete(s.unsettled, l)
	if h.durable && l.next > 0 {
		// The saved end may outlast a power cut, so a namesake must not start below it.
		s.options.Ends[h.key] = l.next
	}
	s.mu.Unlock()
	l.leaveQuota()
	s.unremoved[h.key] = l
	return errors.Join(h.shard.Close(), s.removeDeleted(h.key))
}

// Deleted reports whether Delete has given up the Log's records.
func (l *Log) Deleted() bool {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	return l.deleted
}

// removeDeleted removes the files of a deleted Log, if it has left any. That must succeed
// before its key is used again. The caller holds opening.
func (s *Store) removeDeleted(key string) error {
	l := s.unremoved[key]
	if l == nil {
		return nil
	}
	if err := l.at().engine.Delete(l.name); err != nil {
		return err
	}
	delete(s.unremoved, key)
	s.mu.Lock()
	defer s.mu.Unlock()
	l.removed = true
	if id := l.at().id; s.journal.ends[id] > 0 {
		s.journal.sinceEmptied[id] = nil
	}
	return nil
}

// RetryRemovals tries again each Trim and Delete that failed, and notes a fault on the Volume while one still does.
func (s *Store) RetryRemovals() {
	// The caller comes again, so it need not wait.
	if s.opening.TryLock() {
		defer s.opening.Unlock()
		s.volume.NoteOutcome("old records cannot be removed, so their space is not freed", s.retryRemovals())
	}
}

// retryRemovals needs opening.
func (s *Store) retryRemovals() (first error) {
	for _, l := range s.Logs() {
		if l.trimDue.Load() {
			first = cmp.Or(first, l.Trim(l.Bounds().First))
		}
	}
	for key := range s.unremoved {
		first = cmp.Or(first, s.removeDeleted(key))
	}
	return first
}

package wal

import (
	"context"
	"slices"
)

// An Overflow keeps in memory the records that its Log could not store, for readers that must
// not depend on the disk. They are newer than all in the Log, so writers flush it before they append.
type Overflow interface {
	// Keep takes a record's data for good. It may run on the committer, so it must not wait for the disk.
	Keep(data []byte)
	// Empty reports whether there is nothing to flush.
	Empty() bool
	// Flush moves all to the Log and waits for the sync. It does not wait for room.
	Flush() error
}

// SetOverflow gives the Log an Overflow, or with nil takes it away.
func (l *Log) SetOverflow(o Overflow) {
	s := l.store
	s.salvaging.Lock()
	defer s.salvaging.Unlock()
	s.overflowing = slices.DeleteFunc(slices.Clone(s.overflowing), func(other *Log) bool { return other == l })
	l.overflow.Store(nil)
	if o != nil {
		s.overflowing = append(s.overflowing, l)
		l.overflow.Store(&o)
	}
}

// Overflow returns the Log's, or nil.
func (l *Log) Overflow() Overflow {
	if o := l.overflow.Load(); o != nil {
		return *o
	}
	return nil
}

// KeepInMemory gives the record to its Log's Overflow, behind those of a round that has just failed.
func (e *Entry) KeepInMemory() {
	s := e.Log.store
	s.salvaging.Lock()
	defer s.salvaging.Unlock()
	if o := e.Log.Overflow(); o != nil {
		o.Keep(slices.Concat(e.Head, e.Body))
	}
}

// FlushOverflows flushes those of all Logs.
func (s *Store) FlushOverflows() error {
	s.salvaging.Lock()
	logs := s.overflowing
	s.salvaging.Unlock()
	for _, l := range logs {
		if o := l.Overflow(); o != nil && !o.Empty() {
			if err := o.Flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

// AppendInOrder is Append that first flushes the Overflows of the Write's Logs. An Optional Write is refused instead.
func (s *Store) AppendInOrder(ctx context.Context, w *Write) (Ticket, error) {
	for i := range w.Entries {
		o := w.Entries[i].Log.Overflow()
		if o == nil || o.Empty() {
			continue
		}
		err := ErrFull
		if !w.Optional {
			err = o.Flush()
		}
		if err != nil {
			w.Refused = i
			return Ticket{}, err
		}
	}
	return s.Append(ctx, w)
}

// Pending reports whether the Log has taken records that are not yet committed.
func (l *Log) Pending() bool {
	l.store.mu.Lock()
	next := l.next
	l.store.mu.Unlock()
	return next > l.Bounds().Next
}

// salvage gives each Overflow the records of a failed round that are meant for it. The caller holds salvaging.
func (r *round) salvage() {
	for _, p := range r.logs {
		o, wanted := p.log.Overflow(), p.batch.salvage
		for rest, index := p.batch.frames, 0; o != nil && len(wanted) > 0; index++ {
			if index == wanted[0] {
				o.Keep(slices.Clone(frameData(rest)))
				wanted = wanted[1:]
			}
			rest = rest[frameBytes(rest):]
		}
	}
}

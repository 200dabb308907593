package wal

import (
	"cmp"
	"errors"
	"fmt"
)

// maxRoomMargin is enough for the resends of a device's whole window, as a rule.
const maxRoomMargin = 256 << 10

// Room says why the Log would not now take a record of so many bytes and a margin besides, or
// is nil. The margin keeps a sender that was refused from coming back for the last few bytes.
//
// It never waits. What can be reclaimed is freed in the background, so a caller that is told no asks again.
func (l *Log) Room(bytes int) error {
	s, h, q := l.store, l.at(), l.quota.Load()
	s.mu.Lock()
	closed, failure := s.closed || l.deleted, s.failure
	s.mu.Unlock()
	failure = cmp.Or(failure, s.volume.Unwritable())
	switch {
	case closed:
		return ErrClosed
	case h.durable && failure != nil:
		return writerError{failure}
	case q == nil:
		return nil
	}
	if h.remote != nil {
		if err := h.remote.Room(); err != nil {
			return fmt.Errorf("%w: %s: %w", ErrFull, q.name, err)
		}
	}
	size := frameHeaderBytes + int64(bytes)
	if size > q.Usable()/2 {
		if q.fits(size) {
			return nil
		}
		return q.errTooLarge(size)
	}
	want := size + min(q.PieceBytes()/2, maxRoomMargin)
	var err error
	switch {
	case !q.fits(want):
		err = q.errFull()
	case h.durable && !q.essential && !s.volume.fitsAsMeasured(want):
		err = s.errDiskFull()
	default:
		return nil
	}
	q.wanted.Store(max(q.wanted.Load(), want))
	s.roomWanted.Send()
	return err
}

// Full reports whether the Log's Quota refused the last Write, and has had no room since.
func (l *Log) Full() bool {
	q := l.quota.Load()
	if q == nil || q.full.since.Load() == nil {
		return false
	}
	_, capped := errors.AsType[CapError](l.Room(0))
	if !capped {
		q.full.clear()
	}
	return capped
}

// makeWantedRoom reclaims what [Log.Room] was last asked for, as a Write would.
func (q *Quota) makeWantedRoom() {
	want, s := q.wanted.Swap(0), q.store
	if want == 0 || !q.reclaimUntil(QuotaFull, func() bool { return q.fits(want) }) {
		return
	}
	fitsDisk := func() bool { return s.volume.Fits(want) }
	if q.logs[0].at().durable && !q.essential && !s.freeDisk(fitsDisk) {
		q.reclaimUntil(DiskFull, fitsDisk)
	}
}

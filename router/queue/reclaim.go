package queue

import (
	"bytes"
	"slices"

	"github.com/sluice-mq/sluice/wal"
)

// spareBytes is what copying leaves free on the disk.
const spareBytes = 1 << 20

func (q *Queue) reclaim(why wal.Shortage) bool {
	return q.compact(true) || why != wal.DiskLow && q.current().DropOldest && q.dropOldest()
}

// A pieceUsage says what keeps a Shard's oldest piece.
type pieceUsage struct {
	wal.Bounds
	cursor uint64
	// pinned are the open entries in the piece. Their sizes are uncompressed.
	pinned                 []*entry
	pinnedBytes, openBytes int64
	// passedOpenBytes leaves out the open entries whose copies the cursor has yet to reach.
	passedOpenBytes int64
	// sparse says that most of what is unread has been replaced.
	sparse bool
}

func (q *Queue) pieceUsage(urgent bool) (s pieceUsage, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	s.Bounds, s.cursor = q.log.Bounds(), q.cursor
	// Freeing the last piece means making another, which is not worth it for each drain.
	if s.Cut == 0 || s.Cut == s.Next && !urgent || q.catchUp() != nil {
		return s, false
	}
	for _, e := range q.open {
		s.openBytes += int64(e.size)
		if e.offset < s.cursor {
			s.passedOpenBytes += int64(e.size)
		}
		if e.offset < s.Cut {
			s.pinned, s.pinnedBytes = append(s.pinned, e), s.pinnedBytes+int64(e.size)
		}
	}
	if q.latest != nil {
		live, piece := q.latest.bytes+s.openBytes, q.quota.PieceBytes()
		// Live records may compress to far less than their size, and so hide what is wasted on flash.
		wasted := max(s.Bytes-live, q.latest.unreadBytes-q.latest.bytes)
		s.sparse = wasted > live+2*piece || urgent && wasted > min(live, s.Bytes)/8+2*piece
	}
	return s, true
}

// catchUp is prepare to the end. The caller holds mu, which it lets go of between turns.
func (q *Queue) catchUp() error {
	for end := q.log.Bounds().Next; !q.closed; {
		var more bool
		err := q.awaitReads(func() (err error) { more, err = q.prepare(); return err })
		if err != nil || !more || q.latest.indexed >= end {
			return err
		}
		q.mu.Unlock()
		q.mu.Lock() // others get a turn
	}
	return wal.ErrClosed
}

// compact removes the oldest piece if that loses nothing and gains enough, and reports whether it did.
func (q *Queue) compact(urgent bool) bool {
	q.reclaiming.Lock()
	defer q.reclaiming.Unlock()
	s, ok := q.pieceUsage(urgent)
	if !ok {
		return false
	}
	piece := q.quota.PieceBytes()
	roomFor := func(bytes int64) bool { return s.Cut < s.Next && q.storage.Store.Volume().Free() >= bytes+spareBytes }
	if s.cursor < s.Cut {
		if !s.sparse || !roomFor(piece) || q.latest.moveForward(s.Cut) != nil {
			return false
		}
		s.cursor = s.Cut
	}
	if len(s.pinned) > 0 {
		passed := float64(s.cursor-s.First) / float64(s.Next-s.First)
		wasted := int64(passed*float64(s.Bytes)) - s.openBytes
		worthIt := s.sparse || wasted > s.openBytes+2*piece || urgent && (s.pinnedBytes < piece/2 || wasted > s.openBytes/8+piece)
		if urgent && !worthIt && q.log.Traits().Compresses {
			// Open entries may compress to far less than their size, and so hide what is wasted on flash.
			worthIt = q.passedMoreThan(&s, s.passedOpenBytes+min(s.openBytes, s.Bytes)/8+piece)
		}
		if !worthIt || !roomFor(s.pinnedBytes) || q.copyForward(s.pinned) != nil {
			return false
		}
	}
	return q.trim(s.Cut)
}

// A measuredSpan has the uncompressed size of some records.
type measuredSpan struct {
	wal.Span
	bytes int64
}

// passedMoreThan reports whether the records before the cursor exceed a size. It goes on from
// its last reading, since each refused publish asks again. The caller holds reclaiming.
func (q *Queue) passedMoreThan(s *pieceUsage, bytes int64) bool {
	m := &q.measured
	if m.First != s.First {
		*m = measuredSpan{Span: wal.Span{First: s.First, Next: s.First}}
	}
	// After a failed read it goes by what it has.
	_ = q.log.Scan(q.ctx, m.Next, s.cursor, func(page *wal.Page) error {
		for _, stored := range page.Records {
			m.Next, m.bytes = stored.Offset+1, m.bytes+parse(stored).size()
		}
		if m.bytes > bytes {
			return errEnough
		}
		return nil
	})
	return m.bytes > bytes
}

// trim removes the records before an offset, unless one is still needed.
func (q *Queue) trim(before uint64) bool {
	q.mu.Lock()
	needed := q.cursor < before || slices.ContainsFunc(q.open, func(e *entry) bool { return e.offset < before })
	q.mu.Unlock()
	return !needed && q.log.Trim(before) == nil
}

// copyForward stores open entries again at the Shard's end.
func (q *Queue) copyForward(entries []*entry) (err error) {
	var copier wal.Copier
	copies := map[*entry]uint64{}
	for _, e := range entries {
		var one []wal.Entry
		if one, err = q.copyOf(e); err == nil {
			err = copier.Append(q.ctx, one...)
		}
		if err != nil {
			break
		} else if len(one) > 0 {
			copies[e] = one[0].Offset
		}
	}
	if err := copier.Sync(); err != nil {
		return err
	}
	q.mu.Lock()
	for e, offset := range copies {
		e.offset = offset
		if offset >= q.cursor {
			q.copiesAhead++
		}
	}
	q.changed = true
	q.save()
	q.mu.Unlock()
	// Progress that names trimmed records is safe, but gets their Messages last.
	_ = q.storage.State.Save()
	return err
}

func (q *Queue) copyOf(e *entry) ([]wal.Entry, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	r, ok, err := q.awaitRecord(e, nil)
	if !ok {
		return nil, err
	}
	r.attempts, r.stored = e.attempts, bytes.Clone(r.stored)
	return []wal.Entry{r.repeat(q.log, kindCopy)}, nil
}

// dropOldest gives up the oldest piece, whatever is in it.
func (q *Queue) dropOldest() bool {
	q.reclaiming.Lock()
	defer q.reclaiming.Unlock()
	s, ok := q.pieceUsage(true)
	if !ok {
		return false
	}
	q.mu.Lock()
	dropped, err := q.skipTo(s.Cut)
	for _, e := range slices.Clone(q.open) {
		if err == nil && e.offset < s.Cut {
			q.finish(e)
			dropped++
		}
	}
	q.noteLoss(q.losses.dropped, dropped)
	q.save()
	q.mu.Unlock()
	q.worker.Wake()
	return err == nil && q.trim(s.Cut)
}

// skipTo moves the cursor to an offset, and counts the Messages that it gives up. The caller holds mu.
func (q *Queue) skipTo(offset uint64) (skipped uint64, err error) {
	err = q.passWhile(func() bool { return q.cursor < offset }, func(*entry) { skipped++ })
	return skipped, err
}

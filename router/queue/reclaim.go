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
		if e.offset < s.Cut {
			s.pinned, s.pinnedBytes = append(s.pinned, e), s.pinnedBytes+int64(e.size)
		}
	}
	if q.latest != nil {
		live, piece := q.latest.bytes+s.openBytes, q.quota.PieceBytes()
		// Live records may compress to far less than their size, and so hide what is wasted on flash.
		wasted := max(s.Bytes, q.latest.unreadBytes) - live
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
		pays := func() bool { return s.copyingPays(piece, urgent) && roomFor(s.pinnedBytes) }
		if urgent && !pays() && s.Cut < s.Next { // only a shortage is worth reading the piece for
			ratio := q.oldestRatio(s.Bounds)
			s.pinnedBytes, s.openBytes = int64(ratio*float64(s.pinnedBytes)), int64(ratio*float64(s.openBytes))
		}
		if !pays() || q.copyForward(s.pinned) != nil {
			return false
		}
	}
	return q.trim(s.Cut)
}

// copyingPays reports whether enough is finished to copy the pinned entries for.
func (s *pieceUsage) copyingPays(piece int64, urgent bool) bool {
	passed := float64(s.cursor-s.First) / float64(s.Next-s.First)
	wasted := int64(passed*float64(s.Bytes)) - s.openBytes
	return s.sparse || wasted > s.openBytes+2*piece || urgent && (s.pinnedBytes < piece/2 || wasted > s.openBytes/8+piece)
}

// A measuredPiece has the ratio of a piece's space to the size of its records.
type measuredPiece struct {
	next  uint64
	ratio float64
}

// oldestRatio is what compression leaves of a byte in the oldest piece, or 1 if that
// cannot be told. It reads each piece once. The caller holds reclaiming.
func (q *Queue) oldestRatio(b wal.Bounds) float64 {
	if !q.log.Traits().OnDisk() {
		return 1
	}
	if q.oldest.next == b.Cut {
		return q.oldest.ratio
	}
	var size, space int64
	err := q.log.Scan(q.ctx, b.First, b.Cut, func(page *wal.Page) error {
		for _, stored := range page.Records {
			size += parse(stored).size()
		}
		return nil
	})
	if err != nil {
		return 1
	}
	for _, p := range q.log.Pieces() {
		if p.Next <= b.Cut {
			space += p.Bytes
		}
	}
	q.oldest = measuredPiece{b.Cut, min(1, float64(space)/float64(size))}
	return q.oldest.ratio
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

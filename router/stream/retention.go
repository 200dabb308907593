package stream

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

// passedBy is the offset up to which each of the Cursors has passed a Shard.
func passedBy(cursors []*Cursor, shard int) uint64 {
	passed := uint64(math.MaxUint64)
	for _, c := range cursors {
		passed = min(passed, c.Position(shard).Offset)
	}
	return passed
}

// These three give the offset up to which a Shard's records may go, as the need grows.

// sent is where nobody misses them.
func (s *Stream) sent(shard int) uint64 { return passedBy(s.holders(), shard) }

// unprotected is where only retired readers miss them, and not the backlog that those left.
func (s *Stream) unprotected(shard int) uint64 {
	return s.beforeLeft(shard, passedBy(s.current().cursors, shard))
}

func everything(int) uint64 { return math.MaxUint64 }

// beforeLeft lowers an offset to the start of any backlog that a retired reader has left.
func (s *Stream) beforeLeft(shard int, before uint64) uint64 {
	for _, c := range s.held() {
		if left := c.leftBehind(shard); left.Len() > 0 {
			before = min(before, left.First)
		}
	}
	return before
}

// reclaim frees the oldest piece that may go, unless there is room to be had without that.
func (s *Stream) reclaim(why wal.Shortage) bool {
	if why == wal.QuotaFull && s.findRoom() {
		return true
	}
	if why == wal.DiskFull && s.isOverfull() && s.giveUpSentPiece(true) {
		return true
	}
	s.trimming.Lock()
	defer s.trimming.Unlock()
	switch now := s.current(); {
	case s.closed.Load(): // a successor may have the Shards
		return false
	case now.Created && why != wal.QuotaFull:
		return s.dropForDisk()
	case why != wal.DiskLow && now.DropOldest && slices.ContainsFunc(now.cursors, func(c *Cursor) bool { return c.asideLog() != nil }):
		// What is sent goes first. What is set aside is older than what its reader has yet to send.
		return s.reclaimShards(wal.DiskLow) || slices.ContainsFunc(now.cursors, (*Cursor).dropAside) || s.reclaimShards(why)
	}
	return s.reclaimShards(why)
}

func (s *Stream) reclaimShards(why wal.Shortage) bool {
	// With no link this is the only copy. It rolls within its own cap, but is
	// not given up because something else has filled the disk.
	if why == wal.QuotaFull || slices.ContainsFunc(s.holders(), isLink) {
		if shard, cut, ok := s.oldestPiece(s.sent); ok {
			return s.trim(shard, cut)
		}
		// DiskLow takes only what has a copy elsewhere.
		if why != wal.DiskLow || slices.ContainsFunc(s.current().cursors, isLink) {
			if shard, cut, ok := s.oldestPiece(s.unprotected); ok {
				return s.drop(shard, cut)
			}
		}
	}
	if why == wal.DiskLow || !s.current().DropOldest {
		return false
	}
	shard, cut, ok := s.oldestPiece(everything)
	return ok && s.drop(shard, cut)
}

// drop is trim for records that a reader has yet to pass.
func (s *Stream) drop(shard int, cut uint64) bool {
	// The gap is on flash before the records are gone.
	return s.skip(context.Background(), shard, cut) == nil && s.trim(shard, cut)
}

// skip declares each reader's unsent records before an offset dropped, and moves it past them.
func (s *Stream) skip(ctx context.Context, shard int, before uint64) error {
	l := s.logs[shard]
	for _, c := range s.holders() {
		at := c.Position(shard)
		if err := c.declareAny(ctx, shard, wal.Span{Epoch: at.Epoch, First: at.Offset, Next: l.Bounds().First}, Missing); err != nil {
			return err
		}
		for _, span := range l.Spans() {
			span.First, span.Next = max(span.First, at.Offset), min(span.Next, before)
			if span.First >= span.Next {
				continue
			}
			if err := c.Declare(ctx, Gap{Shard: shard, Span: span, Cause: Dropped}); err != nil {
				return err
			}
			c.Advance(shard, wal.Position{Epoch: span.Epoch, Offset: span.Next}) // it is counted, so it must not be sent
		}
		c.Advance(shard, l.Position(before))
	}
	return nil
}

func (s *Stream) dropForDisk() bool {
	shard, cut, ok := s.oldestPiece(everything)
	if !ok {
		return false
	}
	first := s.logs[shard].Bounds().First
	freed := s.trim(shard, cut) // one that fails still hides the records, and is tried again
	s.storage.Losses.Counter(s.place, loss.Lost, loss.NoRoom).Add(cut - min(first, cut))
	s.dropping.Do(func() {
		s.storage.Logger.Warn("the disk is full, so a Stream that a client made is giving up its oldest records",
			"event", "drop", "namespace", s.namespace, "stream", s.name)
	})
	return freed
}

func (s *Stream) oldestPiece(before func(shard int) uint64) (shard int, cut uint64, ok bool) {
	oldest := int64(math.MaxInt64)
	for i, l := range s.logs {
		b := l.Bounds()
		if b.Cut == 0 || b.Cut > before(i) {
			continue
		}
		var at int64
		if len(s.logs) > 1 {
			at = firstTime(l, b)
		}
		if at < oldest {
			oldest, shard, cut, ok = at, i, b.Cut, true
		}
	}
	return shard, cut, ok
}

// firstTime ranks a Shard's oldest piece. One that is hidden or unreadable goes early, and
// before those the largest Shard's that a publisher would have to wait for.
func firstTime(l *wal.Log, b wal.Bounds) int64 {
	page := wal.Page{MaxRecords: 1}
	if errors.Is(l.ReadContext(wal.NoWait, b.First, &page), wal.ErrNotYet) {
		return -b.Bytes
	} else if b.First >= b.Cut || len(page.Records) == 0 {
		return 0
	}
	return page.Records[0].Time
}

// trim reports whether it freed a piece. The caller holds trimming.
func (s *Stream) trim(shard int, before uint64) bool { return s.trimFor(loss.NoRoom, shard, before) }

// trimFor is trim with the cause for which a group would lose the records.
func (s *Stream) trimFor(cause loss.Cause, shard int, before uint64) bool {
	l := s.logs[shard]
	cut := l.Bounds().Cut
	// After a power cut, a Cursor behind the first record would report them lost.
	// If saving fails, that false alarm is better than a disk that cannot drain.
	if before >= cut && slices.ContainsFunc(s.holders(), func(c *Cursor) bool { return c.unsaved(shard, before) }) {
		_ = s.storage.State.Save()
	}
	if x := s.Index(); x != nil {
		defer x.Trimmed()
	}
	return s.trimAndCount(shard, before, cause) == nil && l.Bounds().Cut != cut
}

// TrimSent removes the records that every reader is done with, whatever their age.
func (s *Stream) TrimSent() {
	s.trimming.Lock()
	defer s.trimming.Unlock()
	for shard := range s.logs {
		s.trim(shard, s.sent(shard))
	}
}

func (s *Stream) startExpiry() {
	age := s.current().MaxAge
	if age == 0 {
		return
	}
	s.expire(wal.NoWait)
	s.expiry = worker.New(worker.Options{Every: min(max(age/10, time.Second), time.Minute)}, func(ctx context.Context, _ bool) error {
		s.expire(ctx)
		return nil
	})
	s.expiry.Start()
}

func (s *Stream) stopExpiry() {
	if s.expiry != nil {
		s.expiry.Stop()
		s.expiry = nil
	}
}

// expire removes what is both old and sent. A disk that fails is tried again next time.
func (s *Stream) expire(ctx context.Context) {
	oldest := s.storage.Clock.Now() - s.current().MaxAge.Microseconds()
	for shard, l := range s.logs {
		young, err := l.FindTime(ctx, oldest)
		s.trimming.Lock()
		if before := min(young, s.sent(shard), s.KeptFrom(shard)); err == nil && before > l.Bounds().First {
			s.trimFor(loss.Expired, shard, before)
		}
		s.trimming.Unlock()
	}
}

func (s *Stream) keepKey(reader string, shard int) string {
	return s.key("keep", reader+"/"+strconv.Itoa(shard))
}

// KeepFrom exempts a Shard's records from MaxAge, from an offset on, as the reader may
// have to send them again. They still roll when room is needed. math.MaxUint64 ends it.
func (c *Cursor) KeepFrom(shard int, offset uint64) {
	var value []byte
	if offset != math.MaxUint64 {
		value = binary.AppendUvarint(nil, offset)
	}
	c.stream.storage.State.Put(c.stream.keepKey(c.name, shard), value)
}

// KeptFrom is the lowest offset of a Shard that a reader has exempted from MaxAge, or math.MaxUint64.
func (s *Stream) KeptFrom(shard int) uint64 {
	kept := uint64(math.MaxUint64)
	for _, c := range s.holders() {
		if offset, size := binary.Uvarint(s.storage.State.Get(s.keepKey(c.name, shard))); size > 0 {
			kept = min(kept, offset)
		}
	}
	return kept
}

// Discard gives up every record, and declares the unsent ones dropped. Offsets go on from where they were.
func (s *Stream) Discard(ctx context.Context) error {
	s.trimming.Lock()
	defer s.trimming.Unlock()
	if x := s.Index(); x != nil {
		defer x.Trimmed()
	}
	s.discarding.Store(true)
	defer s.discarding.Store(false)
	for shard, l := range s.logs {
		end := l.Bounds().Next
		if err := s.skip(ctx, shard, end); err != nil {
			return err
		}
		if err := s.storage.State.Save(); err != nil {
			return err
		}
		if err := s.trimAndCount(shard, end, loss.Discarded); err != nil {
			return err
		}
	}
	return nil
}

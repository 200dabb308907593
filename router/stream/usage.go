package stream

import "github.com/sluice-mq/sluice/wal"

// A Usage says how near a Stream is to refusing or dropping.
type Usage struct {
	// Backlog counts the records that wait for a reader. Unsent is the space of all that does not give way to new ones, with what is set aside.
	Backlog uint64
	Unsent  int64
	// Records counts all that it has ever stored. Written counts uncompressed bytes since it was opened, each of which takes Expansion of space.
	Records   uint64
	Written   int64
	Expansion float64
}

// Usage reads no record.
func (s *Stream) Usage() (u Usage) {
	u.Written, u.Expansion = s.quota.Intake()
	var records uint64
	for shard, l := range s.logs {
		b := l.Bounds()
		u.Records, records = u.Records+b.Next, records+b.Len()
		if from := max(s.unprotected(shard), b.First); from < b.Next {
			u.Unsent += bytesFrom(l, from)
		}
		unread := s.beforeLeft(shard, b.Next)
		for _, c := range s.current().cursors {
			unread = min(unread, c.firstUnread(shard))
		}
		u.Backlog += b.Next - max(unread, b.First)
	}
	if x := s.Index(); x != nil && records > 0 {
		each := float64(x.Status().Bytes) / float64(records)
		u.Unsent += int64(each * float64(u.Backlog))
		if u.Written > 0 {
			u.Expansion += each * float64(u.Records-s.earlierRecords) / float64(u.Written)
		}
	}
	for _, c := range s.current().cursors {
		if l := c.asideLog(); asideSpan(s.storage, l).Len() > 0 {
			u.Unsent += l.Bounds().Bytes
		}
	}
	return u
}

// bytesFrom is the space of a Log's records from an offset on. Within a piece they are taken to be of one size.
func bytesFrom(l *wal.Log, from uint64) (bytes int64) {
	first := l.Bounds().First
	for _, piece := range l.Pieces() {
		if piece.Next > max(from, first) {
			bytes += int64(float64(piece.Bytes) * float64(piece.Next-max(from, first)) / float64(piece.Next-first))
		}
		first = max(first, piece.Next)
	}
	return bytes
}

// WorkingBytes is the cap, or the Stream's even share of a disk that is too small for that. It is cheap to ask.
func (s *Stream) WorkingBytes() int64 {
	if r := s.room.Load(); r != nil && r.sent.bytes < r.sent.caps {
		return min(s.current().MaxBytes, max(r.sent.evenShare(), minPoolBytes))
	}
	return s.current().MaxBytes
}

// Sizes are those that a Stream can reach as things stand.
type Sizes struct {
	// RollsAt is where the records that every reader has passed give way.
	RollsAt int64
	// Capacity is the space that unsent records may take. Other Streams may take all but Guaranteed of it first.
	Capacity, Guaranteed int64
}

// Sizes goes by the last Update of the Space, and by the space that each Stream's unsent records take.
func (s *Stream) Sizes(unsent func(*Stream) int64) Sizes {
	r, maxBytes := s.room.Load(), s.current().MaxBytes
	own := max(s.quota.Usable(), s.quota.Allowed())
	sizes := Sizes{RollsAt: maxBytes, Capacity: own, Guaranteed: own}
	if r == nil {
		return sizes
	}
	// Only a Stream that is within its even share cannot be made to give way.
	kept := func(other *Stream) int64 { return min(other.quota.Stored(), r.sent.evenShare()) }
	if r.sent.forUnsent {
		kept = unsent
	}
	sizes.RollsAt = min(maxBytes, r.sent.roomFor(s, kept))
	if r.unsent != nil {
		sizes.Guaranteed = s.uncounted(r.unsent) + r.unsent.guarantee(s)
		sizes.Capacity = max(r.unsent.roomFor(s, unsent), s.quota.Allowed())
	}
	return sizes
}

package stream

import (
	"math"
	"slices"

	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/wal"
)

// A room names the pools of one Stream. It is replaced, never changed.
type room struct {
	// sent bounds the Stream while it has records that every reader has passed.
	sent *pool
	// unsent is nil unless the Stream shares the disk. With a link, it is the same pool as sent.
	unsent *pool
}

// allowWhatItHolds keeps a start or a reload from treating a backlog as over the cap. It lasts until the Space's next Update.
func (s *Stream) allowWhatItHolds(o Options) {
	s.room.Store(nil)
	if held := s.expectedBytes(); o.SharesDisk && held > wal.Usable(o.MaxBytes, len(s.logs)) {
		s.quota.Allow(held)
	} else {
		s.quota.Allow(0)
	}
}

// expectedBytes is the space that the Stream takes once its index, which counts only from then on, is loaded.
func (s *Stream) expectedBytes() (bytes int64) {
	for _, l := range s.logs {
		b := l.Bounds()
		bytes += b.Bytes + int64(b.Len())*s.current().indexBytesEach()
	}
	return max(bytes, s.quota.Used(), 1)
}

// indexedShare is how many times a piece's own space may go with it, since an index is not compressed as records are.
const indexedShare = 4

// sizePieces keeps what one trim removes a small part of the Stream.
func (s *Stream) sizePieces() {
	now := s.current()
	basis := now.MaxBytes
	if r := s.room.Load(); r != nil {
		basis = r.sent.pieceBasis(s)
	}
	if now.indexBytesEach() > 0 {
		basis /= indexedShare
	}
	s.quota.SizePiecesFor(basis)
}

// uncounted is the size up to which the Stream takes nothing of a pool, because it takes of another.
func (s *Stream) uncounted(p *pool) int64 {
	if r := s.room.Load(); p.forUnsent && r != nil && !r.sent.forUnsent {
		return s.quota.Usable()
	}
	return 0
}

// findRoom takes one step towards room for a Write, without giving up a record that a reader lacks.
// It is called with no Stream's lock held, since it may trim another.
func (s *Stream) findRoom() bool {
	r, usable := s.room.Load(), s.quota.Usable()
	if r == nil {
		return false
	}
	if s.quota.Allowed() >= usable {
		if s.trimSentPiece() {
			return true
		}
	} else if r.sent.grant(s, usable) || r.sent.trimLargest(s) {
		return true
	}
	// What remains is unsent, and may fill the cap even where sent records may not.
	if r.sent != r.unsent && s.grow(r.sent.step(s), usable) {
		return true
	}
	return r.unsent != nil && s.current().SharesDisk && (r.unsent.grant(s, math.MaxInt64) || r.unsent.trimLargest(s))
}

// isOverfull reports whether the Stream has yet to give back what it filled the disk with, before it had a size that fits.
func (s *Stream) isOverfull() bool {
	r := s.room.Load()
	return r != nil && r.sent.floors[s].overfull && s.quota.Stored() > r.sent.floors[s].bytes
}

// grow raises what the Quota allows, up to a limit, and reports whether it could.
func (s *Stream) grow(step, limit int64) bool {
	allowed := s.quota.Allowed()
	if allowed >= limit {
		return false
	}
	s.quota.Allow(min(allowed+step, limit))
	return true
}

func (s *Stream) hasSentPiece() bool {
	for shard, l := range s.logs {
		if cut := l.Bounds().Cut; cut != 0 && cut <= s.sent(shard) {
			return true
		}
	}
	return false
}

// trimSentPiece frees the oldest piece that every reader has passed.
func (s *Stream) trimSentPiece() bool {
	_, ok := s.removeSentPiece()
	return ok
}

// removeSentPiece counts the records that are gone, as they are even if their space could not be freed.
func (s *Stream) removeSentPiece() (records uint64, ok bool) {
	s.trimming.Lock()
	defer s.trimming.Unlock()
	if s.closed.Load() {
		return 0, false
	}
	shard, cut, ok := s.oldestPiece(s.sent)
	if !ok {
		return 0, false
	}
	records = cut - min(cut, s.logs[shard].Bounds().First)
	return records, s.trim(shard, cut)
}

// giveUpSentPiece is trimSentPiece that leaves the room to other Streams.
func (s *Stream) giveUpSentPiece(isLoss bool) bool {
	before := s.quota.Stored()
	records, ok := s.removeSentPiece()
	if isLoss {
		s.storage.Losses.Counter(s.place, loss.Lost, loss.NoRoom).Add(records)
	}
	if !ok {
		return false
	}
	s.quota.Allow(max(s.quota.Allowed()-max(before-s.quota.Stored(), 0), s.quota.Used(), 1))
	return true
}

// isLinked reports whether the records go off the gateway, or are held for a link that has left.
func (s *Stream) isLinked() bool { return slices.ContainsFunc(s.holders(), isLink) }

// OnDisk reports whether all the records take room in the data folder.
func (s *Stream) OnDisk() bool {
	return !slices.ContainsFunc(s.logs, func(l *wal.Log) bool { return !l.Traits().OnDisk() })
}

package stream

import "sync"

// minGrant keeps a busy Stream from asking its pool at every Write.
const minGrant = 64 << 10

// A pool is room on the disk that some Streams have in common. Each takes it a step at a time,
// by raising what its Quota allows, so a Write within that asks nobody.
type pool struct {
	// caps adds up those of the Streams.
	bytes, caps int64
	streams     []*Stream
	// forUnsent says that the room is for backlogs. Otherwise it is for records that every reader has passed.
	forUnsent bool
	// floors is nil unless the Streams have no link.
	floors map[*Stream]floor
	// granting is shared with the pools that replace this one. No other lock is taken under it.
	granting *sync.Mutex
}

func (p *pool) evenShare() int64 { return p.bytes / int64(len(p.streams)) }

// guarantee is the room that each Stream can count on, however early the others filled up.
func (p *pool) guarantee(s *Stream) int64 {
	if !p.forUnsent {
		return min(p.floors[s].bytes, s.quota.Usable())
	}
	if s.uncounted(p) > 0 {
		return 0
	}
	return min(max(p.evenShare()/2, 4*minGrant), s.quota.Usable())
}

// roomFor is the size that a Stream may reach, given the size of each of the others.
func (p *pool) roomFor(s *Stream, size func(*Stream) int64) int64 {
	room := p.bytes
	for _, other := range p.streams {
		if other != s {
			room -= max(size(other)-other.uncounted(p), p.guarantee(other))
		}
	}
	return s.uncounted(p) + max(room, p.guarantee(s))
}

// step is how much a Stream takes at a time.
func (p *pool) step(s *Stream) int64 {
	return max(min(p.evenShare()/8, s.quota.PieceBytes()), minGrant)
}

// grant lets a Stream grow by a step, up to a limit, and reports whether there was room.
func (p *pool) grant(s *Stream, limit int64) bool {
	p.granting.Lock()
	defer p.granting.Unlock()
	room := p.roomFor(s, func(other *Stream) int64 { return other.quota.Allowed() })
	return s.grow(p.step(s), min(limit, room))
}

// trimLargest frees a piece that every reader has passed, from the largest Stream that has one.
func (p *pool) trimLargest(asking *Stream) bool {
	var least int64
	if !p.forUnsent {
		least = p.evenShare() // these records may exist nowhere else
	}
	var largest *Stream
	var spared bool
	for _, s := range p.streams {
		switch used := s.quota.Used(); {
		case used < least || !s.hasSentPiece():
		case s != asking && !p.mayShrink(s):
			spared = true
		default:
			largest, least = s, used
		}
	}
	switch {
	case largest == nil:
		// It rolls in what the others' floors leave, but in no less than the smallest size.
		return spared && asking.quota.Used() >= min(p.evenShare(), minPoolBytes) && asking.trimSentPiece()
	case largest == asking && asking.quota.Allowed() <= max(p.bytes, p.floors[asking].bytes):
		return asking.trimSentPiece()
	}
	return largest.giveUpSentPiece(p.floors[largest].overfull)
}

// mayShrink reports whether a Stream can give a piece to another.
func (p *pool) mayShrink(s *Stream) bool {
	f := p.floors[s]
	return f.bytes == 0 || s.quota.Used()-s.oldestPieceBytes() >= f.bytes
}

// pieceBasis is the cap whose pieces suit a Stream. Trimming one must not cost it most of what it has.
func (p *pool) pieceBasis(s *Stream) int64 {
	if p.bytes >= p.caps {
		return s.current().MaxBytes
	}
	return max(min(4*p.evenShare(), p.bytes), s.quota.Allowed())
}

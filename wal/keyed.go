package wal

import (
	"cmp"
	"hash/crc32"
	"iter"
)

// The keys of a segment on a KeyedMedium. The header, which Append writes, has key 0.
const (
	roundKey       = 1 // the last round alone, since each is written whole or not at all
	firstRecordKey = 2
)

// A KeyedMedium keeps a segment's frames under numbered keys, where other Media
// keep them end to end. Its Appenders are KeyedAppenders.
type KeyedMedium interface {
	Medium
	// Scan visits the values in a segment's file, in order from a key, until visit
	// returns false. It passes over damage, and its error is the device's.
	Scan(file string, from uint64, visit func(value []byte) bool) error
}

// A KeyedAppender writes a segment on a KeyedMedium.
type KeyedAppender interface {
	Appender
	// Put stores all the values or none, and returns the size that the file then has.
	Put(values iter.Seq2[uint64, []byte]) (size int64, err error)
}

// writeKeyed is Write on a KeyedMedium, whose records stay plain. The caller holds the writer's mutex.
func (s *segmentShard) writeKeyed(b *Batch) error {
	w := &s.writer
	if _, err := s.beginRound(b, int64(len(b.frames))); err != nil {
		return err
	}
	size, err := w.appender.(KeyedAppender).Put(func(yield func(uint64, []byte) bool) {
		index := uint32(b.First - w.base)
		round := appendRoundFrame(nil, b)
		stampFrames(round, w.seed, 0, index)
		if !yield(roundKey, round) {
			return
		}
		for rest := b.frames; len(rest) > 0; index++ {
			f := rest[:frameBytes(rest)]
			stampFrames(f, w.seed, 0, index)
			if !yield(firstRecordKey+uint64(index), f) {
				return
			}
			rest = rest[len(f):]
		}
	})
	w.end = w.appender.Position(0)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resize(size)
	return err
}

// wholeFrame parses a value, if it is one intact frame of the segment.
func wholeFrame(value []byte, seed uint32) (h frameHeader, body []byte, ok bool) {
	if len(value) < frameHeaderBytes || !validHeader(value, seed, 0) {
		return h, nil, false
	}
	h, body = parseFrameHeader(value), value[frameHeaderBytes:]
	return h, body, uint32(len(body)) == h.length && crc32.Checksum(body, castagnoli) == h.bodyCRC
}

// scanKeyed visits nothing in a segment that is gone.
func (s *segmentShard) scanKeyed(g segment, from uint64, visit func([]byte) bool) error {
	s.mappings <- struct{}{}
	defer func() { <-s.mappings }()
	return s.volume.unlessGone(func() error { return s.keyed.Scan(s.medium.File(s.path(g)), from, visit) })
}

// readKeyed adds consecutive records to p, from the first intact one at or after p.Next.
func (s *segmentShard) readKeyed(g segment, limit uint64, p *Page) error {
	seed := g.seed()
	return s.scanKeyed(g, firstRecordKey+p.Next-g.base, func(value []byte) bool {
		h, data, ok := wholeFrame(value, seed)
		offset := g.base + uint64(h.index)
		switch {
		case !ok || h.kind == kindRound || offset < p.Next:
			return true
		case offset >= limit || offset > p.Next && len(p.Records) > 0:
			return false
		default:
			return p.Add(Record{Offset: offset, Epoch: g.epoch, Time: h.time, Data: data}) && p.Next < limit
		}
	})
}

func (s *segmentShard) readKeyedTail(g segment) (Tail, error) {
	t, seed := Tail{First: g.base, End: g.base, Written: g.base}, g.seed()
	var formatErr error
	var format uint32
	err := s.scanKeyed(g, 0, func(value []byte) bool {
		h, body, ok := wholeFrame(value, seed)
		offset := g.base + uint64(h.index)
		switch {
		case !ok && len(value) == segmentHeaderBytes && t.Round == 0 && t.Written == g.base:
			t.Settled, format, formatErr = decodeSegmentHeader(value)
		case !ok:
		case h.kind != kindRound:
			t.Written, t.Time = max(t.Written, offset+1), max(t.Time, h.time)
		default:
			if round, count, peers, ok := decodeRoundFrame(body); ok {
				t.Round, t.Peers, t.Settled = round, peers, max(t.Settled, round-1)
				t.First, t.End, t.RoundTime, t.Time = offset, offset+uint64(count), h.time, max(t.Time, h.time)
			}
		}
		return formatErr == nil
	})
	if format == 0 && t.Round == 0 && t.Written == g.base {
		t.Lost = s.capacity(g)
	}
	// No round is torn here, so what is missing from one is damage.
	t.End = max(t.End, t.Written)
	t.Intact = t.End
	return t, cmp.Or(err, formatErr)
}

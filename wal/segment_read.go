package wal

import (
	"bytes"
	"cmp"
	"hash/crc32"
	"sort"

	"github.com/sluice-mq/sluice/wal/block"
)

// A frame is a header whose check holds, and its place in the segment.
type frame struct {
	frameHeader
	pos int64
}

func (f frame) end() int64 { return f.pos + frameHeaderBytes + int64(f.length) }

var zeroBlock [512]byte

// frame finds the first frame that starts at or after pos and before stop.
func (w *window) frame(pos, stop int64) (frame, bool) {
	for pos < stop {
		b := w.from(pos, frameHeaderBytes)
		switch {
		case b == nil:
			return frame{}, false
		case validHeader(b, w.seed, pos):
			return frame{parseFrameHeader(b), pos}, true
		case bytes.HasPrefix(b, zeroBlock[:]):
			pos += int64(len(zeroBlock)) - frameHeaderBytes // preallocated space goes by quickly
		default:
			pos++
		}
	}
	return frame{}, false
}

// body returns the frame's body if it is intact.
func (w *window) body(f frame) ([]byte, bool) {
	b := w.from(f.pos, f.end()-f.pos)
	if b == nil {
		return nil, false
	}
	b = b[frameHeaderBytes : f.end()-f.pos]
	return b, crc32.Checksum(b, castagnoli) == f.bodyCRC
}

// count is the number of records in a frame. For a block it is not yet checked.
func (w *window) count(f frame) uint32 {
	switch f.kind {
	case kindRound:
		return 0
	case kindBlock:
		h, _ := block.ParseHeader(w.from(f.pos+frameHeaderBytes, block.HeaderBytes))
		return uint32(h.Count)
	}
	return 1
}

// seek returns a position at or shortly before the record with the given index.
// Frames can be recognised from any position, so it bisects and needs no index file.
func (w *window) seek(index uint32, hint int64) int64 {
	const near = 8 << 10
	if f, ok := w.frame(hint, hint+frameHeaderBytes); ok && hint > 0 && (f.index == index || index-f.index < w.count(f)) {
		return f.pos
	}
	low, high := int64(0), w.end
	for index > 0 && high-low > near { // each step may read the flash, and the first record needs none
		mid := low + (high-low)/2
		if f, ok := w.frame(mid, high); ok && f.index <= index {
			low = f.pos
		} else {
			high = mid
		}
	}
	return low
}

func (s *segmentShard) Read(from uint64, p *Page) error {
	for hint := p.Hint; ; {
		s.mu.Lock()
		from = max(from, s.first)
		p.Next = from
		if from >= s.next {
			s.mu.Unlock()
			return nil
		}
		i := sort.Search(len(s.segments), func(i int) bool { return s.limit(i) > from })
		g, limit := s.segments[i], s.limit(i)
		s.mu.Unlock()

		var err error
		if s.keyed != nil {
			err = s.readKeyed(g, limit, p)
		} else {
			err = s.view(g, func(w *window) {
				p.Reset(from)
				s.readRecords(w, g, w.seek(uint32(from-g.base), int64(hint)), limit, p)
			})
		}
		if err != nil {
			p.Reset(from)
			return err
		}
		found := limit
		if len(p.Records) > 0 {
			found = p.Records[0].Offset
		}
		if found == from {
			return nil
		}
		repaired, err := s.repair(g)
		if err != nil {
			p.Reset(from)
			return err
		}
		// A segment that was trimmed meanwhile is not a damaged one.
		if !repaired && s.Bounds().First <= from {
			p.Damaged, p.Next = Span{g.epoch, from, found}, max(p.Next, found)
			return nil
		}
		p.Reset(from)
	}
}

// readRecords adds consecutive records to p, from the first intact one at or after p.Next.
func (s *segmentShard) readRecords(w *window, g segment, pos int64, limit uint64, p *Page) {
	for room := true; room && p.Next < limit; {
		f, ok := w.frame(pos, w.end)
		offset := g.base + uint64(f.index)
		if !ok || offset >= limit || offset > p.Next && len(p.Records) > 0 {
			return
		}
		pos = f.end()
		next := offset + uint64(w.count(f))
		if next <= max(offset, p.Next) {
			continue
		}
		body, intact := w.body(f)
		record := Record{Offset: offset, Epoch: g.epoch, Time: f.time, Hint: uint32(f.pos), Data: body}
		switch {
		case !intact:
			continue
		case f.kind == kindBlock:
			s.volume.blocks.read(blockID{w.seed, f.bodyCRC, f.pos}, body, func(records block.Records) {
				room = addRecords(p, records, record, limit)
			})
		default:
			room = p.Add(record)
		}
		p.Hint = uint32(f.pos)
		if p.Next == next {
			p.Hint = uint32(pos)
		}
	}
}

// addRecords adds a block's records from p.Next up to a limit, and reports whether the Page took them all.
func addRecords(p *Page, records block.Records, r Record, limit uint64) bool {
	for r.Time, r.Data = range records.All() {
		if r.Offset >= limit || r.Offset >= p.Next && !p.Add(r) {
			return false
		}
		r.Offset++
	}
	return true
}

// readTail scans the last segment, and notes in it where its frames end.
func (s *segmentShard) readTail(g *segment) (t Tail, err error) {
	if s.keyed != nil {
		return s.readKeyedTail(*g)
	}
	var formatErr error
	var format uint32
	var end int64
	err = s.view(*g, func(w *window) {
		t = Tail{First: g.base, Intact: g.base, End: g.base, Written: g.base}
		head := w.from(0, min(w.end, 2*segmentHeaderBytes))
		t.Settled, format, formatErr = decodeSegmentHeader(head[:min(len(head), 2*segmentHeaderBytes)])
		framesEnd := w.scanRounds(g.base, &t)
		if format == 0 && framesEnd == 0 {
			t.Lost = s.capacity(*g)
		}
		end = max(min(w.end, 2*segmentHeaderBytes), framesEnd)
	})
	if t.Lost == 0 { // or else it keeps its size, which bounds the loss
		g.end, g.sound = end, format == Format
	}
	return t, cmp.Or(err, formatErr)
}

func (w *window) scanRounds(base uint64, t *Tail) (end int64) {
	expected := base
	for f, ok := w.frame(0, w.end); ok; f, ok = w.frame(f.end(), w.end) {
		body, intact := w.body(f)
		if !intact {
			continue
		}
		offset := base + uint64(f.index)
		end, t.Time = f.end(), max(t.Time, f.time)
		if f.kind == kindRound {
			if round, count, peers, ok := decodeRoundFrame(body); ok {
				t.Round, t.Peers, t.Settled = round, peers, max(t.Settled, round-1)
				t.First, t.Intact, t.End, t.Written = offset, offset, offset+uint64(count), offset
				t.RoundTime, expected = f.time, offset
			}
			continue
		}
		h := block.Header{Count: 1}
		switch f.kind {
		case kindMore:
			h.Open = 1
		case kindBlock:
			if h, intact = block.ParseHeader(body); !intact {
				continue
			}
		}
		next := offset + uint64(h.Count)
		t.Written = max(t.Written, next)
		if offset == expected && next <= t.End {
			expected = next
			if h.Open < h.Count {
				t.Intact = next - uint64(h.Open)
			}
		}
	}
	return end
}

package wal

import (
	"slices"
	"sync"
)

// A journaledShard is a Shard whose newest records may be in the journal, and not yet in its
// segments. It holds those in memory for its readers, and its next Write puts them in a segment.
//
// They are one piece with the last segment. Otherwise a reader that keeps up would have that
// segment replaced after every Write, which wears the flash more than the records do.
type journaledShard struct {
	*segmentShard

	heldMu sync.Mutex // comes before the segmentShard's locks
	// held follows on from the segments. Only after recovery can it be more than one run, or of another epoch.
	held []heldRun
	// hidden is where the last Trim ended.
	hidden uint64
	closed bool
}

// A heldRun is consecutive offsets of one epoch. If it has no frames they are damage.
type heldRun struct {
	Span
	frames []byte
	// starts has the place of each record in frames.
	starts []uint32
	// begun says that damage has a segment of its epoch, whose successor a Restart is to begin past it.
	begun bool
}

// add takes frames that follow on.
func (r *heldRun) add(frames []byte) {
	for at := 0; at < len(frames); at += frameBytes(frames[at:]) {
		r.starts = append(r.starts, uint32(len(r.frames)+at))
		r.Next++
	}
	r.frames = append(r.frames, frames...)
}

// from gives the frames from an offset on.
func (r *heldRun) from(offset uint64) []byte {
	if offset >= r.Next || len(r.starts) == 0 {
		return nil
	}
	return r.frames[r.starts[max(offset, r.First)-r.First]:]
}

// hold shows readers a Batch that the journal has synced.
func (s *journaledShard) hold(b *Batch) {
	s.heldMu.Lock()
	defer s.heldMu.Unlock()
	if len(s.held) == 0 {
		s.held = []heldRun{{Span: Span{s.epoch, b.First, b.First}}}
	}
	s.held[0].add(b.frames)
}

// oldest gives the first run that is held, if there is one and the Shard is open.
func (s *journaledShard) oldest() (heldRun, bool) {
	s.heldMu.Lock()
	defer s.heldMu.Unlock()
	if len(s.held) == 0 || s.closed {
		return heldRun{}, false
	}
	return s.held[0], true
}

func (s *journaledShard) holds() bool {
	_, holds := s.oldest()
	return holds
}

// Restart leaves what is held, which the journal still has.
func (s *journaledShard) Restart(next, settled uint64) error {
	s.heldMu.Lock()
	if len(s.held) > 0 && s.held[0].begun {
		next, s.held = s.held[0].Next, s.held[1:]
	}
	if len(s.held) > 0 {
		next = s.held[0].First
	}
	s.moveEnd(next) // within heldMu, so that no reader sees the offsets in neither place
	s.heldMu.Unlock()
	return s.segmentShard.Restart(next, settled)
}

// Write puts the oldest run that is held before the Batch's records, in the same round.
func (s *journaledShard) Write(b *Batch) error {
	whole := *b
	if run, ok := s.oldest(); ok {
		whole.First, whole.Count, whole.Epoch, whole.earlier = run.First, len(run.starts)+b.Count, run.Epoch, run.frames
		if len(b.frames) < b.blockBytes/2 { // too few for a block of their own
			whole.earlier = append(whole.earlier, b.frames...)
			whole.frames = nil
		}
	}
	return s.segmentShard.Write(&whole)
}

func (s *journaledShard) Commit() {
	s.heldMu.Lock()
	defer s.heldMu.Unlock()
	s.segmentShard.Commit()
	s.hide(s.hidden)
	switch {
	case len(s.held) == 0:
	case len(s.held[0].starts) == 0:
		s.held[0].begun = true
	default:
		s.held = slices.Delete(s.held, 0, 1)
	}
}

func (s *journaledShard) Read(from uint64, p *Page) error {
	s.heldMu.Lock()
	from = max(from, s.hidden)
	if len(s.held) == 0 || from < s.held[0].First {
		s.heldMu.Unlock()
		err := s.segmentShard.Read(from, p)
		if err == nil && p.Next > from && len(p.Records) == 0 && p.Damaged.Len() == 0 {
			return s.Read(p.Next, p) // a Trim has just emptied the segments
		}
		return err
	}
	defer s.heldMu.Unlock()
	p.Next = from
	i := slices.IndexFunc(s.held, func(r heldRun) bool { return r.Next > from })
	if i < 0 {
		return nil
	}
	run := &s.held[i]
	if len(run.starts) == 0 {
		p.Damaged, p.Next = Span{run.Epoch, from, run.Next}, run.Next
	}
	for f := run.from(from); len(f) > 0; f = f[frameBytes(f):] {
		if !p.Add(Record{Offset: p.Next, Epoch: run.Epoch, Time: frameTime(f), Data: frameData(f)}) {
			break
		}
	}
	return nil
}

// heldPiece describes what is held, and reports whether any of it is not hidden. Its size is the most
// that writing it can add to the Shard's. The caller holds heldMu.
func (s *journaledShard) heldPiece() (p Piece, ok bool) {
	for i := range s.held {
		p.Next = s.held[i].Next
		p.Bytes += int64(len(s.held[i].frames))
	}
	if p.Next <= s.hidden { // they are removed as soon as they are written
		return Piece{Next: p.Next}, false
	}
	p.Bytes = roundUp(max(0, p.Bytes-s.preallocatedBytes()), BlockBytes)
	return p, true
}

func (s *journaledShard) Bounds() Bounds {
	s.heldMu.Lock()
	defer s.heldMu.Unlock()
	b := s.segmentShard.Bounds()
	if len(s.held) == 0 {
		return b
	}
	p, visible := s.heldPiece()
	if visible && (b.Cut == 0 || b.Cut == b.Next && !s.lastIsEmpty()) {
		b.Cut = p.Next
	}
	b.First, b.Next, b.Bytes = max(b.First, s.hidden), p.Next, b.Bytes+p.Bytes
	return b
}

func (s *journaledShard) Pieces() []Piece {
	s.heldMu.Lock()
	defer s.heldMu.Unlock()
	pieces := s.segmentShard.Pieces()
	p, visible := s.heldPiece()
	if !visible {
		return pieces
	}
	if last := len(pieces) - 1; last >= 0 {
		pieces, p.Bytes = pieces[:last], p.Bytes+pieces[last].Bytes
	}
	return append(pieces, p)
}

func (s *journaledShard) Spans() []Span {
	s.heldMu.Lock()
	defer s.heldMu.Unlock()
	spans := s.segmentShard.Spans()
	for _, run := range s.held {
		run.First = max(run.First, s.hidden)
		switch last := len(spans) - 1; {
		case run.First >= run.Next:
		case last >= 0 && spans[last].Epoch == run.Epoch:
			spans[last].Next = run.Next
		default:
			spans = append(spans, run.Span)
		}
	}
	return spans
}

func (s *journaledShard) Trim(before uint64) error {
	s.heldMu.Lock()
	next := s.segmentShard.Bounds().Next
	if len(s.held) > 0 {
		next = s.held[len(s.held)-1].Next
	}
	before = min(before, next)
	s.hidden = max(s.hidden, before)
	s.hide(before)
	s.heldMu.Unlock()
	if before < next && !s.volume.readOnly {
		return s.removeHidden()
	}
	return s.segmentShard.Trim(before)
}

// holdsOnlyHidden reports whether a restart would bring back records of a Shard that has been emptied.
func (s *journaledShard) holdsOnlyHidden() bool {
	s.heldMu.Lock()
	defer s.heldMu.Unlock()
	_, visible := s.heldPiece()
	return len(s.held) > 0 && !visible
}

func (s *journaledShard) Close() error {
	s.heldMu.Lock()
	s.closed = true
	s.heldMu.Unlock()
	return s.segmentShard.Close()
}

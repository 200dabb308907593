package mysql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/wal"
)

// A shard is the pieces in the database, and then the buffer. A segment leaves
// the buffer only once its rows are committed and the manifest on flash says so.
type shard struct {
	wal.Shard // the buffer
	engine    *Engine
	name      string
	// rowBytes is the size of the rows last read, by which the next query is limited.
	rowBytes atomic.Int64

	// rewound is the writer's, and says that the manifest on flash is ahead of the Shard's end.
	rewound bool

	// The committer's alone.
	recorded bool   // the manifest is on flash
	saved    uint64 // first, as the flash has it
	purged   uint64 // no row is before this offset
	known    bool   // sent is what the database has

	// files is held to change the Shard's folder, and never while waiting for the database.
	files  sync.Mutex
	closed bool

	mu sync.Mutex // guards the rest
	manifest
	sent  uint64
	cause error
}

func (s *shard) manifestPath() string { return filepath.Join(s.engine.root(), s.name, manifestName) }

func (s *shard) Restart(next, settled uint64) error {
	defer s.engine.wake.Send()
	// After a lost tail offsets repeat, and the new records must not be taken for trimmed or sent ones.
	s.mu.Lock()
	if s.first > next || s.end() > next {
		s.first, s.pieces, s.rewound = min(s.first, next), s.until(next), true
	}
	s.mu.Unlock()
	if err := s.Shard.Restart(next, settled); err != nil || !s.rewound || s.engine.volume.ReadOnly() {
		return err
	}
	_, err := s.save(nil)
	s.rewound = err != nil
	return err
}

func (s *shard) Write(b *wal.Batch) error {
	// The segment that is being filled stays, so it must be a small part of the buffer.
	b.PieceBytes = min(b.PieceBytes, s.engine.database.Load().maxBuffer()/4)
	return s.Shard.Write(b)
}

func (s *shard) Commit() {
	s.Shard.Commit()
	s.engine.wake.Send()
}

// view gives the buffer's bounds and the manifest. Taken in that order, they may overlap but leave no hole.
func (s *shard) view() (wal.Bounds, manifest) {
	b := s.Shard.Bounds()
	s.mu.Lock()
	defer s.mu.Unlock()
	return b, s.manifest
}

func (s *shard) Bounds() wal.Bounds {
	buffer, m := s.view()
	b := buffer
	for _, p := range slices.Backward(m.pieces) {
		if buffer.Cut == 0 || p.Next < buffer.Cut { // or else the buffer counts it still
			b.Bytes += p.bytes
		}
		b.First, b.Cut = p.First, p.Next
	}
	b.First = min(max(b.First, m.first), b.Next)
	return b
}

func (s *shard) Pieces() (pieces []wal.Piece) {
	buffered := s.Shard.Pieces()
	buffer, m := s.view()
	for _, p := range m.pieces {
		if buffer.Cut == 0 || p.Next < buffer.Cut { // or else the buffer counts it still
			pieces = append(pieces, wal.Piece{Next: p.Next, Bytes: p.bytes})
		}
	}
	return append(pieces, buffered...)
}

func (s *shard) Spans() []wal.Span {
	buffered := s.Shard.Spans()
	_, m := s.view()
	var spans []wal.Span
	add := func(span wal.Span) {
		span.First = max(span.First, m.first)
		if last := len(spans) - 1; last >= 0 && spans[last].Epoch == span.Epoch {
			spans[last].Next = max(spans[last].Next, span.Next)
		} else if span.First < span.Next && (last < 0 || span.Next > spans[last].Next) {
			spans = append(spans, span)
		}
	}
	for _, p := range m.pieces {
		add(p.Span)
	}
	for _, span := range buffered {
		add(span)
	}
	return spans
}

func (s *shard) Read(from uint64, p *wal.Page) error { return s.Fetch(wal.NoWait, from, p) }

// Fetch implements [wal.Remote].
func (s *shard) Fetch(ctx context.Context, from uint64, p *wal.Page) error {
	for {
		buffer, m := s.view()
		from = max(from, m.first)
		p.Reset(from)
		i := slices.IndexFunc(m.pieces, func(p piece) bool { return p.Next > from })
		if i < 0 || from >= buffer.First {
			err := s.Shard.Read(from, p)
			// The buffer passes over a segment that has just left it.
			if now, m := s.view(); err != nil || from >= now.First || from >= m.end() {
				return err
			}
			continue
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		span := m.pieces[i].Span
		span.First = max(span.First, from)
		p.Reset(span.First)
		if err := s.engine.database.Load().read(ctx, s, span, p); err != nil {
			s.engine.wake.Send() // only the committer tries a database that is down
			return err
		}
		// Rows that were trimmed meanwhile are not damaged ones.
		if _, m := s.view(); p.Damaged.Len() == 0 || m.first <= from {
			return nil
		}
	}
}

// Trim leaves the rows to the committer.
func (s *shard) Trim(before uint64) error {
	before = min(before, s.Shard.Bounds().Next)
	s.mu.Lock()
	s.first, s.pieces = max(s.first, before), s.trimmed(before).pieces
	s.mu.Unlock()
	defer s.engine.wake.Send()
	// A power cut must not bring back pieces without the segments that followed them.
	if cut := s.Shard.Bounds().Cut; cut != 0 && cut <= before && !s.engine.volume.ReadOnly() {
		if _, err := s.save(nil); err != nil {
			return err
		}
	}
	return s.Shard.Trim(before)
}

// save puts the manifest on flash, with one more piece if any, and returns its first offset.
func (s *shard) save(more *piece) (first uint64, err error) {
	s.files.Lock()
	defer s.files.Unlock()
	if s.closed {
		return 0, wal.ErrClosed
	}
	_, m := s.view()
	if more != nil {
		m = m.with(*more).trimmed(0)
	}
	if err := s.engine.volume.WriteFile(s.manifestPath(), m.encode()); err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pieces = m.trimmed(s.first).pieces
	return m.first, nil
}

// release takes the segments before an offset out of the buffer.
func (s *shard) release(before uint64) error {
	s.files.Lock()
	defer s.files.Unlock()
	if s.closed {
		return wal.ErrClosed
	}
	return s.Shard.Trim(before)
}

// Waiting implements [wal.Remote].
func (s *shard) Waiting() (uint64, error) {
	b, d := s.Shard.Bounds(), s.engine.database.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	return b.Next - min(max(s.sent, s.first, s.end(), b.First), b.Next), cmp.Or(d.err(), s.cause)
}

// Room implements [wal.Remote].
func (s *shard) Room() error {
	if s.Shard.Bounds().Bytes < s.engine.database.Load().maxBuffer() {
		return nil
	}
	waiting, cause := s.Waiting()
	if waiting == 0 {
		return nil
	}
	return fmt.Errorf("its buffer for the database is full: %w", cmp.Or(cause, errors.New("the database is too slow")))
}

func (s *shard) Close() error {
	s.files.Lock()
	defer s.files.Unlock()
	s.closed = true
	s.engine.mu.Lock()
	delete(s.engine.shards, s)
	s.engine.mu.Unlock()
	return s.Shard.Close()
}

// Package memory is the engine that keeps Shards in RAM, for data that may be
// lost at a restart.
package memory

import (
	"bytes"
	"cmp"
	"slices"
	"sync"

	"github.com/sluice-mq/sluice/wal"
)

// recordOverhead is what a record costs beyond its data, with its slice's spare room.
const recordOverhead = 96

// New returns the engine.
func New() wal.Engine { return engine{} }

type engine struct{}

func (engine) Name() string            { return "memory" }
func (engine) Traits() wal.Traits      { return wal.Traits{} }
func (engine) List() ([]string, error) { return nil, nil }
func (engine) Delete(string) error     { return nil }

func (engine) Open(string) (wal.Shard, wal.Tail, error) {
	return &shard{epoch: wal.NewEpoch()}, wal.Tail{}, nil
}

type shard struct {
	epoch wal.Epoch
	// The writer's alone.
	written []wal.Record
	last    wal.Epoch // of the last Write

	mu          sync.Mutex
	first, next uint64
	// records lacks offsets only if it was copied from a Shard with damage.
	records []wal.Record
	spans   []wal.Span
	bytes   int64
	piece   int64
}

func cost(r wal.Record) int64 { return int64(len(r.Data)) + recordOverhead }

// grow moves the end forward. The caller holds mu.
func (s *shard) grow(next uint64) {
	switch last := len(s.spans) - 1; {
	case next <= s.next:
		return
	case last >= 0 && s.spans[last].Epoch == s.last:
		s.spans[last].Next = next
	default:
		s.spans = append(s.spans, wal.Span{Epoch: s.last, First: s.next, Next: next})
	}
	s.next = next
}

func (s *shard) Restart(next, _ uint64) error {
	s.written = nil
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last == 0 {
		s.first, s.next = next, next
	}
	s.grow(next)
	return nil
}

func (s *shard) Write(b *wal.Batch) error {
	s.last = cmp.Or(b.Epoch, s.epoch)
	for r := range b.Records() {
		r.Epoch, r.Data = s.last, bytes.Clone(r.Data)
		s.written = append(s.written, r)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.piece = b.PieceBytes
	return nil
}

func (s *shard) Sync() error { return nil }

func (s *shard) Commit() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.written {
		s.bytes += cost(r)
	}
	s.grow(s.next + uint64(len(s.written)))
	s.records, s.written = append(s.records, s.written...), nil
}

func (s *shard) Read(from uint64, p *wal.Page) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	p.Next = max(from, s.first)
	i, found := slices.BinarySearchFunc(s.records, p.Next, func(r wal.Record, offset uint64) int { return cmp.Compare(r.Offset, offset) })
	if !found && p.Next < s.next {
		p.Damaged = s.spans[slices.IndexFunc(s.spans, func(span wal.Span) bool { return span.Next > p.Next })]
		p.Damaged.First = p.Next
		if i < len(s.records) {
			p.Damaged.Next = min(p.Damaged.Next, s.records[i].Offset)
		}
		p.Next = p.Damaged.Next
	}
	for i < len(s.records) && s.records[i].Offset == p.Next && p.Add(s.records[i]) {
		i++
	}
	return nil
}

func (s *shard) Bounds() wal.Bounds {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := wal.Bounds{First: s.first, Next: s.next, Bytes: s.bytes}
	if n := int64(len(s.records)); n > 0 {
		// Any record can go alone, but about a piece at a time saves calls.
		b.Cut = s.records[min(max(1, s.piece/(s.bytes/n)), n)-1].Offset + 1
	}
	return b
}

func (s *shard) Spans() []wal.Span {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.spans)
}

// listedPieceBytes keeps the list short. Any record can in fact go alone.
const listedPieceBytes = 64 << 10

func (s *shard) Pieces() (pieces []wal.Piece) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.records {
		if len(pieces) == 0 || pieces[len(pieces)-1].Bytes >= listedPieceBytes {
			pieces = append(pieces, wal.Piece{})
		}
		last := &pieces[len(pieces)-1]
		last.Next, last.Bytes = r.Offset+1, last.Bytes+cost(r)
	}
	return pieces
}

func (s *shard) Trim(before uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.first = max(s.first, min(before, s.next))
	for len(s.records) > 0 && s.records[0].Offset < s.first {
		s.bytes -= cost(s.records[0])
		s.records[0], s.records = wal.Record{}, s.records[1:]
	}
	if s.spans = slices.DeleteFunc(s.spans, func(span wal.Span) bool { return span.Next <= s.first }); len(s.spans) > 0 {
		s.spans[0].First = s.first
	}
	return nil
}

func (s *shard) Close() error { return nil }

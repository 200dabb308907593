package lookup

import (
	"context"
	"slices"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/wal"
)

// tailBytes caps the records behind a batch, and so what a start reads again.
const tailBytes = 4 << 20

// A batch is the entries of a Span's records, in the order of their offsets.
type batch struct {
	wal.Span
	entries []entry
	bytes   int // of the records
}

func (b *batch) restart(at uint64) { *b = batch{Span: wal.Span{First: at, Next: at}} }

func (s *shard) full(b *batch) bool { return len(b.entries) >= s.tailCap || b.bytes >= tailBytes }

// add takes a Page's records up to an offset. It only appends to the entries,
// so a copy of the batch may be extended while the original is being read.
func (b *batch) add(page *wal.Page, until uint64, f Fields) {
	// What was trimmed before it was read may be back after a restart, so it must not count as covered.
	if start := page.Next - uint64(len(page.Records)) - page.Damaged.Len(); start > b.Next {
		b.restart(start)
	}
	if page.Damaged.Len() > 0 {
		b.Epoch = page.Damaged.Epoch
	}
	var m router.Message
	for _, r := range page.Records {
		if r.Offset >= until {
			break
		}
		b.Epoch, b.bytes = r.Epoch, b.bytes+len(r.Data)
		if m.Decode(r.Data) != nil {
			continue
		}
		if f.Keys && m.Key != nil {
			b.entries = append(b.entries, entry{hashOf(kindKey, m.Key), r.Offset})
		}
		if f.Tags {
			slices.Sort(m.Tags)
			for _, tag := range slices.Compact(m.Tags) {
				b.entries = append(b.entries, entry{hashOf(kindTag, tag), r.Offset})
			}
		}
	}
	b.Next = max(b.First, min(page.Next, until))
}

// follow adds a Page of new records to the tail, and saves a tail that is full.
func (s *shard) follow(ctx context.Context, page *wal.Page) (more bool, err error) {
	if !s.loaded {
		return true, s.load()
	}
	var unsaved error
	if s.full(&s.tail) {
		// The disk that stops this has stopped the Stream too, so a little slack covers its last records.
		if unsaved = s.saveTail(ctx); unsaved != nil && len(s.tail.entries) >= 2*s.tailCap {
			return false, unsaved
		}
	}
	end := s.log.Bounds().Next
	if s.tail.Next >= end {
		return false, unsaved
	}
	if err := s.log.ReadContext(ctx, s.tail.Next, page); err != nil {
		return false, err
	}
	tail := s.tail
	tail.add(page, page.Next, s.index.options.Fields)
	s.change(func() { s.tail = tail })
	// What came since the step began can wait to be read with more.
	return tail.Next < end || s.full(&tail), nil
}

func (s *shard) saveTail(ctx context.Context) error {
	b := s.tail
	b.entries = slices.Clone(b.entries)
	r, err := s.save(ctx, b)
	if err != nil {
		return err
	}
	s.change(func() {
		s.insert(r)
		s.tail.restart(r.Next)
	})
	s.index.maintainer.now.Send()
	return nil
}

package wal

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/sluice-mq/sluice/wal/block"
)

// A segment gets its name only once its header is durable. So a power cut may leave one with
// nothing after the header, but one that has no header either was lost.

// capacity is the most records that a lost segment can have held.
func (s *segmentShard) capacity(g segment) uint64 {
	size := g.size
	if size < segmentHeaderBytes { // so the size is lost too
		size = s.medium.SegmentBytes() + roundBytes + maxHeldBytes
	}
	if s.keyed != nil {
		return uint64(size / frameHeaderBytes)
	}
	return uint64(size / block.MinRecordBytes)
}

// FindDamage reports the damage in those of the Log's older segments that are gone or
// have no header. It reads one block of each of the others.
func (l *Log) FindDamage(ctx context.Context, found func(Span)) error {
	h := l.at()
	shard := h.segments()
	if shard == nil {
		return nil
	}
	shard.mu.Lock()
	segments := slices.Clone(shard.segments)
	shard.mu.Unlock()
	var page Page
	for i := 1; i < len(segments) && ctx.Err() == nil; i++ {
		g, next := segments[i-1], segments[i]
		hasHeader := shard.hasHeader(g)
		if !hasHeader {
			hasHeader, _ = shard.repair(g) // an error is met again by the read
		}
		if hasHeader {
			if next.serial == g.serial+1 || next.base == g.base {
				continue
			}
			// The segments between were either empty, or their offsets now seem to end this one.
			page.Reset(next.base - 1)
			if err := shard.Read(page.Next, &page); err != nil {
				return err
			} else if page.Damaged.Len() == 0 {
				continue
			}
		}
		if err := l.readForDamage(h, g.base, next.base, found); err != nil {
			return err
		}
	}
	return nil
}

// readForDamage reads the records between two offsets, for as long as the Log stays where it is.
func (l *Log) readForDamage(h *placement, from, end uint64, found func(Span)) error {
	var page Page
	for ; from < end; from = page.Next {
		page.Reset(from)
		if err := h.segments().Read(from, &page); err != nil || !l.isAt(h) {
			return err
		}
		if page.Damaged.Len() > 0 {
			found(page.Damaged)
		}
	}
	return nil
}

// isAt reports whether the Log is still where it was, and so its files should be.
func (l *Log) isAt(h *placement) bool {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	return !l.deleted && l.at() == h
}

// hasHeader is false also if the segment cannot be read.
func (s *segmentShard) hasHeader(g segment) bool {
	var format uint32
	if s.keyed != nil {
		_ = s.scanKeyed(g, 0, func(value []byte) bool {
			_, format, _ = decodeSegmentHeader(value)
			return false
		})
		return format != 0
	}
	f, _ := s.open(g)
	if f == nil {
		return false
	}
	defer f.Close()
	head := make([]byte, 2*segmentHeaderBytes)
	if _, err := f.ReadAt(head, 0); err == nil || errors.Is(err, io.EOF) {
		_, format, _ = decodeSegmentHeader(head)
	}
	return format != 0
}

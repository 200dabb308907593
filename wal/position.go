package wal

import (
	"encoding/binary"
	"slices"
)

// A Position is a reader's place in a Log that stays meaningful when offsets
// repeat. The zero Position is the start.
type Position struct {
	// Epoch is that of the record before Offset.
	Epoch Epoch
	// Offset is the next to read.
	Offset uint64
}

// PositionBytes is the size of a Position's stored form.
const PositionBytes = 16

// Append appends the Position's stored form.
func (p Position) Append(b []byte) []byte {
	b = binary.LittleEndian.AppendUint64(slices.Grow(b, PositionBytes), uint64(p.Epoch))
	return binary.LittleEndian.AppendUint64(b, p.Offset)
}

// ParsePosition reads the stored form at the start of b, and reports whether there is one.
func ParsePosition(b []byte) (Position, bool) {
	if len(b) < PositionBytes {
		return Position{}, false
	}
	return Position{Epoch(binary.LittleEndian.Uint64(b)), binary.LittleEndian.Uint64(b[8:])}, true
}

// Position returns the place just before the given offset.
func (l *Log) Position(offset uint64) Position {
	for _, s := range l.Spans() {
		if s.First < offset && offset <= s.Next {
			return Position{s.Epoch, offset}
		}
	}
	// Trimmed records may be back after a restart, and a reader with no epoch would get them again.
	if p := l.trimmedTo.Load(); p != nil && p.Offset == offset {
		return *p
	}
	return Position{Offset: offset}
}

// Resolve returns the offset from which a reader at p misses nothing. It is
// below the Log's first offset if unread records have been removed.
func (l *Log) Resolve(p Position) uint64 {
	for _, s := range l.Spans() {
		if s.Epoch == p.Epoch {
			// Past the epoch's end are other records that were given the same offsets.
			return min(p.Offset, s.Next)
		}
	}
	return min(p.Offset, l.Bounds().First)
}

package storage

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/wal"
)

// A Removal counts the unsent or unacknowledged Messages that a new value of one setting would delete.
type Removal struct {
	// Setting is its key in the config, such as "max_size". It is one of a Stream's Reader, if that is set.
	Setting, Reader string
	Messages        uint64
	// AtMost says that fewer may go.
	AtMost bool
}

// Aged returns the offsets of a Log's records that are older than one age and were not older
// than another, which is 0 for none. If the Log cannot be read, it returns them all, and false.
func (s *Storage) Aged(l *wal.Log, age, was time.Duration) (aged wal.Span, exact bool) {
	now := s.Clock.Now()
	next, err := l.FindTime(context.Background(), now-age.Microseconds())
	var first uint64
	if err == nil && was > 0 {
		first, err = l.FindTime(context.Background(), now-was.Microseconds())
	}
	if err != nil {
		return wal.Span{Next: l.Bounds().Next}, false
	}
	return wal.Span{First: first, Next: next}, true
}

// Shortened reports whether a limit, which is 0 for none, is lower than it was.
func Shortened[N int | time.Duration](limit, was N) bool {
	return limit > 0 && (was == 0 || limit < was)
}

// Bytes is the space that an Owner takes, whether or not it is open.
func (s *Storage) Bytes(o Owner) (bytes int64) {
	for _, l := range s.LogsOf(o) {
		bytes += l.Bounds().Bytes
	}
	return bytes
}

// Holds reports whether an Owner has any record, whether or not it is open.
func (s *Storage) Holds(o Owner) bool {
	return slices.ContainsFunc(s.LogsOf(o), func(l *wal.Log) bool { return l.Bounds().Len() > 0 })
}

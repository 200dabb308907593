package wal

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Two empty files in a Shard's folder are named after its first and last segments.
// Without them, a segment that is gone from either end would leave no trace.
//
// A marker must never name a segment that a power cut could leave absent. So the first
// moves on, durably, before its segment is removed, and the last only once its segment
// is durable. Either may be absent, which only loses the check.
const (
	firstPrefix = "first-"
	lastPrefix  = "last-"
)

// A marker names a segment, or none if its serial is 0.
type marker struct {
	prefix string
	names  segment
}

func (m marker) fileName() string {
	return m.prefix + strings.TrimSuffix(m.names.name(), segmentSuffix)
}

func parseMarker(name string) (marker, bool) {
	for _, prefix := range []string{firstPrefix, lastPrefix} {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			g, ok := parseSegmentName(rest + segmentSuffix)
			return marker{prefix, g}, ok
		}
	}
	return marker{}, false
}

// readMarkers adds the segments that are marked and gone, which then read as damage.
func (s *segmentShard) readMarkers(entries []fs.DirEntry) {
	s.firstMarker.prefix, s.lastMarker.prefix = firstPrefix, lastPrefix
	for _, entry := range entries { // they are sorted, so the newest of a kind wins
		switch m, ok := parseMarker(entry.Name()); {
		case ok && m.prefix == firstPrefix:
			s.firstMarker = m
		case ok:
			s.lastMarker = m
		}
	}
	if last, _ := s.last(); s.lastMarker.names.serial > last.serial {
		s.segments = append(s.segments, s.lastMarker.names)
		s.bytes += s.footprint(s.lastMarker.names)
	}
	if g := s.firstMarker.names; g.serial > 0 && len(s.segments) > 0 && g.serial < s.segments[0].serial {
		s.segments = slices.Insert(s.segments, 0, g)
		s.bytes += s.footprint(g)
	}
}

// moveMarker makes m name a segment, without syncing. If it cannot, it removes the marker.
func (s *segmentShard) moveMarker(m *marker, g segment) error {
	moved := marker{m.prefix, segment{serial: g.serial, base: g.base, epoch: g.epoch}}
	from, to := filepath.Join(s.dir, m.fileName()), filepath.Join(s.dir, moved.fileName())
	err := os.Rename(from, to)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.WriteFile(to, nil, fileMode)
	}
	if err != nil {
		// A full disk may have no room for a name, and must still be able to drain.
		if err := os.Remove(from); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		moved.names = segment{}
	}
	*m = moved
	return nil
}

// markNewSegment follows the sync that made g durable. The caller holds the writer's mutex.
func (s *segmentShard) markNewSegment(g segment) {
	s.markFirst()
	_ = s.moveMarker(&s.lastMarker, g) // one that stays behind only loses the check
}

// markFirst mends a first marker that is absent.
func (s *segmentShard) markFirst() {
	// Whoever is removing a segment sets it, and must not be waited for.
	if !s.removing.TryLock() {
		return
	}
	defer s.removing.Unlock()
	s.mu.Lock()
	first := s.segments[0]
	s.mu.Unlock()
	if s.firstMarker.names.serial < first.serial {
		_ = s.moveMarker(&s.firstMarker, first) // tried again at the next segment
	}
}

// unmark takes the first marker off a segment that is to be removed. The caller holds removing.
func (s *segmentShard) unmark(g segment) error {
	s.mu.Lock()
	if s.index(g) != 0 {
		s.mu.Unlock()
		return nil
	}
	successor := s.segments[1] // the last is never removed
	s.mu.Unlock()
	if err := s.moveMarker(&s.firstMarker, successor); err != nil {
		return err
	}
	return s.volume.SyncDir(s.dir)
}

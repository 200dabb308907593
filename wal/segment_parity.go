package wal

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice-mq/sluice/wal/parity"
)

// A PageRepair is a bad page of a sealed segment that its parity has rebuilt. No record was lost.
type PageRepair struct {
	// Log is the Shard's name, and Segment the file's.
	Log, Segment string
	Position     int64
	// Unwritten says why the page is still bad on flash, so that it is rebuilt again after a restart.
	Unwritten error
}

var errReadOnly = errors.New("the data folder is open only for reading")

// seal ends the last segment with its parity. It does its best: a segment without
// parity reads as well. The caller holds the writer's mutex.
func (s *segmentShard) seal(g segment) {
	f, err := os.OpenFile(s.medium.File(s.path(g)), os.O_RDWR, 0)
	if err != nil {
		return
	}
	defer f.Close()
	trailer, err := parity.Trailer(f, g.end, g.seed())
	if err != nil {
		return
	}
	size := g.end + int64(len(trailer))
	if _, err := f.WriteAt(trailer, g.end); err != nil {
		size = g.end
	}
	if f.Truncate(size) != nil {
		return
	}
	s.volume.Charge(int64(len(trailer)) + BlockBytes + JournalBytes)
	_ = s.volume.disk.Sync(f) // the records were synced before
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resize(size)
}

// repair rebuilds a segment's bad page if its parity can, and reports whether to read it again.
func (s *segmentShard) repair(g segment) (bool, error) {
	state, err := s.check(g)
	return state == parity.Repairable, err
}

// check is repair, and gives what it found. A segment that it does not check counts as one without parity.
func (s *segmentShard) check(g segment) (parity.State, error) {
	s.repairing.Lock()
	defer s.repairing.Unlock()
	now, sealed := s.sealed(g)
	switch {
	case now.repairs != g.repairs:
		return parity.Repairable, nil // by another reader
	case !sealed || now.beyondRepair || now.patch != nil:
		return parity.NoTrailer, nil
	}
	f, err := s.open(now)
	if f == nil {
		return parity.NoTrailer, err
	}
	defer f.Close()
	st, err := f.Stat()
	if err != nil {
		return parity.NoTrailer, err
	}
	found, err := parity.Check(f, st.Size(), now.seed())
	if err != nil {
		return parity.NoTrailer, err
	}
	switch found.State {
	case parity.Repairable:
		s.replacePage(now, &found)
	case parity.BeyondRepair:
		s.update(now, func(g *segment) { g.beyondRepair = true })
	}
	return found.State, nil
}

// sealed gives a segment as it is now, and whether it is one that may have parity.
func (s *segmentShard) sealed(g segment) (segment, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := s.index(g)
	if i < 0 {
		return g, false
	}
	return s.segments[i], s.keyed == nil && i < len(s.segments)-1
}

func (s *segmentShard) update(g segment, change func(*segment)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := s.index(g); i >= 0 {
		change(&s.segments[i])
	}
}

// replacePage writes a rebuilt page in its place, so that the parity is free for the
// next fault. A power cut meanwhile leaves that one page bad, as it was.
func (s *segmentShard) replacePage(g segment, rebuilt *parity.Result) {
	// A page that does not stay mended would otherwise be written again at every read.
	const maxRewrites = 3
	err := errors.New("it has gone bad again each time that it was written")
	if g.repairs < maxRewrites {
		err = s.writePage(g, rebuilt)
	}
	s.update(g, func(g *segment) {
		g.repairs++
		if err != nil {
			g.patch = rebuilt
		}
	})
	if report := s.volume.onPageRepair; report != nil {
		name, _ := filepath.Rel(s.root, s.dir) // the one is within the other
		report(PageRepair{Log: name, Segment: g.name(), Position: rebuilt.Position, Unwritten: err})
	}
}

func (s *segmentShard) writePage(g segment, rebuilt *parity.Result) error {
	if s.volume.readOnly {
		return errReadOnly
	}
	f, err := os.OpenFile(s.medium.File(s.path(g)), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(rebuilt.Page, rebuilt.Position); err == nil {
		s.volume.Charge(BlockBytes)
		err = s.volume.disk.Sync(f)
	}
	return errors.Join(err, f.Close())
}

// CheckParity reads the Log's sealed segments whole, and repairs what their parity can. That
// finds a bad page that no reader would meet. It tells found of the damage in the segments that
// parity does not vouch for, and calls pause after each segment. Either may be nil.
func (l *Log) CheckParity(ctx context.Context, found func(Span), pause func(bytes int64)) error {
	h := l.at()
	s := h.segments()
	if s == nil {
		return nil
	}
	s.mu.Lock()
	segments := slices.Clone(s.segments)
	s.mu.Unlock()
	for i, g := range segments {
		if ctx.Err() != nil {
			break
		}
		state, err := s.check(g)
		if err == nil && state != parity.Intact && found != nil && s.keyed == nil && i+1 < len(segments) {
			err = l.readForDamage(h, g.base, segments[i+1].base, found)
		}
		if err != nil {
			return err
		}
		if pause != nil {
			pause(g.size)
		}
	}
	return nil
}

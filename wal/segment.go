package wal

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"github.com/sluice-mq/sluice/wal/parity"
)

const segmentSuffix = ".seg"

// A segment is one file of a Shard. It holds the offsets from its base to the
// next segment's, and whatever else is in it is dead. That is how a round is
// undone without writing to a file that has failed.
type segment struct {
	serial uint32
	base   uint64
	epoch  Epoch
	end    int64 // bytes that may be read
	size   int64 // of the file

	// sound says that it is of this format, and that no write to it has failed.
	sound bool
	// patch is a page that parity has rebuilt, and that is still bad on flash.
	patch        *parity.Result
	repairs      uint8
	beyondRepair bool
}

// The name holds all that a reader needs, so start-up opens no old segment and
// a damaged header loses nothing.
func (g segment) name() string {
	return fmt.Sprintf("%010d-%020d-%s%s", g.serial, g.base, g.epoch, segmentSuffix)
}

func (g segment) seed() uint32 { return crc32.Checksum([]byte(g.name()), castagnoli) }

func parseSegmentName(name string) (segment, bool) {
	if len(name) != 52 || name[10] != '-' || name[31] != '-' || name[48:] != segmentSuffix {
		return segment{}, false
	}
	serial, err1 := strconv.ParseUint(name[:10], 10, 32)
	base, err2 := strconv.ParseUint(name[11:31], 10, 64)
	epoch, err3 := strconv.ParseUint(name[32:48], 16, 64)
	return segment{serial: uint32(serial), base: base, epoch: Epoch(epoch)}, cmp.Or(err1, err2, err3) == nil
}

// NewEpoch draws an Epoch. It is never 0, which stands for none.
func NewEpoch() Epoch { return Epoch(max(1, rand.Uint64())) }

// A segmentShard is the Shard of the engines that keep segments.
type segmentShard struct {
	*segmentEngine
	dir   string
	epoch Epoch

	// Locks are taken in this order.
	writer   segmentWriter
	removing sync.Mutex
	// repairing is taken under neither of those.
	repairing sync.Mutex

	firstMarker marker // guarded by removing
	lastMarker  marker // guarded by the writer's mutex

	mu          sync.Mutex
	segments    []segment
	first, next uint64
	bytes       int64
	// endMoved says that next has changed, and that a Restart has yet to start a segment there.
	endMoved bool
	packing  packing
}

func (e *segmentEngine) Open(name string) (Shard, Tail, error) {
	s := &segmentShard{segmentEngine: e, dir: filepath.Join(e.root, name), epoch: NewEpoch()}
	entries, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, Tail{}, err
	}
	for _, entry := range entries {
		g, ok := parseSegmentName(entry.Name())
		if !ok {
			continue
		}
		// A segment whose file is gone reads as damage.
		if st, err := e.stat(e.medium.File(filepath.Join(s.dir, entry.Name()))); err != nil {
			return nil, Tail{}, err
		} else if st != nil {
			g.end, g.size = st.Size(), st.Size()
		}
		s.segments = append(s.segments, g)
		s.bytes += s.footprint(g)
	}
	s.readMarkers(entries)
	if len(s.segments) == 0 {
		s.writer.dirty = true
		return s, Tail{}, nil
	}
	last := &s.segments[len(s.segments)-1]
	s.distrustCache(*last)
	tail, err := s.readTail(last)
	if err != nil {
		return nil, Tail{}, fmt.Errorf("%s: %w", s.path(*last), err)
	}
	s.first, s.next = s.segments[0].base, tail.End
	s.writer.unsynced, s.writer.path = true, s.medium.File(s.path(*last))
	s.writer.dirty = tail.Written != tail.End || tail.Intact != tail.End || tail.Lost > 0
	return s, tail, nil
}

// distrustCache makes a segment read as it would after a power cut. The page cache
// outlives a killed process, with rounds that were never synced or whose sync
// failed. What goes wrong here is met again by the read and by Restart.
func (s *segmentShard) distrustCache(g segment) {
	if s.volume.readOnly {
		return
	}
	if f, _ := s.open(g); f != nil {
		_ = s.volume.disk.Sync(f)
		_ = s.volume.disk.Evict(f)
		_ = f.Close()
	}
}

func (s *segmentShard) path(g segment) string { return filepath.Join(s.dir, g.name()) }

// open opens a segment for reading, or gives nil if it is gone.
func (s *segmentShard) open(g segment) (f *os.File, err error) {
	err = s.volume.unlessGone(func() (err error) { f, err = os.Open(s.medium.File(s.path(g))); return err })
	return f, err
}

func (s *segmentShard) footprint(g segment) int64 {
	bytes := roundUp(g.size, BlockBytes)
	if s.medium.File("x") != "x" {
		bytes += BlockBytes // its folder
	}
	return bytes
}

// limit is where segment i's offsets end. The caller holds mu.
func (s *segmentShard) limit(i int) uint64 {
	if i+1 < len(s.segments) {
		return s.segments[i+1].base
	}
	return s.next
}

func (s *segmentShard) Bounds() Bounds {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := Bounds{First: s.first, Next: s.next, Bytes: s.bytes}
	for i, g := range s.segments {
		if limit := s.limit(i); limit > g.base {
			b.Cut = limit
			break
		}
	}
	return b
}

func (s *segmentShard) Spans() []Span {
	s.mu.Lock()
	defer s.mu.Unlock()
	var spans []Span
	for i, g := range s.segments {
		switch first, limit := max(g.base, s.first), s.limit(i); {
		case first >= limit:
		case len(spans) > 0 && spans[len(spans)-1].Epoch == g.epoch:
			spans[len(spans)-1].Next = limit
		default:
			spans = append(spans, Span{g.epoch, first, limit})
		}
	}
	return spans
}

func (s *segmentShard) Pieces() []Piece {
	s.mu.Lock()
	defer s.mu.Unlock()
	pieces := make([]Piece, len(s.segments))
	for i, g := range s.segments {
		pieces[i] = Piece{s.limit(i), s.footprint(g)}
	}
	return pieces
}

// preallocatedBytes is the room in the last segment's file that nothing fills yet.
func (s *segmentShard) preallocatedBytes() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	g, _ := s.last()
	return max(0, roundUp(g.size, BlockBytes)-g.end)
}

// lastIsEmpty reports whether the last segment has no offsets.
func (s *segmentShard) lastIsEmpty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	g, _ := s.last()
	return g.base == s.next
}

func (s *segmentShard) lastEpoch() Epoch {
	s.mu.Lock()
	defer s.mu.Unlock()
	g, _ := s.last()
	return g.epoch
}

// hide is the part of Trim that touches no file. It reports whether all is hidden.
func (s *segmentShard) hide(before uint64) (drained bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.first = max(s.first, min(before, s.next))
	return s.first == s.next
}

func (s *segmentShard) Trim(before uint64) error {
	drained := s.hide(before)
	if s.volume.readOnly {
		return nil
	}
	// Old segments go first, since on a full disk the last one's successor needs their space.
	if err := s.removeHidden(); err != nil || !drained {
		return err
	}
	if err := s.retire(); err != nil {
		return err
	}
	return s.removeHidden()
}

// removeHidden deletes the segments before first, oldest first and each
// durably, so that a power cut cannot bring back a Shard with a hole in it.
func (s *segmentShard) removeHidden() error {
	for {
		s.mu.Lock()
		if len(s.segments) < 2 || s.limit(0) > s.first {
			s.mu.Unlock()
			return nil
		}
		g := s.segments[0]
		s.mu.Unlock()
		if err := s.discard(g); err != nil {
			return err
		}
	}
}

func (s *segmentShard) discard(g segment) error {
	s.removing.Lock()
	defer s.removing.Unlock()
	if err := s.unmark(g); err != nil {
		return err
	}
	// A file that has failed a write may have a bad block.
	if m, reuses := s.medium.(journalMedium); !reuses || !g.sound || !m.keep(s.path(g)) {
		if err := s.remove(s.path(g)); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := s.index(g); i >= 0 {
		s.bytes -= s.footprint(s.segments[i])
		s.segments = slices.Delete(s.segments, i, i+1)
	}
	return nil
}

// index finds a segment, or gives -1. The caller holds mu.
func (s *segmentShard) index(g segment) int {
	return slices.IndexFunc(s.segments, func(o segment) bool { return o.serial == g.serial })
}

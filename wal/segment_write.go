package wal

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// segmentWriter is the writing half of a segmentShard. A segment is written
// only by the process that made it, and never again after a failure.
type segmentWriter struct {
	mu sync.Mutex
	// The open segment, if any. Syncs go through file.
	appender Appender
	file     *os.File
	path     string
	seed     uint32
	base     uint64
	epoch    Epoch

	// filled counts the segments that this run has filled.
	filled int

	settled uint64
	// unsynced says that the last segment may be in the page cache only.
	unsynced bool
	// dirty says that the files disagree with next: a round is under way, or
	// must be superseded.
	dirty bool

	// The round under way.
	round, next uint64
	end         int64
}

func (s *segmentShard) Restart(next, settled uint64) error {
	w := &s.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	s.mu.Lock()
	w.dirty = w.dirty || next != s.next
	s.next = next
	if len(s.segments) == 0 {
		s.first = next
	}
	last, exists := s.last()
	s.mu.Unlock()
	w.settled = settled

	if s.volume.readOnly {
		return nil
	}
	// After a failure, the folder itself may be what is wrong.
	if _, err := os.Stat(s.dir); !exists || err != nil {
		if err := s.volume.mkdir(s.dir); err != nil {
			return err
		}
	}
	if exists && w.unsynced {
		if err := s.syncFound(last); err != nil {
			return err
		}
	}
	w.unsynced = false
	if !w.dirty {
		return nil
	}
	if err := s.roll(s.epoch, BlockBytes); err != nil {
		return err
	}
	w.dirty = false
	return nil
}

// syncFound syncs what a killed process may have left unsynced, before later
// rounds vouch for it.
func (s *segmentShard) syncFound(g segment) error {
	f, err := s.open(g)
	if f == nil {
		return err
	}
	return errors.Join(s.volume.disk.Sync(f), f.Close(), s.volume.disk.SyncDir(s.dir))
}

func (s *segmentShard) Write(b *Batch) error {
	w := &s.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dirty, w.settled = true, b.Round-1
	b.frames = slices.Insert(b.frames, 0, encodeRoundFrame(b)...)
	size := int64(len(b.frames))

	// A round stays within one segment, so that recovery reads only the last.
	limit, step := segmentSizes(s.medium, b.PieceBytes, w.filled)
	epoch, full := cmp.Or(b.Epoch, s.epoch), w.appender != nil && w.base < b.First && w.end+size > limit
	first := int64(BlockBytes)
	if full {
		w.filled++
		_, step = segmentSizes(s.medium, b.PieceBytes, w.filled)
		first = step
	}
	if full || w.appender == nil || w.epoch != epoch {
		if err := s.roll(epoch, first); err != nil {
			return err
		}
	}
	w.round, w.next = b.Round, b.First+uint64(b.Count)
	if s.keyed != nil {
		return s.writeKeyed(b)
	}
	pos := w.appender.Position(len(b.frames))
	stampFrames(b.frames, w.seed, pos, uint32(b.First-w.base))
	fileSize, err := w.appender.Append(b.frames, step)

	s.mu.Lock()
	grew := s.resize(fileSize)
	s.mu.Unlock()
	cost := roundUp(pos+size, BlockBytes) - pos/BlockBytes*BlockBytes
	if grew || roundUp(pos+size, BlockBytes) > roundUp(w.end, BlockBytes) {
		cost += JournalBytes
	}
	s.volume.Charge(cost)
	w.end = pos + size
	return err
}

func (s *segmentShard) Sync() error {
	w := &s.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := s.volume.disk.Sync(w.file); err != nil {
		return err
	}
	// A file that was removed still takes writes and syncs. This is not a stat,
	// after which Linux would update the file's times at every write.
	if err := unix.Access(w.path, unix.F_OK); err != nil {
		return &fs.PathError{Op: "find", Path: w.path, Err: err}
	}
	return nil
}

func (s *segmentShard) Commit() {
	w := &s.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dirty, w.settled = false, w.round
	s.mu.Lock()
	defer s.mu.Unlock()
	s.next, s.segments[len(s.segments)-1].end = w.next, w.end
}

// retire gives the last segment a successor if all its records are hidden, so
// that it can be removed.
func (s *segmentShard) retire() error {
	w := &s.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	s.mu.Lock()
	last, exists := s.last()
	spent := exists && s.first == s.next && last.base < s.next
	s.mu.Unlock()
	if !spent || w.dirty || w.unsynced {
		return nil
	}
	return s.roll(s.epoch, BlockBytes)
}

// roll starts a segment at next, and allocates its first step with it. The caller holds the writer's mutex.
func (s *segmentShard) roll(epoch Epoch, step int64) error {
	w := &s.writer
	_ = w.close() // what was committed is synced, and the rest is to be superseded
	s.mu.Lock()
	old, exists := s.last()
	g := segment{serial: old.serial + 1, base: s.next, epoch: epoch}
	s.mu.Unlock()
	// Cutting off less than a block would write to the flash, and free nothing.
	if exists && s.keyed == nil && roundUp(old.end, BlockBytes) < old.size && os.Truncate(s.medium.File(s.path(old)), old.end) == nil {
		s.mu.Lock()
		s.resize(old.end)
		s.mu.Unlock()
	}

	if err := s.create(&g, step); err != nil {
		_ = w.close()
		return err
	}
	w.path, w.seed, w.base, w.epoch, w.end = s.medium.File(s.path(g)), g.seed(), g.base, g.epoch, g.end
	s.mu.Lock()
	s.segments = append(s.segments, g)
	s.bytes += s.footprint(g)
	s.mu.Unlock()
	if err := s.volume.SyncDir(s.dir); err != nil {
		_ = w.close()
		return err
	}
	s.markNewSegment(g)
	if exists && old.base == g.base {
		_ = s.discard(old) // it holds nothing; a later Trim tries again
	}
	return nil
}

// create gives a segment its name only once its header is durable. Without the
// header, the Shard would seem to lack the round before.
func (s *segmentShard) create(g *segment, step int64) (err error) {
	w := &s.writer
	scrap := filepath.Join(s.dir, scrapSuffix)
	if err := os.RemoveAll(scrap); err != nil {
		return err
	}
	if w.appender, err = s.medium.Create(scrap); err != nil {
		return err
	}
	file := s.medium.File(scrap)
	if w.file, err = os.OpenFile(file, os.O_WRONLY, 0); err != nil {
		return err
	}
	g.end = w.appender.Position(segmentHeaderBytes) + segmentHeaderBytes
	if g.size, err = w.appender.Append(encodeSegmentHeader(g.base, g.epoch, w.settled), step); err != nil {
		return err
	}
	s.volume.Charge(BlockBytes + JournalBytes)
	if err := s.volume.disk.Sync(w.file); err != nil {
		return err
	}
	if file != scrap {
		if err := s.volume.SyncDir(scrap); err != nil {
			return err
		}
	}
	return os.Rename(scrap, s.path(*g))
}

// last returns the newest segment. The caller holds mu.
func (s *segmentShard) last() (segment, bool) {
	if len(s.segments) == 0 {
		return segment{}, false
	}
	return s.segments[len(s.segments)-1], true
}

// resize notes the last file's size, and whether that changed. The caller holds mu.
func (s *segmentShard) resize(size int64) bool {
	g := &s.segments[len(s.segments)-1]
	old := *g
	g.size = size
	s.bytes += s.footprint(*g) - s.footprint(old)
	return size != old.size
}

func (s *segmentShard) Close() error {
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	return s.writer.close()
}

func (w *segmentWriter) close() (err error) {
	if w.appender != nil {
		err = w.appender.Close()
	}
	if w.file != nil {
		err = errors.Join(err, w.file.Close())
	}
	w.appender, w.file = nil, nil
	return err
}

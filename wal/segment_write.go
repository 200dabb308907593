package wal

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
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
	path     string // also of a last segment that is not open
	seed     uint32
	base     uint64
	epoch    Epoch

	// filled counts the segments that this run has filled.
	filled int
	skip   compressionSkip

	settled uint64
	// unsynced says that the last segment may be in the page cache only.
	unsynced bool
	// dirty says that the files disagree with next: a round is under way, or
	// must be superseded.
	dirty bool
	// failed says that the last segment's own file has failed a write or a sync.
	failed bool

	// The round under way.
	round, next uint64
	end         int64
}

func (s *segmentShard) Restart(next, settled uint64) error {
	w := &s.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	s.moveEnd(next)
	s.mu.Lock()
	if w.failed {
		s.segments[len(s.segments)-1].sound, w.failed = false, false
	}
	w.dirty, s.endMoved = w.dirty || s.endMoved, false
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

// moveEnd is the part of Restart that readers see.
func (s *segmentShard) moveEnd(next uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.next, s.endMoved = next, s.endMoved || next != s.next
	if len(s.segments) == 0 {
		s.first = next
	}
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
	w.dirty, w.settled = true, max(w.settled, b.Round-1)
	if s.keyed != nil {
		return s.writeKeyed(b)
	}
	packed := s.pack(b)
	defer packed.release()
	if b.Count > 0 {
		s.notePacking(packing{int64(len(b.earlier) + len(b.frames)), packed.size()})
	}
	step, err := s.beginRound(b, packed.size())
	if err != nil {
		return err
	}
	began, index, grew := w.end, uint32(b.First-w.base), false
	for frames := range packed.parts {
		pos := w.appender.Position(len(frames))
		index = stampFrames(frames, w.seed, pos, index)
		var fileSize int64
		fileSize, err = w.appender.Append(frames, step)
		w.end = pos + int64(len(frames))
		s.mu.Lock()
		grew = s.resize(fileSize) || grew
		s.mu.Unlock()
		if err != nil {
			w.failed = true
			break
		}
	}

	cost := roundUp(w.end, BlockBytes) - began/BlockBytes*BlockBytes
	_, overwrites := s.medium.(journalMedium)
	if grew || !overwrites && roundUp(w.end, BlockBytes) > roundUp(began, BlockBytes) {
		cost += JournalBytes
	}
	s.volume.Charge(cost)
	return err
}

// beginRound sees that the open segment can take a round of so many bytes, and
// returns the step by which it is allocated. The caller holds the writer's mutex.
func (s *segmentShard) beginRound(b *Batch, size int64) (step int64, err error) {
	w := &s.writer
	// A round stays within one segment, so that recovery reads only the last.
	limit, step := segmentSizes(s.medium, b.PieceBytes, w.filled)
	epoch, full := cmp.Or(b.Epoch, s.epoch), w.appender != nil && w.base < b.First && w.end+size > limit
	first := int64(BlockBytes)
	if full {
		w.filled++
		_, step = segmentSizes(s.medium, b.PieceBytes, w.filled)
		first = step
	}
	w.round, w.next = b.Round, b.First+uint64(b.Count)
	if full || w.appender == nil || w.epoch != epoch {
		err = s.roll(epoch, first)
	}
	return step, err
}

// endSegment has the next Write start a new one.
func (s *segmentShard) endSegment() {
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	_ = s.writer.close() // all of it is synced
}

// writtenBytes is the length of the open segment, or of a new one.
func (s *segmentShard) writtenBytes() int64 {
	w := &s.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.appender == nil {
		return segmentHeaderBytes
	}
	return w.end
}

func (s *segmentShard) Sync() error {
	w := &s.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := s.volume.disk.Sync(w.file); err != nil {
		w.failed = true
		return err
	}
	return w.checkPresent() // a file that was removed still takes writes and syncs
}

// checkPresent fails if the last segment has been removed. Recovery would not know a Shard that has none.
func (s *segmentShard) checkPresent() error {
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	return s.writer.checkPresent()
}

func (w *segmentWriter) checkPresent() error {
	// This is not a stat, after which Linux would update the file's times at every write.
	if err := unix.Access(w.path, unix.F_OK); err != nil {
		w.dirty = true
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
	spent := exists && s.first == s.next && last.base < s.next && !s.endMoved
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
	g := segment{serial: old.serial + 1, base: s.next, epoch: epoch, sound: true}
	hasRecords := max(old.base, s.first) < s.next
	s.mu.Unlock()
	if exists {
		s.finishSegment(old, hasRecords)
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

// finishSegment gives the last segment its parity, or at least frees what it has preallocated.
func (s *segmentShard) finishSegment(g segment, hasRecords bool) {
	switch _, reused := s.medium.(journalMedium); {
	case reused || s.keyed != nil:
	case g.sound && hasRecords:
		s.seal(g)
	// Cutting off less than a block would write to the flash, and free nothing.
	case roundUp(g.end, BlockBytes) < g.size && os.Truncate(s.medium.File(s.path(g)), g.end) == nil:
		s.mu.Lock()
		defer s.mu.Unlock()
		s.resize(g.end)
	}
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

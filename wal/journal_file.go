package wal

import (
	"errors"
	"os"
	"path/filepath"
)

const (
	journalEngine = "journal"
	journalShard  = "0"
	spareName     = "spare"
)

// journalMedium writes over two files in turn. The first write to a block of a file costs a
// commit of the file system's own journal, even if it is preallocated, and a second write does not.
type journalMedium struct {
	volume *Volume
	bytes  int64
}

func (journalMedium) Name() string            { return journalEngine }
func (m journalMedium) SegmentBytes() int64   { return m.bytes }
func (journalMedium) File(path string) string { return path }

func (m journalMedium) spare() string {
	return filepath.Join(m.volume.dir, journalEngine, journalShard, spareName)
}

// Create takes the spare file. What that held cannot pass for frames, which are tied to a segment's name.
func (m journalMedium) Create(path string) (Appender, error) {
	_ = os.Rename(m.spare(), path) // without one, the file is made
	f, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, fileMode)
	if err != nil {
		return nil, err
	}
	size, err := m.fill(f)
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &journalFile{File: f, size: size}, nil
}

// fill writes zeros up to the full size, unless the disk is short of room.
func (m journalMedium) fill(f *os.File) (size int64, err error) {
	st, err := f.Stat()
	if err != nil {
		return 0, err
	}
	if st.Size() >= m.bytes || m.volume.measure() < ampleBytes {
		return st.Size(), nil
	}
	// A page at a time, or the kernel may cache the file in larger units, and write a whole one at each sync.
	var zeros [BlockBytes]byte
	for size = st.Size(); size < m.bytes && err == nil; size += BlockBytes {
		_, err = f.WriteAt(zeros[:], size)
	}
	m.volume.Charge(size - st.Size())
	return size, err
}

// makeSpare does its best, since Create can do without.
func (m journalMedium) makeSpare() {
	f, err := os.OpenFile(m.spare(), os.O_CREATE|os.O_EXCL|os.O_WRONLY, fileMode)
	if err == nil {
		_, _ = m.fill(f)
		_ = m.volume.SyncFile(f)
		_ = f.Close()
	}
}

// keep makes a segment the spare, and reports whether it did.
func (m journalMedium) keep(path string) bool {
	if os.Rename(path, m.spare()) != nil {
		return false
	}
	// Its old name must not come back once it has been written over.
	if m.volume.SyncDir(filepath.Dir(path)) != nil {
		_ = os.Rename(m.spare(), path) // to be removed as any other
		return false
	}
	return true
}

type journalFile struct {
	*os.File
	end, size int64
}

func (f *journalFile) Position(int) int64 { return f.end }

func (f *journalFile) Append(p []byte, _ int64) (int64, error) {
	n, err := f.WriteAt(p, f.end)
	f.end += int64(n)
	f.size = max(f.size, f.end)
	return f.size, err
}

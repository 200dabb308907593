package wal

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const maxSegmentBytes = 4 << 20

// Preallocated returns the default Medium, for the named engine. Writing into space that
// the file already has lets fdatasync skip the journal, which is most of a small commit's cost.
func Preallocated(v *Volume, engine string) Medium { return preallocated{v, engine} }

type preallocated struct {
	volume *Volume
	name   string
}

func (m preallocated) Name() string          { return m.name }
func (preallocated) SegmentBytes() int64     { return maxSegmentBytes }
func (preallocated) File(path string) string { return path }

func (m preallocated) Create(path string) (Appender, error) {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, fileMode)
	if err != nil {
		return nil, err
	}
	return &preallocatedFile{File: f, volume: m.volume}, nil
}

// growthStep is the most of a segment that is allocated at a time.
func growthStep(segmentBytes int64) int64 {
	return roundUp(max(segmentBytes/4, 1), BlockBytes)
}

// firstSegmentBytes is the size of a run's first segment. Each that fills is followed by one
// four times as large, so that a quiet Shard takes space in step with its data. Growing one file
// in small steps would instead give it many extents, for which ext4 writes more at every new block.
const firstSegmentBytes = 32 << 10

// segmentSizes gives the size at which a segment is full and the step by which it is
// allocated, for a Shard that has filled so many in this run.
func segmentSizes(m Medium, pieceBytes int64, filled int) (limit, step int64) {
	limit = min(pieceBytes, m.SegmentBytes())
	short := int64(firstSegmentBytes) << (2 * min(filled, 8))
	if _, preallocates := m.(preallocated); preallocates && 2*short < growthStep(limit) {
		return short, short
	}
	return limit, growthStep(limit)
}

type preallocatedFile struct {
	*os.File
	volume    *Volume
	end, size int64
}

func (f *preallocatedFile) Position(int) int64 { return f.end }

func (f *preallocatedFile) Append(p []byte, step int64) (int64, error) {
	if need := f.end + int64(len(p)); need > f.size {
		size := roundUp(need, BlockBytes)
		if f.volume.measure() >= ampleBytes {
			size = roundUp(need, step)
		}
		if err := allocate(f.File, size); err != nil {
			return f.size, err
		}
		f.size = size
	}
	n, err := f.WriteAt(p, f.end)
	f.end += int64(n)
	return f.size, err
}

func allocate(f *os.File, size int64) error {
	err := retry(func() error { return unix.Fallocate(int(f.Fd()), 0, 0, size) })
	if errors.Is(err, unix.EOPNOTSUPP) {
		return f.Truncate(size) // UBIFS cannot preallocate
	}
	return os.NewSyscallError("fallocate", err)
}

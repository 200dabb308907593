package wal

import (
	"errors"
	"math/bits"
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

// stepAt doubles a file until it grows by whole steps, so that a quiet Shard takes at most twice its data.
// That costs no wear: the first write to a block goes through the journal whether or not it was allocated ahead.
func stepAt(end, segmentBytes int64) int64 {
	return min(growthStep(segmentBytes), max(BlockBytes, int64(1)<<bits.Len64(uint64(end))/2))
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

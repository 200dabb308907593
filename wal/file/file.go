// Package file is the engine that appends through tidwall/wal, for volumes
// where preallocating does not work, as on UBIFS, and for small logs.
//
// Each segment is a tidwall log of one file, whose entries are the segment's
// header and then its rounds. That fences the library in:
//
//   - It has no checksum, so entries hold checked frames.
//   - It cannot open a torn or zeroed tail, and misplaces entries after a failed
//     write, so a log is never reopened: a new one supersedes it.
//   - Its Read is not safe for concurrent use, so readers map the file.
//   - Its TruncateFront needs free space, so whole logs are deleted instead.
//   - It syncs no folder, so all syncing is done outside it.
//   - It keeps its last file in memory, so segments are small.
package file

import (
	"encoding/binary"
	"math"
	"path/filepath"

	tidwall "github.com/tidwall/wal"

	"github.com/sluice-mq/sluice/wal"
)

// New returns the engine.
func New(v *wal.Volume) wal.Engine { return wal.NewSegmentEngine(v, medium{}) }

type medium struct{}

func (medium) Name() string        { return "file" }
func (medium) SegmentBytes() int64 { return 256 << 10 }

// The library names a file after its first entry's index.
func (medium) File(path string) string { return filepath.Join(path, "00000000000000000001") }

func (medium) Create(path string) (wal.Appender, error) {
	log, err := tidwall.Open(path, &tidwall.Options{NoSync: true, SegmentSize: math.MaxInt32, SegmentCacheSize: 1})
	if err != nil {
		return nil, err
	}
	return &appender{Log: log}, nil
}

type appender struct {
	*tidwall.Log
	index uint64
	size  int64
}

// An entry follows its length.
func (a *appender) Position(n int) int64 {
	var length [binary.MaxVarintLen64]byte
	return a.size + int64(binary.PutUvarint(length[:], uint64(n)))
}

func (a *appender) Append(p []byte, _ int64) (int64, error) {
	a.index++
	a.size = a.Position(len(p)) + int64(len(p))
	return a.size, a.Write(a.index, p)
}

package mysql

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/wal"
)

// rowsFormat is the storage format in which the rows and their list last changed.
const rowsFormat = 1

const (
	manifestName  = "rows"
	manifestMagic = "SLUICROW"
	fixedBytes    = 28
	pieceBytes    = 32
	// maxPieces is the count beyond which neighbours are joined, so that the
	// manifest does not grow with the backlog.
	maxPieces = 120
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	errDamaged = errors.New("the manifest is damaged")
)

// A manifest says which of a Shard's records are in the database alone, so that
// the Shard can be opened, counted and trimmed without it.
type manifest struct {
	// id tells the Shard's rows from those of any other, whatever its name.
	id uint64
	// Records before first are trimmed.
	first  uint64
	pieces []piece // replaced, never changed
}

// A piece is one or more segments that have left the buffer.
type piece struct {
	wal.Span
	bytes int64
}

// end is where the pieces stop.
func (m manifest) end() uint64 {
	if len(m.pieces) == 0 {
		return 0
	}
	return m.pieces[len(m.pieces)-1].Next
}

func (m manifest) with(p piece) manifest {
	m.pieces = append(slices.Clone(m.pieces), p)
	best, bytes := 0, func(i int) int64 { return m.pieces[i-1].bytes + m.pieces[i].bytes }
	for i := 1; i < len(m.pieces) && len(m.pieces) > maxPieces; i++ {
		if m.pieces[i-1].Epoch == m.pieces[i].Epoch && (best == 0 || bytes(i) < bytes(best)) {
			best = i
		}
	}
	if best > 0 {
		m.pieces[best-1].Next, m.pieces[best-1].bytes = m.pieces[best].Next, bytes(best)
		m.pieces = slices.Delete(m.pieces, best, best+1)
	}
	return m
}

func (m manifest) trimmed(before uint64) manifest {
	for m.first = max(m.first, before); len(m.pieces) > 0 && m.pieces[0].Next <= m.first; {
		m.pieces = m.pieces[1:]
	}
	return m
}

// until gives the pieces before an offset.
func (m manifest) until(next uint64) (pieces []piece) {
	for _, p := range m.pieces {
		if p.Next = min(p.Next, next); p.First < p.Next {
			pieces = append(pieces, p)
		}
	}
	return pieces
}

func (m manifest) encode() []byte {
	b := le.AppendUint64(le.AppendUint64(le.AppendUint32([]byte(manifestMagic), rowsFormat), m.id), m.first)
	for _, p := range m.pieces {
		for _, n := range []uint64{uint64(p.Epoch), p.First, p.Next, uint64(p.bytes)} {
			b = le.AppendUint64(b, n)
		}
	}
	return le.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

// readManifest gives the zero manifest if there is no file.
func readManifest(path string) (m manifest, err error) {
	b, err := os.ReadFile(path)
	end := len(b) - 4
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return m, nil
	case err != nil:
		return m, err
	case end < fixedBytes || !strings.HasPrefix(string(b), manifestMagic) || le.Uint32(b[end:]) != crc32.Checksum(b[:end], castagnoli):
		return m, errDamaged
	case le.Uint32(b[8:]) != rowsFormat:
		return m, fmt.Errorf("%s has storage format %d and this program reads format %d; run a newer Sluice", path, le.Uint32(b[8:]), rowsFormat)
	}
	m.id, m.first = le.Uint64(b[12:]), le.Uint64(b[20:])
	for b = b[fixedBytes:end]; len(b) >= pieceBytes; b = b[pieceBytes:] {
		m.pieces = append(m.pieces, piece{wal.Span{Epoch: wal.Epoch(le.Uint64(b)), First: le.Uint64(b[8:]), Next: le.Uint64(b[16:])}, int64(le.Uint64(b[24:]))})
	}
	return m, nil
}

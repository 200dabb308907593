// Package parity owns the trailer of a sealed file, from which one bad 4 KiB
// page of that file can be rebuilt.
//
//	| data | parity: 4096 | table: a CRC-32C for each page of data | footer: 20 |
//
// The footer is a magic, the data's size, and a CRC-32C of the table and of
// those two, which starts from the caller's seed. Numbers are little-endian.
//
// The bytes of data and parity whose positions are equal modulo 4096 XOR to a
// fixed mask. No aligned page holds two of them, not even the page that holds
// the end of the data and the start of the parity.
package parity

import (
	"crypto/subtle"
	"encoding/binary"
	"hash/crc32"
	"io"
)

// PageBytes is the size of the unit that can be rebuilt.
const PageBytes = 4096

const (
	magic       = "SLUICPAR"
	crcBytes    = 4
	footerBytes = 20
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Bytes gives the length of the trailer for size bytes of data.
func Bytes(size int64) int64 { return PageBytes + tableBytes(size) + footerBytes }

func tableBytes(size int64) int64 { return (size + PageBytes - 1) / PageBytes * crcBytes }

// Trailer gives what to append to the first size bytes of data. Check finds
// it only with the same seed.
func Trailer(data io.ReaderAt, size int64, seed uint32) ([]byte, error) {
	trailer := make([]byte, PageBytes, Bytes(size))
	sum, buffer := newMask(), make([]byte, PageBytes)
	for pos := int64(0); pos < size; pos += PageBytes {
		page := buffer[:min(PageBytes, size-pos)]
		if err := readFull(data, page, pos); err != nil {
			return nil, err
		}
		subtle.XORBytes(sum, sum, page)
		trailer = le.AppendUint32(trailer, crc32.Checksum(page, castagnoli))
	}
	split := size % PageBytes
	n := copy(trailer, sum[split:])
	copy(trailer[n:], sum[:split])
	trailer = append(trailer, magic...)
	trailer = le.AppendUint64(trailer, uint64(size))
	return le.AppendUint32(trailer, crc32.Update(seed, castagnoli, trailer[PageBytes:])), nil
}

// newMask gives a page of a fixed xorshift sequence. Without it, the parity of
// a short file would be a copy of its data, and could be read as more of it.
func newMask() []byte {
	mask := make([]byte, 0, PageBytes)
	for x := uint32(0x9e3779b9); len(mask) < PageBytes; {
		x ^= x << 13
		x ^= x >> 17
		x ^= x << 5
		mask = le.AppendUint32(mask, x)
	}
	return mask
}

func readFull(r io.ReaderAt, b []byte, pos int64) error {
	n, err := r.ReadAt(b, pos)
	switch {
	case n == len(b):
		return nil
	case err == io.EOF:
		return io.ErrUnexpectedEOF
	}
	return err
}

package parity

import (
	"bufio"
	"crypto/subtle"
	"errors"
	"hash/crc32"
	"io"
	"slices"
	"syscall"
)

// A State is what Check found.
type State int

// The States.
const (
	// NoTrailer says that the file is not sealed, or that its table or footer is damaged.
	NoTrailer State = iota
	// Intact says that the data and the trailer are as they were written.
	Intact
	// Repairable says that the data is whole once Result.Page is in its place.
	Repairable
	// BeyondRepair says that data is damaged and that the parity cannot rebuild it.
	BeyondRepair
)

// A Result is the outcome of Check.
type Result struct {
	State State
	// Size is the length of the data, unless the State is NoTrailer.
	Size int64
	// Position is where Page belongs, a multiple of PageBytes.
	Position int64
	// Page is the bad page as it should be, if the State is Repairable. The
	// file's last page is shorter. It may hold data, trailer or both.
	Page []byte
}

// Check reads a whole file and compares it with its trailer. A page that gives
// EIO is a bad page; any other failure to read is an error.
//
// The parity can lie across two pages. If both parts are damaged and the data
// is not, Check gives the first, and the second once that has been repaired.
func Check(file io.ReaderAt, fileSize int64, seed uint32) (Result, error) {
	c := checker{file: file, fileSize: fileSize, buffer: make([]byte, PageBytes), bad: -1}
	found, err := c.findTrailer(seed)
	if errors.Is(err, syscall.EIO) {
		return Result{}, nil
	}
	if !found || err != nil {
		return Result{}, err
	}
	if err := c.scan(); err != nil {
		return Result{}, err
	}
	switch {
	case c.secondBad:
		return Result{State: BeyondRepair, Size: c.size}, nil
	case c.bad >= 0:
		return c.rebuildBadPage()
	}
	return c.checkParity()
}

type checker struct {
	file     io.ReaderAt
	fileSize int64
	buffer   []byte
	size     int64 // of the data

	// difference is the mask XOR all data and parity but the bad page's. It is
	// zero in an intact file, and otherwise what the bad page should hold.
	difference []byte
	bad        int64  // where the first bad page is, or -1
	badCRC     uint32 // what the table says of it
	secondBad  bool
}

// findTrailer sets size, if the footer and the table hold.
func (c *checker) findTrailer(seed uint32) (bool, error) {
	if c.fileSize < Bytes(0) {
		return false, nil
	}
	footer := c.buffer[:footerBytes]
	if err := readFull(c.file, footer, c.fileSize-footerBytes); err != nil {
		return false, err
	}
	size, want := int64(le.Uint64(footer[8:])), le.Uint32(footer[16:])
	if string(footer[:8]) != magic || size < 0 || size > c.fileSize || c.fileSize-size != Bytes(size) {
		return false, nil
	}
	crc := seed
	for pos, end := size+PageBytes, c.fileSize-crcBytes; pos < end; {
		part := c.buffer[:min(PageBytes, end-pos)]
		if err := readFull(c.file, part, pos); err != nil {
			return false, err
		}
		crc = crc32.Update(crc, castagnoli, part)
		pos += int64(len(part))
	}
	c.size = size
	return crc == want, nil
}

// scan reads the data and the parity, up to a second bad page.
func (c *checker) scan() error {
	end := c.size + PageBytes
	table := bufio.NewReader(io.NewSectionReader(c.file, end, tableBytes(c.size)))
	entry := make([]byte, crcBytes)
	c.difference = newMask()
	for pos := int64(0); pos < end && !c.secondBad; pos += PageBytes {
		var want uint32 // a page without data has no entry, and the CRC of no bytes is 0
		if pos < c.size {
			if _, err := io.ReadFull(table, entry); err != nil {
				return err
			}
			want = le.Uint32(entry)
		}
		page := c.buffer[:min(PageBytes, end-pos)]
		err := readFull(c.file, page, pos)
		switch {
		case err != nil && !errors.Is(err, syscall.EIO):
			return err
		case err == nil && c.dataCRC(page, pos) == want:
			subtle.XORBytes(c.difference, c.difference, page)
		case c.bad < 0:
			c.bad, c.badCRC = pos, want
		default:
			c.secondBad = true
		}
	}
	return nil
}

// dataCRC gives the CRC of as much of the page at pos as is data.
func (c *checker) dataCRC(page []byte, pos int64) uint32 {
	return crc32.Checksum(page[:max(0, min(PageBytes, c.size-pos))], castagnoli)
}

func (c *checker) rebuildBadPage() (Result, error) {
	if c.dataCRC(c.difference, c.bad) != c.badCRC {
		return Result{State: BeyondRepair, Size: c.size}, nil
	}
	page := c.difference[:min(PageBytes, c.fileSize-c.bad)]
	if table := c.size + PageBytes; table < c.bad+int64(len(page)) {
		if err := readFull(c.file, page[table-c.bad:], table); err != nil {
			return Result{}, err
		}
	}
	return Result{State: Repairable, Size: c.size, Position: c.bad, Page: page}, nil
}

// checkParity is for whole data, where any difference is damage to the parity.
func (c *checker) checkParity() (Result, error) {
	split := c.size % PageBytes
	pos, from, to := c.size-split, split, int64(PageBytes)
	if isZero(c.difference[from:to]) {
		pos, from, to = pos+PageBytes, 0, split
	}
	if isZero(c.difference[from:to]) {
		return Result{State: Intact, Size: c.size}, nil
	}
	page := c.buffer[:min(PageBytes, c.fileSize-pos)]
	if err := readFull(c.file, page, pos); err != nil {
		return Result{}, err
	}
	subtle.XORBytes(page[from:to], page[from:to], c.difference[from:to])
	return Result{State: Repairable, Size: c.size, Position: pos, Page: page}, nil
}

func isZero(b []byte) bool { return !slices.ContainsFunc(b, func(x byte) bool { return x != 0 }) }

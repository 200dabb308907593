package kafka

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"
)

var errMalformed = errors.New("a request is malformed")

// A frame reads one request from the socket a field at a time, so that its size
// can be checked before memory is spent on it. After an error it yields zeros.
type frame struct {
	in       *bufio.Reader
	left     int
	flexible bool
	err      error
}

func (f *frame) spend(n int) bool {
	if f.err == nil && (n < 0 || n > f.left) {
		f.err = errMalformed
	}
	if f.err == nil {
		f.left -= n
	}
	return f.err == nil
}

func (f *frame) read(into []byte) {
	if f.spend(len(into)) {
		_, f.err = io.ReadFull(f.in, into)
	}
}

func (f *frame) skip(n int) {
	if f.spend(n) {
		_, f.err = f.in.Discard(n)
	}
}

// ReadByte implements [io.ByteReader].
func (f *frame) ReadByte() (b byte, err error) {
	if f.spend(1) {
		b, f.err = f.in.ReadByte()
	}
	return b, f.err
}

func (f *frame) int16() int16 {
	high, _ := f.ReadByte()
	low, _ := f.ReadByte()
	return int16(high)<<8 | int16(low)
}

func (f *frame) int32() int32 { return int32(f.int16())<<16 | int32(uint16(f.int16())) }

func (f *frame) uvarint() int {
	n, err := binary.ReadUvarint(f)
	if err != nil || n > math.MaxInt32 {
		f.spend(-1)
		return 0
	}
	return int(n)
}

// length is that of an array or of bytes, and 0 for null.
func (f *frame) length() int {
	if f.flexible {
		return max(f.uvarint()-1, 0)
	}
	return max(int(f.int32()), 0)
}

// text reads a string, and keeps no more of it than any valid name has.
func (f *frame) text() string {
	var n int
	if f.flexible {
		n = f.length()
	} else {
		n = max(int(f.int16()), 0)
	}
	kept := make([]byte, min(n, maxNameBytes+1))
	f.read(kept)
	f.skip(n - len(kept))
	return string(kept)
}

func (f *frame) skipTags() {
	if f.flexible {
		for n := f.uvarint(); n > 0 && f.err == nil; n-- {
			f.uvarint()
			f.skip(f.uvarint())
		}
	}
}

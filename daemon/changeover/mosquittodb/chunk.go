package mosquittodb

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"
)

// ErrDamaged says that a file is not as Mosquitto wrote it.
var ErrDamaged = errors.New("it is damaged")

func damage(at int64, why string) error { return fmt.Errorf("%w at byte %d: %s", ErrDamaged, at, why) }

const cutShort = "the file ends in the middle of an entry, so it was cut short"

// The kinds of chunk.
const (
	kindSettings = 1 + iota
	kindMessage
	kindDelivery
	kindRetained
	kindSubscription
	kindClient
)

const chunkHeaderBytes = 8

// A window holds a stretch of the file, so that small reads do not each cost a system call.
type window struct {
	file  io.ReaderAt
	size  int64
	ahead int64 // the least that is read at once
	at    int64
	held  []byte
}

// read returns bytes that last until the next read.
func (w *window) read(at, n int64) ([]byte, error) {
	if at+n > w.size {
		return nil, damage(at, cutShort)
	}
	if at < w.at || at+n > w.at+int64(len(w.held)) {
		length := int(min(max(n, w.ahead), w.size-at))
		w.at, w.held = at, slices.Grow(w.held[:0], length)[:length]
		if err := w.readFull(w.held, at); err != nil {
			w.held = nil
			return nil, err
		}
	}
	return w.held[at-w.at:][:n], nil
}

func (w *window) readFull(into []byte, at int64) error {
	n, err := w.file.ReadAt(into, at)
	switch {
	case n == len(into):
		return nil
	case errors.Is(err, io.EOF):
		return errors.New("it shrank while it was read")
	}
	return err
}

// A chunk is read from front to back. After the first fault, which it keeps, reads give zeros.
type chunk struct {
	window           *window
	kind             uint32
	start, next, end int64
	err              error
}

func (w *window) chunkAt(at int64) (chunk, error) {
	header, err := w.read(at, chunkHeaderBytes)
	if err != nil {
		return chunk{}, err
	}
	c := chunk{window: w, kind: binary.BigEndian.Uint32(header), start: at, next: at + chunkHeaderBytes}
	c.end = c.next + int64(binary.BigEndian.Uint32(header[4:]))
	switch {
	case c.kind == 0 && c.end == c.next:
		return c, damage(at, "there are zeros in place of an entry, as a power cut leaves them")
	case c.kind < kindSettings || c.kind > kindClient:
		return c, damage(at, "the entry is of no known kind")
	case c.end > w.size:
		return c, damage(at, cutShort)
	}
	return c, nil
}

func (c *chunk) left() int64 { return c.end - c.next }

func (c *chunk) require(ok bool, otherwise string) {
	if !ok && c.err == nil {
		c.err = damage(c.start, otherwise)
	}
}

const badLengths = "the entry's lengths do not add up"

func (c *chunk) skip(n int64) {
	c.require(n <= c.left(), badLengths)
	c.next += min(n, c.left())
}

// take returns up to 65,535 bytes, which last until the next read.
func (c *chunk) take(n int) []byte {
	at := c.next
	c.skip(int64(n))
	var b []byte
	if c.err == nil {
		b, c.err = c.window.read(at, int64(n))
	}
	if c.err != nil {
		return make([]byte, min(n, 8))
	}
	return b
}

func (c *chunk) uint8() uint8   { return c.take(1)[0] }
func (c *chunk) uint16() int    { return int(binary.BigEndian.Uint16(c.take(2))) }
func (c *chunk) uint32() uint32 { return binary.BigEndian.Uint32(c.take(4)) }

// varint reads MQTT's Variable Byte Integer.
func (c *chunk) varint() (n uint32) {
	for shift := 0; shift < 28; shift += 7 {
		b := c.uint8()
		n |= uint32(b&0x7f) << shift
		if b < 0x80 {
			return n
		}
	}
	c.require(false, "a number is too long")
	return 0
}

func (c *chunk) text(n int, what string) string {
	b := c.take(n)
	if !utf8.Valid(b) || bytes.IndexByte(b, 0) >= 0 {
		c.require(false, what+" is not UTF-8 text")
	}
	return string(b)
}

// finish returns the first fault, which may be that bytes are left over.
func (c *chunk) finish() error {
	c.require(c.left() == 0, badLengths)
	return c.err
}

// Package mqttwire has what the MQTT listener and the bridge share beside the codec:
// framing packets, walking and appending them without allocating, and carrying them over a WebSocket.
package mqttwire

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"strings"
	"unicode/utf8"

	"github.com/mochi-mqtt/server/v2/packets"
)

// The codec's package builds the cases of its own tests as it loads, which take 360 KB.
func init() { clear(packets.TPacketData) }

// MaxBytes is the largest packet that MQTT can frame.
const MaxBytes = 1<<28 - 1

// IsText reports whether MQTT can carry s as a string.
func IsText(s string) bool {
	return len(s) <= math.MaxUint16 && utf8.ValidString(s) && strings.IndexByte(s, 0) < 0
}

// VarintSize is the length of a Variable Byte Integer, which has seven bits in each byte.
func VarintSize(n int) int { return (bits.Len(uint(n)|1) + 6) / 7 }

// PacketSize is the length of a packet with a Remaining Length.
func PacketSize(remaining int) int { return 1 + VarintSize(remaining) + remaining }

// AppendHeader appends a fixed header.
func AppendHeader(b []byte, first byte, remaining int) []byte {
	return binary.AppendUvarint(append(b, first), uint64(remaining))
}

// AppendField appends a string or binary data, after its length.
func AppendField[T string | []byte](b []byte, value T) []byte {
	return append(binary.BigEndian.AppendUint16(b, uint16(len(value))), value...)
}

// AppendUser leaves out what MQTT cannot carry, since other protocols' headers may be binary.
func AppendUser(b []byte, name, value string) []byte {
	if !IsText(name) || !IsText(value) {
		return b
	}
	return AppendField(AppendField(append(b, packets.PropUser), name), value)
}

// FixedFlags are those that the first byte of a packet other than PUBLISH must have.
func FixedFlags(kind byte) byte {
	if kind == packets.Pubrel || kind == packets.Subscribe || kind == packets.Unsubscribe {
		return 0x02
	}
	return 0
}

// Frame gives where a packet's body starts and ends, or zeros if that is not yet known.
func Frame(b []byte) (start, size int, err error) {
	if len(b) < 2 {
		return 0, 0, nil
	}
	length, n := binary.Uvarint(b[1:min(len(b), 5)])
	switch {
	case n > 0:
		return 1 + n, 1 + n + int(length), nil
	case len(b) >= 5:
		return 0, 0, errors.New("a packet's length runs past four bytes")
	}
	return 0, 0, nil
}

var errShort = errors.New("it ends too soon")

// A Cursor walks a packet's body. After an error it stays at the end, and gives zeros.
type Cursor struct {
	Rest []byte
	Err  error
}

// Fail ends the walk. The first error stands.
func (c *Cursor) Fail(err error) { c.Rest, c.Err = nil, cmp.Or(c.Err, err) }

// Take gives the next n bytes, which point into the body.
func (c *Cursor) Take(n int) (b []byte) {
	if n > len(c.Rest) {
		c.Fail(errShort)
		return nil
	}
	b, c.Rest = c.Rest[:n], c.Rest[n:]
	return b
}

// Number reads an integer of so many bytes.
func (c *Cursor) Number(size int) (n uint32) {
	for _, b := range c.Take(size) {
		n = n<<8 | uint32(b)
	}
	return n
}

// Varint reads a Variable Byte Integer.
func (c *Cursor) Varint() uint32 {
	n, size := binary.Uvarint(c.Rest[:min(len(c.Rest), 4)])
	if size <= 0 {
		c.Fail(errShort)
		return 0
	}
	c.Take(size)
	return uint32(n)
}

// Field undoes [AppendField].
func (c *Cursor) Field() []byte { return c.Take(int(c.Number(2))) }

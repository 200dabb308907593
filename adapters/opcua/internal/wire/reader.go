// Package wire reads what an OPC UA server sends, in the binary encoding.
//
// The library's decoder builds a tree by reflection, with several allocations for each byte that a server may
// choose to send. This one skips what Sluice does not use, and allocates no more than it is given.
package wire

import (
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/gopcua/opcua/ua"
)

// ErrMalformed is the error of a Reader that met something which is not in the encoding.
var ErrMalformed = errors.New("the server sent a message that is not valid OPC UA; ask its maker for an update")

// A Reader takes fields off the front of a message. After a fault it gives zeros, and Err reports it.
// The bytes that it returns are part of the message.
type Reader struct {
	rest      []byte
	malformed bool
}

// NewReader reads a message.
func NewReader(message []byte) *Reader { return &Reader{rest: message} }

// Err is ErrMalformed or nil.
func (r *Reader) Err() error {
	if r.malformed {
		return ErrMalformed
	}
	return nil
}

// Rest is what has not been read.
func (r *Reader) Rest() []byte { return r.rest }

func (r *Reader) fail() { r.rest, r.malformed = nil, true }

// Take reads a field of a fixed size.
func (r *Reader) Take(n int) []byte {
	if n > len(r.rest) {
		r.fail()
		return make([]byte, n)
	}
	field := r.rest[:n]
	r.rest = r.rest[n:]
	return field
}

// The fields of a fixed size.

func (r *Reader) Byte() byte            { return r.Take(1)[0] }
func (r *Reader) Uint16() uint16        { return binary.LittleEndian.Uint16(r.Take(2)) }
func (r *Reader) Uint32() uint32        { return binary.LittleEndian.Uint32(r.Take(4)) }
func (r *Reader) Uint64() uint64        { return binary.LittleEndian.Uint64(r.Take(8)) }
func (r *Reader) Double() float64       { return math.Float64frombits(r.Uint64()) }
func (r *Reader) Status() ua.StatusCode { return ua.StatusCode(r.Uint32()) }

// Milliseconds reads a Duration. One that is not a number, or is negative, is 0.
func (r *Reader) Milliseconds() time.Duration {
	const longest = 1e12 // over 30 years, which leaves room to add a few
	if ms := r.Double(); ms > 0 {
		return time.Duration(min(ms, longest) * float64(time.Millisecond))
	}
	return 0
}

// Length reads that of an array or a string. A null one has none. Each element takes a byte or more.
func (r *Reader) Length() int {
	n := int(int32(r.Uint32()))
	if n > len(r.rest) {
		r.fail()
		return 0
	}
	return max(n, 0)
}

// Each reads an array, and stops at a fault.
func (r *Reader) Each(element func()) {
	for n := r.Length(); n > 0 && !r.malformed; n-- {
		element()
	}
}

// Bytes reads a ByteString or a String.
func (r *Reader) Bytes() []byte { return r.Take(r.Length()) }

// Text reads a String.
func (r *Reader) Text() string { return string(r.Bytes()) }

// SkipStrings passes over an array of them.
func (r *Reader) SkipStrings() { r.Each(func() { r.Bytes() }) }

// A DateTime counts 100 ns from 1601, and ends with the year 9999.
const (
	ticksPerSecond = 10_000_000
	secondsTo1970  = 11_644_473_600
	lastTick       = (253_402_300_799 + secondsTo1970) * ticksPerSecond
)

func timeOf(ticks int64) time.Time {
	ticks = min(max(ticks, 0), lastTick)
	return time.Unix(ticks/ticksPerSecond-secondsTo1970, ticks%ticksPerSecond*100).UTC()
}

// Timestamp reads a DateTime. The first and the last there are stand for none, and give the zero Time.
func (r *Reader) Timestamp() time.Time {
	ticks := int64(r.Uint64())
	if ticks <= 0 || ticks >= lastTick {
		return time.Time{}
	}
	return timeOf(ticks)
}

// NodeID reads one, which still refers to the message.
func (r *Reader) NodeID() *ua.NodeID {
	node := new(ua.NodeID)
	n, err := node.Decode(r.rest)
	if err != nil {
		r.fail()
		return ua.NewTwoByteNodeID(0)
	}
	r.rest = r.rest[n:]
	return node
}

// TypeID reads the NodeId of a standard type's encoding, and gives 0 for any other.
func (r *Reader) TypeID() uint32 {
	if node := r.NodeID(); node.Namespace() == 0 {
		return node.IntID()
	}
	return 0
}

// LocalizedText reads one, and leaves out its locale.
func (r *Reader) LocalizedText() []byte {
	const hasLocale, hasText = 1, 2
	mask := r.Byte()
	if mask&hasLocale != 0 {
		r.Bytes()
	}
	if mask&hasText != 0 {
		return r.Bytes()
	}
	return nil
}

// ExtensionObject reads one without looking into its body.
func (r *Reader) ExtensionObject() (typeID uint32, body []byte) {
	typeID = r.TypeID()
	if r.Byte() == ua.ExtensionObjectEmpty {
		return typeID, nil
	}
	return typeID, r.Bytes()
}

// SkipDiagnostics passes over a DiagnosticInfo, and those within it.
func (r *Reader) SkipDiagnostics() {
	const indexes, hasInfo, hasStatus, hasInner = 4, 0x10, 0x20, 0x40
	for mask := byte(hasInner); mask&hasInner != 0; {
		mask = r.Byte()
		for bit := range indexes {
			if mask>>bit&1 != 0 {
				r.Uint32()
			}
		}
		if mask&hasInfo != 0 {
			r.Bytes()
		}
		if mask&hasStatus != 0 {
			r.Uint32()
		}
	}
}

// ResponseHeader reads one, and gives the service's result.
func (r *Reader) ResponseHeader() ua.StatusCode {
	r.Take(8 + 4) // the time, and the request's handle
	result := r.Status()
	r.SkipDiagnostics()
	r.SkipStrings()
	r.ExtensionObject()
	return result
}

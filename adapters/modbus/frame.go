package modbus

import (
	"bytes"
	"encoding/binary"
	"errors"
)

const (
	exceptionFlag = 0x80
	// tcpHeaderBytes are the transaction id, the protocol's and the length.
	tcpHeaderBytes = 6
	// mostBodyBytes is the limit on a frame without its header or checksum.
	mostBodyBytes   = 254
	rtuRequestBytes = 8
	// rtuOverhead is what an RTU answer has beside its data.
	rtuOverhead = 5
)

// A shape is all that an answer says about the Request that it is for.
type shape struct {
	table Table
	// bytes is the length of the data. A refusal has none, and so fits any read of its Table.
	bytes   int
	refusal bool
}

func (r Request) shape() shape { return shape{table: r.Table, bytes: r.answerBytes()} }

func (s shape) fits(r Request) bool {
	return s.table == r.Table && (s.refusal || s.bytes == r.answerBytes())
}

// shapeOf takes the two bytes that follow the unit's id.
func shapeOf(function, length byte) shape {
	if function&exceptionFlag != 0 {
		return shape{table: Table(function &^ exceptionFlag), refusal: true}
	}
	return shape{table: Table(function), bytes: int(length)}
}

// An answer is a frame that was received. Its data is valid until the next is read.
type answer struct {
	shape
	transaction uint16
	unit        uint8
	exception   Exception
	data        []byte
}

// answerOf takes a body of three bytes or more. If its length is not as it says, the answer fits no Request.
func answerOf(body []byte) answer {
	a := answer{shape: shapeOf(body[1], body[2]), unit: body[0], data: body[3:]}
	if len(a.data) != a.bytes {
		a.shape = shape{}
	}
	if a.refusal {
		a.exception = Exception(body[2])
	}
	return a
}

func appendBody(to []byte, unit uint8, r Request) []byte {
	to = binary.BigEndian.AppendUint16(append(to, unit, byte(r.Table)), r.Address)
	return binary.BigEndian.AppendUint16(to, r.Count)
}

func tcpRequest(transaction uint16, unit uint8, r Request) []byte {
	const bodyBytes = 6
	header := binary.BigEndian.AppendUint16(make([]byte, 0, tcpHeaderBytes+bodyBytes), transaction)
	return appendBody(append(header, 0, 0, 0, bodyBytes), unit, r)
}

func rtuRequest(unit uint8, r Request) []byte {
	return appendCRC(appendBody(make([]byte, 0, rtuRequestBytes), unit, r))
}

func appendCRC(body []byte) []byte { return binary.LittleEndian.AppendUint16(body, crc(body)) }

// crc is 0 for a whole frame that is intact.
func crc(data []byte) uint16 {
	sum := uint16(0xFFFF)
	for _, b := range data {
		sum ^= uint16(b)
		for range 8 {
			sum = sum>>1 ^ 0xA001*(sum&1)
		}
	}
	return sum
}

var errNotModbusTCP = errors.New("what the port sends is not Modbus TCP; check the port in url, or for a serial device server use rtuovertcp://")

// parseTCP gives the first frame and its length, which is 0 while it is incomplete.
func parseTCP(received []byte) (a answer, used int, err error) {
	if len(received) < tcpHeaderBytes {
		return answer{}, 0, nil
	}
	length := int(binary.BigEndian.Uint16(received[4:]))
	if binary.BigEndian.Uint16(received[2:]) != 0 || length < 3 || length > mostBodyBytes {
		return answer{}, 0, errNotModbusTCP
	}
	if used = tcpHeaderBytes + length; len(received) < used {
		return answer{}, 0, nil
	}
	a = answerOf(received[tcpHeaderBytes:used])
	a.transaction = binary.BigEndian.Uint16(received)
	return a, used, nil
}

// What the bytes at the front of an RTU line's input are.
type rtuPart int

const (
	incomplete rtuPart = iota
	noise
	echo
	wholeAnswer
)

// parseRTU goes by content, since USB adapters and networks do not keep the pauses between frames.
// pending is of the unit that the first byte names, so noise cannot pass for the start of a long frame
// that nobody asked for. An echo is looked for first, because some requests are also valid answers.
func parseRTU(received []byte, pending *pending, mayEcho bool) (part rtuPart, used int) {
	if pending.isEmpty() {
		return noise, 1
	}
	if len(received) < 3 {
		return incomplete, 0
	}
	start := received[:min(len(received), rtuRequestBytes)]
	if mayEcho && pending.has(func(r Request) bool {
		return byte(r.Table) == start[1] && bytes.HasPrefix(rtuRequest(start[0], r), start)
	}) {
		if len(start) < rtuRequestBytes {
			return incomplete, 0
		}
		return echo, rtuRequestBytes
	}
	s := shapeOf(received[1], received[2])
	switch length := s.bytes + rtuOverhead; {
	case !pending.has(s.fits):
		return noise, 1
	case len(received) < length:
		return incomplete, 0
	case crc(received[:length]) != 0:
		return noise, 1
	default:
		return wholeAnswer, length
	}
}

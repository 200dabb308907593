package amqp

import (
	"bufio"
	"encoding/binary"
	"io"
	"sync"
	"unicode/utf8"
)

const protocolHeader = "AMQP\x00\x00\x09\x01"

const (
	frameMethod    = 1
	frameHeader    = 2
	frameBody      = 3
	frameHeartbeat = 8
	frameEnd       = 0xCE

	// frameOverhead is the type, channel and size before a payload, and the end after it.
	frameOverhead = 8
	// The protocol has every peer take minFrameBytes. maxFrameBytes is what this one offers.
	minFrameBytes = 4 << 10
	maxFrameBytes = 32 << 10
)

// A method is a class id and then a method id.
type method uint32

const (
	classConnection = 10
	classBasic      = 60

	connectionStart method = classConnection<<16 | 10
	connectionTune  method = classConnection<<16 | 30
	connectionOpen  method = classConnection<<16 | 40
	connectionClose method = classConnection<<16 | 50

	channelOpen  method = 20<<16 | 10
	channelFlow  method = 20<<16 | 20
	channelClose method = 20<<16 | 40

	exchangeDeclare method = 40<<16 | 10
	exchangeDelete  method = 40<<16 | 20
	exchangeBind    method = 40<<16 | 30
	exchangeUnbind  method = 40<<16 | 40

	queueDeclare method = 50<<16 | 10
	queueBind    method = 50<<16 | 20
	queuePurge   method = 50<<16 | 30
	queueDelete  method = 50<<16 | 40
	queueUnbind  method = 50<<16 | 50

	basicQos          method = classBasic<<16 | 10
	basicConsume      method = classBasic<<16 | 20
	basicCancel       method = classBasic<<16 | 30
	basicPublish      method = classBasic<<16 | 40
	basicReturn       method = classBasic<<16 | 50
	basicDeliver      method = classBasic<<16 | 60
	basicGet          method = classBasic<<16 | 70
	basicGetEmpty     method = classBasic<<16 | 72
	basicAck          method = classBasic<<16 | 80
	basicReject       method = classBasic<<16 | 90
	basicRecoverAsync method = classBasic<<16 | 100
	basicRecover      method = classBasic<<16 | 110
	basicNack         method = classBasic<<16 | 120

	confirmSelect method = 85<<16 | 10

	txSelect   method = 90<<16 | 10
	txCommit   method = 90<<16 | 20
	txRollback method = 90<<16 | 30
)

// ok is the method that answers this one, as queue.bind-ok does queue.bind. Of those that are served, each has the next id.
func (m method) ok() method { return m + 1 }

// A frame's payload lasts until the next is read.
type frame struct {
	kind    byte
	channel uint16
	payload []byte
}

// A frameReader keeps a small buffer, and borrows room for a frame that is larger.
type frameReader struct {
	in       *bufio.Reader
	borrowed *[maxFrameBytes]byte
}

var largeFrames = sync.Pool{New: func() any { return new([maxFrameBytes]byte) }}

// next refuses a frame over the limit, which is at most maxFrameBytes, before reading it.
func (r *frameReader) next(limit int) (f frame, err error) {
	if r.borrowed != nil {
		largeFrames.Put(r.borrowed)
		r.borrowed = nil
	}
	head, err := r.in.Peek(frameOverhead - 1)
	if err != nil {
		return f, err
	}
	f.kind, f.channel = head[0], binary.BigEndian.Uint16(head[1:])
	total := uint64(binary.BigEndian.Uint32(head[3:])) + frameOverhead
	var whole []byte
	switch {
	case total > uint64(limit):
		return f, fatal(codeFrame, "a frame has %d bytes; the most is %d", total, limit)
	case total <= uint64(r.in.Size()):
		if whole, err = r.in.Peek(int(total)); err == nil {
			_, err = r.in.Discard(len(whole))
		}
	default:
		r.borrowed = largeFrames.Get().(*[maxFrameBytes]byte)
		whole = r.borrowed[:total]
		_, err = io.ReadFull(r.in, whole)
	}
	if err != nil {
		return f, err
	}
	if whole[total-1] != frameEnd {
		return f, fatal(codeFrame, "a frame does not end where its size says")
	}
	f.payload = whole[frameOverhead-1 : total-1]
	return f, nil
}

func appendFrame(b []byte, kind byte, channel uint16, payload []byte) []byte {
	return append(encoder(b).octet(kind).short(channel).longstr(payload), frameEnd)
}

// A decoder reads fields. After one that runs past the end, all are zero.
type decoder struct {
	rest []byte
	bad  bool
	// flags is the octet that bits share, and mask picks the last that was read.
	flags, mask byte
}

func (d *decoder) take(n uint32) []byte {
	if uint64(n) > uint64(len(d.rest)) {
		d.rest, d.bad = nil, true
		return nil
	}
	taken := d.rest[:n:n]
	d.rest = d.rest[n:]
	return taken
}

func number(b []byte) (n uint64) {
	for _, digit := range b {
		n = n<<8 | uint64(digit)
	}
	return n
}

func (d *decoder) octet() byte      { return byte(number(d.take(1))) }
func (d *decoder) short() uint16    { return uint16(number(d.take(2))) }
func (d *decoder) long() uint32     { return uint32(number(d.take(4))) }
func (d *decoder) longlong() uint64 { return number(d.take(8)) }
func (d *decoder) shortstr() string { return string(d.take(uint32(d.octet()))) }
func (d *decoder) longstr() []byte  { return d.take(d.long()) }

// bit reads the next flag. No method has more than one run of them.
func (d *decoder) bit() bool {
	if d.mask <<= 1; d.mask == 0 {
		d.flags, d.mask = d.octet(), 1
	}
	return d.flags&d.mask != 0
}

func (d *decoder) err() error {
	if d.bad {
		return fatal(codeSyntax, "a frame's fields are malformed, or run past its end")
	}
	return nil
}

// An encoder appends fields.
type encoder []byte

const maxShortstr = 255

func begin(m method) encoder { return make(encoder, 0, 64).long(uint32(m)) }

func (e encoder) octet(v byte) encoder      { return append(e, v) }
func (e encoder) short(v uint16) encoder    { return binary.BigEndian.AppendUint16(e, v) }
func (e encoder) long(v uint32) encoder     { return binary.BigEndian.AppendUint32(e, v) }
func (e encoder) longlong(v uint64) encoder { return binary.BigEndian.AppendUint64(e, v) }
func (e encoder) longstr(v []byte) encoder  { return append(e.long(uint32(len(v))), v...) }

// count is a long that stops at what every client takes for positive.
func (e encoder) count(n uint64) encoder { return e.long(uint32(min(n, 1<<31-1))) }

func (e encoder) bit(v bool) encoder {
	if v {
		return append(e, 1)
	}
	return append(e, 0)
}

// shortstr cuts what is too long, between two characters.
func (e encoder) shortstr(v string) encoder {
	n := min(len(v), maxShortstr)
	for n < len(v) && n > 0 && !utf8.RuneStart(v[n]) {
		n--
	}
	return append(append(e, byte(n)), v[:n]...)
}

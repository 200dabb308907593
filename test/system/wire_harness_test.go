//go:build system

package system

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/test/rig/wait"
)

// This file is a codec that shares nothing with the daemon's, and that keeps all that a packet says.

// Packet types. wireClosed stands for the end of the connection.
const (
	wireClosed = iota
	wireConnect
	wireConnack
	wirePublish
	wirePuback
	wirePubrec
	wirePubrel
	wirePubcomp
	wireSubscribe
	wireSuback
	wireUnsubscribe
	wireUnsuback
	wirePingreq
	wirePingresp
	wireDisconnect
)

var wireNames = strings.Fields("closed CONNECT CONNACK PUBLISH PUBACK PUBREC PUBREL PUBCOMP SUBSCRIBE SUBACK UNSUBSCRIBE UNSUBACK PINGREQ PINGRESP DISCONNECT AUTH")

// Protocol levels.
const (
	mqtt31  = 3
	mqtt311 = 4
	mqtt5   = 5
)

// Identifiers of properties.
const (
	propFormat         = 0x01
	propExpiry         = 0x02
	propContentType    = 0x03
	propResponseTopic  = 0x08
	propCorrelation    = 0x09
	propSubscriptionID = 0x0B
	propSessionExpiry  = 0x11
	propAssignedID     = 0x12
	propKeepAlive      = 0x13
	propProblemInfo    = 0x17
	propWillDelay      = 0x18
	propResponseInfo   = 0x19
	propReason         = 0x1F
	propReceiveMaximum = 0x21
	propAliasMaximum   = 0x22
	propAlias          = 0x23
	propMaximumQoS     = 0x24
	propRetainOffered  = 0x25
	propUser           = 0x26
	propPacketSize     = 0x27
)

// wireNumberSizes has the properties that are integers of a fixed size.
var wireNumberSizes = map[byte]int{
	propFormat: 1, propProblemInfo: 1, propResponseInfo: 1, propMaximumQoS: 1, propRetainOffered: 1,
	propKeepAlive: 2, propReceiveMaximum: 2, propAliasMaximum: 2, propAlias: 2,
	propExpiry: 4, propSessionExpiry: 4, propWillDelay: 4, propPacketSize: 4,
}

// A wireProperty has a number or a text. A user property also has a name.
type wireProperty struct {
	id         byte
	number     uint32
	name, text string
}

func (p wireProperty) String() string {
	switch {
	case wireNumberSizes[p.id] > 0 || p.id == propSubscriptionID:
		return fmt.Sprintf("%#02x=%d", p.id, p.number)
	case p.id == propUser:
		return fmt.Sprintf("%q=%q", p.name, p.text)
	}
	return fmt.Sprintf("%#02x=%q", p.id, p.text)
}

type wireProperties []wireProperty

// number is 0 for a property that is absent.
func (all wireProperties) number(id byte) uint32 {
	for _, p := range all {
		if p.id == id {
			return p.number
		}
	}
	return 0
}

func (all wireProperties) without(ids ...byte) wireProperties {
	return slices.DeleteFunc(slices.Clone(all), func(p wireProperty) bool { return slices.Contains(ids, p.id) })
}

func (all wireProperties) with(id byte, number uint32) wireProperties {
	return append(all.without(id), wireProperty{id: id, number: number})
}

// encode gives the block of properties, which MQTT 3 lacks.
func (all wireProperties) encode(version byte) (b []byte) {
	if version < mqtt5 {
		return nil
	}
	for _, p := range all {
		b = append(b, p.id)
		switch size := wireNumberSizes[p.id]; {
		case size > 0:
			b = append(b, binary.BigEndian.AppendUint32(nil, p.number)[4-size:]...)
		case p.id == propSubscriptionID:
			b = binary.AppendUvarint(b, uint64(p.number))
		case p.id == propUser:
			b = slices.Concat(b, wireField(p.name), wireField(p.text))
		default:
			b = append(b, wireField(p.text)...)
		}
	}
	return append(binary.AppendUvarint(nil, uint64(len(b))), b...)
}

func wireUint16(n uint16) []byte { return binary.BigEndian.AppendUint16(nil, n) }

func wireField(s string) []byte { return append(wireUint16(uint16(len(s))), s...) }

func wireFrame(first byte, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(binary.AppendUvarint([]byte{first}, uint64(len(body))), body...)
}

func wireFlag(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

// A wireMessage is that of a PUBLISH or a will.
type wireMessage struct {
	topic, payload string
	qos            byte
	retain, dup    bool
	properties     wireProperties
}

func (m wireMessage) String() string {
	return fmt.Sprintf("%q %q QoS %d%s%s %v", m.topic, m.payload, m.qos,
		map[bool]string{true: " retain"}[m.retain], map[bool]string{true: " DUP"}[m.dup], m.properties)
}

func (m wireMessage) encode(version byte, id uint16) []byte {
	head := wireField(m.topic)
	if m.qos > 0 {
		head = append(head, wireUint16(id)...)
	}
	return wireFrame(wirePublish<<4|wireFlag(m.dup, 0x08)|m.qos<<1|wireFlag(m.retain, 0x01), head, m.properties.encode(version), []byte(m.payload))
}

// A wireLogin is a CONNECT.
type wireLogin struct {
	version            byte
	id, user, password string
	clean              bool
	properties         wireProperties
	will               *wireMessage
}

func (l wireLogin) String() string {
	return fmt.Sprintf("level %d id %q user %q password %q clean %v %v will %v", l.version, l.id, l.user, l.password, l.clean, l.properties, l.will)
}

func (l wireLogin) encode() []byte {
	const keepAlive = 3600
	name, flags, payload := "MQTT", wireFlag(l.clean, 0x02), wireField(l.id)
	if l.version == mqtt31 {
		name = "MQIsdp"
	}
	if w := l.will; w != nil {
		flags |= 0x04 | w.qos<<3 | wireFlag(w.retain, 0x20)
		payload = slices.Concat(payload, w.properties.encode(l.version), wireField(w.topic), wireField(w.payload))
	}
	if l.user != "" {
		flags |= 0xC0
		payload = slices.Concat(payload, wireField(l.user), wireField(l.password))
	}
	return wireFrame(wireConnect<<4, wireField(name), []byte{l.version, flags}, wireUint16(keepAlive), l.properties.encode(l.version), payload)
}

// A wireFilter is one of a SUBSCRIBE or an UNSUBSCRIBE.
type wireFilter struct {
	filter  string
	options byte
}

// The bits of a filter's options.
const (
	optionQoS               = 0x03
	optionNoLocal           = 0x04
	optionRetainAsPublished = 0x08
)

func (f wireFilter) String() string { return fmt.Sprintf("%q %#02x", f.filter, f.options) }

func wireFilters(kind, version byte, id uint16, properties wireProperties, filters ...wireFilter) []byte {
	var list []byte
	for _, f := range filters {
		list = append(list, wireField(f.filter)...)
		if kind == wireSubscribe {
			list = append(list, f.options)
		}
	}
	return wireFrame(kind<<4|0x02, wireUint16(id), properties.encode(version), list)
}

// wireAck is a PUBACK, PUBREC, PUBREL or PUBCOMP.
func wireAck(kind byte, id uint16, code ...byte) []byte {
	return wireFrame(kind<<4|wireFlag(kind == wirePubrel, 0x02), wireUint16(id), code)
}

// A wirePacket is one from a broker. Of its message, any but a PUBLISH has only the properties.
type wirePacket struct {
	kind byte
	id   uint16
	// codes are the reason codes, after the flags in a CONNACK. One that is left out is 0.
	codes []byte
	size  int
	wireMessage
}

func (p wirePacket) String() string {
	switch p.kind {
	case wireClosed:
		return wireNames[p.kind]
	case wirePublish:
		return "PUBLISH " + p.wireMessage.String()
	}
	return fmt.Sprintf("%s %d [% x] %v", wireNames[p.kind], p.id, p.codes, p.properties)
}

// A wireReader walks a packet's body.
type wireReader struct {
	rest  []byte
	short bool
}

func (r *wireReader) take(n int) (b []byte) {
	r.short = r.short || n > len(r.rest)
	n = min(n, len(r.rest))
	b, r.rest = r.rest[:n], r.rest[n:]
	return b
}

func (r *wireReader) number(size int) (n uint32) {
	for _, b := range r.take(size) {
		n = n<<8 | uint32(b)
	}
	return n
}

func (r *wireReader) varint() uint32 {
	n, size := binary.Uvarint(r.rest)
	r.take(max(size, 1))
	return uint32(n)
}

func (r *wireReader) field() string { return string(r.take(int(r.number(2)))) }

// properties come sorted by identifier, since only user properties have an order that counts.
func (r *wireReader) properties(version byte) (all wireProperties) {
	if version < mqtt5 {
		return nil
	}
	block := wireReader{rest: r.take(int(r.varint()))}
	for len(block.rest) > 0 {
		p := wireProperty{id: byte(block.number(1))}
		switch size := wireNumberSizes[p.id]; {
		case size > 0:
			p.number = block.number(size)
		case p.id == propSubscriptionID:
			p.number = block.varint()
		case p.id == propUser:
			p.name, p.text = block.field(), block.field()
		default:
			p.text = block.field()
		}
		all = append(all, p)
	}
	r.short = r.short || block.short
	return all.sorted()
}

func (all wireProperties) sorted() wireProperties {
	slices.SortStableFunc(all, func(a, b wireProperty) int {
		if a.id == b.id {
			return int(a.number) - int(b.number)
		}
		return int(a.id) - int(b.id)
	})
	return all
}

func wireDecode(version, first byte, body []byte) (wirePacket, error) {
	p, r := wirePacket{kind: first >> 4, size: len(wireFrame(first, body))}, wireReader{rest: body}
	if p.kind != wirePublish && first&0x0F != wireFlag(p.kind == wirePubrel, 0x02) {
		return p, fmt.Errorf("a %s has the first byte %#02x", wireNames[p.kind], first)
	}
	switch p.kind {
	case wireConnack:
		p.codes, p.properties = r.take(2), r.properties(version)
	case wirePublish:
		p.dup, p.qos, p.retain, p.topic = first&0x08 != 0, first>>1&3, first&0x01 != 0, r.field()
		if p.qos > 0 {
			p.id = uint16(r.number(2))
		}
		p.properties = r.properties(version)
		p.payload = string(r.take(len(r.rest)))
	case wireSuback, wireUnsuback:
		p.id, p.properties = uint16(r.number(2)), r.properties(version)
		p.codes = r.take(len(r.rest))
	case wirePuback, wirePubrec, wirePubrel, wirePubcomp, wireDisconnect:
		if p.kind != wireDisconnect {
			p.id = uint16(r.number(2))
		}
		p.codes = []byte{0}
		if version == mqtt5 && len(r.rest) > 0 {
			p.codes = r.take(1)
		}
		if len(r.rest) > 0 {
			p.properties = r.properties(version)
		}
	}
	if r.short || len(r.rest) > 0 {
		return p, fmt.Errorf("a %s is malformed: % x", wireNames[p.kind], body)
	}
	return p, nil
}

// A wireConn is a connection that sends and reads one packet at a time.
type wireConn struct {
	*net.TCPConn
	t       *testing.T
	in      *bufio.Reader
	version byte
}

func wireDial(t *testing.T, addr string, version byte) *wireConn {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return &wireConn{conn.(*net.TCPConn), t, bufio.NewReader(conn), version}
}

// send leaves it to the next read to find that the broker has hung up.
func (c *wireConn) send(packet []byte) { _, _ = c.Write(packet) }

func (c *wireConn) next() wirePacket {
	c.t.Helper()
	_ = c.SetReadDeadline(time.Now().Add(wait.Timeout))
	var length uint64
	first, err := c.in.ReadByte()
	if err == nil {
		length, err = binary.ReadUvarint(c.in)
	}
	body := make([]byte, length)
	if err == nil {
		_, err = io.ReadFull(c.in, body)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("%s sends nothing", c.RemoteAddr())
	} else if err != nil {
		return wirePacket{kind: wireClosed}
	}
	p, err := wireDecode(c.version, first, body)
	must(c.t, err)
	return p
}

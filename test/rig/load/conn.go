package load

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/sluice-mq/sluice/test/rig/wait"
)

// First bytes of MQTT packets.
const (
	connectPacket    = 0x10
	connackPacket    = 0x20
	publishPacket    = 0x30
	pubackPacket     = 0x40
	pubrecPacket     = 0x50
	pubrelPacket     = 0x62
	pubcompPacket    = 0x70
	subscribePacket  = 0x82
	subackPacket     = 0x90
	disconnectPacket = 0xe0
)

// Flags of a PUBLISH.
const (
	retainFlag = 0x01
	qos1Flag   = 0x02
	qos2Flag   = 0x04
	dupFlag    = 0x08
)

// The fixed part of a CONNECT: protocol name and level, flags, no keepalive, and in MQTT 5 no properties.
const (
	cleanV311      = "\x00\x04MQTT\x04\x02\x00\x00"
	cleanV5        = "\x00\x04MQTT\x05\x02\x00\x00\x00"
	persistentV311 = "\x00\x04MQTT\x04\x00\x00\x00"
)

const firstFailureCode = 0x80

var errProtocol = errors.New("the broker broke the MQTT protocol")

// A conn is an MQTT connection that reads packets of up to 16 KiB.
type conn struct {
	socket net.Conn
	in     *bufio.Reader
}

// connect opens a connection that lasts until ctx ends.
func connect(ctx context.Context, addr, kind, clientID string) (*conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { socket.Close() })
	c := &conn{socket: socket, in: bufio.NewReaderSize(socket, 16<<10)}
	body := appendString([]byte(kind), clientID)
	if err := c.write(append(appendHeader(nil, connectPacket, len(body)), body...)); err != nil {
		return nil, err
	}
	connack, err := c.read(connackPacket)
	if err == nil && connack[1] != 0 {
		err = fmt.Errorf("refused with code %#x", connack[1])
	}
	return c, err
}

// write also renews the deadline for the answer, so that a stuck broker fails the Run.
func (c *conn) write(packets []byte) error {
	if err := c.socket.SetDeadline(time.Now().Add(wait.Timeout)); err != nil {
		return err
	}
	_, err := c.socket.Write(packets)
	return err
}

// read returns the body of the next packet: two bytes at least, valid until the next read.
func (c *conn) read(want byte) ([]byte, error) {
	kind, err := c.in.ReadByte()
	if err != nil {
		return nil, err
	}
	if kind&0xf0 == publishPacket {
		kind &^= retainFlag | dupFlag
	}
	length, err := binary.ReadUvarint(c.in)
	if err != nil {
		return nil, err
	}
	body, err := c.in.Peek(int(length))
	switch {
	case err != nil:
		return nil, err
	case kind == disconnectPacket:
		return nil, fmt.Errorf("the broker disconnected: %q", body)
	case kind != want || len(body) < 2:
		return nil, fmt.Errorf("%w: packet %#x of %d bytes came when %#x was due", errProtocol, kind, len(body), want)
	}
	_, err = c.in.Discard(len(body))
	return body, err
}

// MQTT's variable byte integer is the same as a uvarint.
func appendHeader(buf []byte, kind byte, length int) []byte {
	return binary.AppendUvarint(append(buf, kind), uint64(length))
}

func appendString(buf []byte, s string) []byte {
	return append(binary.BigEndian.AppendUint16(buf, uint16(len(s))), s...)
}

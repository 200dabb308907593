package wire

import (
	"bytes"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
)

var encoders = map[byte]func(*packets.Packet, *bytes.Buffer) error{
	packets.Connect: (*packets.Packet).ConnectEncode, packets.Disconnect: (*packets.Packet).DisconnectEncode,
	packets.Publish: (*packets.Packet).PublishEncode, packets.Puback: (*packets.Packet).PubackEncode,
	packets.Subscribe: (*packets.Packet).SubscribeEncode, packets.Unsubscribe: (*packets.Packet).UnsubscribeEncode,
	packets.Pingreq: (*packets.Packet).PingreqEncode,
}

// version is the protocol level.
func (c *Conn) version() byte {
	if c.options.V311 {
		return 4
	}
	return 5
}

// encode gives what lies between a packet's fixed header and its payload, which the codec would copy.
// MQTT 3.1.1 leaves out what it cannot say.
func (c *Conn) encode(kind byte, p *packets.Packet, b *bytes.Buffer) []byte {
	payload := p.Payload
	p.FixedHeader.Type, p.ProtocolVersion, p.Mods.AllowResponseInfo, p.Payload = kind, c.version(), true, nil
	b.Reset()
	_ = encoders[kind](p, b) // only a missing packet identifier can fail
	p.Payload = payload
	return b.Bytes()[b.Len()-p.FixedHeader.Remaining:]
}

// Size is the length of a PUBLISH on this connection. It need not have its packet identifier yet.
func (c *Conn) Size(p *packets.Packet) int {
	id := p.PacketID
	p.PacketID = 1
	head := c.encode(packets.Publish, p, new(bytes.Buffer))
	p.PacketID = id
	return mqttwire.PacketSize(len(head) + len(p.Payload))
}

// Write buffers a packet of the given kind. A failure is left for the reader to find,
// since what the remote said before it hung up is yet to be read.
func (c *Conn) Write(kind byte, p *packets.Packet) {
	c.writing.Lock()
	defer c.writing.Unlock()
	head := c.encode(kind, p, &c.encoded)
	first := c.encoded.Bytes()[0] | mqttwire.FixedFlags(kind)
	_, _ = c.out.Write(mqttwire.AppendHeader(c.out.AvailableBuffer(), first, len(head)+len(p.Payload)))
	_, _ = c.out.Write(head)
	_, _ = c.out.Write(p.Payload)
	if c.encoded.Cap() > bufferBytes {
		c.encoded = bytes.Buffer{}
	}
}

// Flush sends what is buffered. Its failure too is left for the reader.
func (c *Conn) Flush() {
	c.writing.Lock()
	defer c.writing.Unlock()
	_ = c.out.Flush()
}

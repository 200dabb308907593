package wire

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
)

// maxHeadBytes holds any Topic and a packet identifier.
const maxHeadBytes = 2 + 65535 + 2

var errMalformed = errors.New("the remote sent what is not valid MQTT")

// A Packet is one from the remote. Its payload points into the Conn's buffer.
type Packet struct {
	packets.Packet
	// Unusable says why a PUBLISH has no payload and no properties. It can still be acknowledged.
	Unusable error
	// Marked says that a PINGRESP answers [Conn.Mark].
	Marked bool
}

// An Answer is what a client needs of an ack or a PINGRESP.
type Answer struct {
	Type, Code byte
	ID         uint16
	Marked     bool
	// Reason words a Code that is a failure.
	Reason string
}

// Answer is valid for good, unlike the Packet.
func (p *Packet) Answer() Answer {
	a := Answer{Type: p.FixedHeader.Type, Code: p.ReasonCode, ID: p.PacketID, Marked: p.Marked}
	if a.Code >= packets.ErrUnspecifiedError.Code {
		a.Reason = reason(&p.Packet)
	}
	return a
}

// read holds at most MaxPacketBytes, or the head of a larger PUBLISH, whatever length the remote names.
func (c *Conn) read() (p *Packet, err error) {
	var header []byte
	var start, size int
	for start == 0 {
		if header, err = c.in.Peek(len(header) + 1); err != nil {
			return nil, err
		}
		if start, size, err = mqttwire.Frame(header); err != nil {
			return nil, errMalformed
		}
	}
	first, held := header[0], size-start
	_, _ = c.in.Discard(start) // it is in the buffer
	oversize, isPublish := size > c.options.MaxPacketBytes, first>>4 == packets.Publish
	if oversize && !isPublish {
		return nil, errMalformed
	} else if oversize {
		held = min(held, maxHeadBytes)
	}

	// A run of large packets shares one buffer, and the next ping frees it.
	if cap(c.body) > max(bufferBytes, 2*held) {
		c.body = nil
	}
	c.body = slices.Grow(c.body[:0], held)[:held]
	if _, err := io.ReadFull(c.in, c.body); err != nil {
		return nil, err
	}
	if _, err := c.in.Discard(size - start - held); err != nil {
		return nil, err
	}
	p = &c.packet
	*p = Packet{}
	p.FixedHeader, p.ProtocolVersion = packets.FixedHeader{Type: first >> 4, Remaining: held}, c.version()
	if oversize {
		p.Unusable = fmt.Errorf("the packet has %d bytes, and max_packet_size is %d", size, c.options.MaxPacketBytes)
	}
	if isPublish {
		err = p.decodePublish(first, c.body)
	} else {
		err = p.decode(bytes.Clone(c.body)) // the codec's strings point into what it is given
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %s", errMalformed, err.Error())
	}
	return p, nil
}

// loginCodes are those of MQTT 5 for the refusals of MQTT 3.1.1.
var loginCodes = map[byte]byte{
	1: packets.ErrUnsupportedProtocolVersion.Code, 2: packets.ErrClientIdentifierNotValid.Code, 3: packets.ErrServerUnavailable.Code,
	4: packets.ErrBadUsernameOrPassword.Code, 5: packets.ErrNotAuthorized.Code,
}

func (p *Packet) decode(body []byte) (err error) {
	switch p.FixedHeader.Type {
	case packets.Connack:
		if len(body) == 2 { // a broker that speaks only 3.1.1 refuses a login in that version's form
			p.ProtocolVersion = 4
		}
		// What the remote does not mention, it supports.
		p.Properties = packets.Properties{MaximumQos: 2, RetainAvailable: 1, WildcardSubAvailable: 1, SubIDAvailable: 1, SharedSubAvailable: 1}
		err = p.ConnackDecode(body)
		p.ReasonCode = cmp.Or(loginCodes[p.ReasonCode], p.ReasonCode)
		if p.ReasonCode == 0 {
			return err // its properties hold the remote's limits
		}
	case packets.Puback:
		err = p.PubackDecode(body)
	case packets.Pubrel:
		err = p.PubrelDecode(body)
	case packets.Suback:
		err = p.SubackDecode(body)
		if len(body) < 3 || err == nil && len(p.ReasonCodes) == 0 {
			return errors.New("a SUBACK has no reason code")
		}
		p.ReasonCode = body[len(body)-1] // a SUBSCRIBE has one filter
	case packets.Unsuback:
		err = p.UnsubackDecode(body)
	case packets.Disconnect:
		if len(body) == 1 { // the codec misses a reason code that has no properties after it
			p.ReasonCode = body[0]
		}
		err = p.DisconnectDecode(body)
	case packets.Pingresp:
	default:
		err = fmt.Errorf("a packet of type %d, which nothing asked for", p.FixedHeader.Type)
	}
	if errors.Is(err, packets.ErrMalformedProperties) {
		return nil // they only word the code, and the codec refuses words that are not UTF-8
	}
	return err
}

// decodePublish takes any Topic, where the codec would refuse the packet, and so the remote would send it for ever.
func (p *Packet) decodePublish(first byte, body []byte) (err error) {
	qos := first >> 1 & 3
	if qos > 2 { // no subscription asks for 2, but a session that was Mosquitto's may hold such messages
		return packets.ErrProtocolViolationQosOutOfRange
	}
	c := mqttwire.Cursor{Rest: body}
	p.FixedHeader.Qos, p.FixedHeader.Retain, p.TopicName = qos, first&1 != 0, string(c.Field())
	if qos > 0 {
		p.FixedHeader.Dup, p.PacketID = first&0x08 != 0, uint16(c.Number(2))
	}
	switch {
	case c.Err != nil:
		return packets.ErrMalformedTopic
	case p.Unusable != nil:
		return nil
	case p.ProtocolVersion == 5:
		err = decodeProperties(&c, &p.Properties)
	}
	p.Payload = c.Rest
	return err
}

// decodeProperties reads those of a PUBLISH. It takes any bytes as text, where the codec
// would refuse a NUL or what is not UTF-8, which lax brokers pass on and a Message can hold.
func decodeProperties(c *mqttwire.Cursor, p *packets.Properties) error {
	block := mqttwire.Cursor{Rest: c.Take(int(c.Varint()))}
	for len(block.Rest) > 0 {
		switch byte(block.Number(1)) {
		case packets.PropPayloadFormat:
			p.PayloadFormat = byte(block.Number(1))
		case packets.PropMessageExpiryInterval:
			p.MessageExpiryInterval = block.Number(4)
		case packets.PropTopicAlias:
			block.Number(2)
		case packets.PropContentType:
			p.ContentType = string(block.Field())
		case packets.PropResponseTopic:
			p.ResponseTopic = string(block.Field())
		case packets.PropCorrelationData:
			p.CorrelationData = bytes.Clone(block.Field())
		case packets.PropUser:
			p.User = append(p.User, packets.UserProperty{Key: string(block.Field()), Val: string(block.Field())})
		case packets.PropSubscriptionIdentifier:
			p.SubscriptionIdentifier = append(p.SubscriptionIdentifier, int(block.Varint()))
			if block.Err != nil {
				return packets.ErrMalformedVariableByteInteger
			}
		default:
			return packets.ErrProtocolViolationUnsupportedProperty
		}
	}
	if c.Err != nil || block.Err != nil {
		return packets.ErrMalformedProperties
	}
	return nil
}

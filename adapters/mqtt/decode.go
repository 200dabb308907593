package mqtt

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
)

// The codec trusts lengths that it should not, and lets pass much that MQTT
// forbids. So each function here walks a packet's frame before handing it over.
// Strings and bytes in the results point into the body.

// maxUserProperties caps those of a packet, since each takes far more memory than wire.
const maxUserProperties = 4096

var (
	errShort   = errors.New("it ends too soon")
	errSurplus = errors.New("it has surplus bytes")
)

func packetName(kind byte) string { return strings.ToUpper(packets.PacketNames[kind]) }

func malformed(kind byte, cause error) error {
	if _, ok := errors.AsType[*refusalError](cause); ok {
		return cause
	}
	return refusal(codeMalformed, "a %s packet is malformed: %v", packetName(kind), cause)
}

// A cursor walks a body. After an error it stays at the end.
type cursor struct {
	rest []byte
	err  error
}

func (c *cursor) fail(err error) {
	c.rest = nil
	if c.err == nil {
		c.err = err
	}
}

func (c *cursor) take(n int) (b []byte) {
	if n > len(c.rest) {
		c.fail(errShort)
		return nil
	}
	b, c.rest = c.rest[:n], c.rest[n:]
	return b
}

func (c *cursor) number(size int) (n uint32) {
	for _, b := range c.take(size) {
		n = n<<8 | uint32(b)
	}
	return n
}

func (c *cursor) varint() uint32 {
	n, size := binary.Uvarint(c.rest[:min(len(c.rest), 4)])
	if size <= 0 {
		c.fail(errShort)
		return 0
	}
	c.take(size)
	return uint32(n)
}

func (c *cursor) field() []byte { return c.take(int(c.number(2))) }

func (c *cursor) packetID() uint16 {
	id := c.number(2)
	if id == 0 && c.err == nil {
		c.fail(refusal(codeProtocol, "a packet identifier is 0; count from 1"))
	}
	return uint16(id)
}

func (c *cursor) finish() error {
	if len(c.rest) > 0 {
		c.fail(errSurplus)
	}
	return c.err
}

// properties walks a block of them, and returns it with its length.
func (c *cursor) properties() []byte {
	whole := c.rest
	block := cursor{rest: c.take(int(c.varint()))}
	seen, users := uint64(0), 0
	for len(block.rest) > 0 {
		id, valid := byte(block.number(1)), true
		switch id {
		case packets.PropPayloadFormat, packets.PropRequestProblemInfo, packets.PropRequestResponseInfo:
			valid = block.number(1) <= 1
		case packets.PropTopicAlias, packets.PropTopicAliasMaximum:
			block.number(2)
		case packets.PropReceiveMaximum:
			valid = block.number(2) != 0
		case packets.PropMessageExpiryInterval, packets.PropSessionExpiryInterval, packets.PropWillDelayInterval:
			block.number(4)
		case packets.PropMaximumPacketSize:
			valid = block.number(4) != 0
		case packets.PropSubscriptionIdentifier:
			valid = block.varint() != 0
		case packets.PropContentType, packets.PropCorrelationData, packets.PropAuthenticationMethod,
			packets.PropAuthenticationData, packets.PropReasonString, packets.PropServerReference:
			block.field()
		case packets.PropResponseTopic:
			name := block.field()
			valid = len(name) > 0 && !bytes.ContainsAny(name, "+#")
		case packets.PropUser:
			block.field()
			block.field()
			if users++; users > maxUserProperties {
				block.fail(refusal(codeQuota, "a packet has too many user properties; send at most %d", maxUserProperties))
			}
			continue
		default:
			block.fail(refusal(codeMalformed, "a client may not send property %#02x", id))
		}
		switch {
		case !valid:
			block.fail(refusal(codeProtocol, "property %#02x has a value that MQTT forbids", id))
		case seen&(1<<id) != 0:
			block.fail(refusal(codeProtocol, "property %#02x comes twice", id))
		}
		seen |= 1 << id
	}
	if block.err != nil {
		c.fail(block.err)
	}
	return whole[:len(whole)-len(c.rest)]
}

// decodeProperties reads a block into p, and allocates nothing if it is empty.
func (c *cursor) decodeProperties(kind byte, p *packets.Properties) {
	if block := c.properties(); c.err == nil && len(block) > 1 {
		if _, err := p.Decode(kind, bytes.NewBuffer(block)); err != nil {
			c.fail(err)
		}
	}
}

// connectVersion gives the version that a CONNECT asks for. Without one, the
// error is for a client that would not understand a CONNACK.
func connectVersion(body []byte) (version byte, err error) {
	const bridge = 0x80 // which Mosquitto's bridges add
	c := cursor{rest: body}
	name, level := string(c.field()), byte(c.number(1))
	switch version = level &^ bridge; {
	case c.err != nil || name != "MQTT" && name != "MQIsdp":
		return 0, refusal(codeProtocol, "the protocol name is not MQTT")
	case name == "MQIsdp" && version == v31, name == "MQTT" && (version == v311 || level == v5):
		return version, nil
	}
	version = v311
	if level&^bridge > v5 {
		version = v5
	}
	return version, refusal(codeBadVersion, "protocol level %d is unknown; use MQTT 3.1, 3.1.1 or 5", level)
}

func decodeConnect(version byte, body []byte, pk *packets.Packet) error {
	const reserved, will, willTerms, password, name = 0x01, 0x04, 0x38, 0x40, 0x80
	c := cursor{rest: body}
	c.field()
	c.take(1)
	flags := c.number(1)
	c.take(2)
	if version == v5 {
		c.properties()
	}
	c.field()
	if flags&will != 0 {
		if version == v5 {
			c.properties()
		}
		c.field()
		c.field()
	}
	for _, flag := range []uint32{name, password} {
		if flags&flag != 0 && version == v31 && len(c.rest) == 0 && c.err == nil {
			body[2+len("MQIsdp")+1] &^= byte(flag) // MQTT 3.1 lets the packet's length overrule the flag
		} else if flags&flag != 0 {
			c.field()
		}
	}
	switch {
	case flags&reserved != 0 && version != v31:
		c.fail(errors.New("its reserved flag is set"))
	case flags&will == 0 && flags&willTerms != 0 && version != v31:
		c.fail(errors.New("it has a will's QoS or retain flag, and no will"))
	case flags&will != 0 && flags>>3&3 == 3:
		c.fail(errors.New("its will has QoS 3"))
	case flags&(name|password) == password && version == v311:
		c.fail(errors.New("it has a password and no user name"))
	}
	pk.FixedHeader.Type = packets.Connect
	err := c.finish()
	if err == nil {
		err = pk.ConnectDecode(body)
	}
	if user := pk.Connect.Username; err == nil && !mqttwire.IsText(string(user)) {
		err = errors.New("its user name is not UTF-8")
	}
	if err != nil {
		return malformed(packets.Connect, err)
	}
	return nil
}

func decodePublish(version byte, h packets.FixedHeader, body []byte, pk *packets.Packet) error {
	// Read as MQTT 3, the properties of MQTT 5 are the start of the payload.
	pk.FixedHeader, pk.ProtocolVersion = h, v311
	err := pk.PublishDecode(body)
	if err == nil && version == v5 {
		c := cursor{rest: pk.Payload}
		c.decodeProperties(packets.Publish, &pk.Properties)
		pk.Payload, err = c.rest, c.err
	}
	switch {
	case err != nil:
		return malformed(h.Type, err)
	case h.Qos > 0 && pk.PacketID == 0:
		return refusal(codeProtocol, "a packet identifier is 0; count from 1")
	case len(pk.Properties.SubscriptionIdentifier) > 0:
		return refusal(codeProtocol, "a client's PUBLISH may not have a Subscription Identifier")
	}
	return nil
}

// decodeReason reads the end of an ack or a DISCONNECT, all of which may be left out.
func (c *cursor) decodeReason(version, kind byte, p *packets.Properties) (code byte, err error) {
	if version == v5 && len(c.rest) > 0 {
		code = byte(c.number(1))
		if len(c.rest) > 0 {
			c.decodeProperties(kind, p)
		}
	}
	if err := c.finish(); err != nil {
		return 0, malformed(kind, err)
	}
	return code, nil
}

func decodeAck(version, kind byte, body []byte) (id uint16, code byte, err error) {
	c := cursor{rest: body}
	id = c.packetID()
	code, err = c.decodeReason(version, kind, &packets.Properties{})
	return id, code, err
}

// decodeFilters reads a SUBSCRIBE or an UNSUBSCRIBE.
func decodeFilters(version byte, h packets.FixedHeader, body []byte, pk *packets.Packet) error {
	c := cursor{rest: body}
	c.packetID()
	if version == v5 {
		c.properties()
	}
	filters := 0
	for ; len(c.rest) > 0; filters++ {
		c.field()
		if h.Type == packets.Unsubscribe {
			continue
		}
		switch options := c.number(1); {
		case options>>6 != 0 || version < v5 && options > 2:
			c.fail(errors.New("a filter's reserved bits are set"))
		case options&3 == 3 || options>>4 == 3:
			c.fail(refusal(codeProtocol, "a filter's QoS or Retain Handling is 3"))
		}
	}
	if filters == 0 {
		c.fail(refusal(codeProtocol, "a %s packet has no filter", packetName(h.Type)))
	} else if filters > maxFilters {
		c.fail(refusal(codeQuota, "a %s packet has %d filters; send at most %d in each", packetName(h.Type), filters, maxFilters))
	}
	pk.FixedHeader, pk.ProtocolVersion = h, version
	err := c.err
	if err == nil && h.Type == packets.Subscribe {
		err = pk.SubscribeDecode(body)
	} else if err == nil {
		err = pk.UnsubscribeDecode(body)
	}
	if err != nil {
		return malformed(h.Type, err)
	}
	return nil
}

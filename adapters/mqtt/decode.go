package mqtt

import (
	"bytes"
	"cmp"
	"errors"
	"strings"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
)

// The codec trusts lengths that it should not, and lets pass much that MQTT
// forbids. So each function here walks a packet's frame before handing it over.
// Strings and bytes in the results point into the body.
//
// A harmless break of the standard is tolerated if Mosquitto 2.0 tolerates it, since devices
// were only ever tested against that.

// maxUserProperties caps those of a packet, since each takes far more memory than wire.
const maxUserProperties = 4096

var (
	errSurplus = errors.New("it has surplus bytes")
	errZeroID  = refusal(codeProtocol, "a packet identifier is 0; count from 1")
)

func packetName(kind byte) string { return strings.ToUpper(packets.PacketNames[kind]) }

// malformed makes a refusal of what is wrong with a packet, if anything is.
func malformed(kind byte, cause error) error {
	if _, refused := errors.AsType[*refusalError](cause); cause == nil || refused {
		return cause
	}
	return refusal(codeMalformed, "a %s packet is malformed: %v", packetName(kind), cause)
}

// decodeHeader reads a packet's first byte. The version is 0 for the CONNECT that will give it.
func decodeHeader(version, first byte) (h packets.FixedHeader, err error) {
	const dup, qos, retain = 0x08, 0x06, 0x01
	switch kind := first >> 4; {
	case version == 0:
		return packets.FixedHeader{Type: kind, Dup: first&dup != 0, Qos: first & qos >> 1, Retain: first&retain != 0}, nil
	case kind == packets.Publish:
		if first&qos == 0 {
			first &^= dup
		}
	case version == v31, mqttwire.FixedFlags(kind) == 0 && kind != packets.Disconnect:
		// MQTT 3.1 marks any repeated packet, and leaves the other flags open.
		first = kind<<4 | mqttwire.FixedFlags(kind)
	}
	err = h.Decode(first)
	return h, err
}

func packetID(c *mqttwire.Cursor) uint16 {
	id := c.Number(2)
	if id == 0 {
		c.Fail(errZeroID)
	}
	return uint16(id)
}

func finish(c *mqttwire.Cursor) error {
	if len(c.Rest) > 0 {
		c.Fail(errSurplus)
	}
	return c.Err
}

// walkProperties checks a block of them, and returns it with its length.
func walkProperties(c *mqttwire.Cursor) []byte {
	whole := c.Rest
	block := mqttwire.Cursor{Rest: c.Take(int(c.Varint()))}
	seen, users := uint64(0), 0
	for len(block.Rest) > 0 {
		id, valid := byte(block.Number(1)), true
		switch id {
		case packets.PropPayloadFormat:
			block.Number(1)
		case packets.PropRequestProblemInfo, packets.PropRequestResponseInfo:
			valid = block.Number(1) <= 1
		case packets.PropTopicAlias, packets.PropTopicAliasMaximum:
			block.Number(2)
		case packets.PropReceiveMaximum:
			valid = block.Number(2) != 0
		case packets.PropMessageExpiryInterval, packets.PropSessionExpiryInterval, packets.PropWillDelayInterval:
			block.Number(4)
		case packets.PropMaximumPacketSize:
			valid = block.Number(4) != 0
		case packets.PropSubscriptionIdentifier:
			valid = block.Varint() != 0
		case packets.PropContentType, packets.PropCorrelationData, packets.PropAuthenticationMethod,
			packets.PropAuthenticationData, packets.PropReasonString, packets.PropServerReference, packets.PropResponseTopic:
			block.Field()
		case packets.PropUser:
			block.Field()
			block.Field()
			if users++; users > maxUserProperties {
				block.Fail(refusal(codeQuota, "a packet has too many user properties; send at most %d", maxUserProperties))
			}
			continue
		default:
			block.Fail(refusal(codeMalformed, "a client may not send property %#02x", id))
		}
		switch {
		case !valid:
			block.Fail(refusal(codeProtocol, "property %#02x has a value that MQTT forbids", id))
		case seen&(1<<id) != 0:
			block.Fail(refusal(codeProtocol, "property %#02x comes twice", id))
		}
		seen |= 1 << id
	}
	if block.Err != nil {
		c.Fail(block.Err)
	}
	return whole[:len(whole)-len(c.Rest)]
}

// decodeProperties reads a block into p, and allocates nothing if it is empty.
func decodeProperties(c *mqttwire.Cursor, kind byte, p *packets.Properties) {
	if block := walkProperties(c); c.Err == nil && len(block) > 1 {
		if _, err := p.Decode(kind, bytes.NewBuffer(block)); err != nil {
			c.Fail(err)
		}
	}
}

// connectVersion gives the version that a CONNECT asks for. Without one, the
// error is for a client that would not understand a CONNACK.
func connectVersion(body []byte) (version byte, err error) {
	c := mqttwire.Cursor{Rest: body}
	name, level := string(c.Field()), byte(c.Number(1))
	switch version = level &^ bridgeBit; {
	case c.Err != nil || name != "MQTT" && name != "MQIsdp":
		return 0, refusal(codeProtocol, "the protocol name is %.16q, and not MQTT or MQIsdp; check that the client speaks MQTT", name)
	case name == "MQIsdp" && version == v31, name == "MQTT" && (version == v311 || version == v5):
		return version, nil
	}
	version = v311
	if level&^bridgeBit > v5 {
		version = v5
	}
	return version, refusal(codeBadVersion, "protocol level %d is unknown; use MQTT 3.1, 3.1.1 or 5", level)
}

// askedPacketSize is the Maximum Packet Size in a CONNECT of MQTT 5, which holds also for the CONNACK that refuses it.
func askedPacketSize(body []byte) int {
	const levelFlagsAndKeepAlive = 4
	c := mqttwire.Cursor{Rest: body}
	c.Field()
	c.Take(levelFlagsAndKeepAlive)
	var p packets.Properties
	decodeProperties(&c, packets.Connect, &p)
	return int(min(cmp.Or(p.MaximumPacketSize, mqttwire.MaxBytes), mqttwire.MaxBytes))
}

// decodeConnect takes the packet's header from pk.
func decodeConnect(version byte, body []byte, pk *packets.Packet) error {
	const reserved, will, willTerms, password, name = 0x01, 0x04, 0x38, 0x40, 0x80
	c := mqttwire.Cursor{Rest: body}
	c.Field()
	c.Take(1)
	flags := c.Number(1)
	c.Take(2)
	if version == v5 {
		walkProperties(&c)
	}
	c.Field()
	if flags&will != 0 {
		if version == v5 {
			walkProperties(&c)
		}
		c.Field()
		c.Field()
	}
	for _, flag := range []uint32{name, password} {
		// MQTT 3.1 lets the packet's length overrule the flag, and the field's own length.
		absent := len(c.Rest) == 0 || len(c.Rest) == 2 && c.Rest[0]|c.Rest[1] != 0
		if flags&flag != 0 && version == v31 && absent && c.Err == nil {
			body[2+len("MQIsdp")+1] &^= byte(flag)
			c.Rest = nil
		} else if flags&flag != 0 {
			c.Field()
		}
	}
	switch h := pk.FixedHeader; {
	case (h.Dup || h.Qos > 0 || h.Retain) && version != v31:
		c.Fail(errors.New("its first byte has flags, which only MQTT 3.1 allows"))
	case flags&reserved != 0 && version != v31:
		c.Fail(errors.New("its reserved flag is set"))
	case flags&will == 0 && flags&willTerms != 0 && version != v31:
		c.Fail(errors.New("it has a will's QoS or retain flag, and no will"))
	case flags&will != 0 && flags>>3&3 == 3:
		c.Fail(errors.New("its will has QoS 3"))
	case flags&(name|password) == password && version == v311:
		c.Fail(errors.New("it has a password and no user name"))
	}
	pk.FixedHeader.Type = packets.Connect
	if err := finish(&c); err != nil {
		return malformed(packets.Connect, err)
	}
	// The codec goes by the level, and would not find the properties of a bridge's.
	level := &body[2+int(body[1])]
	given := *level
	*level = version
	err := pk.ConnectDecode(body)
	pk.ProtocolVersion = given
	switch k := &pk.Connect; {
	case err != nil || mqttwire.IsText(string(k.Username)):
	case version == v31: // no account has such a name, so the client goes without one
		k.Username, k.UsernameFlag, k.Password, k.PasswordFlag = nil, false, nil, false
	default:
		err = errors.New("its user name is not UTF-8")
	}
	return malformed(packets.Connect, err)
}

func decodePublish(version byte, h packets.FixedHeader, body []byte, pk *packets.Packet) error {
	// Read as MQTT 3, the properties of MQTT 5 are the start of the payload.
	pk.FixedHeader, pk.ProtocolVersion = h, v311
	err := pk.PublishDecode(body)
	if err == nil && version == v5 {
		c := mqttwire.Cursor{Rest: pk.Payload}
		decodeProperties(&c, packets.Publish, &pk.Properties)
		pk.Payload, err = c.Rest, c.Err
	}
	switch {
	case err != nil:
		return malformed(h.Type, err)
	case h.Qos > 0 && pk.PacketID == 0:
		return errZeroID
	}
	return nil
}

// decodeReason reads the end of an ack or a DISCONNECT, all of which may be left out. An ack may have surplus bytes.
func decodeReason(c *mqttwire.Cursor, version, kind byte, p *packets.Properties) (code byte, err error) {
	if version == v5 && len(c.Rest) > 0 {
		code = byte(c.Number(1))
		if len(c.Rest) > 0 {
			decodeProperties(c, kind, p)
		}
	}
	if kind == packets.Disconnect {
		return code, malformed(kind, finish(c))
	}
	return code, malformed(kind, c.Err)
}

func decodeAck(version, kind byte, body []byte) (id uint16, code byte, err error) {
	c := mqttwire.Cursor{Rest: body}
	id = packetID(&c)
	code, err = decodeReason(&c, version, kind, &packets.Properties{})
	return id, code, err
}

// decodeFilters reads a SUBSCRIBE or an UNSUBSCRIBE.
func decodeFilters(version byte, h packets.FixedHeader, body []byte, pk *packets.Packet) error {
	c := mqttwire.Cursor{Rest: body}
	packetID(&c)
	if version == v5 {
		walkProperties(&c)
	}
	filters, zeros := 0, len(body)-len(bytes.TrimRight(body, "\x00"))
	for ; len(c.Rest) > 0; filters++ {
		if n := len(c.Rest); h.Type == packets.Subscribe && n <= zeros && n%2 == 0 { // padding
			body = body[:len(body)-n]
			break
		}
		c.Field()
		if h.Type == packets.Unsubscribe {
			continue
		}
		switch options := c.Number(1); {
		case options>>6 != 0 || version < v5 && options > 2:
			c.Fail(errors.New("a filter's reserved bits are set"))
		case options&3 == 3 || options>>4 == 3:
			c.Fail(refusal(codeProtocol, "a filter's QoS or Retain Handling is 3"))
		}
	}
	if filters == 0 && version != v31 {
		c.Fail(refusal(codeProtocol, "a %s packet has no filter", packetName(h.Type)))
	} else if filters > maxFilters {
		c.Fail(refusal(codeQuota, "a %s packet has %d filters; send at most %d in each", packetName(h.Type), filters, maxFilters))
	}
	pk.FixedHeader, pk.ProtocolVersion = h, version
	switch {
	case c.Err != nil:
		return malformed(h.Type, c.Err)
	case h.Type == packets.Subscribe:
		return malformed(h.Type, pk.SubscribeDecode(body))
	}
	return malformed(h.Type, pk.UnsubscribeDecode(body))
}

package mqtt

import (
	"encoding/binary"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
	"github.com/sluice-mq/sluice/router"
)

// What is sent for each Message is appended here and not by the codec, which
// allocates for every field and copies every payload.

// text is a property's as this client gets it.
func (t *negotiated) text(s string) string { return mqttwire.Text(s, t.verbatim) }

// appendProperties appends those that come from the Message.
func (t *negotiated) appendProperties(b []byte, m *router.Message, now func() int64) []byte {
	if m.Text && utf8.Valid(m.Payload) {
		b = append(b, packets.PropPayloadFormat, 1)
	}
	if m.Expires != 0 {
		seconds := min(max((m.Expires-now()+999_999)/1e6, 1), math.MaxUint32)
		b = binary.BigEndian.AppendUint32(append(b, packets.PropMessageExpiryInterval), uint32(seconds))
	}
	if contentType := t.text(m.ContentType); contentType != "" && mqttwire.IsText(contentType) {
		b = mqttwire.AppendField(append(b, packets.PropContentType), contentType)
	}
	// An answer to a command's topic would run that command with the responder's rights.
	// One to an escaped topic would reach nobody.
	if m.ReplyTo != "" && mqttwire.IsText(m.ReplyTo) && t.text(m.ReplyTo) == m.ReplyTo && !strings.ContainsAny(m.ReplyTo, "+#") && !isCommand(m.ReplyTo) {
		b = mqttwire.AppendField(append(b, packets.PropResponseTopic), m.ReplyTo)
	}
	if n := len(m.Correlation); n > 0 && n <= math.MaxUint16 {
		b = mqttwire.AppendField(append(b, packets.PropCorrelationData), m.Correlation)
	}
	for _, h := range m.Headers {
		b = mqttwire.AppendUser(b, t.text(h.Name), t.text(h.Value))
	}
	if m.Key != nil {
		b = mqttwire.AppendUser(b, router.KeyHeader, t.text(string(m.Key)))
	}
	for _, tag := range m.Tags {
		b = mqttwire.AppendUser(b, router.TagHeader, t.text(tag))
	}
	return b
}

// appendReason appends a block of properties: those given, and the text, as far as
// the packet then still fits. before is the length of the rest of its body.
func (t *negotiated) appendReason(b, properties []byte, text string, before int) []byte {
	fits := func(size int) bool { return mqttwire.PacketSize(before+mqttwire.VarintSize(size)+size) <= t.maxPacket }
	if !fits(len(properties)) {
		properties = nil
	}
	text = t.text(text)
	if text != "" && mqttwire.IsText(text) && fits(len(properties)+3+len(text)) {
		properties = mqttwire.AppendField(append(properties, packets.PropReasonString), text)
	}
	return append(binary.AppendUvarint(b, uint64(len(properties))), properties...)
}

// appendReply appends any answer but CONNACK.
func (t *negotiated) appendReply(b []byte, r *reply) []byte {
	first := r.kind<<4 | mqttwire.FixedFlags(r.kind)
	switch {
	case r.kind == packets.Pingresp:
		return append(b, first, 0)
	case r.code == codeOK && r.detail == nil, t.version < v5 && r.kind != packets.Suback:
		return append(b, first, 2, byte(r.id>>8), byte(r.id))
	}
	var d detail
	if r.detail != nil {
		d = *r.detail
	}
	if t.noReasons {
		d.reason, d.properties = "", nil
	}
	body := binary.BigEndian.AppendUint16(nil, r.id)
	hasCodes := r.kind == packets.Suback || r.kind == packets.Unsuback
	if !hasCodes {
		body = append(body, r.code)
	}
	// An ack may end at its code.
	if t.version == v5 && (hasCodes || mqttwire.PacketSize(len(body)+1) <= t.maxPacket) {
		body = t.appendReason(body, d.properties, d.reason, len(body)+len(d.codes))
	}
	for _, code := range d.codes {
		if t.version < v5 {
			code = min(code, codeFailed)
		}
		body = append(body, code)
	}
	return append(mqttwire.AppendHeader(b, first, len(body)), body...)
}

// appendDisconnect appends the DISCONNECT, or the CONNACK, that says why a
// connection ends, if the version has one.
func (t *negotiated) appendDisconnect(b []byte, why *refusalError, accepted bool) []byte {
	first, body := packets.Disconnect<<4, []byte{why.code}
	if !accepted {
		first, body = packets.Connack<<4, []byte{0, why.code}
		if why.code == codeShuttingDown || why.code == codeTakenOver { // which CONNACK lacks
			body[1] = codeUnavailable
		}
	}
	switch old := connackCodes[body[len(body)-1]]; {
	case t.version == v5:
		body = t.appendReason(body, nil, why.text, len(body))
	case accepted || old == 0:
		return b
	default:
		body[1] = old
	}
	if mqttwire.PacketSize(len(body)) > t.maxPacket {
		return b
	}
	return append(mqttwire.AppendHeader(b, first, len(body)), body...)
}

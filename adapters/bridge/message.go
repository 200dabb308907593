package bridge

import (
	"math"
	"time"
	"unicode/utf8"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/topic"
)

const (
	maxStringBytes = math.MaxUint16
	// second is in the units of the steady clock.
	second = int64(time.Second / time.Microsecond)
)

// messageOf takes a PUBLISH from the remote, at a steady time.
func messageOf(p *packets.Packet, now int64) router.Message {
	m := router.Message{Topic: p.TopicName, Payload: p.Payload, Retain: p.FixedHeader.Retain, QoS: router.QoS(p.FixedHeader.Qos)}
	mqttwire.SetProperties(&m, &p.Properties)
	// Some brokers write 0 for none, and one that has run out would not have been sent.
	if left := p.Properties.MessageExpiryInterval; left > 0 {
		m.Expires = now + int64(left)*second
	}
	return m
}

// propertiesOf describes a Message that has not expired. It leaves out what
// another protocol allowed and MQTT does not, which the remote would hang up on.
func propertiesOf(m *router.Message, via trail, now int64, verbatim bool) (p packets.Properties) {
	if m.Text && utf8.Valid(m.Payload) {
		p.PayloadFormat, p.PayloadFormatFlag = 1, true
	}
	if m.Expires != 0 {
		p.MessageExpiryInterval = uint32(min((m.Expires-now+second-1)/second, math.MaxUint32))
	}
	if contentType := mqttwire.Text(m.ContentType, verbatim); mqttwire.IsText(contentType) {
		p.ContentType = contentType
	}
	// An answer to an escaped Topic would reach nobody.
	if m.ReplyTo != "" && mqttwire.IsText(m.ReplyTo) && topic.Check(m.ReplyTo) == nil && (verbatim || topic.EscapeTopic(m.ReplyTo) == m.ReplyTo) {
		p.ResponseTopic = m.ReplyTo
	}
	if len(m.Correlation) <= maxStringBytes {
		p.CorrelationData = m.Correlation
	}
	add := func(name, value string) {
		name, value = mqttwire.Text(name, verbatim), mqttwire.Text(value, verbatim)
		if mqttwire.IsText(name) && mqttwire.IsText(value) {
			p.User = append(p.User, packets.UserProperty{Key: name, Val: value})
		}
	}
	if m.Key != nil {
		add(router.KeyHeader, string(m.Key))
	}
	for _, tag := range m.Tags {
		add(router.TagHeader, tag)
	}
	for _, h := range via.in(m.Headers) {
		add(h.Name, h.Value)
	}
	return p
}

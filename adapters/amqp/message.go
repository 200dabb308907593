package amqp

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/topic"
)

// nativeMark starts a Message's Native: this protocol, and the version of the form.
const nativeMark = "A\x01"

// maxTTLMillis is ten years.
const maxTTLMillis = 10 * 365 * 24 * 3600 * 1000

// These headers carry what is too long for its place in a delivery.
const (
	topicHeader       = "sluice-topic"
	contentTypeHeader = "sluice-content-type"
	replyToHeader     = "sluice-reply-to"
	correlationHeader = "sluice-correlation"
	omittedHeader     = "sluice-headers-omitted"
)

// The properties of content, in their order on the wire.
const (
	propContentType = iota
	propContentEncoding
	propHeaders
	propDeliveryMode
	propPriority
	propCorrelationID
	propReplyTo
	propExpiration
	propMessageID
	propTimestamp
	propType
	propUserID
	propAppID
	propClusterID
	propCount
)

// properties hold each value without its length. One that is absent is nil.
type properties [propCount][]byte

func (d *decoder) properties() (p properties) {
	flags := d.short()
	if flags&3 != 0 { // the class has no more
		d.rest, d.bad = nil, true
	}
	for i := range p {
		switch {
		case flags&(0x8000>>i) == 0:
		case i == propHeaders:
			p[i] = d.longstr()
		case i == propDeliveryMode || i == propPriority:
			p[i] = d.take(1)
		case i == propTimestamp:
			p[i] = d.take(8)
		default:
			p[i] = d.take(uint32(d.octet()))
		}
	}
	return p
}

func (e encoder) properties(p *properties) encoder {
	var flags uint16
	for i, value := range p {
		if value != nil {
			flags |= 0x8000 >> i
		}
	}
	e = e.short(flags)
	for i, value := range p {
		switch {
		case value == nil:
		case i == propHeaders:
			e = e.longstr(value)
		case i == propDeliveryMode || i == propPriority || i == propTimestamp:
			e = append(e, value...)
		default:
			e = append(e.octet(byte(len(value))), value...)
		}
	}
	return e
}

// shown are the properties that the other protocols see as a Message's first headers.
var shown = [...]struct {
	property int
	header   string
	kind     byte
}{
	{propContentEncoding, "amqp-content-encoding", 'S'}, {propPriority, "amqp-priority", 'B'}, {propMessageID, "amqp-message-id", 'S'},
	{propTimestamp, "amqp-timestamp", 'T'}, {propType, "amqp-type", 'S'}, {propUserID, "amqp-user-id", 'S'}, {propAppID, "amqp-app-id", 'S'},
}

// setProperties fills in a Message, which then points into the properties. Its
// Native keeps what the other fields do not, and the key of a publish to the default exchange.
func setProperties(m *router.Message, p properties, defaultKey string, now int64) error {
	headers := table(p[propHeaders])
	if err := headers.check(0); err != nil {
		return err
	}
	if text := p[propExpiration]; len(text) > 0 {
		millis, err := strconv.ParseUint(string(text), 10, 64)
		if err != nil || millis > maxTTLMillis {
			return refusal(codePrecondition, "the expiration %q is not a number of milliseconds up to ten years", text)
		}
		m.Expires = now + int64(millis)*1000
	}
	move := func(property int, plain bool) (value []byte) {
		if len(p[property]) > 0 && (!plain || isText(p[property])) {
			value, p[property] = p[property], nil
		}
		return value
	}
	m.ContentType, m.ReplyTo, m.Correlation = string(move(propContentType, true)), string(move(propReplyTo, true)), move(propCorrelationID, false)
	for _, s := range shown {
		if value := p[s.property]; value != nil {
			m.Headers = append(m.Headers, router.Header{Name: s.header, Value: field{kind: s.kind, value: value}.text()})
		}
	}
	if p[propHeaders] != nil {
		p[propHeaders] = addHeaders(m, headers)
	}
	m.Native = append(make(encoder, 0, 32), nativeMark...).shortstr(defaultKey).properties(&p)
	return nil
}

// addHeaders returns the fields that their text would not bring back.
func addHeaders(m *router.Message, headers field) (typed encoder) {
	typed = encoder{}
	for f := range headers.members {
		before := len(m.Headers)
		switch {
		case f.kind == 'A' && strings.EqualFold(f.name, router.TagHeader):
			for tag := range f.members {
				m.AddHeader(f.name, tag.text())
			}
		case (f.kind == 'x' || f.kind == 'S') && strings.EqualFold(f.name, router.KeyHeader):
			m.AddHeader(f.name, string(f.value))
		default:
			m.AddHeader(f.name, f.text())
		}
		if len(m.Headers) > before && (f.kind != 'S' || !isText(f.value)) {
			typed = typed.field(f)
		}
	}
	return typed
}

// An envelope is a Message as a consumer gets it, but for the payload.
type envelope struct {
	exchange, key string
	properties    properties
}

func envelopeOf(m *router.Message, now int64) (e envelope) {
	p, headers := &e.properties, m.Headers
	e.exchange, e.key = routeOf(m.Topic)
	if len(m.Native) > len(nativeMark) && string(m.Native[:len(nativeMark)]) == nativeMark {
		d := decoder{rest: m.Native[len(nativeMark):]}
		if key := d.shortstr(); key != "" {
			e.exchange, e.key = "", key
		}
		*p = d.properties()
		for _, s := range shown {
			if p[s.property] != nil && len(headers) > 0 {
				headers = headers[1:]
			}
		}
	} else {
		if name, direct := strings.CutPrefix(m.Topic, queue.AddressPrefix); direct {
			e.exchange, e.key = "", name
		}
		p[propDeliveryMode] = []byte{1 + byte(min(m.QoS, router.AtLeastOnce))}
		if m.Expires != 0 {
			p[propExpiration] = strconv.AppendInt(nil, max(m.Expires-now, 1000)/1000, 10)
		}
	}
	var fields fieldList
	fields.addHeaders(headers, table(p[propHeaders]))
	if m.Key != nil {
		fields.add(textField(router.KeyHeader, string(m.Key)))
	}
	for _, tag := range m.Tags {
		fields.add(textField(router.TagHeader, tag))
	}
	if len(e.key) > maxShortstr || len(e.exchange) > maxShortstr {
		fields.add(textField(topicHeader, m.Topic))
	}
	place := func(property int, header, value string) {
		if len(value) > maxShortstr {
			fields.add(textField(header, value))
		} else if value != "" {
			p[property] = []byte(value)
		}
	}
	place(propContentType, contentTypeHeader, m.ContentType)
	place(propReplyTo, replyToHeader, m.ReplyTo)
	place(propCorrelationID, correlationHeader, string(m.Correlation))
	if len(fields.groups) > 0 {
		p[propHeaders] = fields.encode()
	}
	return e
}

// encode gives the properties in at most so many bytes, since they cannot span frames.
func (e *envelope) encode(limit int) []byte {
	b := make(encoder, 0, 64).properties(&e.properties)
	if len(b) > limit {
		e.properties[propHeaders] = encoder{}.field(field{omittedHeader, 't', []byte{1}})
		b = encoder{}.properties(&e.properties)
	}
	return b
}

func textField(name, text string) field {
	f := field{name, 'S', []byte(text)}
	if !isText(f.value) {
		f.kind = 'x'
	}
	return f
}

// A fieldList makes a table, in which the values of a name that repeats are an array.
type fieldList struct {
	groups [][]field
	index  map[string]int
}

func (l *fieldList) add(f field) {
	if !utf8.ValidString(f.name) { // a client that decodes strictly would fail on each redelivery
		f.name = topic.Escape(f.name)
	}
	if i, seen := l.index[f.name]; seen {
		l.groups[i] = append(l.groups[i], f)
		return
	}
	if l.index == nil {
		l.index = map[string]int{}
	}
	l.index[f.name], l.groups = len(l.groups), append(l.groups, []field{f})
}

// addHeaders takes a value from the typed table, which is in the same order, where that has it.
func (l *fieldList) addHeaders(headers []router.Header, typed field) {
	d := decoder{rest: typed.value}
	next := d.field(true)
	for _, h := range headers {
		if !d.bad && next.name == h.Name {
			l.add(next)
			next = d.field(true)
		} else {
			l.add(textField(h.Name, h.Value))
		}
	}
}

func (l *fieldList) encode() (e encoder) {
	for _, group := range l.groups {
		f := group[0]
		if len(group) > 1 {
			var values encoder
			for _, member := range group {
				values = values.value(member)
			}
			f.kind, f.value = 'A', values
		}
		e = e.field(f)
	}
	return e
}

// Package record owns the form that a Message takes in Kafka, for the listener, the uplink and the downlink.
package record

import (
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/topic"
)

// The gateway's own headers, in the order in which they come.
const (
	TopicHeader       = "sluice-topic"
	IDHeader          = "sluice-id"
	TimeHeader        = "sluice-time"
	ContentTypeHeader = "sluice-content-type"
	ReplyToHeader     = "sluice-reply-to"
	CorrelationHeader = "sluice-correlation"
	// ResendHeader marks a record that an operator had sent again.
	ResendHeader = "sluice-resend"
	// LeftOutHeader is on a record that follows some which a forward's filters left out.
	LeftOutHeader = "sluice-left-out"
)

// DownlinkHeader is the first header of a Message that came down from Kafka. It
// is reserved, so no client can set it.
const DownlinkHeader = "sluice-downlink"

// CameDown reports whether a Message is one that no uplink may send.
func CameDown(m *router.Message) bool {
	return slices.ContainsFunc(m.Headers, func(h router.Header) bool { return h.Name == DownlinkHeader })
}

// A Record is a Kafka record that owns its bytes, and can be filled again.
type Record struct {
	kgo.Record
	buf []byte
}

// Fill sets the key, value and headers. resend and leftOut are the values of those headers, if any.
func (r *Record) Fill(id forward.ID, m *router.Message, resend, leftOut string) {
	r.Record = kgo.Record{Headers: slices.Grow(r.Headers[:0], 3)}
	// With room made first, every part lies in one allocation. 96 holds the numbers.
	need := 96 + len(id.Gateway) + len(id.Namespace) + len(id.Stream) + len(m.Topic) + len(m.Key) + len(m.Payload)
	r.buf = slices.Grow(r.buf[:0], need)

	r.header(TopicHeader, append(r.buf, m.Topic...))
	r.header(IDHeader, id.Append(r.buf))
	r.header(TimeHeader, strconv.AppendInt(r.buf, m.Arrived, 10))
	r.Key = r.Headers[0].Value
	if m.Key != nil {
		r.Key = r.take(append(r.buf, m.Key...))
	} else if node := topic.EdgeNode(m.Topic); node != "" {
		r.Key = r.take(append(r.buf, node...))
	}
	if !m.NullPayload || len(m.Payload) > 0 {
		r.Value = r.take(append(r.buf, m.Payload...))
	}
	if m.ContentType != "" {
		r.text(ContentTypeHeader, m.ContentType)
	}
	if m.ReplyTo != "" {
		r.text(ReplyToHeader, m.ReplyTo)
	}
	if len(m.Correlation) > 0 {
		r.text(CorrelationHeader, string(m.Correlation))
	}
	for _, tag := range m.Tags {
		r.text(router.TagHeader, tag)
	}
	if resend != "" {
		r.text(ResendHeader, resend)
	}
	if leftOut != "" {
		r.text(LeftOutHeader, leftOut)
	}
	own := len(r.Headers)
	for _, h := range m.Headers {
		r.text(h.Name, h.Value)
	}
	for _, i := range m.NullHeaders {
		r.Headers[own+i].Value = nil
	}
}

// take returns what was appended to the buffer.
func (r *Record) take(grown []byte) []byte {
	start := len(r.buf)
	r.buf = grown
	return slices.Clip(grown[start:])
}

func (r *Record) header(name string, grown []byte) {
	r.Headers = append(r.Headers, kgo.RecordHeader{Key: name, Value: r.take(grown)})
}

func (r *Record) text(name, value string) {
	r.Headers = append(r.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
}

// WireBytes is the most that the record takes in a batch, before compression.
func (r *Record) WireBytes() int {
	n := 32 + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		n += 6 + len(h.Key) + len(h.Value)
	}
	return n
}

// HeapBytes is about what the record holds beyond its own struct.
func (r *Record) HeapBytes() int {
	n := cap(r.buf) + 40*cap(r.Headers)
	for _, h := range r.Headers[3:] {
		n += len(h.Key) + len(h.Value)
	}
	return n
}

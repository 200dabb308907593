package router

import "strings"

// A QoS is how hard a Message's sender wants it delivered.
type QoS uint8

// The QoS levels. A Message sent AtMostOnce forces no sync.
const (
	AtMostOnce QoS = iota
	AtLeastOnce
	ExactlyOnce
)

// Headers with this prefix are the gateway's own.
const reservedPrefix = "sluice-"

// The headers by which a client sets a Message's key and tags.
const (
	KeyHeader = reservedPrefix + "key"
	TagHeader = reservedPrefix + "tag"
)

// A Header is a name and a value. Names may repeat, and order is kept.
type Header struct{ Name, Value string }

// A Message is what every protocol publishes and receives. All of it survives storage.
type Message struct {
	Topic string
	// Key is nil if there is none, which differs from an empty one.
	Key     []byte
	Tags    []string
	Headers []Header
	Payload []byte

	ContentType string
	ReplyTo     string
	Correlation []byte
	// Text says that the payload is UTF-8.
	Text bool
	// Native is what only the sender's protocol can express. The adapter that
	// wrote it knows it by its first byte, and all others pass it by.
	Native []byte

	// NullKey and NullPayload say that the sender gave a null in their place, and
	// NullHeaders lists, in order, the indexes of the Headers with one for a value.
	NullKey, NullPayload bool
	NullHeaders          []int
	// Created is the sender's own timestamp in Unix milliseconds, if HasCreated.
	Created    int64
	HasCreated bool

	QoS QoS
	// Retain asks that the Message be kept as its Topic's current value.
	Retain bool
	// Expires is a time on the steady clock, or 0 for never.
	Expires int64

	// Arrived is what the wall clock said, in Unix microseconds. Publish sets it.
	Arrived int64
	// Account and Sender (a client's id) say who sent it.
	Account, Sender string
}

// AddHeader takes a header from a client. Reserved ones set the key or a tag,
// or are dropped, so that a client cannot pose as the gateway.
func (m *Message) AddHeader(name, value string) {
	switch {
	case len(name) < len(reservedPrefix) || !strings.EqualFold(name[:len(reservedPrefix)], reservedPrefix):
		m.Headers = append(m.Headers, Header{name, value})
	case strings.EqualFold(name, KeyHeader):
		m.Key = append([]byte{}, value...)
	case strings.EqualFold(name, TagHeader):
		m.Tags = append(m.Tags, value)
	}
}

// Expired reports whether the Message has expired by the given steady time.
func (m *Message) Expired(now int64) bool { return m.Expires != 0 && now >= m.Expires }

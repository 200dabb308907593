package router

import (
	"encoding/binary"
	"errors"
)

// The stored form of a Message. docs/storage-format.md has the diagram.

const (
	flagQoS    = 0b11
	flagRetain = 1 << 2
	flagText   = 1 << 3
)

// A reader skips fields that it does not know, so more can be added within a format.
const (
	fieldEnd = iota
	fieldTopic
	fieldKey
	fieldTag
	fieldHeaderName
	fieldHeaderValue
	fieldContentType
	fieldReplyTo
	fieldCorrelation
	fieldExpires
	fieldAccount
	fieldSender
	fieldCreated
	fieldNullKey
	fieldNullPayload
	fieldNullHeader
)

const fieldNative = 16

var errMalformed = errors.New("stored message is malformed")

func appendField[T string | []byte](b []byte, field byte, value T) []byte {
	return append(binary.AppendUvarint(append(b, field), uint64(len(value))), value...)
}

func appendIfSet[T string | []byte](b []byte, field byte, value T) []byte {
	if len(value) == 0 {
		return b
	}
	return appendField(b, field, value)
}

// AppendHead appends the Message's stored form, all but the payload that ends it.
func (m *Message) AppendHead(b []byte) []byte {
	flags := byte(m.QoS)
	if m.Retain {
		flags |= flagRetain
	}
	if m.Text {
		flags |= flagText
	}
	b = binary.AppendVarint(append(b, flags), m.Arrived)
	b = appendField(b, fieldTopic, m.Topic)
	if m.Key != nil {
		b = appendField(b, fieldKey, m.Key)
	}
	for _, tag := range m.Tags {
		b = appendField(b, fieldTag, tag)
	}
	nulls := m.NullHeaders
	for i, h := range m.Headers {
		b = appendField(appendField(b, fieldHeaderName, h.Name), fieldHeaderValue, h.Value)
		if len(nulls) > 0 && nulls[0] == i {
			b, nulls = append(b, fieldNullHeader, 0), nulls[1:]
		}
	}
	b = appendIfSet(b, fieldContentType, m.ContentType)
	b = appendIfSet(b, fieldReplyTo, m.ReplyTo)
	b = appendIfSet(b, fieldCorrelation, m.Correlation)
	b = appendIfSet(b, fieldNative, m.Native)
	if m.Expires != 0 {
		b = binary.LittleEndian.AppendUint64(append(b, fieldExpires, 8), uint64(m.Expires))
	}
	b = appendIfSet(b, fieldAccount, m.Account)
	b = appendIfSet(b, fieldSender, m.Sender)
	if m.HasCreated {
		b = binary.LittleEndian.AppendUint64(append(b, fieldCreated, 8), uint64(m.Created))
	}
	if m.NullKey {
		b = append(b, fieldNullKey, 0)
	}
	if m.NullPayload {
		b = append(b, fieldNullPayload, 0)
	}
	return append(b, fieldEnd)
}

// Decode sets the Message from its stored form. Key, Correlation, Native and
// Payload then point into data.
func (m *Message) Decode(data []byte) error {
	if len(data) == 0 || data[0]&flagQoS > byte(ExactlyOnce) {
		return errMalformed
	}
	arrived, n := binary.Varint(data[1:])
	if n <= 0 {
		return errMalformed
	}
	*m = Message{
		QoS:     QoS(data[0] & flagQoS),
		Retain:  data[0]&flagRetain != 0,
		Text:    data[0]&flagText != 0,
		Arrived: arrived,
	}
	for data = data[1+n:]; len(data) > 0; {
		field := data[0]
		if field == fieldEnd {
			m.Payload = data[1:]
			return nil
		}
		size, n := binary.Uvarint(data[1:])
		if n <= 0 || size > uint64(len(data)-1-n) {
			break
		}
		data = data[1+n:]
		if !m.setField(field, data[:size:size]) {
			break
		}
		data = data[size:]
	}
	return errMalformed
}

func (m *Message) setField(field byte, value []byte) bool {
	switch field {
	case fieldTopic:
		m.Topic = string(value)
	case fieldKey:
		m.Key = value
	case fieldTag:
		m.Tags = append(m.Tags, string(value))
	case fieldHeaderName:
		m.Headers = append(m.Headers, Header{Name: string(value)})
	case fieldHeaderValue:
		if len(m.Headers) == 0 {
			return false
		}
		m.Headers[len(m.Headers)-1].Value = string(value)
	case fieldContentType:
		m.ContentType = string(value)
	case fieldReplyTo:
		m.ReplyTo = string(value)
	case fieldCorrelation:
		m.Correlation = value
	case fieldNative:
		m.Native = value
	case fieldExpires:
		if len(value) != 8 {
			return false
		}
		m.Expires = int64(binary.LittleEndian.Uint64(value))
	case fieldAccount:
		m.Account = string(value)
	case fieldSender:
		m.Sender = string(value)
	case fieldCreated:
		if len(value) != 8 {
			return false
		}
		m.Created, m.HasCreated = int64(binary.LittleEndian.Uint64(value)), true
	case fieldNullKey:
		m.NullKey = true
	case fieldNullPayload:
		m.NullPayload = true
	case fieldNullHeader:
		if last := len(m.Headers) - 1; last >= 0 && (m.NullHeaders == nil || m.NullHeaders[len(m.NullHeaders)-1] < last) {
			m.NullHeaders = append(m.NullHeaders, last)
		}
	}
	return true
}

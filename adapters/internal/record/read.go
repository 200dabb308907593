package record

import (
	"errors"
	"hash/crc32"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/topic"
)

const (
	// A batch's length counts what follows it, and its checksum covers what follows it.
	LengthEnd, MagicAt, ChecksumEnd = 12, 16, 21
	// CodecBits are among a batch's attributes.
	CodecBits = 0b111
	// MaxHeaders caps those of a record that comes in.
	MaxHeaders = 1024
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum is the one that a whole batch should have.
func Checksum(batch []byte) uint32 { return crc32.Checksum(batch[ChecksumEnd:], castagnoli) }

// AddHeader gives a Message a header of its record, which it then points into.
func AddHeader(m *router.Message, name string, value []byte) {
	text := kbin.UnsafeString(value)
	switch {
	case strings.EqualFold(name, ContentTypeHeader):
		m.ContentType = text
	case strings.EqualFold(name, ReplyToHeader):
		m.ReplyTo = text
	case strings.EqualFold(name, CorrelationHeader):
		m.Correlation = value
	case strings.EqualFold(name, router.KeyHeader): // the record has a key of its own
	default:
		index := len(m.Headers)
		m.AddHeader(name, text)
		if value == nil && len(m.Headers) > index {
			m.NullHeaders = append(m.NullHeaders, index)
		}
	}
}

// CheckProperties refuses those that no other protocol could carry.
func CheckProperties(m *router.Message) error {
	switch {
	case !utf8.ValidString(m.ContentType) || strings.Contains(m.ContentType, "\x00"):
		return errors.New(ContentTypeHeader + " is not text")
	case m.ReplyTo != "" && topic.Check(m.ReplyTo) != nil:
		return errors.New(ReplyToHeader + " is not a Topic")
	case max(len(m.ContentType), len(m.ReplyTo), len(m.Correlation)) > 1<<16-1:
		return errors.New("a sluice- header is 64 KiB or more")
	}
	return nil
}

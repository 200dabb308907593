// Package batch owns Kafka's record batch: how one becomes Messages, and how
// Messages become one.
package batch

import (
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/topic"
)

const (
	// HeadBytes is the size of a batch without its records.
	HeadBytes = 61
	// The length counts what follows it, and the checksum covers what follows it.
	lengthEnd, magicAt, checksumEnd = 12, 16, 21

	codecBits       = 0b111
	transactionBits = 0b11 << 4

	maxHeaders = 1024
)

// The gateway's own headers, in the order in which they come. A producer may set the last three.
const (
	topicHeader       = "sluice-topic"
	idHeader          = "sluice-id"
	timeHeader        = "sluice-time"
	contentTypeHeader = "sluice-content-type"
	replyToHeader     = "sluice-reply-to"
	correlationHeader = "sluice-correlation"
)

// Reasons to refuse a batch. Each may come wrapped with its cause.
var (
	ErrCorrupt       = errors.New("the batch fails its checksum")
	ErrInvalid       = errors.New("the batch is malformed")
	ErrOldFormat     = errors.New("the batch is in a format from before Kafka 0.11; set the client's protocol version to a later one")
	ErrTransactional = errors.New("this gateway has no transactions; produce without a transactional id")
	ErrCodec         = errors.New("the batch has an unknown compression codec")
	ErrTooLarge      = errors.New("the batch is too large; send smaller ones, or raise kafka.max_batch_size")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Batch points into the bytes that it was read from.
type Batch struct{ kmsg.RecordBatch }

// Read takes exactly one batch, and checks all of it but its records.
func (b *Batch) Read(data []byte) error {
	switch {
	case len(data) > magicAt && data[magicAt] < 2:
		return ErrOldFormat
	case b.ReadFrom(data) != nil || b.Magic != 2 || int(b.Length) != len(data)-lengthEnd:
		return fmt.Errorf("%w: a partition takes one whole batch", ErrInvalid)
	case uint32(b.CRC) != crc32.Checksum(data[checksumEnd:], castagnoli):
		return ErrCorrupt
	case b.Attributes&transactionBits != 0:
		return ErrTransactional
	case b.NumRecords < 1 || b.LastOffsetDelta != b.NumRecords-1:
		return fmt.Errorf("%w: its count of records is wrong", ErrInvalid)
	case b.ProducerID >= 0 && (b.FirstSequence < 0 || b.ProducerEpoch < 0):
		return fmt.Errorf("%w: it has a producer id and no sequence", ErrInvalid)
	}
	return nil
}

// Compressed says that the Batch needs an [Inflater] before its records are read.
func (b *Batch) Compressed() bool { return b.Attributes&codecBits != 0 }

// Check reads every record.
func (b *Batch) Check() error {
	var m router.Message
	records := b.Start()
	for range b.NumRecords {
		if err := records.Next(&m); err != nil {
			return err
		}
	}
	if len(records.rest.Src) > 0 {
		return fmt.Errorf("%w: its count of records is wrong", ErrInvalid)
	}
	return nil
}

// Records are those of a Batch that are yet to be read.
type Records struct {
	rest kbin.Reader
	time int64
}

// Start returns all the Batch's Records.
func (b *Batch) Start() Records { return Records{kbin.Reader{Src: b.Records}, b.FirstTimestamp} }

// Next sets a Message, which then points into the Batch.
func (r *Records) Next(m *router.Message) error {
	in := kbin.Reader{Src: r.rest.VarintBytes()}
	in.Int8() // attributes, which have no meaning
	created := r.time + in.Varlong()
	in.Varint() // the offset, which is the gateway's to give
	key, value := in.VarintBytes(), in.VarintBytes()
	*m = router.Message{
		Key: key, NullKey: key == nil, Payload: value, NullPayload: value == nil, Created: created, HasCreated: created >= 0,
		Headers: m.Headers[:0],
	}
	count := in.VarintArrayLen()
	if count > maxHeaders {
		return fmt.Errorf("%w: a record has over %d headers", ErrInvalid, maxHeaders)
	}
	for range count {
		if err := addHeader(m, in.UnsafeVarintString(), in.VarintBytes()); err != nil {
			return err
		}
	}
	if !in.Ok() || len(in.Src) > 0 {
		return fmt.Errorf("%w: a record's length is wrong", ErrInvalid)
	}
	return nil
}

func addHeader(m *router.Message, name string, value []byte) error {
	text := kbin.UnsafeString(value)
	switch {
	case strings.EqualFold(name, contentTypeHeader):
		m.ContentType = text
		if !utf8.ValidString(text) || strings.Contains(text, "\x00") {
			return fmt.Errorf("%w: %s is not text", ErrInvalid, contentTypeHeader)
		}
	case strings.EqualFold(name, replyToHeader):
		m.ReplyTo = text
		if text != "" && topic.Check(text) != nil {
			return fmt.Errorf("%w: %s is not a Topic", ErrInvalid, replyToHeader)
		}
	case strings.EqualFold(name, correlationHeader):
		m.Correlation = value
	case strings.EqualFold(name, router.KeyHeader): // the record has a key of its own
	default:
		index := len(m.Headers)
		m.AddHeader(name, text)
		if value == nil && len(m.Headers) > index {
			m.NullHeaders = append(m.NullHeaders, index)
		}
	}
	if max(len(m.ContentType), len(m.ReplyTo), len(m.Correlation)) > 1<<16-1 { // which no other protocol could carry
		return fmt.Errorf("%w: a sluice- header is 64 KiB or more", ErrInvalid)
	}
	return nil
}

// Package batch owns Kafka's record batch: how one becomes Messages, and how
// Messages become one.
package batch

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/router"
)

const (
	// HeadBytes is the size of a batch without its records.
	HeadBytes = 61

	transactionBits = 0b11 << 4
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

// A Batch points into the bytes that it was read from.
type Batch struct{ kmsg.RecordBatch }

// Read takes exactly one batch, and checks all of it but its records.
func (b *Batch) Read(data []byte) error {
	switch {
	case len(data) > record.MagicAt && data[record.MagicAt] < 2:
		return ErrOldFormat
	case b.ReadFrom(data) != nil || b.Magic != 2 || int(b.Length) != len(data)-record.LengthEnd:
		return fmt.Errorf("%w: a partition takes one whole batch", ErrInvalid)
	case uint32(b.CRC) != record.Checksum(data):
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
func (b *Batch) Compressed() bool { return b.Attributes&record.CodecBits != 0 }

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
	if count > record.MaxHeaders {
		return fmt.Errorf("%w: a record has over %d headers", ErrInvalid, record.MaxHeaders)
	}
	for range count {
		record.AddHeader(m, in.UnsafeVarintString(), in.VarintBytes())
	}
	if err := record.CheckProperties(m); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	if !in.Ok() || len(in.Src) > 0 {
		return fmt.Errorf("%w: a record's length is wrong", ErrInvalid)
	}
	return nil
}

package batch

import (
	"encoding/binary"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// Timestamp is that of a Message's record, in Unix milliseconds.
func Timestamp(m *router.Message) int64 {
	if m.HasCreated {
		return m.Created
	}
	return max(m.Arrived/1000, 0)
}

// A Writer appends one uncompressed batch to a buffer.
type Writer struct {
	buf      []byte
	start    int
	head     kmsg.RecordBatch
	idPrefix string
	epoch    wal.Epoch
	id       []byte // up to the offset
}

// NewWriter begins a batch at an offset. The prefix is a record's id up to its epoch.
func NewWriter(buf []byte, first uint64, idPrefix string) *Writer {
	return &Writer{
		buf: append(buf, make([]byte, HeadBytes)...), start: len(buf), idPrefix: idPrefix,
		head: kmsg.RecordBatch{FirstOffset: int64(first), PartitionLeaderEpoch: -1, Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1},
	}
}

// Len is the size of the batch so far, and Count its records.
func (w *Writer) Len() int   { return len(w.buf) - w.start }
func (w *Writer) Count() int { return int(w.head.NumRecords) }

// Add appends a Message as an uplink would send it, but with the nulls and the timestamp that it came with.
func (w *Writer) Add(epoch wal.Epoch, offset uint64, m *router.Message) {
	time := Timestamp(m)
	if w.head.NumRecords == 0 {
		w.head.FirstTimestamp = time
	}
	if w.id == nil || epoch != w.epoch {
		w.id, w.epoch = slices.Grow([]byte(w.idPrefix+epoch.String()+"/"), 20), epoch
	}
	w.head.NumRecords++
	w.head.MaxTimestamp = max(w.head.MaxTimestamp, time)

	w.buf = slices.Grow(w.buf, len(m.Payload)+1<<10) // so that a large one is not moved twice
	b := kbin.AppendVarlong(append(w.buf, 0), time-w.head.FirstTimestamp)
	b = kbin.AppendVarint(b, int32(int64(offset)-w.head.FirstOffset))
	if m.Key != nil || m.NullKey {
		b = kbin.AppendVarintBytes(b, m.Key)
	} else {
		b = kbin.AppendVarintString(b, topic.DefaultKey(m.Topic))
	}
	if m.NullPayload && len(m.Payload) == 0 {
		b = kbin.AppendVarint(b, -1)
	} else {
		b = append(kbin.AppendVarint(b, int32(len(m.Payload))), m.Payload...)
	}
	b = appendHeaders(b, m, strconv.AppendUint(w.id, offset, 10))
	var length [binary.MaxVarintLen32]byte
	w.buf = slices.Insert(b, len(w.buf), kbin.AppendVarint(length[:0], int32(len(b)-len(w.buf)))...)
}

func appendHeaders(b []byte, m *router.Message, id []byte) []byte {
	optional := [...]router.Header{
		{Name: record.ContentTypeHeader, Value: m.ContentType},
		{Name: record.ReplyToHeader, Value: m.ReplyTo},
		{Name: record.CorrelationHeader, Value: kbin.UnsafeString(m.Correlation)},
	}
	set := slices.DeleteFunc(optional[:], func(h router.Header) bool { return h.Value == "" })
	b = kbin.AppendVarint(b, int32(3+len(set)+len(m.Tags)+len(m.Headers)))
	var digits [20]byte
	b = appendHeader(b, record.TopicHeader, m.Topic)
	b = appendHeader(b, record.IDHeader, id)
	b = appendHeader(b, record.TimeHeader, strconv.AppendInt(digits[:0], m.Arrived, 10))
	for _, h := range set {
		b = appendHeader(b, h.Name, h.Value)
	}
	for _, tag := range m.Tags {
		b = appendHeader(b, router.TagHeader, tag)
	}
	nulls := m.NullHeaders
	for i, h := range m.Headers {
		if !utf8.ValidString(h.Name) { // a client that decodes strictly would never get past the record
			h.Name = topic.Escape(h.Name)
		}
		if len(nulls) > 0 && nulls[0] == i {
			b, nulls = kbin.AppendVarint(kbin.AppendVarintString(b, h.Name), -1), nulls[1:]
		} else {
			b = appendHeader(b, h.Name, h.Value)
		}
	}
	return b
}

func appendHeader[T string | []byte](b []byte, name string, value T) []byte {
	return append(kbin.AppendVarint(kbin.AppendVarintString(b, name), int32(len(value))), value...)
}

// Finish returns the buffer. The batch covers every offset before next, so that
// a consumer passes those that were left out, as it does in a compacted topic.
func (w *Writer) Finish(next uint64) []byte {
	data := w.buf[w.start:]
	w.head.Length, w.head.LastOffsetDelta = int32(len(data)-record.LengthEnd), int32(int64(next)-1-w.head.FirstOffset)
	w.head.AppendTo(data[:0])
	binary.BigEndian.PutUint32(data[record.ChecksumEnd-4:], record.Checksum(data))
	return w.buf
}

package downlink

import (
	"errors"
	"fmt"
	"iter"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/record"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/topic"
)

const (
	maxHeaders = 1024
	// maxPropertyBytes is the most that other protocols can carry.
	maxPropertyBytes = 1<<16 - 1
)

func (r fetched) allHeaders() iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		in := kbin.Reader{Src: r.headers}
		for range in.VarintArrayLen() {
			if name, value := in.UnsafeVarintString(), in.VarintBytes(); !in.Ok() || !yield(name, value) {
				return
			}
		}
	}
}

func (r fetched) header(name string) []byte {
	for found, value := range r.allHeaders() {
		if found == name {
			return value
		}
	}
	return nil
}

// isEcho reports whether this uplink put the record where it is. Its id alone
// would not tell, as a stream processor copies the headers of what it answers.
func (d *Downlink) isEcho(r fetched) bool {
	o := d.options
	id, ok := forward.ParseID(string(r.header(record.IDHeader)))
	template, forwarded := o.Forwards[id.Stream]
	return ok && forwarded && id.Gateway == o.Gateway &&
		record.NewTemplate(template, o.Gateway, id.Namespace, id.Stream).Name(string(r.header(record.TopicHeader)), o.StateTopic) == o.Topic
}

// fill makes a record into a Message, or says why it cannot be one.
func (d *Downlink) fill(m *router.Message, partition int32, r fetched) (err error) {
	o := d.options
	*m = router.Message{
		Key: r.key, NullKey: r.key == nil, Payload: r.value, NullPayload: r.value == nil, Created: r.timestamp, HasCreated: r.timestamp >= 0,
		QoS: router.AtLeastOnce, Retain: o.Retain, Sender: "downlink/" + o.Uplink,
		Headers: []router.Header{{Name: record.DownlinkHeader, Value: fmt.Sprintf("%s/%s/%d/%d", o.Uplink, o.Topic, partition, r.offset)}},
	}
	if m.Topic, err = o.To.Fill(r.key, r.header); err != nil {
		return err
	}
	if err := o.Handle.Namespace().Limits().Check(m.Topic); err != nil {
		return err
	}
	if err := o.Handle.MayWrite(m.Topic); err != nil {
		return err
	}
	count := 0
	for name, value := range r.allHeaders() {
		if count++; count > maxHeaders {
			return fmt.Errorf("it has over %d headers", maxHeaders)
		}
		addHeader(m, name, value)
	}
	switch {
	case max(len(m.ContentType), len(m.ReplyTo), len(m.Correlation)) > maxPropertyBytes:
		return errors.New("a sluice- header is 64 KiB or more")
	case !utf8.ValidString(m.ContentType) || strings.Contains(m.ContentType, "\x00"):
		return errors.New(record.ContentTypeHeader + " is not text")
	case m.ReplyTo != "" && topic.Check(m.ReplyTo) != nil:
		return errors.New(record.ReplyToHeader + " is not a Topic")
	}
	return nil
}

func addHeader(m *router.Message, name string, value []byte) {
	switch {
	case strings.EqualFold(name, record.ContentTypeHeader):
		m.ContentType = string(value)
	case strings.EqualFold(name, record.ReplyToHeader):
		m.ReplyTo = string(value)
	case strings.EqualFold(name, record.CorrelationHeader):
		m.Correlation = value
	case strings.EqualFold(name, router.KeyHeader): // the record has a key of its own
	default:
		index := len(m.Headers)
		m.AddHeader(strings.Clone(name), string(value))
		if value == nil && len(m.Headers) > index {
			m.NullHeaders = append(m.NullHeaders, index)
		}
	}
}

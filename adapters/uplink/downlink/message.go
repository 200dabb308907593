package downlink

import (
	"fmt"
	"iter"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/topic"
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
	// A key that is only the default for a Sparkplug Topic stands for that Topic, as other defaults do.
	origin := r.header(record.TopicHeader)
	node := topic.EdgeNode(kbin.UnsafeString(origin))
	isDefault := node != "" && node == string(r.key)
	if isDefault {
		m.Key = origin
	}
	if m.Topic, err = o.To.Fill(m.Key, r.header); err != nil {
		return err
	}
	if isDefault && m.Topic == string(origin) {
		m.Key = nil // so that the node's messages stay in order here too
	}
	if err := o.Handle.Namespace().Limits().Check(m.Topic); err != nil {
		return err
	}
	if err := o.Handle.MayWrite(m.Topic); err != nil {
		return err
	}
	count := 0
	for name, value := range r.allHeaders() {
		if count++; count > record.MaxHeaders {
			return fmt.Errorf("it has over %d headers", record.MaxHeaders)
		}
		record.AddHeader(m, name, value)
	}
	return record.CheckProperties(m)
}

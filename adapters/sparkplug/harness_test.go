package sparkplug

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/stream"
	retained "github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/wal"
)

// These make protobuf fields, with the specification's numbers written out.

func varint(field protowire.Number, n uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), n)
}

func nested(field protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), slices.Concat(parts...))
}

func text(field protowire.Number, s string) []byte { return nested(field, []byte(s)) }
func aMetric(parts ...[]byte) []byte               { return nested(2, parts...) }
func named(name string) []byte                     { return text(1, name) }
func aliased(alias uint64) []byte                  { return varint(2, alias) }
func typed(t uint64) []byte                        { return varint(4, t) }
func seq(n int) []byte                             { return varint(3, uint64(n%256)) }

// declared is an Int32 of a birth, and changed one of data.
func declared(name string, alias, n uint64) []byte {
	return aMetric(named(name), aliased(alias), typed(3), varint(10, n))
}

func changed(alias, n uint64) []byte { return aMetric(aliased(alias), varint(10, n)) }
func bdSeq(n uint64) []byte          { return aMetric(named("bdSeq"), typed(4), varint(11, n)) }

func quality(code uint64) []byte {
	return nested(9, text(1, "engUnit"), text(1, "Quality"), nested(2, varint(1, 12), text(8, "bar")), nested(2, varint(1, 3), varint(3, code)))
}

// A plant is a gateway with a Decoder, and a subscriber of all that it publishes.
type plant struct {
	*accesstest.Gateway
	*Decoder
	t     *testing.T
	close func()

	mu  sync.Mutex
	got []router.Message
}

func defaults() Options {
	return Options{To: "plant/{group}/{node}/{device}/{name}", DeadStream: "dead", MaxStateBytes: 16 << 20, MaxBytes: 1 << 20}
}

// inPlant runs a test on a fake clock.
func inPlant(t *testing.T, o Options, test func(*plant)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(startPlant(t, "", o)) })
}

func startPlant(t *testing.T, dir string, o Options) *plant {
	p := openPlant(t, accesstest.Options{Dir: dir}, o)
	p.Start(o)
	synctest.Wait()
	return p
}

func openPlant(t *testing.T, g accesstest.Options, o Options) *plant {
	p := &plant{t: t, Gateway: accesstest.Start(t, g)}
	p.AddRetained()
	p.AddStream(stream.Options{Name: "dead", DropOldest: true})
	for _, filter := range []string{"plant/#", "moved/#", "spBv1.0/+/NCMD/#"} {
		_, err := p.Router().Bind(p, filter, nil)
		p.must(err)
	}
	p.Decoder = Open(p.Gateway.Namespace, o)
	p.close = sync.OnceFunc(p.Close)
	t.Cleanup(func() { p.close() })
	return p
}

func (p *plant) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (*plant) Role(*router.Message) router.Role                                { return router.Subscriber }
func (*plant) Stage(*router.Publish, *router.Message, []*router.Binding) error { return nil }

func (p *plant) Deliver(m *router.Message, _ []*router.Binding) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.got = append(p.got, router.Message{Topic: m.Topic, Payload: slices.Clone(m.Payload), Retain: m.Retain})
}

// cut gives the plant as it would start after a power cut now.
func (p *plant) cut() *plant { return startPlant(p.t, p.Cut(1), p.options) }

func (p *plant) restart() *plant {
	p.close()
	p.Stop()
	return startPlant(p.t, p.Dir, p.options)
}

// post takes what follows the group in a Topic.
func (p *plant) post(qos router.QoS, topic string, parts ...[]byte) {
	p.t.Helper()
	m := &router.Message{Topic: "spBv1.0/g/" + topic, Payload: slices.Concat(parts...), QoS: qos}
	ticket, err := p.Handle("").Publish(p.t.Context(), &router.Publish{Messages: []*router.Message{m}})
	if qos > router.AtMostOnce {
		err = wal.Await(ticket, err)
	}
	p.must(err)
}

func (p *plant) send(topic string, parts ...[]byte) {
	p.t.Helper()
	p.post(router.AtMostOnce, topic, parts...)
	synctest.Wait()
}

func (p *plant) take() (got []router.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	got, p.got = p.got, nil
	return got
}

// want compares what has come since the last call, as in "n/temp 5", "n/temp 5 uncertain" or "n/temp bad", in the order of the Topics.
func (p *plant) want(want ...string) {
	p.t.Helper()
	messages := p.take()
	slices.SortStableFunc(messages, func(a, b router.Message) int { return strings.Compare(a.Topic, b.Topic) })
	var got []string
	for _, m := range messages {
		var r struct {
			Value   json.RawMessage
			Quality string
		}
		line := strings.TrimPrefix(m.Topic, "plant/g/")
		if json.Unmarshal(m.Payload, &r) == nil {
			line = strings.NewReplacer(" good", "", "null bad", "bad").Replace(fmt.Sprintf("%s %s %s", line, r.Value, r.Quality))
		}
		got = append(got, line)
	}
	if !slices.Equal(got, want) {
		p.t.Fatalf("got  %q\nwant %q", got, want)
	}
}

func (p *plant) wantLosses(want string) {
	p.t.Helper()
	if got := p.Losses(); got != want {
		p.t.Fatalf("the losses are %q; want %q", got, want)
	}
}

func (p *plant) wantDeadLetters(reasons ...string) {
	p.t.Helper()
	p.must(p.Storage().Store.Flush())
	dead := p.Stored(p.Stream("dead"))
	if len(dead) != len(reasons) {
		p.t.Fatalf("there are %d dead letters; want %q", len(dead), reasons)
	}
	for i, m := range dead {
		if h := m.Headers[0]; h.Name != queue.ReasonHeader || !strings.Contains(h.Value, reasons[i]) {
			p.t.Fatalf("dead letter %d has %v; want %q", i, h, reasons[i])
		}
	}
}

// retained gives nil if a Topic has no retained Message.
func (p *plant) retained(topic string) []byte {
	p.t.Helper()
	p.must(p.Storage().Store.Flush())
	m, err := retained.Retained(p.Gateway.Namespace).Get(p.t.Context(), topic)
	if p.must(err); m == nil {
		return nil
	}
	return m.Payload
}

func (p *plant) certificate(topic string) []byte {
	return p.retained(access.CertificatePrefix + "spBv1.0/g/" + topic)
}

// controlRecords counts the writes of facts.
func (p *plant) controlRecords() uint64 {
	p.must(p.Storage().Store.Flush())
	return p.Storage().Control.Entry().Log.Bounds().Next
}

package sparkplug

import (
	"context"
	"time"

	"github.com/sluice-mq/sluice/adapters/source"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/stream"
	retained "github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

const (
	// One node is asked for a rebirth at most so often, and all together at most so fast.
	rebirthEvery                    = 30 * time.Second
	rebirthsPerSecond, rebirthBurst = 10, 20
	// keptScratchBytes caps the buffers that are kept between readings.
	keptScratchBytes = 16 << 10
)

// An output is what publishing reuses.
type output struct {
	publish        router.Publish
	message        router.Message
	value, payload []byte
	// unit is the one being decoded, which must not be evicted.
	unit *unit
	// written is that of the last write, which covers the earlier ones.
	written wal.Ticket
}

func (o *output) wrote(t wal.Ticket) {
	if !t.Resolved() {
		o.written = t
	}
}

// publish waits for neither room nor the sync. The router counts what finds no room, and subscribers still get that.
func (d *Decoder) publish(m router.Message) error {
	p := &d.out.publish
	d.out.message = m
	p.Messages, p.Final, p.NoWait, p.Pace = append(p.Messages[:0], &d.out.message), true, true, pace.Patient
	ticket, err := d.handle.Publish(context.Background(), p)
	if m.QoS > router.AtMostOnce {
		d.out.wrote(ticket)
	}
	p.TakeServed()
	d.out.message = router.Message{}
	return err
}

func (d *Decoder) topicOf(u *unit, name string) string {
	if u.namerOf != d.options.To {
		u.namer, u.namerOf = d.options.To.namer(u.address), d.options.To
	}
	return u.namer.topicOf(name, d.namespace.Limits())
}

// publishReading makes a publish of each, so that one full Stream costs no other Stream its readings.
func (d *Decoder) publishReading(u *unit, name string, r source.Reading, isPresent bool) {
	out := &d.out
	out.payload = r.Append(out.payload[:0])
	err := d.publish(router.Message{
		Topic: d.topicOf(u, name), Payload: out.payload, ContentType: source.ContentType, Text: true,
		QoS: router.AtLeastOnce, Retain: d.options.Retain && isPresent,
	})
	d.readings.Add(1)
	d.notStored.Add(flag(err != nil, 1))
	if max(cap(out.value), cap(out.payload)) > keptScratchBytes {
		out.value, out.payload = nil, nil
	}
}

// publishBad does nothing for an entry that is not live.
func (d *Decoder) publishBad(u *unit, t *table, i int32, reason string, at time.Time) {
	if t.entries[i].live {
		t.setLive(i, false)
		d.publishReading(u, t.entries[i].name, source.Reading{Quality: source.Bad, Reason: reason, Time: at}, true)
	}
}

func (d *Decoder) clearRetained(u *unit) {
	for _, e := range u.table.entries {
		if e.datatype != typeTemplate {
			d.publishTo(d.retainedTable, &router.Message{Topic: d.topicOf(u, e.name), QoS: router.AtLeastOnce, Retain: true})
		}
	}
}

// publishCertificate retains a birth, or with none clears the last. No filter that starts with a wildcard matches its Topic.
func (d *Decoder) publishCertificate(a address, payload []byte) {
	_ = d.publish(router.Message{Topic: access.CertificatePrefix + a.birthTopic(), Payload: payload, QoS: router.AtLeastOnce, Retain: true})
}

func (d *Decoder) askRebirth(n *node) {
	now := time.Now()
	if !d.options.Rebirth || now.Before(n.rebirthAt) || !d.rebirths.AllowN(now, 1) {
		return
	}
	n.rebirthAt = now.Add(rebirthEvery)
	d.rebirthsSent.Add(1)
	_ = d.publish(router.Message{Topic: Prefix + n.address.group + "/NCMD/" + n.address.node, Payload: rebirthRequest(now.UnixMilli())})
}

// publishDeadLetter keeps the original, with the headers that a route gives its own.
func (d *Decoder) publishDeadLetter(it *item, reason string) {
	d.lastFailure = reason
	m := &router.Message{
		Topic: it.topic, Payload: it.payload, QoS: router.AtLeastOnce, Arrived: it.arrived, Account: it.account, Sender: it.sender,
		Headers: []router.Header{{Name: queue.ReasonHeader, Value: reason}, {Name: "sluice-dead-route", Value: "sparkplug"}, {Name: "sluice-dead-stage", Value: "decode"}},
	}
	if d.publishTo(d.deadStream, m) {
		d.dead.Add(1)
	}
}

// publishTo stores a Message in one Destination alone, or counts it as lost.
func (d *Decoder) publishTo(target finder, m *router.Message) (stored bool) {
	p := router.Publish{Own: true, AllOrNothing: true, Retried: true, NoWait: true, Pace: pace.Patient}
	to := d.namespace.Router()
	to.Forward(&p, router.Hop{Message: m, Target: &lateTarget{to, target}})
	ticket, err := to.Publish(context.Background(), &p)
	d.out.wrote(ticket)
	if err != nil {
		d.storage.Losses.Counter(d.place, loss.Lost, loss.CauseOf(err)).Add(1)
	}
	return err == nil
}

// A finder returns a Destination, or nil if that is not open.
type finder func() router.Destination

func (d *Decoder) deadStream() router.Destination {
	if s := stream.Kind.In(d.namespace).Get(d.options.DeadStream); s != nil {
		return s
	}
	return nil
}

func (d *Decoder) retainedTable() router.Destination {
	if t := retained.Retained(d.namespace); t != nil {
		return t
	}
	return nil
}

// A lateTarget finds its Destination within the publish, where no reload can close that.
type lateTarget struct {
	router *router.Router
	find   finder
}

func (t *lateTarget) Stage(p *router.Publish, m *router.Message, _ []*router.Binding) error {
	target := t.find()
	if target == nil {
		return wal.ErrClosed
	}
	t.router.Forward(p, router.Hop{Message: m, Target: target})
	return nil
}

func (*lateTarget) Deliver(*router.Message, []*router.Binding) {}

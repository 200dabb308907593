package mqtt

import (
	"errors"
	"strings"
	"sync"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/router/transaction"
	"github.com/sluice-mq/sluice/wal"
)

// receiveMaximum is what clients are told. At QoS 1 one that sends more is only
// made to wait, since common libraries pay it no heed.
const receiveMaximum = 1024

// An arrival is the room for one publish. It is borrowed, so that publishing
// allocates nothing and an idle client holds neither it nor a deep stack.
type arrival struct {
	packet  packets.Packet
	publish router.Publish
	message router.Message
	// topic is the room for one under a mount point.
	topic []byte
}

var arrivals = sync.Pool{New: func() any {
	a := new(arrival)
	a.publish.Messages = []*router.Message{&a.message}
	return a
}}

func (a *arrival) release() {
	a.packet = packets.Packet{}
	a.message = router.Message{}
	a.publish.After, a.publish.Sequence, a.publish.Resend, a.publish.Sender = wal.Ticket{}, nil, nil, nil
	a.publish.Retained = nil
	a.publish.TakeServed()
	arrivals.Put(a)
}

func (c *conn) onPublish(h packets.FixedHeader, body []byte) error {
	a := arrivals.Get().(*arrival)
	a.publish.Sender = c.socket.Sender()
	r, err := c.route(h, body, a)
	a.release()
	if err != nil || h.Qos == 0 || r.kind == 0 {
		return err
	}
	if c.version < v5 && r.ticket != (wal.Ticket{}) {
		c.lastTicket = r.ticket
	}
	return c.reply(r)
}

// route publishes, and returns the reply or else why the connection must end. A reply with no kind is withheld.
func (c *conn) route(h packets.FixedHeader, body []byte, a *arrival) (r reply, err error) {
	pk, m := &a.packet, &a.message
	if err := decodePublish(c.version, h, body, pk); err != nil {
		c.tenant.invalid.Add(1)
		return r, err
	}
	c.socket.Counts.Received.Add(1)
	if pk.Properties.TopicAliasFlag {
		if err := c.resolveAlias(pk); err != nil {
			c.countBadAlias(err, h.Qos)
			return r, err
		}
	}
	// A literal would be built on the stack. If a publish needs more than 4 KiB there, every client's stack doubles.
	m.Topic, m.Payload, m.QoS, m.Retain, m.Sender = pk.TopicName, pk.Payload, router.QoS(h.Qos), h.Retain, c.id
	mqttwire.SetProperties(m, &pk.Properties)
	if seconds := pk.Properties.MessageExpiryInterval; seconds > 0 {
		m.Expires = c.now() + int64(seconds)*1e6
	}
	r = reply{kind: packets.Puback, id: pk.PacketID, bytes: int32(len(body))}
	if m.QoS == router.ExactlyOnce {
		r.kind = packets.Pubrec
	}
	if c.rules.Load() != &noRules {
		if err = c.applyRules(a); err != nil {
			err = c.refusePublish(err, h.Qos, pk.TopicName, &r)
			return r, err
		}
	}
	if m.Retain && c.screenRetained(a, &r) {
		return r, nil
	}
	a.publish.AllOrNothing = c.version == v5 && m.QoS == router.ExactlyOnce // it is told no, and must not be delivered twice
	cannotRefuse := c.version < v5 && m.QoS > router.AtMostOnce
	if cannotRefuse {
		c.identifyPublish(a, body, h.Dup, &r)
	}
	if m.QoS == router.ExactlyOnce {
		r.ticket, err = c.publishOnce(a)
	} else {
		r.ticket, err = c.publish(a)
	}
	if cannotRefuse {
		r.noteServed(a)
	}
	if err != nil {
		err = c.refusePublish(err, h.Qos, pk.TopicName, &r)
	}
	return r, err
}

// refusePublish puts the error in the reply, or returns it if it ends the connection.
func (c *conn) refusePublish(err error, qos byte, name string, r *reply) error {
	c.socket.Counts.Refused.Add(1)
	why, cannotRefuse := explain(err), c.version < v5 && qos > 0
	if cannotRefuse && c.isForbidden(name, err) {
		return c.answerForbidden(err, r)
	}
	var tries uint8
	if cannotRefuse && (r.detail != nil || router.IsShortage(err)) {
		tries = c.expectResend(r, false)
	}
	switch {
	case c.ctx.Err() != nil, why.code == codeReceiveMaximum, why.code == codeBadQoS, why.code == codeNoRetain:
		return err
	case cannotRefuse && router.IsShortage(err):
		r.kind = 0
		c.mu.Lock()
		defer c.mu.Unlock()
		c.withhold(tries)
		return nil
	case name == "":
		return refusal(codeProtocol, "a PUBLISH has neither a topic nor a Topic Alias")
	case errors.Is(err, topic.ErrInvalid) && (qos == 0 || topic.Check(name) != nil), cannotRefuse:
		return err
	case why.code == codeBadFilter: // which no PUBACK may have
		why.code = codeBadTopic
	}
	r.ticket, r.code, r.detail = wal.Ticket{}, why.code, &detail{reason: why.text}
	if decided, ok := errors.AsType[*transaction.StateError](err); ok {
		r.detail.properties = mqttwire.AppendUser(nil, outcomeProperty, decided.State.String())
	}
	return nil
}

func (c *conn) resolveAlias(pk *packets.Packet) error {
	alias := pk.Properties.TopicAlias
	switch {
	case alias == 0 || alias > maxAliases:
		return refusal(codeBadAlias, "Topic Alias %d is out of range; use 1 to %d", alias, maxAliases)
	case pk.TopicName == "":
		if pk.TopicName = c.inAliases[alias]; pk.TopicName == "" {
			return refusal(codeProtocol, "Topic Alias %d has not been given a topic on this connection", alias)
		}
	case c.inAliases[alias] != pk.TopicName:
		if err := c.tenant.namespace.Limits().Check(pk.TopicName); err != nil {
			return err
		}
		return c.keepAlias(alias, pk.TopicName)
	}
	return nil
}

func (c *conn) publish(a *arrival) (wal.Ticket, error) {
	if !strings.HasPrefix(a.message.Topic, "$") {
		return c.handle.Publish(c.ctx, &a.publish)
	}
	if run, rest := commandOf(a.message.Topic); run != nil {
		return run(c, a, rest)
	}
	return queue.PublishChecked(c.ctx, c.handle, &a.publish)
}

func (c *conn) publishOnce(a *arrival) (wal.Ticket, error) {
	id, p := a.packet.PacketID, &a.publish
	if repeat, err := c.session.Repeats(c.ctx, id, a.packet.TopicName, a.packet.Payload); repeat || err != nil {
		return wal.Ticket{}, err
	}
	if c.version == v5 && c.session.Receipts() >= receiveMaximum {
		return wal.Ticket{}, refusal(codeReceiveMaximum, "more than %d publishes at QoS 2 await their PUBREL", receiveMaximum)
	}
	return c.session.PublishOnce(id, a.packet.FixedHeader.Dup, p, func() (wal.Ticket, error) { return c.publish(a) })
}

// onPubrel reports success for an unknown id too, as Mosquitto does: it follows a lost PUBCOMP, and the Message is stored.
func (c *conn) onPubrel(id uint16) error {
	ticket, err := c.session.ReleaseReceipt(c.ctx, id, c.socket.Sender())
	if errors.Is(err, wal.ErrFailed) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.withholdForDisk(0)
		return nil
	} else if err != nil {
		return err
	}
	return c.reply(reply{kind: packets.Pubcomp, id: id, ticket: ticket})
}

func (c *conn) now() int64 { return c.tenant.namespace.Storage().Clock.Now() }

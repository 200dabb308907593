package amqp

import (
	"errors"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/wal"
)

// smallBytes is how much arriving content a connection may hold without asking the Server.
const smallBytes = 16 << 10

// An arrival is a publish whose content is not yet complete.
type arrival struct {
	next          byte // the kind of frame, or 0 between publishes
	exchange, key string
	mandatory     bool
	size          int
	properties    []byte
	body          []byte
	// reserved bytes are of the pool, or else of the connection's smallBytes.
	reserved int
	pool     *budget.Pool
}

func (ch *channel) onPublish(d *decoder) error {
	a := &ch.arrival
	_, a.exchange, a.key = d.short(), d.shortstr(), d.shortstr()
	a.mandatory = d.bit()
	immediate := d.bit()
	a.next = frameHeader
	x, err := ch.conn.vhost.find(a.exchange)
	switch {
	case d.bad:
		return d.err()
	case immediate:
		return refusal(codeNotImplemented, "the immediate flag is not supported; set an expiration")
	case x.Internal:
		return refusal(codeAccess, "exchange %q is internal", a.exchange)
	}
	return err
}

func (ch *channel) onContentHeader(d *decoder) error {
	a, limit := &ch.arrival, ch.conn.server.options.MaxMessageBytes
	switch class, _, size := d.short(), d.short(), d.longlong(); {
	case d.bad || class != classBasic:
		return fatal(codeFrame, "a content header is malformed")
	case size > uint64(limit):
		return refusal(codePrecondition, "a message has %d bytes, and the most is %d; send less, or raise amqp.max_message_size", size, limit)
	default:
		a.next, a.size = frameBody, int(size)
	}
	if err := ch.reserve(a.size + len(d.rest)); err != nil {
		return err
	}
	a.properties = append(a.properties, d.rest...)
	if a.size == 0 {
		return ch.onBody(nil)
	}
	return nil
}

// reserve finds room for content. A connection that holds some of the Server's
// cannot wait for more, since only its own reading would free that.
func (ch *channel) reserve(n int) error {
	c, a, s := ch.conn, &ch.arrival, ch.conn.server
	switch {
	case c.smallBytes+n <= smallBytes:
		c.smallBytes, a.reserved = c.smallBytes+n, n
		return nil
	case c.large == 0:
		if err := c.socket.Take(c.ctx, s.arriving, int64(n)); err != nil {
			if errors.Is(err, budget.ErrNoMemory) {
				c.vhost.noMemory.Add(1)
			}
			return err
		}
		a.pool, c.due = s.arriving, time.Now().Add(stallTime)
	case s.arriving.Try(int64(n)):
		a.pool = s.arriving
	case s.spare.Try(int64(n)):
		a.pool = s.spare
	default:
		return refusal(codeResource, "too many large messages are arriving at once; send them on fewer channels")
	}
	c.large, a.reserved = c.large+1, n
	return nil
}

func (ch *channel) endArrival() {
	c, a := ch.conn, &ch.arrival
	if a.pool == nil {
		c.smallBytes -= a.reserved
	} else {
		a.pool.Give(int64(a.reserved))
		c.large, c.due = c.large-1, time.Now().Add(stallTime)
		if c.large == 0 {
			c.due = time.Time{}
		}
	}
	if cap(a.properties) > maxShortstr {
		a.properties = nil
	}
	*a = arrival{properties: a.properties[:0]}
}

func (ch *channel) onBody(part []byte) error {
	a := &ch.arrival
	switch missing := a.size - len(a.body); {
	case len(part) > missing:
		return fatal(codeFrame, "a body is longer than its content header says")
	case len(part) == a.size:
		a.body = part
	default:
		if a.body == nil {
			a.body = make([]byte, 0, a.size)
		}
		a.body = append(a.body, part...)
		if len(part) < missing {
			return nil
		}
	}
	defer ch.endArrival()
	return ch.publish(a)
}

// compose sets the connection's Message and Publish from a complete arrival.
func (ch *channel) compose(a *arrival) (err error) {
	c, d := ch.conn, decoder{rest: a.properties}
	m, p, defaultKey := &c.message, d.properties(), ""
	switch user := p[propUserID]; {
	case d.bad:
		return d.err()
	case len(user) > 0 && string(user) != c.user:
		return refusal(codePrecondition, "the user-id %q is not the name that this connection logged in with", user)
	case string(p[propReplyTo]) != directReplyTo:
	case ch.replies == "":
		return refusal(codePrecondition, "consume %s on this channel before naming it as reply-to", directReplyTo)
	default:
		p[propReplyTo] = []byte(ch.replies)
	}
	// Even without confirms it asks for a sync, since consumers see only what is on flash.
	*m = router.Message{Payload: a.body, QoS: router.AtLeastOnce, Sender: c.id}
	if a.exchange != "" {
		m.Topic = topicOf(a.exchange, a.key)
	} else {
		defaultKey = a.key
		m.Topic, c.publish.Target = c.queues.Address(queueName(a.key))
		if c.publish.Target == nil && strings.Contains(a.key, "/") {
			m.Topic = a.key // a reply to a client of another protocol
		}
	}
	return setProperties(m, p, defaultKey, c.now())
}

func (ch *channel) publish(a *arrival) error {
	c := ch.conn
	c.socket.Counts.Received.Add(1)
	defer func() { c.message, c.publish.Target = router.Message{}, nil }()
	if err := ch.compose(a); err != nil {
		return err
	}
	var ticket wal.Ticket
	var err error
	reached := false
	// The caller of an RPC may have gone, which is no fault of the one that answers.
	c.publish.After, c.publish.Sender = ch.last, c.socket.Sender()
	if a.exchange != "" || c.publish.Target != nil || c.message.Topic == a.key {
		ticket, err = c.handle.Publish(c.ctx, &c.publish)
		reached = c.publish.Reached()
	}
	switch {
	case err == nil && ticket != (wal.Ticket{}):
		c.last = ticket
		if !ch.confirming {
			ch.last = ticket
		}
	case err == nil && !reached:
		err = ch.unroutable(a)
	case ch.confirming && (errors.Is(err, wal.ErrFull) || errors.Is(err, wal.ErrFailed) || errors.Is(err, wal.ErrClosed)):
		c.socket.Counts.Refused.Add(1)
		ch.published++
		return c.addConfirm(confirm{channel: ch.id, last: ch.published, refused: true})
	}
	if err != nil || !ch.confirming {
		return err
	}
	ch.published++
	return c.addConfirm(confirm{channel: ch.id, last: ch.published, ticket: ticket})
}

func (ch *channel) unroutable(a *arrival) error {
	c := ch.conn
	c.vhost.unroutable.Add(1)
	if !a.mandatory {
		return nil
	}
	if err := c.awaitRoom(); err != nil {
		return err
	}
	return c.untilRoom(func() error {
		if c.makeRoom(len(a.body)) {
			c.putContent(ch.id, begin(basicReturn).short(codeNoRoute.number).shortstr(codeNoRoute.name).shortstr(a.exchange).shortstr(a.key), a.properties, a.body)
		}
		return nil
	})
}

package amqp

import (
	"cmp"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

type channel struct {
	conn *conn
	id   uint16

	// The reader's own.
	closing    bool // and waiting for close-ok
	confirming bool
	published  uint64
	// last is the Ticket of the last publish. With no confirms to tell of a
	// failure, nothing that was sent after one may be stored.
	last     wal.Ticket
	arrival  arrival
	declared string // the last queue, for which an empty name stands
	// replies is the queue behind directReplyTo, while that is consumed.
	replies  string
	prefetch int // for each new consumer

	// Guarded by conn.mu.
	sharedPrefetch int
	paused         bool
	delivered      uint64
	unacked        []unacked // by tag
	consumers      map[string]*consumer
	getters        map[string]*consumer // by Queue
}

func (c *conn) openChannel(id uint16) error {
	switch {
	case c.channels[id] != nil:
		return fatal(codeChannel, "channel %d is open already", id)
	case id > c.maxChannel || len(c.channels) >= c.server.options.MaxChannels:
		return fatal(codeNotAllowed, "channel %d is past channel-max; close some, or raise amqp.max_channels", id)
	}
	if err := c.socket.Reserve(budget.Addition("channel"), channelBytes); err != nil {
		return c.refuseChannel(id, err)
	}
	c.channels[id] = &channel{conn: c, id: id, consumers: map[string]*consumer{}, getters: map[string]*consumer{}}
	c.send(id, begin(channelOpen.ok()).longstr(nil))
	return nil
}

// refuseChannel closes it in answer to channel.open, so that the connection's other channels go on.
func (c *conn) refuseChannel(id uint16, cause error) error {
	c.socket.Complain("refused an AMQP channel", cause)
	c.send(id, explain(cause).closing(channelClose, channelOpen))
	return nil
}

func (ch *channel) onFrame(f frame, d *decoder) error {
	c := ch.conn
	switch {
	case c.method == channelClose || c.method == channelClose.ok() && ch.closing:
		c.awaitSync()
		if err := ch.stored(); err != nil {
			return err
		}
		ch.release()
		delete(c.channels, ch.id)
		c.socket.Release(channelBytes)
		if c.method == channelClose {
			c.send(ch.id, begin(channelClose.ok()))
		}
		return nil
	case ch.closing:
		return nil
	case f.kind != cmp.Or(ch.arrival.next, frameMethod):
		return fatal(codeUnexpected, "a publish is a method, a content header and then its body, with nothing between")
	case f.kind == frameHeader:
		return ch.onContentHeader(d)
	case f.kind == frameBody:
		return ch.onBody(f.payload)
	}
	return ch.onMethod(c.method, d)
}

func (ch *channel) onMethod(m method, d *decoder) error {
	switch m {
	case basicPublish:
		return ch.onPublish(d)
	case basicAck, basicNack, basicReject:
		return ch.onSettle(m, d)
	case basicQos:
		return ch.onQos(d)
	case basicConsume:
		return ch.onConsume(d)
	case basicCancel:
		return ch.onCancel(d)
	case basicCancel.ok():
		return nil
	case basicGet:
		return ch.onGet(d)
	case basicRecover, basicRecoverAsync:
		return ch.onRecover(m)
	case channelFlow:
		return ch.onFlow(d)
	case queueDeclare:
		return ch.onQueueDeclare(d)
	case queueBind, queueUnbind:
		return ch.onBinding(m, d)
	case queuePurge:
		return ch.onPurge(d)
	case queueDelete:
		return ch.onQueueDelete(d)
	case exchangeDeclare:
		return ch.onExchangeDeclare(d)
	case exchangeDelete:
		return ch.onExchangeDelete(d)
	case confirmSelect:
		noWait := d.bit()
		ch.confirming = true
		return ch.reply(cmp.Or(d.err(), ch.stored()), noWait, begin(confirmSelect.ok()))
	case txSelect, txCommit, txRollback:
		return refusal(codeNotImplemented, "there are no transactions; use publisher confirms")
	case exchangeBind, exchangeUnbind:
		return refusal(codeNotImplemented, "an exchange cannot be bound to another; bind the queue to both")
	}
	return fatal(codeCommand, "method %d of class %d is not one that a client sends now", uint16(m), m>>16)
}

// stored waits for what was published without confirms, whose sender takes a clean close for one.
func (ch *channel) stored() error {
	ch.conn.hurry(ch.last, pace.Requests)
	err := ch.last.Wait()
	ch.last = wal.Ticket{}
	if err != nil && !ch.closing {
		return fatal(codeInternal, "a message on channel %d was not stored: %v", ch.id, err)
	}
	return nil
}

// reply sends a method's answer, unless it failed or asked for none.
func (ch *channel) reply(err error, noWait bool, e encoder) error {
	if err == nil && !noWait {
		ch.conn.send(ch.id, e)
	}
	return err
}

// fail closes the channel, after the confirms of what came before.
func (ch *channel) fail(why *replyError) {
	c := ch.conn
	if c.method == basicPublish {
		c.socket.Counts.Refused.Add(1)
	}
	if why.code != codeNotFound || c.method == basicPublish { // which is how a client asks whether something exists
		c.socket.Complain("closed an AMQP channel", why)
	}
	c.awaitSync()
	ch.release()
	ch.closing = true
	c.send(ch.id, why.closing(channelClose, c.method))
}

// release ends the consumers, which gives back what they have not acked.
func (ch *channel) release() {
	c := ch.conn
	ch.endArrival()
	var left []string
	c.mu.Lock()
	for _, k := range ch.consumers {
		left = append(left, k.queue)
		k.leave()
	}
	for _, u := range ch.unacked {
		u.consumer.close()
	}
	ch.unacked = nil
	c.mu.Unlock()
	for _, name := range left {
		if c.server.Context().Err() == nil { // a stop is not the consumer's doing
			c.afterDelete(c.queues.Left(name))
		}
	}
}

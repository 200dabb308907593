package amqp

import (
	"cmp"
	"crypto/rand"
	"errors"
	"slices"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/queue"
)

// directReplyTo is RabbitMQ's name for a channel's own queue of replies.
const directReplyTo = "amq.rabbitmq.reply-to"

func (ch *channel) onQos(d *decoder) error {
	size, count, shared := d.long(), int(d.short()), d.bit()
	switch {
	case size != 0:
		return refusal(codeNotImplemented, "a prefetch size is not supported; give a count")
	case shared:
		ch.adjust(func() { ch.sharedPrefetch = count })
	default:
		ch.prefetch = count
	}
	return ch.reply(d.err(), false, begin(basicQos.ok()))
}

func (ch *channel) onFlow(d *decoder) error {
	active := d.bit()
	ch.adjust(func() {
		ch.paused = !active
		ch.conn.put(ch.id, begin(channelFlow.ok()).bit(active))
	})
	return d.err()
}

// adjust makes a change that bears on all the channel's consumers.
func (ch *channel) adjust(change func()) {
	ch.conn.mu.Lock()
	defer ch.conn.mu.Unlock()
	change()
	for _, k := range ch.consumers {
		k.wake()
	}
	ch.conn.wake.Send()
}

func (ch *channel) onConsume(d *decoder) (err error) {
	_, name, tag := d.short(), d.shortstr(), d.shortstr()
	_, noAck, exclusive, noWait := d.bit(), d.bit(), d.bit(), d.bit() // the first is no-local
	for f := range d.table().members {
		if f.name == "x-priority" || f.name == "x-stream-offset" {
			return refusal(codeNotImplemented, "the argument %s is not supported", f.name)
		}
	}
	c := ch.conn
	k := &consumer{channel: ch, tag: cmp.Or(tag, "amq.ctag-"+rand.Text()), limit: min(cmp.Or(ch.prefetch, maxUnacked), maxUnacked)}
	switch {
	case d.bad:
		return d.err()
	case name != directReplyTo:
		k.queue, err = ch.resolve(d, name)
	case ch.replies != "" || !noAck:
		return refusal(codePrecondition, "a channel consumes %s once, and with no-ack", directReplyTo)
	default:
		k.queue, err = c.queues.DeclarePrivate(c.ctx, privatePrefix, queue.Declaration{Exclusive: true, Terms: queue.Terms{AutoDelete: true}})
		ch.replies = k.queue
	}
	if err != nil {
		return err
	}
	if noAck {
		k.limit = 0
	}
	if exclusive {
		k.role = queue.Exclusive
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if ch.consumers[k.tag] != nil {
		return fatal(codeNotAllowed, "the consumer tag %q is in use on this channel", k.tag)
	}
	if err := k.open(); err != nil {
		return err
	}
	if !noWait {
		c.put(ch.id, begin(basicConsume.ok()).shortstr(k.tag))
	}
	return nil
}

func (ch *channel) onCancel(d *decoder) error {
	c := ch.conn
	tag, noWait := d.shortstr(), d.bit()
	if d.bad {
		return d.err()
	}
	c.mu.Lock()
	k := ch.consumers[tag]
	if k != nil {
		k.leave()
	}
	c.mu.Unlock()
	if k != nil {
		if k.queue == ch.replies {
			ch.replies = ""
		}
		c.afterDelete(c.queues.Left(k.queue))
	}
	return ch.reply(nil, noWait, begin(basicCancel.ok()).shortstr(tag))
}

func (ch *channel) onGet(d *decoder) error {
	_, name, noAck := d.short(), d.shortstr(), d.bit()
	name, err := ch.resolve(d, name)
	if err != nil {
		return err
	}
	c := ch.conn
	c.awaitSync() // so that it finds what this client has published
	return c.untilRoom(func() error { return ch.get(name, noAck) })
}

// get queues the answer to basic.get, unless the connection is crowded. The caller holds conn.mu.
func (ch *channel) get(name string, noAck bool) error {
	c := ch.conn
	delivery := deliveries.Get().(*feed.Delivery)
	defer recycle(delivery)
	k, ok, err := ch.fetch(name, delivery)
	if err != nil {
		return err
	}
	defer k.closeIfIdle()
	if !ok {
		if !c.crowded {
			c.put(ch.id, begin(basicGetEmpty).shortstr(""))
		}
		return nil
	}
	if noAck {
		_ = k.feed.Settle(delivery.Receipt, feed.Ack) // if it fails, the Message comes again
	}
	stats, _ := c.queues.Inspect(name) // the count is only a hint
	k.put(begin(basicGet.ok()), delivery, !noAck, make(encoder, 0, 4).count(stats.Messages-stats.InFlight))
	return nil
}

// fetch uses the channel's getter for a Queue, which lasts while it has something unacked.
func (ch *channel) fetch(name string, d *feed.Delivery) (k *consumer, ok bool, err error) {
	if k = ch.getters[name]; k != nil {
		if k.unacked >= maxUnacked {
			return k, false, nil
		}
		if ok, err = k.feed.Fetch(d); !errors.Is(err, feed.ErrEnded) {
			return k, ok, err
		}
		delete(ch.getters, name)
	}
	k = &consumer{channel: ch, queue: name, role: queue.Poller, limit: maxUnacked}
	if err := k.open(); err != nil {
		return nil, false, err
	}
	if ok, err = k.feed.Fetch(d); err != nil {
		k.close()
	}
	return k, ok, err
}

func (ch *channel) onSettle(m method, d *decoder) error {
	tag, outcome, many := d.longlong(), feed.Ack, false
	if m != basicReject {
		many = d.bit()
	}
	requeue := d.bit()
	switch {
	case d.bad:
		return d.err()
	case m != basicAck && requeue:
		outcome = feed.Nack
	case m != basicAck:
		outcome = feed.Reject
	}
	ch.conn.mu.Lock()
	defer ch.conn.mu.Unlock()
	switch i, found := slices.BinarySearchFunc(ch.unacked, tag, func(u unacked, tag uint64) int { return cmp.Compare(u.tag, tag) }); {
	case many && tag == 0:
		ch.settle(0, len(ch.unacked), outcome)
	case !found:
		return refusal(codePrecondition, "unknown delivery tag %d", tag)
	case many:
		ch.settle(0, i+1, outcome)
	default:
		ch.settle(i, i+1, outcome)
	}
	return nil
}

// onRecover requeues even if asked for the same consumer, as any may get a redelivery.
func (ch *channel) onRecover(m method) error {
	ch.adjust(func() {
		ch.settle(0, len(ch.unacked), feed.Nack)
		if m == basicRecover {
			ch.conn.put(ch.id, begin(basicRecover.ok()))
		}
	})
	return nil
}

// settle ends a run of the unacked deliveries. The caller holds conn.mu.
func (ch *channel) settle(from, to int, outcome feed.Outcome) {
	for _, u := range ch.unacked[from:to] {
		k := u.consumer
		_ = k.feed.Settle(u.receipt, outcome) // a Receipt that has run out is no fault of the client's
		k.unacked--
		k.wake()
		k.closeIfIdle()
	}
	if ch.unacked = slices.Delete(ch.unacked, from, to); len(ch.unacked) == 0 && cap(ch.unacked) > 64 {
		ch.unacked = nil
	}
	if ch.sharedPrefetch > 0 {
		for _, k := range ch.consumers {
			k.wake()
		}
	}
}

package amqp

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/queue"
)

// Every function in this file needs the conn's mu, except for wake.

const (
	// maxUnacked is the prefetch of a consumer that sets none, and the most of one that does.
	maxUnacked = 10000
	// turnLength is how many Messages one consumer gets before the next has its turn.
	turnLength = 16
)

// A consumer is an open Feed. One that was cancelled, or that serves basic.get,
// is a Visitor, and lasts until its deliveries are settled.
type consumer struct {
	channel    *channel
	tag, queue string
	role       queue.Role
	feed       *queue.Consumer
	// limit caps unacked, and is 0 if deliveries need no ack.
	limit, unacked int
	due            atomic.Bool
	paused, closed bool
	// resumed says that it follows a Queue that a reload has replaced.
	resumed bool
}

type unacked struct {
	tag      uint64
	consumer *consumer
	receipt  feed.Receipt
}

var deliveries = sync.Pool{New: func() any { return new(feed.Delivery) }}

func recycle(d *feed.Delivery) {
	if len(d.Message.Payload) <= batchBytes {
		deliveries.Put(d)
	}
}

// makeRoom counts a large Message in the Server's leaving, unless too many have yet to leave.
func (c *conn) makeRoom(bytes int) bool {
	for leaving := &c.server.leaving; bytes > batchBytes; {
		switch now := leaving.Load(); {
		case now >= largeBytes, now > 0 && c.server.Memory().Short(budget.Output):
			c.crowded = true
			return false
		case leaving.CompareAndSwap(now, now+int64(bytes)):
			c.charged += int64(bytes)
			c.server.Memory().Charge(budget.Output, int64(bytes))
			return true
		}
	}
	return true
}

func (k *consumer) wake() {
	if !k.due.Swap(true) {
		k.channel.conn.wake.Send()
	}
}

func (k *consumer) open() (err error) {
	ch, c := k.channel, k.channel.conn
	if c.feeds >= c.server.options.MaxConsumers {
		return refusal(codeResource, "the connection has %d consumers already; cancel some, or raise amqp.max_consumers", c.feeds)
	}
	if k.role == queue.Poller || k.resumed { // its client was served until now
		c.socket.Charge(consumerBytes)
	} else if err := c.socket.Reserve(budget.Addition("consumer"), consumerBytes); err != nil {
		return err
	}
	if k.feed, err = c.queues.Consume(k.queue, feed.Options{Wake: k.wake, Prefetch: k.limit, Room: c.makeRoom}, k.role); err != nil {
		c.socket.Release(consumerBytes)
		return err
	}
	c.feeds++
	if k.role == queue.Poller {
		ch.getters[k.queue] = k
	} else {
		ch.consumers[k.tag], c.consumers = k, append(c.consumers, k)
		k.wake()
	}
	return nil
}

// leave ends the deliveries. Those that were made can still be settled.
func (k *consumer) leave() {
	c := k.channel.conn
	delete(k.channel.consumers, k.tag)
	c.consumers = slices.DeleteFunc(c.consumers, func(other *consumer) bool { return other == k })
	k.role = queue.Poller
	k.feed.Leave()
	k.closeIfIdle()
}

func (k *consumer) closeIfIdle() {
	if k.role == queue.Poller && k.unacked == 0 {
		k.close()
	}
}

func (k *consumer) close() {
	if k.closed {
		return
	}
	k.closed = true
	k.feed.Close()
	k.channel.conn.feeds--
	k.channel.conn.socket.Release(consumerBytes)
	if k.channel.getters[k.queue] == k {
		delete(k.channel.getters, k.queue)
	}
}

// deliver queues a batch of what the consumers have. One that gets something goes to
// the back. It reports whether one must wait for other connections' large messages to leave.
func (c *conn) deliver() (crowded bool) {
	for i, n := 0, len(c.consumers); n > 0 && len(c.out) < batchBytes && c.ctx.Err() == nil; n-- {
		k := c.consumers[i]
		if !k.due.Load() {
			i++
			continue
		}
		c.crowded = false
		before := k.channel.delivered
		if err := k.deliver(); err != nil {
			k.lost(err) // which takes it off the list
			continue
		}
		if c.crowded {
			k.due.Store(true)
			crowded = true
		}
		if k.channel.delivered == before {
			i++
		} else {
			c.consumers = append(slices.Delete(c.consumers, i, i+1), k)
		}
	}
	return crowded
}

func (k *consumer) deliver() error {
	ch, d := k.channel, deliveries.Get().(*feed.Delivery)
	defer recycle(d)
	for range turnLength {
		// The Feed's own count falls when an ack is overdue, but the client still has that Message.
		full := k.limit > 0 && (k.unacked >= k.limit || ch.sharedPrefetch > 0 && len(ch.unacked) >= ch.sharedPrefetch)
		if pause := full || ch.paused; pause != k.paused {
			k.paused = pause
			k.feed.Pause(pause)
		}
		k.due.Store(false)
		if ok, err := k.feed.Next(d); !ok {
			return err
		}
		k.due.Store(true)
		k.put(begin(basicDeliver).shortstr(k.tag), d, k.limit > 0, nil)
		if len(ch.conn.out) >= batchBytes {
			break
		}
	}
	return nil
}

// put adds the fields that basic.deliver and basic.get-ok share, and then the last ones. It queues the method with its content.
func (k *consumer) put(e encoder, d *feed.Delivery, needsAck bool, last encoder) {
	ch, c := k.channel, k.channel.conn
	ch.delivered++
	if needsAck {
		ch.unacked = append(ch.unacked, unacked{ch.delivered, k, d.Receipt})
		k.unacked++
	}
	m := envelopeOf(&d.Message, c.now())
	e = append(e.longlong(ch.delivered).bit(d.Attempt > 1).shortstr(m.exchange).shortstr(m.key), last...)
	c.putContent(ch.id, e, m.encode(c.frameBytes-frameOverhead-contentHeaderBytes), d.Message.Payload)
	c.socket.Counts.Sent.Add(1)
}

// lost follows a Queue that a reload has replaced, or else tells the client that its consumer has ended.
func (k *consumer) lost(cause error) {
	ch, c := k.channel, k.channel.conn
	next := &consumer{channel: ch, tag: k.tag, queue: k.queue, role: k.role, limit: k.limit, resumed: true}
	k.leave()
	k.close()
	if errors.Is(cause, feed.ErrEnded) && !errors.Is(cause, feed.ErrNotFound) {
		if cause = next.open(); cause == nil {
			return
		}
	}
	if !errors.Is(cause, feed.ErrNotFound) {
		c.socket.Complain("cancelled an AMQP consumer", cause, "queue", k.queue)
	}
	if c.hearsOfCancel {
		c.put(ch.id, begin(basicCancel).shortstr(k.tag).bit(true))
	} else {
		c.end(fatal(codeForced, "a consumer has ended: %v", cause))
	}
}

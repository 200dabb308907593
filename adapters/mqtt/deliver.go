package mqtt

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/router/topic"
)

const (
	// A Message larger than bulkBytes is not copied for each subscriber.
	bulkBytes = 8 << 10
	// lagBytes is how much may wait in memory for a subscriber before the rest, at
	// QoS 1 and 2, waits on disk.
	lagBytes = 256 << 10
	// fairBytes takes its place when memory is short.
	fairBytes = 16 << 10
	// queuedBytes is about what each subscriber pays for a SharedCopy that it shares.
	queuedBytes = 64

	maxAliasedBytes = 256
	// memoryRetry is how soon a writer that found no memory for a large Message tries again.
	memoryRetry = 20 * time.Millisecond
)

// outbound is the state of deliveries. It is guarded by conn.mu.
type outbound struct {
	// waiting is the live Messages that could not be put out at once.
	waiting      fifo[queuedMessage]
	waitingBytes int64
	// waitingAboveQoS0 counts those of them at QoS 1 and 2.
	waitingAboveQoS0 int
	// holds counts the reasons to deliver nothing yet: a CONNACK or SUBACK that must go first.
	holds int
	// storedDue says that the Session may have something to read.
	storedDue bool
	// feedsFirst alternates, so that neither Feeds nor the Session take the whole window.
	feedsFirst bool
	retrying   bool
	// newRights says that the Policy has changed since the writer last looked.
	newRights bool
	// verbatimTopics says that one of the client's filters has what would be escaped, so it takes that.
	verbatimTopics bool
	aliases        map[string]uint16
	inflightWindow
}

type queuedMessage struct {
	*subscription.SharedCopy
	grant subscription.Grant
}

// An outgoing is one PUBLISH to be put out.
type outgoing struct {
	message *router.Message
	grant   *subscription.Grant
	id      uint16
	again   bool
	// shared, if there is one, holds the Message, and the caller has a hold on it to give away.
	shared *subscription.SharedCopy
	// extra is properties to add.
	extra []byte
	// fromQueue says that a Queue takes the Message back if it is not sent.
	fromQueue bool
}

// ready reports whether a Message could be put out now. The caller holds mu.
func (c *conn) ready(a router.QoS) bool {
	return !c.ended && !c.broken && c.holds == 0 && !c.full() && (a == router.AtMostOnce || c.room() > 0)
}

// Deliver implements [session.Client].
func (c *conn) Deliver(d *subscription.Delivery) {
	size := subscription.Size(d.Message)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.ended || c.broken:
	case size <= bulkBytes && len(d.Message.Payload) <= c.copyLimit() && c.waiting.len() == 0 && c.scans.len() == 0 && c.ready(d.QoS):
		c.putLive(&outgoing{message: d.Message, grant: &d.Grant})
		c.wakeWriter()
	default:
		c.queueLive(d, size)
	}
}

// queueLive keeps a Message for later, or drops it. As memory runs short, those who
// have the most waiting are the first to go without.
func (c *conn) queueLive(d *subscription.Delivery, size int64) {
	limit, cause := c.server.options.MaxPendingBytes, loss.SlowSubscriber
	if d.QoS > router.AtMostOnce {
		cause = loss.NoMemory
		limit *= 2 // it was not lagging a moment ago, or the disk is in trouble
	}
	limit -= c.waitingBytes
	p := d.SharedCopy(&c.server.pending, limit)
	if p == nil || !c.server.pending.Charge(queuedBytes, max(limit, p.Bytes+queuedBytes)+size) {
		if p != nil {
			p.Release()
		}
		c.drop(cause, 1)
		return
	}
	grant := d.Grant
	grant.IDs = append([]uint32(nil), grant.IDs...)
	c.waiting.push(queuedMessage{p, grant})
	if grant.QoS > router.AtMostOnce {
		c.waitingAboveQoS0++
	}
	c.waitingBytes += p.Bytes
	if c.waiting.len() == 1 {
		c.wakeWriter()
	}
}

// dequeueLive takes the first of those that wait, with its hold. The caller holds mu.
func (c *conn) dequeueLive() queuedMessage {
	p := *c.waiting.first()
	c.waiting.pop()
	c.waitingBytes -= p.Bytes
	if p.grant.QoS > router.AtMostOnce {
		c.waitingAboveQoS0--
	}
	c.server.pending.Refund(queuedBytes)
	return p
}

// drop counts Messages that the client missed.
func (c *conn) drop(cause loss.Cause, n int) {
	c.socket.Counts.Dropped.Add(uint64(n))
	c.tenant.sessions.CountLoss(c.id, cause, n)
}

// dropPending lets go of what an ended connection had yet to send.
func (c *conn) dropPending() {
	var onDisk int64
	if !c.session.Persistent() { // a persistent one that ends counts its own
		onDisk = c.session.Waiting()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !errors.Is(context.Cause(c.ctx), errDisconnected) {
		c.drop(loss.SlowSubscriber, c.waiting.len()+int(onDisk))
	}
	for c.waiting.len() > 0 {
		c.dequeueLive().Release()
	}
}

// Lagging implements [session.Client].
func (c *conn) Lagging(d *subscription.Delivery) bool {
	size := subscription.Size(d.Message)
	short := c.server.pending.Used()+size > c.server.options.MaxPendingBytes/2
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.waitingBytes > lagBytes || (short || c.memory.short) && (size > bulkBytes || c.waitingBytes > fairBytes)
}

// Wake implements [session.Client].
func (c *conn) Wake() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.storedDue {
		c.storedDue = true
		c.wakeWriter()
	}
}

// wakeIfWaiting tells the writer that there is room, if anything is waiting for that.
func (c *conn) wakeIfWaiting() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hasWaiting() {
		c.wakeWriter()
	}
}

// hasWaiting reports whether anything may be waiting for room. The caller holds mu.
func (c *conn) hasWaiting() bool {
	return c.waiting.len() > 0 || c.storedDue || c.scans.len() > 0 || c.due.len() > 0
}

// pull puts out what has been waiting for room. Retained Messages go first, so
// that none follows a newer one. The caller holds mu, which it lets go of at times.
func (c *conn) pull() {
	defer c.hurryIfWindowFull()
	c.useNewRights()
	c.pullRetained()
	if c.scans.len() > 0 {
		return
	}
	hadRoom := c.ready(router.AtLeastOnce)
	if c.feedsFirst {
		c.pullFeeds()
	}
	if c.waiting.len() > 0 {
		c.pullStored() // or a backlog at QoS 0 that never clears would hold it up for ever
	}
	for c.waiting.len() > 0 && c.scans.len() == 0 && c.ready(c.waiting.first().grant.QoS) {
		p := c.dequeueLive()
		if c.expired(&p.Message) {
			c.tenant.expired.Add(1)
			p.Release()
		} else {
			c.putLive(&outgoing{message: &p.Message, grant: &p.grant, shared: p.SharedCopy})
		}
	}
	c.pullStored()
	if !c.feedsFirst {
		c.pullFeeds()
	}
	// A pull with nothing to share out uses up no turn, or one side could get all of those.
	if hadRoom || c.full() {
		c.feedsFirst = !c.feedsFirst
	}
}

func (c *conn) expired(m *router.Message) bool { return m.Expires != 0 && m.Expired(c.now()) }

func (c *conn) putLive(l *outgoing) {
	c.noteSent(l.message.Topic, math.MaxInt64)
	if l.grant.QoS > router.AtMostOnce {
		l.id = c.freeID()
	}
	if c.put(l) && l.id != 0 {
		c.addInflight(l.id, inflight{qos: l.grant.QoS, seq: session.NoSeq})
	}
}

// pullStored reads the Session's backlog, which is newer than any Message at QoS
// 1 or 2 that waits in memory.
func (c *conn) pullStored() {
	for c.storedDue && c.waitingAboveQoS0 == 0 && c.scans.len() == 0 && c.ready(router.AtLeastOnce) {
		room, later := c.room(), false
		c.storedDue = false
		c.mu.Unlock()
		more, err := c.session.Read(room, func(m *session.Stored) session.Verdict {
			c.mu.Lock()
			defer c.mu.Unlock()
			verdict := c.putStored(m)
			later = verdict == session.Later
			return verdict
		})
		c.mu.Lock()
		if err != nil {
			c.endLocked(err)
		}
		c.storedDue = c.storedDue || more || later
		if later {
			return
		}
	}
}

func (c *conn) putStored(m *session.Stored) session.Verdict {
	// Once its delivery has begun a Message no longer expires.
	if !m.Again && c.expired(&m.Message) {
		c.tenant.expired.Add(1)
		return session.Skipped
	}
	if c.isMountPoint(m.Topic) {
		return session.Skipped
	}
	if !c.inMount(m.Topic) || !c.handle.MayRead(m.Topic) {
		return session.Withheld
	}
	if c.waitingAboveQoS0 > 0 || c.waiting.len() > 0 && c.waiting.first().Arrived <= m.Arrived || !c.ready(router.AtLeastOnce) {
		return session.Later
	}
	l := outgoing{message: &m.Message, grant: &m.Grant, again: m.Again}
	if m.Grant.QoS == router.AtMostOnce { // only an import stores one
		l.again = false
	} else if l.id = c.storedID(m); l.id == 0 {
		return session.Later
	}
	if len(m.Payload) > c.copyLimit() {
		if l.shared = c.server.pending.Pack(&m.Message, c.server.options.MaxPendingBytes); l.shared == nil {
			c.retrySoon()
			return session.Later
		}
	}
	if !c.put(&l) {
		return session.Skipped
	}
	c.noteSent(m.Topic, m.Arrived)
	if l.id == 0 {
		return session.Skipped
	}
	c.addInflight(l.id, inflight{qos: m.Grant.QoS, seq: m.Seq})
	m.PacketID = l.id
	return session.Sent
}

// retrySoon is for a wait that nothing signals the end of. The caller holds mu.
func (c *conn) retrySoon() {
	if c.retrying {
		return
	}
	c.retrying = true
	time.AfterFunc(memoryRetry, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.retrying = false
		c.wakeWriter()
	})
}

// noteFilter is told of each of the client's filters.
func (c *conn) noteFilter(filter string) {
	if topic.Escape(filter) == filter {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.verbatimTopics = true
}

// put appends a PUBLISH, unless it is outside the mount point or too large for the client. The caller holds mu.
func (c *conn) put(l *outgoing) bool {
	if !c.inMount(l.message.Topic) {
		if l.shared != nil {
			l.shared.Release()
		}
		return false
	}
	m, out := l.message, c.buffer()
	name, size := m.Topic[len(c.mount):], len(m.Payload)
	if !c.verbatim && !c.verbatimTopics {
		name = topic.EscapeTopic(name)
	}
	if l.id != 0 {
		size += 2
	}
	var properties []byte
	newAlias := false
	if c.version == v5 {
		properties = append(c.appendProperties(out.scratch[:0], m, c.now), l.extra...)
		for _, id := range l.grant.IDs {
			properties = binary.AppendUvarint(append(properties, packets.PropSubscriptionIdentifier), uint64(id))
		}
		alias, known := c.aliases[name]
		if n := len(properties) + 3; known {
			// An alias is longer than the shortest Topics.
			if known = mqttwire.PacketSize(2+size+mqttwire.VarintSize(n)+n) <= c.maxPacket; known {
				name = ""
			}
		} else if len(c.aliases) < c.maxAlias && len(name) <= maxAliasedBytes && c.server.Memory().Roomy() {
			alias, newAlias = uint16(len(c.aliases)+1), mqttwire.PacketSize(2+len(name)+size+mqttwire.VarintSize(n)+n) <= c.maxPacket
		}
		if known || newAlias {
			properties = binary.BigEndian.AppendUint16(append(properties, packets.PropTopicAlias), alias)
		}
		out.scratch = properties
		size += mqttwire.VarintSize(len(properties)) + len(properties)
	}
	size += 2 + len(name)
	fits := mqttwire.PacketSize(size) <= c.maxPacket && len(name) <= math.MaxUint16
	bulk := fits && l.shared != nil && len(m.Payload) > c.copyLimit()
	if bulk {
		c.bulk = l.shared
	} else if l.shared != nil {
		l.shared.Release() // which only stops counting it
	}
	if !fits && l.fromQueue {
		c.socket.Counts.Dropped.Add(1)
		c.tenant.sessions.CountReturned(c.id)
		return false
	}
	if !fits {
		c.drop(loss.TooLarge, 1)
		return false
	}
	if newAlias {
		if c.aliases == nil {
			c.aliases = map[string]uint16{}
		}
		c.aliases[strings.Clone(name)] = uint16(len(c.aliases) + 1)
		c.socket.Charge(int64(len(name) + aliasBytes))
	}

	first := packets.Publish<<4 | byte(l.grant.QoS)<<1
	if l.again {
		first |= 0x08
	}
	if l.grant.Retain {
		first |= 0x01
	}
	b := mqttwire.AppendField(mqttwire.AppendHeader(slices.Grow(out.b, 256), first, size), name)
	if l.id != 0 {
		b = binary.BigEndian.AppendUint16(b, l.id)
	}
	if c.version == v5 {
		b = append(binary.AppendUvarint(b, uint64(len(properties))), properties...)
	}
	if !bulk {
		b = append(b, m.Payload...)
	}
	before := len(out.b)
	out.b = b
	c.countGrowth(before)
	c.socket.Counts.Sent.Add(1)
	c.socket.Counts.PacketsSent.Add(1)
	return true
}

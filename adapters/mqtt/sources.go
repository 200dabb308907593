package mqtt

import (
	"maps"
	"strconv"
	"sync"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/subscription"
)

// The user properties of a delivery from a Queue, a Stream or a Table.
const (
	shardProperty   = "sluice-shard"
	offsetProperty  = "sluice-offset"
	epochProperty   = "sluice-epoch"
	missedProperty  = "sluice-missed"
	timeProperty    = "sluice-time"
	attemptProperty = "sluice-attempt"
	receiptProperty = "sluice-receipt"
)

// turnLength is how many Messages one Feed gives before the next has its turn.
const turnLength = 16

// sources are a connection's Feeds. They are guarded by conn.mu, except for feedSubs.
type sources struct {
	scans     fifo[*source]
	scanBytes int
	deferral
	// due is the sources of feedSubs that may have something.
	due fifo[*source]

	// feedSubsMu guards feedSubs, is held while their Feeds open and close, and is taken before conn.mu.
	feedSubsMu sync.Mutex
	feedSubs   map[string]*feedSubscription
	// unresumed are the session's feedSubs that could not be opened, to be tried again after a reload.
	unresumed map[string]session.Subscription
}

// A source is one open Feed.
type source struct {
	conn    *conn
	feed    feed.Feed
	options subscription.Options
	sub     *feedSubscription // nil for a scan of retained Messages
	resend  *pendingRetained  // set for a scan that a resumed session has yet to finish
	// number orders a scan among the live Messages.
	number uint32
	// stream is set if the source waits while the account may read none of it.
	stream *stream.Stream

	// Guarded by conn.mu. A feedSubscription's source is live from when its Feed is set until it is closed.
	due, queued, live bool
	// cancelled says that a scan's subscription has ended.
	cancelled bool
	// bulky says that its last Message was large, so the next may be.
	bulky bool
}

func (s *source) wake() {
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if !s.due {
		s.due = true
		s.enqueue()
		c.wakeWriter()
	}
}

func (s *source) enqueue() {
	if s.live && s.due && !s.queued {
		s.queued = true
		s.conn.due.push(s)
	}
}

func (s *source) requeue() {
	s.queued = false
	s.enqueue()
}

// awaitsRights reports whether a source is of a Stream whose records would all be passed over.
func (s *source) awaitsRights() bool {
	return s.stream != nil && stream.MayReadAny(s.conn.handle, s.stream) != nil
}

// settle takes a PUBACK. A Receipt that has run out is no fault of the client's.
func (s *source) settle(f *inflight, code byte) {
	t := s.sub
	switch {
	case t == nil || t.kind == tablePrefix || t.Manual:
	case code < codeFailed:
		_ = s.feed.Settle(f.receipt, feed.Ack)
	default:
		s.conn.mu.Lock()
		t.rewind(f)
		s.conn.mu.Unlock()
		_ = s.feed.Settle(f.receipt, feed.Nack)
	}
}

// pullFeeds gives each source that is due a turn. Those that send something go behind
// those that found no room. The caller holds mu.
func (c *conn) pullFeeds() {
	served := make([]*source, 0, 8)
	for turns := c.due.len(); turns > 0 && c.scans.len() == 0; turns-- {
		s := *c.due.first()
		c.due.pop()
		more, sent, err := true, false, error(nil)
		for n := 0; more && s.live && n < turnLength; n++ {
			more, err = c.pullOne(s)
			sent = sent || more
		}
		if sent {
			served = append(served, s)
		} else {
			s.requeue()
		}
		c.writerWoken = c.writerWoken || more
		if err != nil && s.live {
			c.mu.Unlock()
			c.reopen(s.sub, err)
			c.mu.Lock()
		}
	}
	for _, s := range served {
		s.requeue()
	}
}

// A fetch is the room for reading a Feed, which an idle connection does not hold.
type fetch struct {
	feed.Delivery
	extra []byte
	id    [1]uint32
	// shared says that the Message's bytes are given away, so that the fetch cannot be used again.
	shared bool
}

var fetches = sync.Pool{New: func() any { return new(fetch) }}

// fetchCeiling is the memory in use past which no Feed is read, since a Message's
// size shows only once it is held. Live Messages alone never reach it.
func (s *Server) fetchCeiling() int64 {
	const largePackets = 4
	return 2*s.options.MaxPendingBytes + largePackets*int64(s.options.MaxPacketBytes)
}

// pullOne puts out a source's next Message, and reports false if there is none
// or no room for one. The caller holds mu, which it lets go of meanwhile.
func (c *conn) pullOne(s *source) (bool, error) {
	o, pending := &s.options, &c.server.pending
	if !s.due || !c.ready(o.QoS) || s.awaitsRights() {
		return false, nil
	}
	if used := pending.Used(); s.bulky && used > c.server.options.MaxPendingBytes/2 || used > c.server.fetchCeiling() {
		c.retrySoon()
		return false, nil
	}
	d := fetches.Get().(*fetch)
	s.due, c.reserved = false, 1
	c.mu.Unlock()
	found, err := s.feed.Next(&d.Delivery)
	c.mu.Lock()
	c.reserved = 0
	s.bulky, d.shared = found && len(d.Message.Payload) > bulkBytes, found && len(d.Message.Payload) > c.copyLimit()
	if !d.shared {
		defer fetches.Put(d)
	}
	if !found || err != nil {
		return false, err
	}
	s.due = true
	if outcome, over := c.putFetched(s, d); over && s.sub != nil && s.sub.prefetch(c) > 0 {
		c.mu.Unlock()
		_ = s.feed.Settle(d.Receipt, outcome)
		c.mu.Lock()
	}
	return true, nil
}

// putFetched reports, with an Outcome, a Message that is over without having been sent.
func (c *conn) putFetched(s *source, d *fetch) (outcome feed.Outcome, over bool) {
	o, t, m := &s.options, s.sub, &d.Message
	grant := subscription.Grant{QoS: min(o.QoS, m.QoS), Retain: true}
	if o.ID != 0 {
		d.id[0] = o.ID
		grant.IDs = d.id[:]
	}
	l := outgoing{message: m, grant: &grant}
	if t != nil {
		if !s.live {
			return 0, false // its Feed has taken it back
		}
		t.advance(&d.Delivery)
		l.fromQueue = t.kind == queuePrefix
		// Whatever the QoS of the publish, it is stored now, and the PUBACK settles it.
		grant.QoS, grant.Retain = o.QoS, d.Current || o.KeepRetain && m.Retain
		if c.version == v5 {
			d.extra = t.appendOrigin(d.extra[:0], &d.Delivery)
			l.extra = d.extra
		}
	}
	// A Queue's Message is nobody else's to take, so it is never passed over.
	if (t == nil || t.kind != queuePrefix) && (c.expired(m) || o.NoLocal && m.Sender == c.id) || t != nil && d.Current && t.NoRows {
		return feed.Ack, true
	}
	if t == nil && c.superseded(s, m) || s.resend != nil && !c.takeForResend(s.resend, d.Offset, &l) {
		return feed.Ack, true
	}
	if d.shared {
		l.shared = c.server.pending.Adopt(m)
	}
	if grant.QoS > router.AtMostOnce && l.id == 0 {
		l.id = c.freeID()
	}
	if !c.put(&l) {
		return feed.Reject, true
	}
	if l.id != 0 {
		c.addInflight(l.id, inflight{qos: grant.QoS, seq: session.NoSeq, source: s, receipt: d.Receipt, shard: int32(d.Shard), offset: d.Offset})
	}
	return 0, false
}

func (t *feedSubscription) appendOrigin(b []byte, d *feed.Delivery) []byte {
	b = mqttwire.AppendUser(b, timeProperty, strconv.FormatInt(d.Message.Arrived, 10))
	switch t.kind {
	case streamPrefix:
		b = mqttwire.AppendUser(b, shardProperty, strconv.Itoa(d.Shard))
		b = mqttwire.AppendUser(b, offsetProperty, strconv.FormatUint(d.Offset, 10))
		b = mqttwire.AppendUser(b, epochProperty, d.Epoch.String())
		if d.Missed > 0 {
			b = mqttwire.AppendUser(b, missedProperty, strconv.FormatUint(d.Missed, 10))
		}
	case queuePrefix:
		b = mqttwire.AppendUser(b, attemptProperty, strconv.Itoa(d.Attempt))
	}
	if t.Manual {
		b = mqttwire.AppendUser(b, receiptProperty, d.Receipt.String())
	}
	return b
}

// resumeSources opens again what a session's last connection had open.
func (c *conn) resumeSources() {
	note := c.session.Note()
	byFilter := c.loadPendingRetained(note)
	for sub := range c.session.Subscriptions() {
		if !c.inMount(sub.Filter) {
			continue
		}
		c.noteFilter(sub.Name)
		switch {
		case sub.Filter == "":
			c.feedSubsMu.Lock()
			err := c.resumeFeedSub(sub)
			c.feedSubsMu.Unlock()
			if err != nil {
				c.socket.Complain("cannot resume a subscription", err, "filter", listen.Clip(sub.Name))
			}
		case sub.Group == "" && (byFilter[sub.Filter] != nil || string(note) == allPending):
			c.addRetainedScan(sub.Options, byFilter[sub.Filter])
			delete(byFilter, sub.Filter)
		}
	}
	for _, d := range byFilter { // of filters that have been unsubscribed
		c.releaseIDs(d)
	}
}

// closeSources closes every Feed, and returns the session's note. The writer has stopped.
func (c *conn) closeSources() (note []byte) {
	for name, t := range c.feedSubs {
		c.closeFeedSub(name)
		if t.Positions != nil && c.session.Persistent() {
			_, _, _ = c.session.Subscribe(t.stored()) // or else it resumes from further back
		}
	}
	c.mu.Lock()
	c.undefer()
	c.forgetSent()
	c.mu.Unlock()
	for _, s := range c.scans.all() {
		s.feed.Close()
	}
	if c.session.Persistent() {
		note = c.encodePendingRetained()
	}
	return note
}

// RightsChanged applies the listener's present Rules, and has the writer look again at what the client could not be given.
func (c *conn) RightsChanged() {
	if err := c.followRules(); err != nil {
		c.End(err)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.newRights = true
	if c.session != nil && (c.session.Persistent() || c.due.len() > 0) {
		c.wakeWriter()
	}
}

// useNewRights offers again what the session withheld, and resumes the
// subscriptions that could not be. The caller holds mu, which it lets go of meanwhile.
func (c *conn) useNewRights() {
	if !c.newRights || c.holds > 0 || c.ended {
		return
	}
	c.newRights, c.storedDue = false, true
	c.mu.Unlock()
	defer c.mu.Lock()
	c.session.Reconsider()
	c.feedSubsMu.Lock()
	defer c.feedSubsMu.Unlock()
	for _, sub := range maps.Clone(c.unresumed) {
		_ = c.resumeFeedSub(sub) // the first failure was logged
	}
}

package mqtt

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/replay"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/wal"
)

const (
	queuePrefix  = "$queue/"
	streamPrefix = "$stream/"
	tablePrefix  = "$table/"
)

const (
	maxFeedSubs     = 256
	defaultPrefetch = 64
	maxPrefetch     = 1000
	// A Feed that ends twice within reopenEvery, on the same Destination, is not going to stay open.
	reopenEvery = time.Second
	// reloadTimeout is how long a reload may take between closing a Destination and opening it again.
	reloadTimeout = 3 * time.Second
	reloadPoll    = 20 * time.Millisecond
)

// kindOf gives the prefix by which a filter names a Feed, or "".
func kindOf(filter string) string {
	for _, prefix := range []string{queuePrefix, streamPrefix, tablePrefix, checkPrefix} {
		if strings.HasPrefix(filter, prefix) {
			return prefix
		}
	}
	return ""
}

// A feedSubscription is a subscription to a Queue, a Stream or a Table.
type feedSubscription struct {
	session.Subscription
	feedDetail
	kind string

	// Guarded by conn.feedSubsMu.
	sources  []*source
	resumed  bool
	reopened time.Time
	// destination is the one that the name stood for at the last reopening.
	destination router.Destination
}

// A feedDetail is the Detail of a feedSubscription's Subscription.
type feedDetail struct {
	request
	// Positions, for a Stream that is read with no group, has the next record to deliver
	// of each Shard. It is guarded by conn.mu.
	Positions map[int]position `json:"marks,omitempty"`
	// ReadsByRoute says that, when it subscribed, the account could read none of the
	// Topics that the Stream's filters take. It may yet read what a route stores there.
	ReadsByRoute bool `json:"reads_by_route,omitempty"`
}

func (t *feedSubscription) stored() session.Subscription {
	sub := t.Subscription
	sub.Detail, _ = json.Marshal(t.feedDetail) // strings and numbers always marshal
	return sub
}

func (t *feedSubscription) advance(d *feed.Delivery) {
	if t.Positions != nil && d.Offset >= t.Positions[d.Shard].Offset {
		t.Positions[d.Shard] = position{d.Epoch, d.Offset + 1}
	}
}

// rewind keeps the later epoch: while a Shard has that, the offsets before it have not repeated.
func (t *feedSubscription) rewind(f *inflight) {
	if m, known := t.Positions[int(f.shard)]; known {
		t.Positions[int(f.shard)] = position{m.Epoch, min(m.Offset, f.offset)}
	}
}

// prefetch is 0 if deliveries need no settling.
func (t *feedSubscription) prefetch(c *conn) int {
	switch {
	case t.Manual:
		return cmp.Or(t.Prefetch, defaultPrefetch)
	case t.kind == tablePrefix || t.QoS == router.AtMostOnce:
		return 0
	}
	return min(cmp.Or(t.Prefetch, defaultPrefetch), c.window)
}

func (c *conn) subscribeFeed(sub session.Subscription, retainHandling byte, asked []packets.UserProperty) (wal.Ticket, error) {
	r, err := parseRequest(asked)
	if err != nil {
		return wal.Ticket{}, err
	}
	c.feedSubsMu.Lock()
	defer c.feedSubsMu.Unlock()
	t, old := &feedSubscription{Subscription: sub, feedDetail: feedDetail{request: r}, kind: kindOf(sub.Name)}, c.feedSubs[sub.Name]
	switch t.kind {
	case tablePrefix:
		t.request = request{NoRows: retainHandling == retainedNever}
	case checkPrefix:
		t.request = request{}
	case streamPrefix:
		t.Positions = parsePosition(r.Position)
		name, _, _ := strings.Cut(sub.Name[len(t.kind):], "/")
		source := c.tenant.streams.Get(name)
		t.ReadsByRoute = source != nil && stream.MayReadAny(c.handle, source) != nil
	}
	switch {
	case old == nil && len(c.feedSubs) >= maxFeedSubs:
		return wal.Ticket{}, refusal(codeQuota, "the client has %d subscriptions to Queues, Streams and Tables already", maxFeedSubs)
	case old == nil || old.request != t.request:
	case old.Options == t.Options && (t.kind != tablePrefix || old.resumed || retainHandling != retainedAlways):
		// Clients subscribe after every connect, which must not lose them their place.
		old.resumed = false
		return wal.Ticket{}, nil
	default:
		c.mu.Lock()
		t.Positions = maps.Clone(c.positionsOf(old))
		c.mu.Unlock()
	}
	if err := c.open(t, true); err != nil {
		return wal.Ticket{}, err
	}
	// Nothing is delivered before SUBACK, so the positions stand still.
	_, ticket, err := c.session.Subscribe(t.stored())
	if err != nil {
		c.closeFeeds(t)
		return ticket, err
	}
	if old != nil {
		c.closeFeeds(old)
	}
	c.keepFeedSub(t)
	return ticket, nil
}

func (c *conn) keepFeedSub(t *feedSubscription) {
	if c.feedSubs == nil {
		c.feedSubs = map[string]*feedSubscription{}
	}
	c.feedSubs[t.Name] = t
	delete(c.unresumed, t.Name)
}

// resumeFeedSub opens one of the session's subscriptions again. The caller holds feedSubsMu.
func (c *conn) resumeFeedSub(sub session.Subscription) error {
	t := &feedSubscription{Subscription: sub, kind: kindOf(sub.Name), resumed: true}
	if err := json.Unmarshal(sub.Detail, &t.feedDetail); err != nil {
		return err
	}
	if err := c.open(t, true); err != nil {
		if c.unresumed == nil {
			c.unresumed = map[string]session.Subscription{}
		}
		c.unresumed[sub.Name] = sub
		return err
	}
	c.keepFeedSub(t)
	return nil
}

// open opens a feedSubscription's Feeds. The caller holds feedSubsMu.
func (c *conn) open(t *feedSubscription, create bool) error {
	name, filter, hasFilter := strings.Cut(t.Name[len(t.kind):], "/")
	if hasFilter && filter == "" {
		return refusal(codeBadFilter, "the filter after the name is empty; leave out the last /")
	}
	starts, err := c.starts(t, name)
	if err != nil {
		return err
	}
	for _, start := range starts {
		s := &source{conn: c, options: t.Options, sub: t, due: true}
		o := feed.Options{Wake: s.wake, Prefetch: t.prefetch(c)}
		switch {
		case t.kind == streamPrefix:
			s.feed, err = replay.Read(c.ctx, c.handle, name, filter, start, o)
			if start.Group == "" && !t.ReadsByRoute { // a group's Feed ends instead
				s.stream = c.tenant.streams.Get(name)
			}
		case t.kind == tablePrefix:
			s.feed, err = table.Read(c.handle, name, filter, o)
		case t.kind == checkPrefix:
			s.feed, err = c.readUndecided(t.Name, o)
		case create:
			s.feed, err = queue.Consume(c.ctx, c.handle, name, filter, o)
		default:
			s.feed, err = queue.Consume(c.ctx, c.handle, name, "", o)
		}
		if err != nil {
			c.closeFeeds(t)
			return err
		}
		t.sources = append(t.sources, s)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range t.sources {
		s.live = true
		s.enqueue()
	}
	c.wakeWriter()
	return nil
}

// starts gives where each of a feedSubscription's Feeds begins. A Stream that is resumed
// without a group has one for each Shard, since each has its own offset.
func (c *conn) starts(t *feedSubscription, name string) (starts []feed.Start, err error) {
	start, stream := t.start(), c.tenant.streams.Get(name)
	if t.kind != streamPrefix || start.Group != "" || stream == nil {
		return []feed.Start{start}, nil
	}
	c.mu.Lock()
	old := maps.Clone(t.Positions)
	c.mu.Unlock()
	positions := map[int]position{}
	for shard := range stream.Shards() {
		var offset uint64
		if positions[shard], offset, err = locate(stream, shard, start, old); err != nil {
			return nil, err
		}
		if len(old) > 0 && (!start.OneShard || shard == start.Shard) {
			starts = append(starts, feed.Start{Origin: feed.AtOffset, Offset: offset, OneShard: true, Shard: shard})
		}
	}
	if starts == nil { // it is new, or its Shard does not exist, which opening will say
		starts = []feed.Start{start}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t.Positions = positions
	return starts, nil
}

// positionsOf moves a feedSubscription's positions back to what is not acknowledged. The caller holds mu.
func (c *conn) positionsOf(t *feedSubscription) map[int]position {
	for _, f := range c.unacked {
		if f.source != nil && f.source.sub == t && f.source.live {
			t.rewind(&f)
		}
	}
	return t.Positions
}

// closeFeeds closes a feedSubscription's Feeds, which gives back what is not settled. The caller holds feedSubsMu.
func (c *conn) closeFeeds(t *feedSubscription) {
	c.mu.Lock()
	c.positionsOf(t)
	for _, s := range t.sources {
		s.live = false
	}
	c.mu.Unlock()
	for _, s := range t.sources {
		s.feed.Close()
	}
	t.sources = nil
}

func (c *conn) closeFeedSub(name string) {
	c.feedSubsMu.Lock()
	defer c.feedSubsMu.Unlock()
	delete(c.unresumed, name)
	if t := c.feedSubs[name]; t != nil {
		c.closeFeeds(t)
		delete(c.feedSubs, name)
	}
}

func (c *conn) destinationOf(t *feedSubscription) router.Destination {
	name, _, _ := strings.Cut(t.Name[len(t.kind):], "/")
	switch t.kind {
	case streamPrefix:
		return c.tenant.streams.Get(name)
	case queuePrefix:
		return queue.Kind.In(c.tenant.namespace).Get(name)
	case tablePrefix:
		return table.Kind.In(c.tenant.namespace).Get(name)
	}
	return nil
}

// reopen follows a Destination through a reload. If that fails the connection
// ends, since MQTT has no way to end one subscription.
func (c *conn) reopen(t *feedSubscription, err error) {
	c.feedSubsMu.Lock()
	defer c.feedSubsMu.Unlock()
	if c.feedSubs[t.Name] != t {
		return
	}
	if now := c.destinationOf(t); errors.Is(err, feed.ErrEnded) && (now != t.destination || time.Since(t.reopened) > reopenEvery) {
		c.closeFeeds(t)
		t.destination = now
		t.reopened, err = time.Now(), c.open(t, false)
		for errors.Is(err, feed.ErrNotFound) && time.Since(t.reopened) < reloadTimeout && c.ctx.Err() == nil {
			time.Sleep(reloadPoll)
			err = c.open(t, false)
		}
	}
	if err != nil {
		why := explain(err)
		c.End(refusal(why.code, "the subscription to %s has ended: %s", listen.Clip(t.Name), why.text))
	}
}

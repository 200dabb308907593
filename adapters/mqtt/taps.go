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
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/wal"
)

const (
	queuePrefix  = "$queue/"
	streamPrefix = "$stream/"
	tablePrefix  = "$table/"
)

const (
	maxTaps         = 256
	defaultPrefetch = 64
	maxPrefetch     = 1000
	// A Feed that ends twice within reopenEvery is not going to stay open.
	reopenEvery = time.Second
	// reloadPatience is how long a reload may take between closing a Destination and opening it again.
	reloadPatience = 3 * time.Second
	reloadPoll     = 20 * time.Millisecond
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

// A tap is a subscription to a Queue, a Stream or a Table.
type tap struct {
	session.Subscription
	kind    string
	request request
	// readsByRoute says that, when it subscribed, the account could read none of the
	// Topics that the Stream's filters take. It may yet read what a route stores there.
	readsByRoute bool

	// Guarded by conn.tapping.
	sources  []*source
	resumed  bool
	reopened time.Time
	// marks, for a Stream that is read with no group, has the next record to deliver
	// of each Shard. It is guarded by conn.mu.
	marks map[int]mark
}

// storedTap is the Detail of a tap's Subscription.
type storedTap struct {
	request
	Marks        map[int]mark `json:"marks,omitempty"`
	ReadsByRoute bool         `json:"reads_by_route,omitempty"`
}

func (t *tap) stored() session.Subscription {
	sub := t.Subscription
	sub.Detail, _ = json.Marshal(storedTap{t.request, t.marks, t.readsByRoute}) // strings and numbers always marshal
	return sub
}

func (t *tap) advance(d *feed.Delivery) {
	if t.marks != nil && d.Offset >= t.marks[d.Shard].Offset {
		t.marks[d.Shard] = mark{d.Epoch, d.Offset + 1}
	}
}

// rewind keeps the later epoch: while a Shard has that, the offsets before it have not repeated.
func (t *tap) rewind(f *flight) {
	if m, known := t.marks[int(f.shard)]; known {
		t.marks[int(f.shard)] = mark{m.Epoch, min(m.Offset, f.offset)}
	}
}

// prefetch is 0 if deliveries need no settling.
func (t *tap) prefetch(c *conn) int {
	switch {
	case t.request.Manual:
		return cmp.Or(t.request.Prefetch, defaultPrefetch)
	case t.kind == tablePrefix || t.QoS == router.AtMostOnce:
		return 0
	}
	return min(cmp.Or(t.request.Prefetch, defaultPrefetch), c.window)
}

func (c *conn) subscribeTap(sub session.Subscription, retainHandling byte, asked []packets.UserProperty) (wal.Ticket, error) {
	r, err := parseRequest(asked)
	if err != nil {
		return wal.Ticket{}, err
	}
	c.tapping.Lock()
	defer c.tapping.Unlock()
	t, old := &tap{Subscription: sub, kind: kindOf(sub.Name), request: r}, c.taps[sub.Name]
	switch t.kind {
	case tablePrefix:
		t.request = request{NoRows: retainHandling == retainedNever}
	case checkPrefix:
		t.request = request{}
	case streamPrefix:
		t.marks = parsePosition(r.Position)
		name, _, _ := strings.Cut(sub.Name[len(t.kind):], "/")
		stream := c.tenant.namespace.Stream(name)
		t.readsByRoute = stream != nil && c.handle.MayReadAny(stream) != nil
	}
	switch {
	case old == nil && len(c.taps) >= maxTaps:
		return wal.Ticket{}, refusal(codeQuota, "the client has %d subscriptions to Queues, Streams and Tables already", maxTaps)
	case old == nil || old.request != t.request:
	case old.Options == t.Options && (t.kind != tablePrefix || old.resumed || retainHandling != retainedAlways):
		// Clients subscribe after every connect, which must not lose them their place.
		old.resumed = false
		return wal.Ticket{}, nil
	default:
		c.mu.Lock()
		t.marks = maps.Clone(c.marksOf(old))
		c.mu.Unlock()
	}
	if err := c.open(t, true); err != nil {
		return wal.Ticket{}, err
	}
	// Nothing is delivered before SUBACK, so the marks stand still.
	_, ticket, err := c.session.Subscribe(t.stored())
	if err != nil {
		c.shut(t)
		return ticket, err
	}
	if old != nil {
		c.shut(old)
	}
	c.keepTap(t)
	return ticket, nil
}

func (c *conn) keepTap(t *tap) {
	if c.taps == nil {
		c.taps = map[string]*tap{}
	}
	c.taps[t.Name] = t
	delete(c.unresumed, t.Name)
}

func (c *conn) resumeTap(sub session.Subscription) error {
	c.tapping.Lock()
	defer c.tapping.Unlock()
	return c.resumeTapLocked(sub)
}

func (c *conn) resumeTapLocked(sub session.Subscription) error {
	var stored storedTap
	if err := json.Unmarshal(sub.Detail, &stored); err != nil {
		return err
	}
	t := &tap{Subscription: sub, kind: kindOf(sub.Name), request: stored.request, marks: stored.Marks, resumed: true, readsByRoute: stored.ReadsByRoute}
	if err := c.open(t, true); err != nil {
		if c.unresumed == nil {
			c.unresumed = map[string]session.Subscription{}
		}
		c.unresumed[sub.Name] = sub
		return err
	}
	c.keepTap(t)
	return nil
}

// open opens a tap's Feeds. The caller holds tapping.
func (c *conn) open(t *tap, create bool) error {
	name, filter, hasFilter := strings.Cut(t.Name[len(t.kind):], "/")
	if hasFilter && filter == "" {
		return refusal(codeBadFilter, "the filter after the name is empty; leave out the last /")
	}
	starts, err := c.starts(t, name)
	if err != nil {
		return err
	}
	for _, start := range starts {
		s := &source{conn: c, options: t.Options, tap: t, due: true}
		o := feed.Options{Wake: s.wake, Prefetch: t.prefetch(c)}
		switch {
		case t.kind == streamPrefix:
			s.feed, err = c.handle.ReadStream(c.ctx, name, filter, start, o)
			if start.Group == "" && !t.readsByRoute { // a group's Feed ends instead
				s.stream = c.tenant.namespace.Stream(name)
			}
		case t.kind == tablePrefix:
			s.feed, err = c.handle.ReadTable(name, filter, o)
		case t.kind == checkPrefix:
			s.feed, err = c.readUndecided(t.Name, o)
		case create:
			s.feed, err = c.handle.ConsumeQueue(c.ctx, name, filter, o)
		default:
			s.feed, err = c.handle.ConsumeQueue(c.ctx, name, "", o)
		}
		if err != nil {
			c.shut(t)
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
	c.kick()
	return nil
}

// starts gives where each of a tap's Feeds begins. A Stream that is resumed
// without a group has one for each Shard, since each has its own offset.
func (c *conn) starts(t *tap, name string) (starts []feed.Start, err error) {
	start, stream := t.request.start(), c.tenant.namespace.Stream(name)
	if t.kind != streamPrefix || start.Group != "" || stream == nil {
		return []feed.Start{start}, nil
	}
	c.mu.Lock()
	old := maps.Clone(t.marks)
	c.mu.Unlock()
	marks := map[int]mark{}
	for shard := range stream.Shards() {
		var offset uint64
		if marks[shard], offset, err = locate(stream, shard, start, old); err != nil {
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
	t.marks = marks
	return starts, nil
}

// marksOf moves a tap's marks back to what is not acknowledged. The caller holds mu.
func (c *conn) marksOf(t *tap) map[int]mark {
	for _, f := range c.flying {
		if f.source != nil && f.source.tap == t && f.source.live {
			t.rewind(&f)
		}
	}
	return t.marks
}

// shut closes a tap's Feeds, which gives back what is not settled. The caller holds tapping.
func (c *conn) shut(t *tap) {
	c.mu.Lock()
	c.marksOf(t)
	for _, s := range t.sources {
		s.live = false
	}
	c.mu.Unlock()
	for _, s := range t.sources {
		s.feed.Close()
	}
	t.sources = nil
}

func (c *conn) closeTap(name string) {
	c.tapping.Lock()
	defer c.tapping.Unlock()
	delete(c.unresumed, name)
	if t := c.taps[name]; t != nil {
		c.shut(t)
		delete(c.taps, name)
	}
}

// reopen follows a Destination through a reload. If that fails the connection
// ends, since MQTT has no way to end one subscription.
func (c *conn) reopen(t *tap, err error) {
	c.tapping.Lock()
	defer c.tapping.Unlock()
	if c.taps[t.Name] != t {
		return
	}
	if errors.Is(err, feed.ErrEnded) && time.Since(t.reopened) > reopenEvery {
		c.shut(t)
		t.reopened, err = time.Now(), c.open(t, false)
		for errors.Is(err, feed.ErrNotFound) && time.Since(t.reopened) < reloadPatience && c.ctx.Err() == nil {
			time.Sleep(reloadPoll)
			err = c.open(t, false)
		}
	}
	if err != nil {
		why := explain(err)
		c.End(refusal(why.code, "the subscription to %s has ended: %s", listen.Clip(t.Name), why.text))
	}
}

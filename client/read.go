package client

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
)

// User properties for Streams, besides shardProperty and offsetProperty.
const (
	startProperty    = "stream-offset"
	groupProperty    = "sluice-group"
	commitProperty   = "sluice-commit"
	positionProperty = "sluice-position"
)

// A Position is a place in a Stream. The zero Position is [Latest].
type Position struct{ property, value string }

// Earliest is the oldest record that the Stream still has.
func Earliest() Position { return Position{startProperty, "earliest"} }

// Latest is the end, so only what comes afterwards is read.
func Latest() Position { return Position{} }

// AtOffset is an offset of one Shard. One that is out of range means the nearer end;
// with no group, the records that are gone count as [Delivery.Missed].
func AtOffset(offset uint64) Position {
	return Position{offsetProperty, strconv.FormatUint(min(offset, 1<<63-1), 10)}
}

// AtTime is the first record that reached the gateway at that time or later.
func AtTime(t time.Time) Position {
	return Position{startProperty, strconv.FormatInt(max(t.UnixMicro(), 0), 10)}
}

func (p Position) userProperty() paho.UserProperty {
	return paho.UserProperty{Key: cmp.Or(p.property, startProperty), Value: cmp.Or(p.value, "latest")}
}

// ReadOptions are a [Reader]'s settings.
type ReadOptions struct {
	// Start is where to begin. For a group it counts only when the group is new.
	Start Position
	// Shard is the one to read, as in new(2). Without it all are read, each in its own order.
	Shard *int
	// Filter narrows the Topics.
	Filter string
	// Group names a place that the gateway keeps. Its members share the Shards between them.
	Group string
	// ManualCommit moves the group only by [Reader.Commit] and [Reader.Seek].
	ManualCommit bool
}

// A Reader iterates over a Stream.
type Reader struct {
	client  *Client
	stream  string
	options ReadOptions
	// scope has the group and the Shard, if there are any.
	scope paho.UserProperties

	looping atomic.Bool

	mu      sync.Mutex
	current *subscription
	closed  bool
}

// A subscription reads from one Position on. Seeking starts another, which is how
// what was fetched ahead gets dropped.
type subscription struct {
	link       *link
	deliveries chan *Delivery
	// next has each Shard's EPOCH/OFFSET, if there is no group to remember it. Only the link's subscribe and receive use it.
	next []string
	// held is the receipt of the delivery that the loop has yet to go on from. It is guarded by Reader.mu.
	held string
}

// Read opens a Reader on a Stream. With no group it resumes where it was after an outage;
// a group resumes at its last commit.
func (c *Client) Read(ctx context.Context, stream string, options *ReadOptions) (*Reader, error) {
	r := &Reader{client: c, stream: stream, options: orZero(options)}
	switch o := &r.options; {
	case !isName(stream) || o.Group != "" && !isName(o.Group):
		return nil, invalid("the name of a Stream or a group has only letters, digits, '.', '_' and '-'")
	case o.ManualCommit && o.Group == "":
		return nil, invalid("ManualCommit needs a Group")
	}
	if r.options.Group != "" {
		r.scope.Add(groupProperty, r.options.Group)
	}
	if r.options.Shard != nil {
		r.scope.Add(shardProperty, strconv.Itoa(*r.options.Shard))
	}
	var err error
	if r.current, err = r.subscribe(ctx, r.options.Start); err != nil {
		return nil, err
	}
	return addChild(c, r)
}

func (r *Reader) subscribe(ctx context.Context, from Position) (*subscription, error) {
	source := streamPrefix + r.stream
	if r.options.Filter != "" {
		source += "/" + r.options.Filter
	}
	sub := &subscription{deliveries: make(chan *Delivery)}
	sub.link = &link{
		client: r.client,
		subscribe: func(ctx context.Context, c *conn) error {
			granted, err := c.subscribe(ctx, source, r.subscribeProperties(from, sub.next))
			if err == nil && r.options.Group == "" {
				err = r.resume(sub, granted.Get(positionProperty))
			}
			return subscribeError(source, err)
		},
		receive: func(ctx context.Context, d *Delivery) {
			shard, after := d.Shard, d.epoch+"/"+strconv.FormatUint(d.Offset+1, 10)
			if d.Missed > 0 {
				r.client.options.Logger.Warn("the Stream removed records before a Reader came to them",
					"stream", r.stream, "shard", shard, "missed", d.Missed, "next", d.Offset)
			}
			select {
			case sub.deliveries <- d:
				if r.options.Group == "" {
					for len(sub.next) <= shard { // a reload may add Shards
						sub.next = append(sub.next, "0")
					}
					sub.next[shard] = after
				}
			case <-ctx.Done():
			}
		},
	}
	return sub, sub.link.open(ctx)
}

func (r *Reader) subscribeProperties(from Position, next []string) paho.UserProperties {
	properties := slices.Clone(r.scope)
	if next == nil {
		properties = append(properties, from.userProperty())
	} else {
		properties.Add(positionProperty, strings.Join(next, ","))
	}
	if r.options.ManualCommit {
		properties.Add(commitProperty, "manual")
	} else if r.options.Group != "" {
		properties.Add(ackProperty, "manual") // a PUBACK would commit before the loop's body has run
	}
	return properties
}

// resume takes the position that the gateway granted, and logs where that is behind the one asked for.
func (r *Reader) resume(sub *subscription, position string) error {
	if position == "" {
		return invalid("the broker did not say where the reading starts, as Sluice does")
	}
	granted := strings.Split(position, ",")
	for shard := range min(len(granted), len(sub.next)) {
		switch from, to := offsetIn(sub.next[shard]), offsetIn(granted[shard]); {
		case to > from: // asking from there again keeps the count of the missed, should this connection end first
			granted[shard] = sub.next[shard]
		case to < from && (r.options.Shard == nil || *r.options.Shard == shard):
			r.client.options.Logger.Warn("a Reader goes back, since the Stream has lost records",
				"stream", r.stream, "shard", shard, "from", from, "to", to)
		}
	}
	sub.next = granted
	return nil
}

// offsetIn takes EPOCH/OFFSET, or an offset alone.
func offsetIn(mark string) uint64 {
	offset, _ := strconv.ParseUint(mark[strings.IndexByte(mark, '/')+1:], 10, 64)
	return offset
}

// All yields the records, and waits for more at the end of the Stream and through an outage.
// An error is the last thing that it yields: ctx's, [ErrClosed], or why the Stream can no longer
// be read. It serves one loop at a time, and the next loop carries on with the next record.
// A Reader holds nothing back from retention; [Delivery.Missed] says when that has overtaken it.
//
// Unless commits are manual, a group commits a record when the loop goes on from it. The one at
// which the loop is left is therefore read again by the group's next Reader, unless it is committed.
func (r *Reader) All(ctx context.Context) iter.Seq2[*Delivery, error] {
	return func(yield func(*Delivery, error) bool) {
		if !r.looping.CompareAndSwap(false, true) {
			yield(nil, invalid("a Reader serves one loop at a time"))
			return
		}
		defer r.looping.Store(false)
		for {
			d, err := r.next(ctx)
			if !yield(d, err) || err != nil {
				return
			}
		}
	}
}

func (r *Reader) next(ctx context.Context) (*Delivery, error) {
	for {
		r.mu.Lock()
		sub, finished := r.current, r.current.held
		sub.held = ""
		r.mu.Unlock()
		sub.link.settleOneWay(ackPrefix, finished)
		if err := ctx.Err(); err != nil {
			return nil, sub.link.explain(err)
		}
		var d *Delivery
		select {
		case d = <-sub.deliveries:
		case <-sub.link.ctx.Done():
		case <-ctx.Done():
			continue
		}
		r.mu.Lock()
		isCurrent := sub == r.current
		if d != nil {
			sub.held, d.Receipt = d.Receipt, ""
		}
		r.mu.Unlock()
		if isCurrent && d == nil {
			return nil, context.Cause(sub.link.ctx)
		} else if isCurrent {
			return d, nil
		}
	}
}

// Seek moves the Reader, and may be called from inside the loop. With a group it moves the group,
// and so its other members too.
func (r *Reader) Seek(ctx context.Context, to Position) error {
	r.mu.Lock()
	closed := r.closed
	r.mu.Unlock()
	if closed {
		return ErrClosed
	}
	if r.options.Group != "" {
		if err := r.sendCommand(ctx, "$seek/", append(slices.Clone(r.scope), to.userProperty())); err != nil {
			return fmt.Errorf("moving the group %s: %w", r.options.Group, err)
		}
	}
	sub, err := r.subscribe(ctx, to)
	if err != nil {
		return err
	}
	r.mu.Lock()
	if r.closed {
		err = ErrClosed
	} else {
		sub, r.current = r.current, sub
	}
	r.mu.Unlock()
	_ = sub.link.close() // its acks no longer count
	return err
}

// Commit has the group resume after this delivery, in its Shard, and returns once that is on flash.
// It refuses with [ErrInvalid] a delivery from before the Stream was wiped.
func (r *Reader) Commit(ctx context.Context, d *Delivery) error {
	if r.options.Group == "" {
		return invalid("Commit needs a Group")
	}
	properties := paho.UserProperties{
		{Key: groupProperty, Value: r.options.Group}, {Key: shardProperty, Value: strconv.Itoa(d.Shard)}, AtOffset(d.Offset + 1).userProperty(),
	}
	if d.epoch != "" {
		properties.Add(epochProperty, d.epoch)
	}
	return r.sendCommand(ctx, "$commit/", properties)
}

// sendCommand uses the connection that acks, or an earlier ack could come later and undo a commit.
func (r *Reader) sendCommand(ctx context.Context, prefix string, properties paho.UserProperties) error {
	pb := &packets.Publish{Topic: prefix + r.stream, QoS: 1, Properties: &packets.Properties{User: properties.ToPacketProperties()}}
	r.mu.Lock()
	l := r.current.link
	r.mu.Unlock()
	_, err := l.call(ctx, pb)
	return err
}

// Close ends the Reader's loops, and leaves its group.
func (r *Reader) Close() error {
	defer r.client.removeChild(r)
	r.mu.Lock()
	sub := r.current
	r.closed = true
	r.mu.Unlock()
	return sub.link.close()
}

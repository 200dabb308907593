package route

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// pageBytes is shared among a Stream's Shards.
const pageBytes = 64 << 10

func (r *Route) openSource(wake func()) (source, error) {
	o := &r.options
	if o.FromQueue == "" {
		return r.openStream(wake)
	}
	// While an RPC waits, more than can be run would only be kept from other consumers.
	prefetch := commitCount
	if r.pipeline.calls {
		prefetch = r.pipeline.width
	}
	q := queue.Kind.In(r.home).Get(o.FromQueue)
	if q == nil {
		return nil, fmt.Errorf("the Queue %s is not open", o.FromQueue)
	}
	f, err := q.Join(feed.Options{Wake: wake, Prefetch: prefetch}, queue.Shared)
	return &queueSource{queue: q, feed: f}, err
}

// A streamSource merges a Stream's Shards by time. Its Cursor keeps the records,
// but is saved late; the place that is stored with each commit is exact.
type streamSource struct {
	cursor  *stream.Cursor
	filters []string
	inbox   bool
	shards  []*shardReader
	store   *wal.Store
	// readBytes is about what the records that were read since done take, uncompressed.
	readBytes int64
}

type shardReader struct {
	log     *wal.Log
	key     string
	unwatch func()
	page    wal.Page
	unread  []wal.Record
	// next is the first offset that is not handed out, handled the first that
	// has not run, and placed the last stored value of that.
	next, handled, placed uint64
}

func encodePlace(p wal.Position) []byte { return p.Append([]byte{stateVersion}) }

func (r *Route) openStream(wake func()) (source, error) {
	o, cursor := &r.options, r.cursor()
	if cursor == nil {
		return nil, fmt.Errorf("the Stream %s is not open", o.Stream())
	}
	from := cursor.Stream()
	s := &streamSource{cursor: cursor, store: r.storage.Store, inbox: o.Inbox != ""}
	if !s.inbox {
		s.filters = o.From
	}
	for shard, log := range from.Shards() {
		l := &shardReader{log: log, key: fmt.Sprintf("%s%s/%s/%d", placePrefix, o.Name, o.Stream(), shard)}
		place, err := r.storage.Control.Get(l.key)
		if err != nil {
			s.close()
			return nil, err
		}
		if len(place) == 1+wal.PositionBytes && place[0] == stateVersion {
			at, _ := wal.ParsePosition(place[1:])
			l.placed = log.Resolve(at)
			s.cursor.Advance(shard, log.Position(l.placed))
		}
		l.next, l.page.MaxBytes, l.unwatch = s.cursor.Position(shard).Offset, pageBytes/len(from.Shards()), log.Watch(wake)
		l.handled = l.next
		s.shards = append(s.shards, l)
	}
	return s, nil
}

func (s *streamSource) next(ctx context.Context) (*item, error) {
	for ctx.Err() == nil {
		l, err := s.earliest(ctx)
		if l != nil && len(s.shards) > 1 { // another Shard may have been about to show an earlier record
			s.store.AwaitShown()
			l, err = s.earliest(ctx)
		}
		if l == nil || err != nil {
			return nil, err
		}
		record := l.unread[0]
		l.unread, l.next = l.unread[1:], record.Offset+1
		s.readBytes += (&wal.Entry{Body: record.Data}).Size()
		m := new(router.Message)
		if err := m.Decode(bytes.Clone(record.Data)); err != nil {
			gap := stream.Gap{Shard: slices.Index(s.shards, l), Span: wal.Span{Epoch: record.Epoch, First: record.Offset, Next: l.next}, Cause: stream.Damaged}
			if err := s.cursor.Declare(ctx, gap); err != nil {
				return nil, err
			}
		} else if len(s.filters) == 0 || slices.ContainsFunc(s.filters, func(f string) bool { return topic.Match(f, m.Topic) }) {
			return newItem(m, record.Time), nil
		}
	}
	return nil, ctx.Err()
}

// earliest returns the shardReader with the oldest unread record, or nil.
func (s *streamSource) earliest(ctx context.Context) (first *shardReader, err error) {
	for shard, l := range s.shards {
		for len(l.unread) == 0 && l.next < l.log.Bounds().Next {
			if err := s.cursor.Read(ctx, shard, l.next, &l.page); err != nil {
				return nil, err
			}
			l.unread, l.next = l.page.Records, l.page.Next-uint64(len(l.page.Records))
		}
		if len(l.unread) > 0 && (first == nil || l.unread[0].Time < first.unread[0].Time) {
			first = l
		}
	}
	return first, nil
}

func (s *streamSource) ran() {
	for _, l := range s.shards {
		l.handled = l.next
	}
}

func (s *streamSource) behind() bool {
	return slices.ContainsFunc(s.shards, func(l *shardReader) bool { return l.handled < l.log.Bounds().Next })
}

func (s *streamSource) place() (changes []control.Change) {
	for _, l := range s.shards {
		if l.handled != l.placed {
			changes = append(changes, control.Change{Key: l.key, Value: encodePlace(l.log.Position(l.handled))})
			l.placed = l.handled
		}
	}
	return changes
}

// canKeep leaves most of the Stream's room to what has yet to be read.
func (s *streamSource) canKeep(bytes int64) bool {
	return s.readBytes < min(bytes, s.cursor.Stream().WorkingBytes()/4)
}

func (s *streamSource) keep() {
	for shard, l := range s.shards {
		s.cursor.NoteRead(shard, l.handled)
	}
}

func (s *streamSource) done() {
	s.readBytes = 0
	for shard, l := range s.shards {
		s.cursor.Advance(shard, l.log.Position(l.handled))
	}
}

func (s *streamSource) close() {
	for shard, l := range s.shards {
		l.unwatch()
		s.cursor.NoteRead(shard, 0)
	}
	if s.inbox { // if the Route is being removed, only a true backlog is left to report
		s.cursor.Stream().TrimSent()
	}
}

// A queueSource acks once a commit is on flash, so a power cut may repeat some, unless the commit has the acks.
type queueSource struct {
	queue    *queue.Queue
	feed     *queue.Consumer
	receipts []feed.Receipt
	handled  int // of the receipts
}

func (s *queueSource) next(context.Context) (*item, error) {
	d := new(feed.Delivery)
	if ok, err := s.feed.Next(d); !ok || err != nil {
		return nil, err
	}
	s.receipts = append(s.receipts, d.Receipt)
	// The ack must rest on a sync, which what is sent at most once would not force.
	d.Message.QoS = max(d.Message.QoS, router.AtLeastOnce)
	return newItem(&d.Message, d.Stored), nil
}

func (s *queueSource) ran() { s.handled = len(s.receipts) }

func (s *queueSource) behind() bool {
	stats := s.queue.Stats()
	return stats.Messages > stats.InFlight || s.handled < len(s.receipts) || stats.Consumers == 1 && stats.InFlight > uint64(len(s.receipts))
}

func (*queueSource) place() []control.Change { return nil }

// A Queue deals no more until it is acked.
func (*queueSource) canKeep(int64) bool { return false }
func (*queueSource) keep()              {}

func (s *queueSource) done() {
	for _, r := range s.receipts[:s.handled] {
		_ = s.feed.Settle(r, feed.Ack) // the commit may have acked it; one that came too late is delivered again
	}
	s.receipts, s.handled = slices.Delete(s.receipts, 0, s.handled), 0
}

func (s *queueSource) close() { s.feed.Close() }

package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

const (
	pageBytes = 16 << 10
	// pagesPerNext bounds the work of a Next whose filter matches little.
	pagesPerNext = 16
)

// A reader is a Feed. It takes its Shards in turn, a page at a time.
type reader struct {
	groups   *Groups
	group    *group // nil if it has none
	stream   *stream.Stream
	start    feed.Start
	filter   string
	terms    feed.Options
	notifier *feed.Notifier
	unwatch  []func()

	mu     sync.Mutex // guards the rest
	places []place
	shard  int // of the page
	reads  wal.Reader
	page   wal.Page
	unread []wal.Record
	// unsettled is in the order of delivery, and nacked counts those to be repeated.
	unsettled []delivery
	nacked    int
	serial    uint64
	closed    bool
}

// A place is where a reader is in a Shard.
type place struct {
	owned bool
	hint  uint32
	// next is the offset to look at next, and committed what the group was last told.
	next, committed uint64
	// missed is for the next delivery to report.
	missed uint64
}

type delivery struct {
	serial, offset, missed uint64
	shard                  int
	attempt                uint32
	nacked                 bool
}

// read returns a Feed of the Messages whose Topics match a filter, or of all if it is empty.
func (g *Groups) read(ctx context.Context, s *stream.Stream, filter string, from feed.Start, o feed.Options) (feed.Feed, error) {
	logs := s.Shards()
	if err := checkStart(s, from); err != nil {
		return nil, err
	}
	// They outlive the packet that they came in.
	filter, from.Group = strings.Clone(filter), strings.Clone(from.Group)
	r := &reader{groups: g, stream: s, start: from, filter: filter, terms: o, notifier: feed.NewNotifier(o.Wake), places: make([]place, len(logs))}
	r.reads = wal.Reader{Wake: r.notifier.Notify, MaxPages: 2} // the next, and a repeat
	if from.Group != "" {
		if err := g.join(ctx, r); err != nil {
			return nil, err
		}
	} else {
		for shard := range logs {
			offset, err := StartOf(s, shard, from)
			if err != nil {
				return nil, err
			}
			if from.Origin == feed.AtOffset {
				offset = min(offset, from.Offset) // turnPage counts what is gone
			}
			r.places[shard] = place{owned: r.wants(shard), next: offset}
		}
	}
	for shard, l := range logs {
		if r.wants(shard) {
			r.unwatch = append(r.unwatch, l.Watch(r.notifier.Notify))
		}
	}
	return r, nil
}

func checkStart(s *stream.Stream, from feed.Start) error {
	switch shards := len(s.Shards()); {
	case from.OneShard && (from.Shard < 0 || from.Shard >= shards):
		return fmt.Errorf("%w: Stream %s has the Shards 0 to %d", feed.ErrNotFound, s.Options().Name, shards-1)
	case from.Origin == feed.AtOffset && !from.OneShard && shards > 1:
		return fmt.Errorf("%w: Stream %s has %d Shards, each with its own offsets; name one", feed.ErrConflict, s.Options().Name, shards)
	}
	return nil
}

// StartOf finds a Start in a Shard. An offset that is out of range means the nearer end.
func StartOf(s *stream.Stream, shard int, from feed.Start) (uint64, error) {
	b := s.Shards()[shard].Bounds()
	switch {
	case from.Origin == feed.Latest:
		return b.Next, nil
	case from.Origin == feed.AtTime:
		return s.OffsetAt(shard, from.Time)
	case from.Origin == feed.AtOffset && (!from.OneShard || from.Shard == shard):
		return min(max(from.Offset, b.First), b.Next), nil
	default:
		return b.First, nil
	}
}

func (r *reader) wants(shard int) bool { return !r.start.OneShard || r.start.Shard == shard }

// resume gives the reader a Shard, from where its group is.
func (r *reader) resume(shard int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.places[shard].owned {
		offset := r.stream.Shards()[shard].Resolve(r.groups.position(r.group.key, r.group.began, shard))
		r.places[shard] = place{owned: true, next: offset, committed: offset}
		r.notifier.Notify()
	}
}

// drop takes a Shard from the reader, with what it has not settled of it.
func (r *reader) drop(shard int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.places[shard].owned {
		return
	}
	r.places[shard].owned = false
	if r.shard == shard {
		r.unread = nil
	}
	r.unsettled = slices.DeleteFunc(r.unsettled, func(d delivery) bool {
		if d.shard == shard && d.nacked {
			r.nacked--
		}
		return d.shard == shard
	})
	r.notifier.Notify()
}

// commit tells the group that all before the first unsettled record is done. The caller holds mu.
func (r *reader) commit(shard int) {
	p := &r.places[shard]
	if r.group == nil || !p.owned || r.start.ManualCommit {
		return
	}
	offset := p.next
	if p.missed > 0 && offset <= r.stream.Shards()[shard].Bounds().First {
		offset -= p.missed // nothing has come after them yet, to tell of them
	}
	if i := slices.IndexFunc(r.unsettled, func(d delivery) bool { return d.shard == shard }); i >= 0 {
		offset = r.unsettled[i].offset - r.unsettled[i].missed // so that the next member is told too
	}
	if offset > p.committed {
		p.committed = offset
		r.groups.storage.State.Put(shardKey(r.group.key, shard), r.stream.Shards()[shard].Position(offset).Append(nil))
	}
}

func (r *reader) Next(d *feed.Delivery) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return false, fmt.Errorf("%w: Stream %s was closed", feed.ErrEnded, r.stream.Options().Name)
	}
	r.notifier.Arm()
	for r.nacked > 0 {
		if ok, err := r.repeat(d); errors.Is(err, wal.ErrNotYet) {
			return false, nil
		} else if ok || err != nil {
			return ok, err
		}
	}
	if r.terms.Prefetch > 0 && len(r.unsettled) >= r.terms.Prefetch {
		return false, nil
	}
	for range pagesPerNext {
		found := r.takeUnread(d)
		r.commit(r.shard)
		if found {
			return true, nil
		}
		if more, err := r.turnPage(); !more {
			return false, err
		}
	}
	r.notifier.Notify()
	return false, nil
}

// fill loads a record into the Delivery, and reports whether the consumer wants it.
func (r *reader) fill(d *feed.Delivery, shard int, record wal.Record) bool {
	if d.Load(record.Data) != nil {
		r.countLoss(loss.Damaged, 1)
		return false
	}
	d.Shard, d.Offset, d.Epoch = shard, record.Offset, record.Epoch
	if r.filter != "" && !topic.Match(r.filter, d.Message.Topic) || !r.terms.Allows(d.Message.Topic) {
		return false
	}
	if d.Message.Expired(r.groups.storage.Clock.Now()) {
		r.countLoss(loss.Expired, 1)
		return false
	}
	return true
}

// countLoss leaves out a reader with no group, which only looks at the records.
func (r *reader) countLoss(cause loss.Cause, records uint64) {
	if r.group != nil {
		r.stream.CountLoss("groups", cause, records)
	}
}

func (r *reader) takeUnread(d *feed.Delivery) bool {
	for len(r.unread) > 0 {
		record, p := r.unread[0], &r.places[r.shard]
		r.unread, p.next = r.unread[1:], record.Offset+1
		if r.fill(d, r.shard, record) {
			r.serial++
			d.Missed, p.missed = p.missed, 0
			d.Receipt = (feed.Receipt{Serial: r.serial, Attempt: 1})
			if r.terms.Prefetch > 0 {
				r.unsettled = append(r.unsettled, delivery{serial: r.serial, offset: record.Offset, missed: d.Missed, shard: r.shard, attempt: 1})
			}
			return true
		}
	}
	return false
}

// turnPage reads from the next Shard that has something, and reports whether there was one.
func (r *reader) turnPage() (bool, error) {
	logs := r.stream.Shards()
	for range logs {
		r.shard = (r.shard + 1) % len(logs)
		p := &r.places[r.shard]
		if !p.owned || p.next >= logs[r.shard].Bounds().Next {
			continue
		}
		r.page.MaxBytes, r.page.Hint = pageBytes, p.hint
		if err := r.reads.Read(logs[r.shard], p.next, &r.page); errors.Is(err, wal.ErrNotYet) {
			r.shard = (r.shard + len(logs) - 1) % len(logs) // it keeps its turn
			return false, nil
		} else if err != nil {
			return false, err
		}
		first := r.page.Next - uint64(len(r.page.Records))
		p.missed += first - p.next
		r.stream.CountDamage(logs[r.shard], r.page.Damaged) // it has counted those that it removed
		r.unread, p.hint, p.next = r.page.Records, r.page.Hint, first
		return true, nil
	}
	r.page, r.unread = wal.Page{}, nil
	return false, nil
}

// repeat delivers the first nacked record again, or settles it if it is gone.
func (r *reader) repeat(d *feed.Delivery) (bool, error) {
	i := slices.IndexFunc(r.unsettled, func(d delivery) bool { return d.nacked })
	again, page := &r.unsettled[i], wal.Page{MaxRecords: 1}
	if err := r.reads.Read(r.stream.Shards()[again.shard], again.offset, &page); err != nil {
		return false, err
	}
	again.nacked, r.nacked = false, r.nacked-1
	if len(page.Records) == 0 || page.Records[0].Offset != again.offset || !r.fill(d, again.shard, page.Records[0]) {
		r.finish(i)
		return false, nil
	}
	again.attempt++
	d.Attempt, d.Missed, d.Receipt = int(again.attempt), again.missed, feed.Receipt{Serial: again.serial, Attempt: again.attempt}
	return true, nil
}

func (r *reader) finish(i int) {
	shard := r.unsettled[i].shard
	if r.unsettled = slices.Delete(r.unsettled, i, i+1); len(r.unsettled) == 0 {
		r.unsettled = nil
	}
	r.commit(shard)
}

func (r *reader) Settle(receipt feed.Receipt, o feed.Outcome) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	i, ok := slices.BinarySearchFunc(r.unsettled, receipt.Serial, func(d delivery, serial uint64) int { return cmp.Compare(d.serial, serial) })
	if !ok || r.unsettled[i].nacked || r.unsettled[i].attempt != receipt.Attempt {
		return feed.ErrReceipt
	}
	if o == feed.Nack || len(r.unsettled) == r.terms.Prefetch {
		r.notifier.Notify()
	}
	if o == feed.Nack {
		r.unsettled[i].nacked, r.nacked = true, r.nacked+1
	} else {
		r.finish(i)
	}
	return nil
}

func (r *reader) Close() {
	r.notifier.Stop()
	r.mu.Lock()
	closed := r.closed
	r.reads.Close()
	r.closed, r.page, r.unread, r.unsettled, r.nacked = true, wal.Page{}, nil, nil, 0
	r.mu.Unlock()
	if closed {
		return
	}
	for _, stop := range r.unwatch {
		stop()
	}
	if r.group != nil {
		r.groups.leave(r)
	}
}

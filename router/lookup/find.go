package lookup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// catchUpTimeout is how long a lookup waits for the Index to catch up.
	catchUpTimeout = 5 * time.Second
	// fetched is how many of a Shard's offsets a lookup holds at a time.
	fetched = 128
)

// ErrBehind says that an answer could lack records, so none is given.
var ErrBehind = errors.New("the index is not ready")

// A Query asks for the records that have a key, a tag or both. It uses an index
// of either, and checks the other in the record.
type Query struct {
	// Key and Tag are nil where any will do.
	Key []byte
	Tag *string
	// Within, if set, has the offsets to search in each Shard.
	Within []wal.Span
}

// Answers reports whether an Index of these Fields can.
func (f Fields) Answers(q Query) bool { return f.Keys && q.Key != nil || f.Tags && q.Tag != nil }

func (q Query) matches(m *router.Message) bool {
	return (q.Key == nil || m.Key != nil && bytes.Equal(m.Key, q.Key)) && (q.Tag == nil || slices.Contains(m.Tags, *q.Tag))
}

// Find visits every match that was committed before the call, newest first, until
// visit fails. The Message is valid until visit returns.
func (x *Index) Find(ctx context.Context, q Query, visit func(m *router.Message, shard int, offset uint64) error) error {
	f := &finder{}
	switch {
	case !x.options.Answers(q):
		return errors.New("that is not indexed")
	case x.options.Keys && q.Key != nil:
		f.hash = hashOf(kindKey, q.Key)
	default:
		f.hash = hashOf(kindTag, *q.Tag)
	}
	for i, s := range x.shards {
		c := &cursor{shard: s, number: i, before: s.log.Bounds().Next}
		if q.Within != nil {
			c.floor, c.before = q.Within[i].First, min(c.before, q.Within[i].Next)
		}
		f.cursors = append(f.cursors, c)
	}
	for {
		newest, err := f.newest(ctx)
		if err != nil || newest == nil {
			return errors.Join(err, ctx.Err())
		}
		r, err := f.read(ctx, newest)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		newest.offsets, newest.timed = newest.offsets[1:], false
		if m := (router.Message{}); r != nil && m.Decode(r.Data) == nil && q.matches(&m) {
			if err := visit(&m, newest.number, r.Offset); err != nil {
				return err
			}
		}
	}
}

// A finder is one lookup under way. It holds one block and one record.
type finder struct {
	hash    uint64
	cursors []*cursor // that have yet to end
	reader  reader
	page    wal.Page
}

// A cursor is a lookup's way back through one Shard.
type cursor struct {
	*shard
	number int
	// offsets are the next to visit, and those from floor up to before are yet to be fetched.
	offsets       []uint64
	floor, before uint64
	// If timed, these are of the record at offsets[0].
	timed bool
	time  int64
	hint  uint32
}

// newest returns the cursor whose next record is the latest, or nil at the end.
func (f *finder) newest(ctx context.Context) (newest *cursor, err error) {
	for _, c := range f.cursors {
		if len(c.offsets) == 0 {
			if err := f.fetch(ctx, c); err != nil {
				return nil, err
			}
		}
	}
	f.cursors = slices.DeleteFunc(f.cursors, func(c *cursor) bool { return len(c.offsets) == 0 })
	for _, c := range f.cursors {
		if !c.timed && len(f.cursors) > 1 {
			r, err := f.read(ctx, c)
			if err != nil || r == nil {
				return c, err // one that is gone is passed over at once
			}
			c.timed, c.time, c.hint = true, r.Time, r.Hint
		}
		if newest == nil || c.time > newest.time {
			newest = c
		}
	}
	return newest, nil
}

// read gives a cursor's next record, or nil if that has expired or is damaged.
func (f *finder) read(ctx context.Context, c *cursor) (*wal.Record, error) {
	f.page.MaxRecords, f.page.Hint = 1, c.hint
	if err := c.log.ReadContext(ctx, c.offsets[0], &f.page); err != nil || len(f.page.Records) == 0 || f.page.Records[0].Offset != c.offsets[0] {
		return nil, err
	}
	return &f.page.Records[0], nil
}

// fetch gives a cursor its next offsets, or none at its end.
func (f *finder) fetch(ctx context.Context, c *cursor) error {
	var timeout <-chan time.Time
	for {
		c.floor = max(c.floor, c.log.Bounds().First)
		runs, offsets, changed := c.view(f.hash)
		if changed == nil {
			err := f.search(c, runs, offsets)
			if err == nil {
				return nil
			} else if err = c.dropDamaged(err); err != nil {
				return err
			}
			changed = closed
		}
		if timeout == nil {
			timeout = time.After(catchUpTimeout)
			c.index.maintainer.now.Send()
		}
		if c.index.follower.failure() == nil {
			c.index.follower.now.Send()
		}
		select {
		case <-changed:
		case <-timeout:
			return c.index.Status().behind()
		case <-c.index.stopped:
			return fmt.Errorf("%w: the Stream was closed; try again", ErrBehind)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

var closed = func() chan struct{} { c := make(chan struct{}); close(c); return c }()

func (st Status) behind() error {
	if st.Err != nil {
		return fmt.Errorf("%w, and cannot catch up: %w", ErrBehind, st.Err)
	}
	return fmt.Errorf("%w: it has %d records still to read; try again shortly", ErrBehind, st.Behind)
}

// view gives the runs, and a hash's offsets in the tail. If those do not cover
// the rest of the cursor, it gives a channel that is closed when they change.
func (c *cursor) view(hash uint64) (runs []*run, offsets []uint64, changed <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.loaded || c.uncovered(c.floor, c.before) > 0 {
		if c.changed == nil {
			c.changed = make(chan struct{})
		}
		return nil, nil, c.changed
	}
	if c.floor >= c.before {
		return nil, nil, nil
	}
	offsets = make([]uint64, 0, fetched)
	for _, e := range slices.Backward(c.tail.entries) {
		if e.hash == hash && c.floor <= e.offset && e.offset < c.before && len(offsets) < fetched {
			offsets = append(offsets, e.offset)
		}
	}
	return c.runs, offsets, nil
}

// search adds the runs' offsets to the tail's, and hands them to the cursor.
func (f *finder) search(c *cursor, runs []*run, offsets []uint64) (err error) {
	for _, r := range slices.Backward(runs) {
		if len(offsets) < fetched && r.count > 0 && r.First < c.before && r.Next > c.floor {
			if offsets, err = f.reader.collect(r, f.hash, c.floor, c.before, offsets); err != nil {
				return err
			}
		}
	}
	c.offsets, c.before = offsets, c.floor
	if len(offsets) == fetched {
		c.before = offsets[fetched-1]
	}
	return nil
}

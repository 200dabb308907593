package queue

import (
	"errors"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/wal"
)

// Every function in this file needs the Queue's mu.

const (
	pageBytes = 16 << 10
	// recordsPerTurn bounds how long the lock is held.
	recordsPerTurn = 1024
	// pickUpTime is how long a consumer has to take what it was assigned.
	pickUpTime = 2 * time.Second
)

// dispatch assigns what it can. If that is too much for one turn, the Queue's own goroutine goes on.
// It reports whether it stopped for a page that is on its way.
func (q *Queue) dispatch() (notYet bool) {
	defer q.releaseLargePages()
	more, err := q.prepare()
	if err == nil && !more {
		now := q.storage.Clock.Now()
		q.assignReady(now)
		more, err = q.advance(now)
	}
	if errors.Is(err, wal.ErrNotYet) {
		return true
	}
	q.readErr = err
	if more && err == nil {
		q.worker.Wake()
	}
	return false
}

// prepare reads what must be known before anything is assigned, and reports whether there is more.
func (q *Queue) prepare() (more bool, err error) {
	if !q.loaded {
		if err := q.load(); err != nil {
			return false, err
		}
	}
	if q.latest == nil {
		return false, nil
	}
	return q.latest.step()
}

// load completes the entries that the saved progress names.
func (q *Queue) load() error {
	var m router.Message
	for _, e := range slices.Clone(q.open) {
		if e.size > 0 { // by an earlier try
			continue
		}
		r, ok, err := q.read(e, &m)
		if err != nil {
			return err
		} else if ok {
			q.describe(e, r, &m)
			q.topicBytes += len(e.topic)
		}
	}
	q.loaded = true
	for _, e := range slices.Clone(q.open) {
		switch {
		case e.reason != 0:
			q.giveUp(e, e.reason)
		case q.atDeliveryLimit(e):
			q.giveUp(e, deliveryLimit)
		default:
			q.unblock(e)
		}
	}
	return nil
}

// lose counts damaged records before an offset. Any copies of them are now to be delivered.
func (q *Queue) lose(records, before uint64) {
	q.noteLoss(q.losses.damaged, records)
	q.base, q.copiesAhead = max(q.base, before), 0
}

// wanted reports whether any consumer has room.
func (q *Queue) wanted() bool { return slices.ContainsFunc(q.consumers, (*Consumer).hasRoom) }

func (c *Consumer) hasRoom() bool {
	return !c.stalled && c.held < c.limit && (!c.paused || c.fetching && len(c.assigned) == 0)
}

// pick chooses a consumer that has room and the right, and not the entry's last if it can.
// It also says whose turn is next.
func (q *Queue) pick(e *entry) (best *Consumer, next int) {
	avoid := e.holder
	for i := range q.consumers {
		place := (q.turn + i) % len(q.consumers)
		switch c := q.consumers[place]; {
		case !c.hasRoom() || !c.terms.Allows(e.topic):
		case best == nil || best == avoid || c != avoid && c.held < best.held:
			best, next = c, place+1
			if c != avoid && !q.current().LeastInFlight {
				return best, next
			}
		}
	}
	return best, next
}

// assign gives a ready entry to a consumer, and reports whether one could take it.
func (q *Queue) assign(e *entry, now int64) bool {
	c, next := q.pick(e)
	if c == nil {
		return false
	}
	q.turn = next
	e.holder = c
	q.setState(e, assigned, now+pickUpTime.Microseconds())
	if c.assigned = append(c.assigned, e); len(c.assigned) == 1 {
		c.notifier.Notify()
	}
	return true
}

func (q *Queue) assignReady(now int64) {
	for i := 0; i < len(q.open) && q.ready > 0; i++ {
		if e := q.open[i]; e.state == ready && !q.assign(e, now) && !q.wanted() {
			return
		}
	}
}

// advance opens entries for the consumers that have room. With none, it still
// passes what has expired or is replaced. It reports whether there is more.
func (q *Queue) advance(now int64) (more bool, err error) {
	for range recordsPerTurn {
		wanted := q.wanted()
		if q.full() || !wanted && now < q.headDue || q.latest != nil && q.latest.moving {
			return false, nil
		}
		e, ok, err := q.head()
		if err != nil || !ok {
			return false, err
		}
		if e != nil && !wanted && now < e.expires {
			q.headDue = e.expires
			return false, nil
		}
		if err := q.pass(); err != nil {
			return false, err
		}
		if e == nil {
			continue
		}
		q.add(e)
		if now >= e.expires {
			q.giveUp(e, expired)
			continue
		}
		q.unblock(e)
		if e.state == ready {
			q.assign(e, now)
		}
	}
	return true, nil
}

// head looks at the record at the cursor, if there is one. The entry is nil if it is not to be delivered.
func (q *Queue) head() (e *entry, ok bool, err error) {
	r, ok, err := q.atCursor()
	if !ok {
		return nil, false, err
	}
	if known := q.find(r.serial); known != nil {
		// Saved progress must never have passed a copy and still name only its source.
		if r.offset > known.offset {
			known.offset, known.hint = r.offset, r.hint
		}
		return nil, true, nil
	}
	var m router.Message
	if !q.isNew(r) {
		return nil, true, nil
	}
	if m.Decode(r.stored) != nil {
		q.noteLoss(q.losses.damaged, 1)
		return nil, true, nil
	}
	if q.latest != nil {
		if current, err := q.latest.isCurrent(r, &m); err != nil || !current {
			return nil, err == nil, err
		}
	}
	e = &entry{serial: r.serial, offset: r.offset, attempts: r.attempts}
	q.describe(e, r, &m)
	return e, true, nil
}

// isNew reports whether a record from the cursor on stands for a Message that the progress does not cover.
func (q *Queue) isNew(r record) bool {
	return (r.kind != kindCopy || r.source < q.base) && !slices.Contains(q.void, r.offset)
}

// atCursor returns the record at the cursor, having moved that past any damage.
func (q *Queue) atCursor() (record, bool, error) {
	end := q.log.Bounds().Next
	if q.latest != nil {
		end = q.latest.indexed
	}
	for q.cursor < end {
		if r, ok := within(&q.ahead, q.cursor); ok {
			return r, true, nil
		}
		if err := q.readPage(q.cursor, &q.ahead); err != nil {
			return record{}, false, err
		}
		if found := q.ahead.Next - uint64(len(q.ahead.Records)); found > q.cursor {
			q.lose(found-q.cursor, found)
			q.cursor, q.changed = found, true
			if q.latest != nil {
				q.latest.reset() // it may name the records that are lost
				q.worker.Wake()
				break
			}
		}
	}
	return record{}, false, nil
}

// pass moves the cursor over the record that head has just looked at.
func (q *Queue) pass() error {
	r, _ := within(&q.ahead, q.cursor)
	if q.latest != nil && q.isNew(r) {
		if err := q.latest.pass(r); err != nil {
			return err
		}
	}
	if q.latest != nil {
		q.latest.unreadBytes -= r.size()
	}
	if !q.isNew(r) && q.copiesAhead > 0 {
		q.copiesAhead--
	}
	q.cursor, q.headDue, q.changed = q.cursor+1, 0, true
	q.void = slices.DeleteFunc(q.void, func(offset uint64) bool { return offset < q.cursor })
	return nil
}

// passWhile moves the cursor on for as long as more says so, and visits the entry of each
// Message that it passes. It waits for pages as awaitReads does.
func (q *Queue) passWhile(more func() bool, visit func(*entry)) error {
	return q.awaitReads(func() error {
		for more() {
			e, ok, err := q.head()
			if ok {
				err = q.pass()
			}
			if !ok || err != nil {
				return err
			} else if e != nil {
				visit(e)
			}
		}
		return nil
	})
}

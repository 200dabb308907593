package queue

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/wal"
)

// assignAhead is how much is assigned to a consumer that does not ack.
const assignAhead = 32

// A consumer is a Feed. Its fields are guarded by the Queue's mu.
type consumer struct {
	queue    *Queue
	notifier *feed.Notifier
	terms    feed.Options
	permit   func() error
	// held counts what is assigned or unacked, up to limit.
	held, limit int
	assigned    []*entry
	place       int // among the Queue's consumers
	// stalled says that it left an assigned entry lying, and gets none until it asks again.
	stalled, closed bool
	role            Role
	// A paused consumer is assigned nothing, but for one entry while it is fetching.
	paused, fetching bool
}

func (c *consumer) ended() error {
	if c.queue.deleted.Load() {
		return fmt.Errorf("%w: Queue %s was deleted (%w)", feed.ErrEnded, c.queue.current().Name, feed.ErrNotFound)
	}
	if c.closed || c.queue.closed {
		return fmt.Errorf("%w: Queue %s was closed", feed.ErrEnded, c.queue.current().Name)
	}
	return nil
}

func (c *consumer) Next(d *feed.Delivery) (bool, error) {
	if err := c.permit(); err != nil {
		return false, err
	}
	q := c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := c.ended(); err != nil {
		return false, err
	}
	c.stalled = false
	if len(c.assigned) == 0 {
		q.dispatch()
	}
	for len(c.assigned) > 0 {
		if !c.fits(c.assigned[0]) {
			return false, nil
		}
		if taken, notYet := c.take(c.assigned[0], d); taken {
			return true, nil
		} else if notYet {
			break
		}
		q.worker.Wake() // there is room for another
	}
	c.notifier.Arm()
	return false, nil
}

func (c *consumer) fits(e *entry) bool { return c.terms.Room == nil || c.terms.Room(int(e.size)) }

// take fills the Delivery from an assigned entry. If it cannot, the entry is no longer assigned,
// unless its record is on its way.
func (c *consumer) take(e *entry, d *feed.Delivery) (taken, notYet bool) {
	q := c.queue
	defer q.releaseLargePages()
	now := q.storage.Clock.Now()
	if now >= e.expires {
		q.giveUp(e, expired)
		return false, false
	}
	if !c.terms.Allows(e.topic) { // the right has just been taken away
		q.setState(e, ready, 0)
		return false, false
	}
	r, ok, err := q.read(e, nil)
	if errors.Is(err, wal.ErrNotYet) {
		return false, true
	} else if err != nil {
		q.readErr = err
		q.setState(e, delayed, now+maxDelay.Microseconds())
	}
	if !ok {
		return false, false
	}
	if d.Load(r.stored) != nil {
		q.finish(e)
		q.losses.damaged.Add(1)
		return false, false
	}
	if e.attempts++; e.attempts > 1 {
		q.counts.Redelivered++
	}
	d.Offset, d.Attempt, d.Receipt = e.serial, int(e.attempts), feed.Receipt{Serial: e.serial, Attempt: e.attempts}
	q.changed = true
	switch timeout := q.current().AckTimeout; {
	case c.terms.Prefetch == 0:
		q.finish(e)
		q.counts.Acked++
	case timeout > 0:
		q.setState(e, unacked, now+timeout.Microseconds())
	default:
		q.setState(e, unacked, never)
	}
	return true, false
}

func (c *consumer) Settle(r feed.Receipt, o feed.Outcome) error {
	if err := c.permit(); err != nil {
		return err
	}
	q := c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := c.ended(); err != nil {
		return err
	}
	e := q.find(r.Serial)
	switch {
	case e == nil || e.state == dead || r.Attempt == 0 || r.Attempt > e.attempts || e.holder != c && !c.terms.Allows(e.topic):
		return feed.ErrReceipt
	case o == feed.Ack: // even a late one, since the work is done
		q.finish(e)
		q.counts.Acked++
	case e.state != unacked || e.holder != c || e.attempts != r.Attempt:
		return feed.ErrReceipt
	case o == feed.Nack:
		q.retry(e, q.storage.Clock.Now())
	default:
		q.giveUp(e, rejected)
	}
	// Its next look assigns for everyone, but it may be slow to come.
	c.notifier.Notify()
	if len(q.consumers) > 1 {
		q.worker.Wake()
	}
	return nil
}

func (c *consumer) Close() {
	c.notifier.Stop()
	q := c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if c.ended() != nil {
		return
	}
	c.closed = true
	q.consumers = slices.Delete(q.consumers, c.place, c.place+1)
	for i, other := range q.consumers {
		other.place = i
	}
	now := q.storage.Clock.Now()
	for i := len(q.open) - 1; i >= 0; i-- {
		if e := q.open[i]; e.holder == c && e.state == unacked {
			q.retry(e, now)
		} else if e.holder == c && e.state == assigned {
			q.setState(e, ready, 0)
		}
	}
	q.worker.Wake()
}

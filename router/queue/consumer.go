package queue

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/wal"
)

// These are conflicts with another client.
var (
	// ErrHeld says that the Queue has a Holder.
	ErrHeld = fmt.Errorf("%w: the Queue belongs to another connection", feed.ErrConflict)
	// ErrTaken says that an Exclusive consumer and another would have the Queue at once.
	ErrTaken = fmt.Errorf("%w: the Queue has a consumer, and one of the two asks to be alone", feed.ErrConflict)
)

// A Role is how a Consumer stands to the others.
type Role uint8

const (
	// Shared competes with them.
	Shared Role = iota
	// Exclusive allows none but Pollers.
	Exclusive
	// Poller is assigned only what it fetches, and is not counted as a consumer.
	Poller
)

// checkHolder refuses a client that is not the Queue's Holder, if it has one.
func (q *Queue) checkHolder(holder uint64) error {
	if held := q.current().Terms.Holder; held != 0 && held != holder {
		return ErrHeld
	}
	return nil
}

// Join returns a new Consumer.
func (q *Queue) Join(o feed.Options, role Role) (*Consumer, error) {
	return q.join(o, role, func() error { return nil })
}

// join is Join for a Consumer that works only as long as permit, which is asked before each use, gives no error.
func (q *Queue) join(o feed.Options, role Role, permit func() error) (*Consumer, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if role == Exclusive && q.consumerCount() > 0 || role == Shared && slices.ContainsFunc(q.consumers, func(c *Consumer) bool { return c.role == Exclusive }) {
		return nil, ErrTaken
	}
	c := &Consumer{
		queue: q, notifier: feed.NewNotifier(o.Wake), terms: o, limit: cmp.Or(o.Prefetch, assignAhead),
		permit: permit, role: role, paused: role == Poller,
	}
	q.consumers = append(q.consumers, c)
	return c, nil
}

// consumerCount counts the consumers that are not Pollers. The caller holds mu.
func (q *Queue) consumerCount() (count int) {
	for _, c := range q.consumers {
		if c.role != Poller {
			count++
		}
	}
	return count
}

// Pause stops or resumes the assigning. Next still tells of the Feed's end.
func (c *Consumer) Pause(paused bool) {
	c.queue.mu.Lock()
	defer c.queue.mu.Unlock()
	c.pause(paused || c.role == Poller)
}

// Leave makes it a Poller, which can still settle what it has.
func (c *Consumer) Leave() {
	c.queue.mu.Lock()
	defer c.queue.mu.Unlock()
	c.role = Poller
	c.pause(true)
}

func (c *Consumer) pause(paused bool) {
	c.paused = paused
	if paused && len(c.assigned) > 0 {
		c.unassign()
		c.queue.worker.Wake()
	}
}

// Fetch is Next for a Poller. It waits for records that are on their way, or a Queue with Messages would seem to be empty.
func (c *Consumer) Fetch(d *feed.Delivery) (taken bool, err error) {
	if err := c.permit(); err != nil {
		return false, err
	}
	q := c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	defer func() { c.fetching = false }()
	err = q.awaitReads(func() error {
		c.fetching, c.stalled = true, false
		for !taken {
			if err := c.ended(); err != nil {
				return err
			}
			notYet := q.dispatch()
			if len(c.assigned) > 0 && c.fits(c.assigned[0]) {
				taken, notYet = c.take(c.assigned[0], d)
			} else if !notYet {
				return nil
			}
			if notYet {
				return wal.ErrNotYet
			}
		}
		return nil
	})
	switch {
	case errors.Is(err, feed.ErrEnded):
		return false, err
	case err != nil && q.ctx.Err() != nil:
		return false, fmt.Errorf("%w: Queue %s was closed", feed.ErrEnded, q.current().Name)
	}
	return taken, nil // Stats has a read that failed
}

// assignAhead is how much is assigned to a consumer that does not ack.
const assignAhead = 32

// A Consumer is a Queue's Feed. Its fields are guarded by the Queue's mu.
type Consumer struct {
	queue    *Queue
	notifier *feed.Notifier
	terms    feed.Options
	permit   func() error
	// held counts what is assigned or unacked, up to limit.
	held, limit int
	assigned    []*entry
	// stalled says that it left an assigned entry lying, and gets none until it asks again.
	stalled, closed bool
	role            Role
	// A paused consumer is assigned nothing, but for one entry while it is fetching.
	paused, fetching bool
}

func (c *Consumer) ended() error {
	if c.queue.deleted.Load() {
		return fmt.Errorf("%w: Queue %s was deleted (%w)", feed.ErrEnded, c.queue.current().Name, feed.ErrNotFound)
	}
	if c.closed || c.queue.closed {
		return fmt.Errorf("%w: Queue %s was closed", feed.ErrEnded, c.queue.current().Name)
	}
	return nil
}

func (c *Consumer) Next(d *feed.Delivery) (bool, error) {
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

func (c *Consumer) fits(e *entry) bool { return c.terms.Room == nil || c.terms.Room(int(e.size)) }

// take fills the Delivery from an assigned entry. If it cannot, the entry is no longer assigned,
// unless its record is on its way.
func (c *Consumer) take(e *entry, d *feed.Delivery) (taken, notYet bool) {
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
		q.noteLoss(q.losses.damaged, 1)
		return false, false
	}
	if e.attempts++; e.attempts > 1 {
		q.counts.Redelivered++
	}
	d.Offset, d.Attempt, d.Receipt = e.serial, int(e.attempts), feed.Receipt{Serial: e.serial, Attempt: e.attempts}
	d.Stored, q.changed = e.stored, true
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

// unassign makes ready again all that the consumer has yet to take.
func (c *Consumer) unassign() {
	for len(c.assigned) > 0 {
		c.queue.setState(c.assigned[0], ready, 0)
	}
}

func (c *Consumer) Settle(r feed.Receipt, o feed.Outcome) error {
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

// AckWith acks deliveries if store succeeds. That must put the Change in the Write
// that has what was made of them, so that a power cut leaves both or neither.
func (c *Consumer) AckWith(receipts []feed.Receipt, store func(control.Change) error) error {
	q := c.queue
	q.mover.Lock()
	defer q.mover.Unlock()
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := c.ended(); err != nil {
		return err
	}
	var entries []*entry
	for _, r := range receipts {
		if e := q.find(r.Serial); e != nil {
			entries = append(entries, e)
		}
	}
	err := q.finishWith(entries, store)
	if err == nil {
		q.counts.Acked += uint64(len(entries))
	}
	q.save() // which the ticks that came meanwhile could not
	return err
}

func (c *Consumer) Close() {
	c.notifier.Stop()
	q := c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	if c.ended() != nil {
		return
	}
	c.closed = true
	q.consumers = slices.DeleteFunc(q.consumers, func(other *Consumer) bool { return other == c })
	c.unassign()
	now := q.storage.Clock.Now()
	for i := len(q.open) - 1; i >= 0; i-- {
		if e := q.open[i]; e.holder == c && e.state == unacked {
			q.retry(e, now)
		}
	}
	q.worker.Wake()
}

package queue

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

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

// A Consumer is a Queue's Feed.
type Consumer interface {
	feed.Feed
	// Pause stops or resumes the assigning. Next still tells of the Feed's end.
	Pause(paused bool)
	// Leave makes it a Poller, which can still settle what it has.
	Leave()
	// Fetch is Next for a Poller.
	Fetch(d *feed.Delivery) (bool, error)
}

// checkHolder refuses a client that is not the Queue's Holder, if it has one.
func (q *Queue) checkHolder(holder uint64) error {
	if held := q.current().Terms.Holder; held != 0 && held != holder {
		return ErrHeld
	}
	return nil
}

// Join returns a new Consumer.
func (q *Queue) Join(o feed.Options, role Role) (Consumer, error) {
	return q.join(o, role, func() error { return nil })
}

// join is Join for a Consumer that works only as long as permit, which is asked before each use, gives no error.
func (q *Queue) join(o feed.Options, role Role, permit func() error) (Consumer, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if role == Exclusive && q.consumerCount() > 0 || role == Shared && slices.ContainsFunc(q.consumers, func(c *consumer) bool { return c.role == Exclusive }) {
		return nil, ErrTaken
	}
	c := &consumer{
		queue: q, notifier: feed.NewNotifier(o.Wake), terms: o, limit: cmp.Or(o.Prefetch, assignAhead), place: len(q.consumers),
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

func (c *consumer) Pause(paused bool) {
	c.queue.mu.Lock()
	defer c.queue.mu.Unlock()
	c.pause(paused || c.role == Poller)
}

func (c *consumer) Leave() {
	c.queue.mu.Lock()
	defer c.queue.mu.Unlock()
	c.role = Poller
	c.pause(true)
}

func (c *consumer) pause(paused bool) {
	for c.paused = paused; paused && len(c.assigned) > 0; {
		c.queue.setState(c.assigned[0], ready, 0)
		c.queue.worker.Wake()
	}
}

// Fetch waits for records that are on their way, or a Queue with Messages would seem to be empty.
func (c *consumer) Fetch(d *feed.Delivery) (taken bool, err error) {
	if err := c.permit(); err != nil {
		return false, err
	}
	q := c.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	defer func() { c.fetching = false }()
	err = q.awaitReads(func() error {
		c.fetching, c.stalled = true, false
		for !taken && c.ended() == nil {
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
		if taken {
			return nil
		}
		return c.ended()
	})
	switch {
	case errors.Is(err, feed.ErrEnded):
		return false, err
	case err != nil && q.ctx.Err() != nil:
		return false, fmt.Errorf("%w: Queue %s was closed", feed.ErrEnded, q.current().Name)
	}
	return taken, nil // Stats has a read that failed
}

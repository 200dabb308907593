package queue

import (
	"cmp"
	"hash/maphash"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/topic"
)

// Every function in this file needs the Queue's mu.

const (
	// From its third delivery on a Message is delayed in between, a step longer each
	// time, so that one which always fails does not spin.
	delayStep = 100 * time.Millisecond
	maxDelay  = 5 * time.Second

	// topicShare is what an open entry's Topic may take on average.
	topicShare = 256

	never = math.MaxInt64
)

type state uint8

const (
	blocked state = iota // behind another with its key, or not yet loaded
	ready
	delayed  // until due
	assigned // to a consumer, which must take it by due
	unacked  // with a consumer, which must settle it by due
	dead     // to be moved to another Queue
	finished
)

// A reason is why a Queue gave up on a Message.
type reason uint8

const (
	expired reason = iota + 1
	deliveryLimit
	rejected
)

func (r reason) String() string {
	switch r {
	case expired:
		return "expired"
	case deliveryLimit:
		return "delivery_limit"
	}
	return "rejected"
}

// An entry is a Message that the cursor has passed and that is not finished.
type entry struct {
	serial, offset uint64
	topic          string
	key            uint64 // a hash
	// expires is the earlier of the Message's ownExpiry and MaxAge after it was stored.
	stored, ownExpiry, expires, due int64
	// holder has the entry, or had it last.
	holder               *Consumer
	hint, size, attempts uint32
	state                state
	reason               reason
	// replaced says that it is not to be delivered again.
	replaced bool
}

func keyOf(m *router.Message) string {
	if m.Key == nil {
		return m.Topic
	}
	return string(m.Key)
}

// describe fills in what an entry takes from its record.
func (q *Queue) describe(e *entry, r record, m *router.Message) {
	e.hint, e.size, e.topic = r.hint, uint32(r.size()), strings.Clone(m.Topic)
	e.stored, e.ownExpiry = r.time, cmp.Or(m.Expires, never)
	e.expires = q.expiry(e)
	switch o := q.current(); {
	case o.OrderByKey && !o.LastValue && m.Key == nil:
		e.key = maphash.String(q.seed, topic.DefaultKey(m.Topic))
	case o.OrderByKey || o.LastValue:
		e.key = maphash.String(q.seed, keyOf(m))
	}
}

func (q *Queue) expiry(e *entry) int64 {
	if age := q.current().MaxAge; age > 0 {
		return min(e.ownExpiry, e.stored+age.Microseconds())
	}
	return e.ownExpiry
}

func (q *Queue) search(serial uint64) (int, bool) {
	return slices.BinarySearchFunc(q.open, serial, func(e *entry, serial uint64) int { return cmp.Compare(e.serial, serial) })
}

func (q *Queue) find(serial uint64) *entry {
	if i, ok := q.search(serial); ok {
		return q.open[i]
	}
	return nil
}

func (q *Queue) countOpen(counts func(*entry) bool) (n uint64) {
	for _, e := range q.open {
		if counts(e) {
			n++
		}
	}
	return n
}

func (q *Queue) add(e *entry) {
	i, _ := q.search(e.serial)
	q.open = slices.Insert(q.open, i, e)
	q.topicBytes += len(e.topic)
}

// full reports whether the window of open entries is at its cap.
func (q *Queue) full() bool {
	return len(q.open) >= q.current().MaxInFlight || q.topicBytes >= max(q.current().MaxInFlight*topicShare, 64<<10)
}

// setState is the one place where an entry changes state.
func (q *Queue) setState(e *entry, s state, due int64) {
	c := e.holder
	switch e.state {
	case ready:
		q.ready--
	case assigned:
		i := slices.Index(c.assigned, e)
		c.assigned = slices.Delete(c.assigned, i, i+1)
		c.held--
	case unacked:
		c.held--
	}
	e.state, e.due = s, due
	switch s {
	case ready:
		q.ready++
	case assigned, unacked:
		e.holder.held++
	}
}

// unblock makes a blocked entry ready, unless another with its key is under way.
func (q *Queue) unblock(e *entry) {
	busy := func(o *entry) bool { return o.key == e.key && o.state != blocked && o.state != dead }
	if !q.current().OrderByKey || !slices.ContainsFunc(q.open, busy) {
		q.setState(e, ready, 0)
	}
}

// withdraw takes an entry out of delivery, and lets the next with its key go.
func (q *Queue) withdraw(e *entry, s state) {
	ahead := e.state != blocked && e.state != dead
	q.setState(e, s, 0)
	q.changed = true
	if ahead && q.current().OrderByKey {
		if i := slices.IndexFunc(q.open, func(o *entry) bool { return o.key == e.key && o.state == blocked }); i >= 0 {
			q.setState(q.open[i], ready, 0)
		}
	}
}

func (q *Queue) finish(e *entry) {
	if e.state == finished {
		return
	}
	q.withdraw(e, finished)
	i, _ := q.search(e.serial)
	q.open = slices.Delete(q.open, i, i+1)
	q.topicBytes -= len(e.topic)
}

// giveUp marks an entry for the dead-letter Queue, or drops it if there is none.
func (q *Queue) giveUp(e *entry, why reason) {
	if q.current().DeadLetter != "" {
		e.reason = why
		q.withdraw(e, dead)
		q.worker.Wake()
		return
	}
	q.finish(e)
	if why == expired {
		q.noteLoss(q.losses.expired, 1)
	} else {
		q.noteLoss(q.losses.undeliverable, 1)
	}
}

func (q *Queue) atDeliveryLimit(e *entry) bool {
	return q.current().MaxDeliveries > 0 && int64(e.attempts) >= int64(q.current().MaxDeliveries)
}

// retry takes back an entry that is unacked.
func (q *Queue) retry(e *entry, now int64) {
	switch {
	case e.replaced:
		q.finish(e)
		q.counts.Replaced++
	case q.atDeliveryLimit(e):
		q.giveUp(e, deliveryLimit)
	case e.attempts < 2:
		q.setState(e, ready, 0)
	default:
		q.setState(e, delayed, now+min(time.Duration(e.attempts-1)*delayStep, maxDelay).Microseconds())
	}
}

// checkTimes acts on the entries whose time has come.
func (q *Queue) checkTimes(now int64) {
	// Backwards, because entries may be removed.
	for i := len(q.open) - 1; i >= 0; i-- {
		switch e := q.open[i]; {
		case e.state == dead && e.reason != 0 && q.current().DeadLetter == "": // a reload took that away
			q.giveUp(e, e.reason)
		case e.state == dead:
		case e.state != unacked && e.expires <= now:
			q.giveUp(e, expired)
		case e.due > now:
		case e.state == unacked:
			q.retry(e, now)
		case e.state == assigned:
			// All go back together, or the consumer would find a later one still in hand.
			e.holder.stalled = true
			e.holder.unassign()
		case e.state == delayed:
			q.setState(e, ready, 0)
		}
	}
}

package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

// One move is capped by both.
const (
	moveCount = 256
	moveBytes = 128 << 10
)

// The headers that a dead letter gains.
const (
	ReasonHeader   = "sluice-dead-reason"
	QueueHeader    = "sluice-dead-queue"
	AttemptsHeader = "sluice-dead-attempts"
)

// A move takes entries to other Queues. The progress without them is part of
// the same Write, so a power cut leaves each in just one Queue.
type move struct {
	write   wal.Write
	entries []*entry
}

// planMove takes as many of the wanted entries as fit. It asks readdress where each Message goes, if anywhere,
// and that may change the Message. It stops at a record that is on its way, unless it is to wait for the first.
// The caller holds mover and mu.
func (q *Queue) planMove(wait bool, wanted func(*entry) bool, readdress func(*entry, *router.Message) *Queue) (*move, error) {
	mv, bytes := &move{}, uint32(0)
	for _, e := range slices.Clone(q.open) {
		if !wanted(e) {
			continue
		} else if len(mv.entries) == moveCount || len(mv.entries) > 0 && bytes+e.size > moveBytes {
			break
		}
		var m router.Message
		read := q.read
		if wait && len(mv.entries) == 0 { // or else consumers could take those during the wait
			read = q.awaitRecord
		}
		if _, ok, err := read(e, &m); errors.Is(err, wal.ErrNotYet) {
			break
		} else if err != nil {
			return nil, err
		} else if !ok || !wanted(e) { // after a wait
			continue
		}
		if to := readdress(e, &m); to != nil {
			mv.entries, bytes = append(mv.entries, e), bytes+e.size
			mv.write.Entries = append(mv.write.Entries, wal.Entry{Log: to.log, Head: append(m.AppendHead([]byte{kindOriginal}), m.Payload...)})
		}
	}
	return mv, nil
}

// storeMove stores a move, and finishes its entries, as finishWith does.
func (q *Queue) storeMove(ctx context.Context, mv *move, await func(wal.Ticket) error) error {
	return q.finishWith(mv.entries, func(progress control.Change) error {
		mv.write.Entries, mv.write.Time = append(mv.write.Entries, q.storage.Control.Entry(progress)), q.storage.Clock.Now()
		ticket, err := q.storage.Store.Append(ctx, &mv.write)
		if err != nil {
			return err
		}
		return await(ticket)
	})
}

// moveDead stores some dead entries in the dead-letter Queue.
func (q *Queue) moveDead(ctx context.Context) {
	if !q.mover.TryLock() {
		return // a Requeue is under way
	}
	defer q.mover.Unlock()
	q.mu.Lock()
	defer q.mu.Unlock()
	now := q.storage.Clock.Now()
	if q.moveErr != nil && now < q.moveDue {
		return
	}
	err := q.storeDead(ctx)
	q.moveErr = nil
	if err != nil {
		q.moveErr, q.moveDue = fmt.Errorf("moving dead letters: %w", err), now+idleEvery.Microseconds()
	}
}

func (q *Queue) storeDead(ctx context.Context) error {
	isDead := func(e *entry) bool { return e.state == dead }
	if !slices.ContainsFunc(q.open, isDead) {
		return nil
	}
	target := q.set.Get(q.current().DeadLetter)
	if target == nil {
		return fmt.Errorf("there is no Queue %s", q.current().DeadLetter)
	}
	mv, err := q.planMove(false, isDead, func(e *entry, m *router.Message) *Queue {
		stripDeadLetter(m)
		m.Expires = 0 // a dead letter does not expire by itself
		m.Headers = append(m.Headers,
			router.Header{Name: ReasonHeader, Value: e.reason.String()},
			router.Header{Name: QueueHeader, Value: q.current().Name},
			router.Header{Name: AttemptsHeader, Value: strconv.FormatUint(uint64(e.attempts), 10)})
		return target
	})
	if err != nil || len(mv.entries) == 0 {
		return err
	}
	if len(mv.entries) < moveCount {
		mv.write.Pace = pace.Patient
	}
	if err := q.storeMove(ctx, mv, q.dispatchUntil); err != nil {
		return err
	}
	q.save() // which the ticks that came during the move could not
	for _, e := range mv.entries {
		if e.reason == expired {
			q.losses.deadExpired.Add(1)
		} else {
			q.losses.deadRejected.Add(1)
		}
	}
	return nil
}

// dispatchUntil has the worker serve consumers while a move waits for the write budget.
// It hurries the move once its entries keep others from being opened.
func (q *Queue) dispatchUntil(ticket wal.Ticket) error {
	hurryIfFull := func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if q.full() {
			q.storage.Store.Hurry(ticket, nil, pace.Gateway)
		}
	}
	hurryIfFull()
	q.worker.Meanwhile(ticket.Done(), func(tick bool) {
		q.dispatchAndSave(tick)
		hurryIfFull()
	})
	return q.storage.Store.AwaitPaced(q.ctx, ticket)
}

// stripDeadLetter takes away a dead letter's headers, and returns the Queue that it came from.
func stripDeadLetter(m *router.Message) (origin string) {
	m.Headers = slices.DeleteFunc(m.Headers, func(h router.Header) bool {
		if h.Name == QueueHeader {
			origin = h.Value
		}
		return h.Name == ReasonHeader || h.Name == QueueHeader || h.Name == AttemptsHeader
	})
	return origin
}

// Requeue moves the dead letters that this Queue holds now to the end of the
// Queues that they came from, and counts them. It leaves those that are with a
// consumer or whose Queue is not open, and stops if MaxInFlight of them are in the way.
func (q *Queue) Requeue(ctx context.Context) (moved uint64, err error) {
	for end := q.log.Bounds().Next; ctx.Err() == nil; {
		n, more, err := q.requeueSome(ctx, end)
		moved += uint64(n)
		if err != nil || !more {
			return moved, err
		}
	}
	return moved, ctx.Err()
}

func (q *Queue) requeueSome(ctx context.Context, end uint64) (moved int, more bool, err error) {
	q.mover.Lock()
	defer q.mover.Unlock()
	if more, err = q.openUpTo(end); err != nil {
		return 0, false, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	waiting := func(e *entry) bool {
		return e.serial < end && e.state != unacked && e.state != dead && e.state != finished
	}
	mv, err := q.planMove(true, waiting, func(_ *entry, m *router.Message) *Queue { return q.set.Get(stripDeadLetter(m)) })
	if err != nil || len(mv.entries) == 0 {
		return 0, more, err
	}
	for _, e := range mv.entries {
		q.withdraw(e, dead) // so that no consumer gets it meanwhile
	}
	if err := q.storeMove(ctx, mv, wal.Ticket.Wait); err != nil {
		for _, e := range mv.entries {
			if e.state == dead {
				q.setState(e, blocked, 0)
				q.unblock(e)
			}
		}
		return 0, false, fmt.Errorf("requeuing from Queue %s: %w", q.current().Name, err)
	}
	return len(mv.entries), true, nil
}

// openUpTo opens some entries though no consumer wants them, and reports whether the cursor moved.
func (q *Queue) openUpTo(end uint64) (advanced bool, err error) {
	q.reclaiming.Lock()
	defer q.reclaiming.Unlock()
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.catchUp(); err != nil {
		return false, err
	}
	from := q.cursor
	err = q.passWhile(func() bool { return q.cursor < min(end, from+moveCount) && !q.full() }, func(e *entry) {
		q.add(e)
		q.unblock(e)
	})
	return q.cursor > from, err
}

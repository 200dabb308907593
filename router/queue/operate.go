package queue

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/wal"
)

// errEnough ends a scan early.
var errEnough = errors.New("enough was read")

// Peek shows the unfinished Messages, oldest first, until visit returns false.
// It changes nothing. A Delivery's Attempt counts those made so far. Visit must
// not block, since no space is reclaimed meanwhile.
func (q *Queue) Peek(visit func(*feed.Delivery) bool) error {
	q.reclaiming.Lock()
	defer q.reclaiming.Unlock()
	q.mu.Lock()
	err := q.catchUp()
	open, from, end := slices.Clone(q.open), q.cursor, q.log.Bounds().Next
	q.mu.Unlock()
	if err != nil {
		return err
	}
	var d feed.Delivery
	for _, e := range open {
		if ok, err := q.peekOpen(e, &d); err != nil || ok && !visit(&d) {
			return err
		}
	}
	err = q.log.Scan(q.ctx, from, end, func(page *wal.Page) error {
		for _, stored := range page.Records {
			if ok, err := q.peekUnread(parse(stored), &d); err != nil || ok && !visit(&d) {
				return cmp.Or(err, errEnough)
			}
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

func (q *Queue) peekOpen(e *entry, d *feed.Delivery) (bool, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	r, ok, err := q.awaitRecord(e, nil)
	ok = ok && d.Load(r.stored) == nil
	d.Offset, d.Attempt = e.serial, int(e.attempts)
	return ok, err
}

func (q *Queue) peekUnread(r record, d *feed.Delivery) (bool, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.isNew(r) || r.kind != kindOriginal && q.find(r.serial) != nil || d.Load(r.stored) != nil {
		return false, nil
	}
	d.Offset, d.Attempt = r.serial, int(r.attempts)
	if q.latest != nil {
		return q.latest.isCurrent(r, &d.Message)
	}
	return true, nil
}

// Discard is Purge, for a change of engine that leaves the Messages behind.
func (q *Queue) Discard(context.Context) error {
	_, err := q.Purge()
	return err
}

// Purge removes every Message that is not with a consumer, and counts them.
func (q *Queue) Purge() (purged uint64, err error) {
	q.reclaiming.Lock()
	q.mu.Lock()
	if err = q.catchUp(); err == nil {
		purged = q.unread()
		q.cursor, q.copiesAhead, q.void, q.changed = q.log.Bounds().Next, 0, nil, true
		if q.latest != nil {
			q.latest.reset()
		}
		for _, e := range slices.Backward(slices.Clone(q.open)) {
			if e.state != unacked {
				q.finish(e)
				purged++
			}
		}
		q.noteLoss(q.losses.purged, purged)
		q.save()
	}
	q.mu.Unlock()
	q.reclaiming.Unlock()
	for err == nil && q.compact(true) {
		q.worker.Wake()
	}
	return purged, cmp.Or(err, q.storage.State.Save())
}

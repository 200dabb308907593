package queue

import (
	"context"
	"time"

	"github.com/sluice-mq/sluice/router/loss"
)

const (
	// Times are checked this often, with open entries and without.
	busyEvery = 100 * time.Millisecond
	idleEvery = time.Second
	// reportEvery spaces out the reports of losses.
	reportEvery = time.Minute
)

// maintain is the step of the Queue's worker.
func (q *Queue) maintain(_ context.Context, tick bool) error {
	if q.dispatchAndSave(tick) {
		q.worker.SetEvery(busyEvery)
	} else if tick {
		q.worker.SetEvery(idleEvery)
	}
	if q.current().DeadLetter != "" {
		q.moveDead(q.ctx)
	}
	if tick {
		for q.ctx.Err() == nil && q.compact(false) {
			q.dispatchAndSave(false)
		}
		if time.Since(q.reportedAt) >= reportEvery {
			q.reportLosses()
		}
	}
	return nil
}

// dispatchAndSave dispatches, and on a tick checks times and saves the progress. It reports whether the Queue is busy.
func (q *Queue) dispatchAndSave(tick bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if tick && q.loaded {
		q.checkTimes(q.storage.Clock.Now())
	}
	q.dispatch()
	busy := len(q.open) > 0 || q.changed
	if tick {
		if !q.changed {
			q.releasePages()
		}
		if len(q.open) == 0 {
			q.open = nil
		}
		q.reader.DropUnclaimed(pickUpTime)
		q.save()
	}
	return busy
}

// Losses count the Messages that went to no consumer and no other Queue.
type Losses struct {
	Expired       uint64 `json:"expired"`
	Undeliverable uint64 `json:"undeliverable"`
	Dropped       uint64 `json:"dropped"`
	Damaged       uint64 `json:"damaged"`
}

type losses struct {
	expired, undeliverable, dropped, damaged, purged *loss.Counter
	// These two count dead letters.
	deadExpired, deadRejected *loss.Counter
}

func (q *Queue) initLosses() {
	where, all := q.set.Place(q.Options().Spec()), &q.storage.Losses
	q.losses = losses{
		expired: all.Counter(where, loss.Lost, loss.Expired), undeliverable: all.Counter(where, loss.Lost, loss.Rejected),
		dropped: all.Counter(where, loss.Lost, loss.NoRoom), damaged: all.Counter(where, loss.Lost, loss.Damaged),
		purged:      all.Counter(where, loss.Lost, loss.Discarded),
		deadExpired: all.Counter(where, loss.SetAside, loss.Expired), deadRejected: all.Counter(where, loss.SetAside, loss.Rejected),
	}
}

func (l *losses) counts() Losses {
	return Losses{l.expired.Load(), l.undeliverable.Load(), l.dropped.Load(), l.damaged.Load()}
}

func (l *losses) deadLettered() uint64 { return l.deadExpired.Load() + l.deadRejected.Load() }

// reportLosses logs those since the last report. Only the worker calls it, and close once that has stopped.
func (q *Queue) reportLosses() {
	now, last := q.losses.counts(), q.reported
	if now != last {
		q.reported, q.reportedAt = now, time.Now()
		q.storage.Logger.Warn("a Queue gave up messages", "event", "queue_loss", "queue", q.current().Name,
			"expired", now.Expired-last.Expired, "undeliverable", now.Undeliverable-last.Undeliverable,
			"dropped", now.Dropped-last.Dropped, "damaged", now.Damaged-last.Damaged)
	}
}

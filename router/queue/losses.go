package queue

import (
	"time"

	"github.com/sluice-mq/sluice/router/loss"
)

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
	// uncounted is what each Counter is owed once the progress is saved. The Queue's mu guards it.
	uncounted map[*loss.Counter]uint64
}

func (q *Queue) initLosses() {
	where, all := q.set.Place(q.Options().Spec()), &q.storage.Losses
	q.losses = losses{
		expired: all.Counter(where, loss.Lost, loss.Expired), undeliverable: all.Counter(where, loss.Lost, loss.Rejected),
		dropped: all.Counter(where, loss.Lost, loss.NoRoom), damaged: all.Counter(where, loss.Lost, loss.Damaged),
		purged:      all.Counter(where, loss.Lost, loss.Discarded),
		deadExpired: all.Counter(where, loss.SetAside, loss.Expired), deadRejected: all.Counter(where, loss.SetAside, loss.Rejected),
		uncounted: map[*loss.Counter]uint64{},
	}
}

// noteLoss counts Messages with the next save. A count that reached the flash ahead
// of the progress would be made again after a power cut. The caller holds mu.
func (q *Queue) noteLoss(c *loss.Counter, messages uint64) {
	if messages > 0 {
		q.losses.uncounted[c] += messages
		q.worker.Wake()
	}
}

func (l *losses) countNoted() {
	for c, messages := range l.uncounted {
		c.Add(messages)
	}
	clear(l.uncounted)
}

// counts needs the Queue's mu.
func (l *losses) counts() Losses {
	total := func(c *loss.Counter) uint64 { return c.Load() + l.uncounted[c] }
	return Losses{total(l.expired), total(l.undeliverable), total(l.dropped), total(l.damaged)}
}

func (l *losses) deadLettered() uint64 { return l.deadExpired.Load() + l.deadRejected.Load() }

// reportLosses logs those since the last report. Only the worker calls it, and close once that has stopped.
func (q *Queue) reportLosses() {
	q.mu.Lock()
	now, last := q.losses.counts(), q.reported
	q.mu.Unlock()
	if now != last {
		q.reported, q.reportedAt = now, time.Now()
		q.storage.Logger.Warn("a Queue gave up messages", "event", "queue_loss", "queue", q.current().Name,
			"expired", now.Expired-last.Expired, "undeliverable", now.Undeliverable-last.Undeliverable,
			"dropped", now.Dropped-last.Dropped, "damaged", now.Damaged-last.Damaged)
	}
}

package queue

import (
	"github.com/sluice-mq/sluice/router/loss"
)

// Losses count the Messages that went to no consumer and no other Queue.
type Losses struct{ Expired, Undeliverable, Dropped, Damaged uint64 }

type losses struct{ expired, undeliverable, dropped, damaged, deadLettered *loss.Counter }

func (q *Queue) initLosses() {
	where, all := q.set.Place(q.Options().Spec()), &q.storage.Losses
	q.losses = losses{
		expired: all.Counter(where, loss.Expired), undeliverable: all.Counter(where, loss.Dropped), dropped: all.Counter(where, loss.Dropped),
		damaged: all.Counter(where, loss.Damaged), deadLettered: all.Counter(where, loss.DeadLettered),
	}
}

func (l *losses) counts() Losses {
	return Losses{l.expired.Load(), l.undeliverable.Load(), l.dropped.Load(), l.damaged.Load()}
}

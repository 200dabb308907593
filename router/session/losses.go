package session

import (
	"time"

	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/namespace"
)

// lossCauses are all for which a Session or its Client can lose a Message.
var lossCauses = []loss.Cause{
	loss.NoRoom, loss.NoMemory, loss.DiskFault, loss.SlowSubscriber, loss.TooLarge,
	loss.Expired, loss.SessionEnded, loss.Damaged, loss.Denied, loss.Discarded,
}

func (k *Store) initLosses() {
	k.place = "sessions"
	if k.namespace != namespace.Default {
		k.place += " " + k.namespace
	}
	k.losses = map[loss.Cause]*loss.Counter{}
	for _, cause := range lossCauses {
		k.losses[cause] = k.storage.Losses.Counter(k.place, loss.Lost, cause)
	}
}

// CountLoss counts Messages that a client will never get.
func (k *Store) CountLoss(id string, cause loss.Cause, n int) {
	if n > 0 {
		k.lastDropped.Store(new(id))
		k.losses[cause].Add(uint64(n))
	}
}

// CountReturned counts, only in the Stats, a Message that a client missed and whose Queue will say what became of it.
func (k *Store) CountReturned(id string) {
	k.lastDropped.Store(new(id))
	k.returned.Add(1)
}

func (k *Store) lost() uint64 {
	messages := k.returned.Load()
	for _, c := range k.losses {
		messages += c.Load()
	}
	return messages
}

// reportLosses logs those since the last report. Only the maintainer calls it, and Close once that has stopped.
func (k *Store) reportLosses() {
	if total := k.lost(); total != k.reported {
		k.storage.Logger.Warn("dropped messages for subscribers that are slow or away",
			"event", "drop", "messages", total-k.reported, "last_client", *k.lastDropped.Load())
		k.reported, k.reportedAt = total, time.Now()
	}
}

// countEnd counts what waits for a persistent Session that its client gives up.
func (s *Session) countEnd() {
	if s.persistent {
		s.store.CountLoss(s.id, loss.SessionEnded, int(s.Waiting()))
	}
}

package daemon

import (
	"context"
	"sync"
	"time"

	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// An ack that waits slowAck is a problem, for slowAckMemory from then on. Cards do stall for a few seconds now and then.
	slowAck       = 5 * time.Second
	slowAckMemory = time.Minute
	// An ack that waits unusableAck is close to the timeouts of clients, and fails the health check.
	unusableAck = 8 * time.Second
)

// slowAcks watches how long the disk keeps acks waiting. The watchdogs pay it no heed, since a restart would cure nothing.
type slowAcks struct {
	base

	mu sync.Mutex
	// worst is the longest wait since the problem began, and seen when the last slow one was.
	worst time.Duration
	seen  time.Time
	// unusable lasts until a sync is quick again.
	unusable bool
}

func (a *slowAcks) prepare(r *reload) (change, error) {
	return r.atStart(func() {
		a.run(a.watch)
		a.run(a.probe) // apart, since it waits for the disk
	})
}

func (a *slowAcks) watch(ctx context.Context) {
	for worker.Sleep(ctx, watchEvery) {
		if delay := a.d.storage.Store.AckDelay(); delay >= slowAck && a.note(delay) {
			a.d.log.Warn("the disk is slow, and acks wait for it", "event", "storage", "cause", "an ack has waited for over "+slowAck.String())
		}
	}
}

// note reports whether the problem is new.
func (a *slowAcks) note(delay time.Duration) (began bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	began = !a.isProblem()
	if began {
		a.worst = 0
	}
	a.worst, a.seen, a.unusable = max(a.worst, delay), time.Now(), a.unusable || delay >= unusableAck
	return began
}

// probe tells when the disk has recovered, though clients may have given up and send nothing.
func (a *slowAcks) probe(ctx context.Context) {
	for store := a.d.storage.Store; worker.Sleep(ctx, watchEvery); {
		if !a.isUnusable() || store.AckDelay() >= slowAck {
			continue
		}
		// An ack may wait for two syncs. A disk that fails is reported by the Store.
		if took, _ := store.Volume().TimeSync(); took < unusableAck/2 {
			a.mu.Lock()
			a.unusable, a.seen = false, time.Now()
			a.mu.Unlock()
		}
	}
}

// isProblem needs mu.
func (a *slowAcks) isProblem() bool {
	return a.unusable || !a.seen.IsZero() && time.Since(a.seen) < slowAckMemory
}

func (a *slowAcks) isUnusable() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.unusable
}

func (a *slowAcks) report(s *Status) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.isProblem() {
		s.addProblemAt(urgent, "acks are slow: they have waited up to %s for the disk; check the card with %s, and what else writes to it", a.worst.Truncate(time.Second), s.command("doctor"))
	}
}

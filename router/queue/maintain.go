package queue

import (
	"context"
	"time"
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
	}
	if tick || len(q.losses.uncounted) > 0 {
		q.save()
	}
	return busy
}

package daemon

import (
	"context"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	watchEvery = time.Second
	// refusalsEvery spaces out the reports while refusals go on.
	refusalsEvery = time.Minute
)

// storageEvents turns changes in the Storage's condition into events. It looks from
// outside, so that the write path never logs.
type storageEvents struct {
	base
	jobs      map[string]error // the background work that is failing
	last      StorageStatus
	counted   MessageStatus
	countedAt time.Time
}

func (w *storageEvents) prepare(r *reload) (change, error) {
	return r.atStart(func() {
		w.run(w.watch)
		w.run(w.watchCommitter) // apart, since the rest may hang with the disk
	})
}

func (w *storageEvents) watch(ctx context.Context) {
	defer w.checkRefusals(0)
	for worker.Sleep(ctx, watchEvery) {
		w.d.storage.Clock.Stamp() // which notices a step
		w.checkStorage()
		w.checkRefusals(refusalsEvery)
		w.d.storage.Store.RetryRemovals()
		w.checkJobs()
	}
}

// watchCommitter notices a disk that hangs, which gives the Store no error to report.
func (w *storageEvents) watchCommitter(ctx context.Context) {
	d := w.d
	for last, still := d.storage.Store.Turns(), time.Duration(0); worker.Sleep(ctx, watchEvery); {
		still += watchEvery
		if turns := d.storage.Store.Turns(); turns != last {
			last, still = turns, 0
		}
		d.stalled.Store(still >= staleAfter)
	}
}

func (w *storageEvents) checkJobs() {
	before := w.jobs
	w.jobs = w.d.storage.Store.Volume().Faults()
	for job, cause := range w.jobs {
		if before[job] == nil {
			w.d.log.Error(job, "event", "storage", "cause", cause)
		}
	}
	for job := range before {
		if w.jobs[job] == nil {
			w.d.log.Info("a fault of the disk has ended", "event", "storage", "fault", job)
		}
	}
}

func (w *storageEvents) checkStorage() {
	s := w.d.storageStatus()
	switch {
	case s.Error != "" && w.last.Error == "":
		w.d.log.Error("cannot store messages", "event", "storage", "cause", s.Error)
	case s.Error == "" && w.last.Error != "":
		w.d.log.Info("storing again", "event", "storage")
	}
	switch {
	case s.OverBudget && !w.last.OverBudget:
		s.BytesPerDay, s.BudgetPerDay = only[*flashLife](w.d).rates()
		w.d.log.Warn("the load does not fit the write budget; raise storage.write_budget or storage.max_ack_delay, or store less",
			"event", "budget", "per_day", humanize.IBytes(uint64(s.BytesPerDay)), "budget", humanize.IBytes(uint64(s.BudgetPerDay)))
	case !s.OverBudget && w.last.OverBudget:
		w.d.log.Info("the load fits the write budget again", "event", "budget")
	}
	w.last = s
}

func (w *storageEvents) checkRefusals(every time.Duration) {
	now := w.d.messageStatus()
	refused, notStored := now.Refused-w.counted.Refused, now.NotStored-w.counted.NotStored
	if refused+notStored > 0 && time.Since(w.countedAt) >= every {
		w.d.log.Warn("messages were not stored", "event", "refusal", "refused", refused, "not_stored", notStored, "cause", now.LastCause)
		w.counted, w.countedAt = now, time.Now()
	}
}

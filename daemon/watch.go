package daemon

import (
	"context"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	watchEvery = time.Second
	// refusalsEvery spaces out the reports while refusals go on.
	refusalsEvery = time.Minute
)

// A watcher turns changes in the gateway's condition into events. It looks from
// outside, so that the write path never logs.
type watcher struct {
	*Daemon
	fault      string
	overBudget bool
	counted    MessageStatus
	countedAt  time.Time
}

func (d *Daemon) startWatching() error {
	w := &watcher{Daemon: d}
	d.run(func(ctx context.Context) {
		tick := time.NewTicker(watchEvery)
		defer tick.Stop()
		for {
			select {
			case <-tick.C:
				d.storage.Clock.Stamp() // which notices a step
				w.checkStorage()
				d.checkLinks()
				w.checkRefusals(refusalsEvery)
			case <-ctx.Done():
				w.checkRefusals(0)
				return
			}
		}
	})
	return nil
}

func (w *watcher) checkStorage() {
	s := w.storageStatus()
	switch {
	case s.Error != "" && w.fault == "":
		w.log.Error("cannot store messages", "event", "storage", "cause", s.Error)
	case s.Error == "" && w.fault != "":
		w.log.Info("storing again", "event", "storage")
	}
	switch {
	case s.OverBudget && !w.overBudget:
		w.log.Warn("the load does not fit the write budget; raise storage.write_budget or storage.max_ack_delay, or store less",
			"event", "budget", "per_day", humanize.IBytes(uint64(s.BytesPerDay)), "budget", humanize.IBytes(uint64(s.BudgetPerDay)))
	case !s.OverBudget && w.overBudget:
		w.log.Info("the load fits the write budget again", "event", "budget")
	}
	w.fault, w.overBudget = s.Error, s.OverBudget
}

func (w *watcher) checkRefusals(every time.Duration) {
	now := w.messageStatus()
	refused, notStored := now.Refused-w.counted.Refused, now.NotStored-w.counted.NotStored
	if refused+notStored > 0 && time.Since(w.countedAt) >= every {
		w.log.Warn("messages were not stored", "event", "refusal", "refused", refused, "not_stored", notStored, "cause", now.LastCause)
		w.counted, w.countedAt = now, time.Now()
	}
}

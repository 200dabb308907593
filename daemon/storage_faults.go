package daemon

import (
	"context"
	"maps"
	"slices"
	"time"
)

// watchFaults makes failing background work on the disk a problem, and its start and end events.
func (d *Daemon) watchFaults() {
	volume := d.storage.Store.Volume()
	d.onStatus(func(s *Status) {
		faults := volume.Faults()
		for _, job := range slices.Sorted(maps.Keys(faults)) {
			s.addProblem("%s: %v", job, faults[job])
		}
	})
	d.run(func(ctx context.Context) {
		tick := time.NewTicker(watchEvery)
		defer tick.Stop()
		var known map[string]error
		for {
			d.storage.Store.RetryTrims()
			faults := volume.Faults()
			d.logFaults(known, faults)
			known = faults
			select {
			case <-tick.C:
			case <-ctx.Done():
				return
			}
		}
	})
}

func (d *Daemon) logFaults(before, now map[string]error) {
	for job, cause := range now {
		if before[job] == nil {
			d.log.Error(job, "event", "storage", "cause", cause)
		}
	}
	for job := range before {
		if now[job] == nil {
			d.log.Info("a fault of the disk has ended", "event", "storage", "fault", job)
		}
	}
}

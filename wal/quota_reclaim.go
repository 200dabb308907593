package wal

import "time"

// reclaimTimeout is how long writers wait for another machine before they are held back as by any full Quota.
const reclaimTimeout = 250 * time.Millisecond

// A readingReclaim bounds a writer's wait for a Reclaim that reads from a Remote.
// Quota.reclaiming guards it.
type readingReclaim struct {
	quota   *Quota
	reclaim func(Shortage) bool
	// outcome is that of the call that is under way, if any.
	outcome  chan bool
	deadline time.Time
}

func (r *readingReclaim) call(why Shortage) bool {
	select {
	case freed := <-r.outcome: // which an earlier writer gave up on, so a failure is old news
		r.outcome = nil
		if freed {
			return true
		}
	default:
	}
	if r.outcome == nil {
		if !r.quota.isRemote() {
			return r.reclaim(why)
		}
		outcome := make(chan bool, 1)
		r.outcome, r.deadline = outcome, time.Now().Add(reclaimTimeout)
		go func() { outcome <- r.reclaim(why) }()
	}
	select {
	case freed := <-r.outcome:
		r.outcome = nil
		return freed
	case <-time.After(max(time.Until(r.deadline), time.Millisecond)):
		return false
	}
}

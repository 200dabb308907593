package queue

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// maxErrands caps the pages that are on their way from a database, or wait to be picked up.
	maxErrands = 4
	// reclaimPatience is how long publishers wait for a database before they are held back as by any full Queue.
	reclaimPatience = 250 * time.Millisecond
)

// errAway says that a page is on its way. Its coming wakes the Queue and its consumers.
var errAway = errors.New("the database has yet to answer")

// errands keep a slow database from holding the Queue's mu, which guards them.
type errands struct {
	// list has the oldest first.
	list []*errand
	// awaited says that someone was told errAway.
	awaited bool
	back    sync.Cond
	closing bool
	// failure is the last of the failures, which whoever comes first picks up.
	failure  error
	failures uint64
	// reclaimed gives the outcome of the reclaiming that is under way. Only reclaim uses it and its deadline.
	reclaimed chan bool
	reclaimBy time.Time
}

type errand struct {
	wal.Errand
	from uint64
	// due is when a page that has come is given up, or 0.
	due int64
}

// fetch reads a page, or returns errAway. The caller holds mu.
func (q *Queue) fetch(from uint64, p *wal.Page) error {
	if q.log.Remote() == nil {
		return q.log.Read(from, p)
	}
	all := &q.errands
	if e := all.find(from); e != nil {
		ready, err := e.Read(q.log, from, p, func(p *wal.Page) error { return q.log.Read(from, p) }, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.wakeReaders()
		})
		if ready {
			// Nobody may come back for what this page has.
			all.list = slices.DeleteFunc(all.list, func(o *errand) bool { return o == e || err == nil && o.from > from && o.from < p.Next })
			if err != nil {
				all.failure, all.failures = err, all.failures+1
			}
			q.wakeReaders()
			return err
		}
	}
	all.awaited = true
	return errAway
}

// find returns the errand for an offset, or nil if there is no room until another has come.
func (all *errands) find(from uint64) *errand {
	if i := slices.IndexFunc(all.list, func(e *errand) bool { return e.from == from }); i >= 0 {
		return all.list[i]
	}
	if len(all.list) == maxErrands {
		// Whoever waits for a page that has just come gets time to pick it up.
		if slices.ContainsFunc(all.list, (*errand).Out) {
			return nil
		}
		all.list = slices.Delete(all.list, 0, 1)
	}
	e := &errand{from: from}
	all.list = append(all.list, e)
	return e
}

// wakeReaders has all who were told errAway try again. The caller holds mu.
func (q *Queue) wakeReaders() {
	if q.errands.awaited {
		q.errands.awaited = false
		q.errands.back.Broadcast()
		q.nudge()
		for _, c := range q.consumers {
			c.notifier.Notify()
		}
	}
}

// dropErrands gives up the pages that nobody has come back for. The caller holds mu.
func (q *Queue) dropErrands(now int64) {
	q.errands.list = slices.DeleteFunc(q.errands.list, func(e *errand) bool {
		if e.due == 0 && !e.Out() {
			e.due = now + pickUpTime.Microseconds()
		}
		return e.due != 0 && e.due <= now
	})
}

// patiently tries until the outcome is not errAway, or anyone's read fails. The
// caller holds mu, which it lets go of between tries.
func (q *Queue) patiently(try func() error) error {
	for failures := q.errands.failures; ; {
		if err := try(); !errors.Is(err, errAway) {
			return err
		} else if q.errands.closing {
			return wal.ErrClosed
		} else if q.errands.failures != failures {
			return q.errands.failure
		}
		q.errands.back.Wait()
	}
}

// awaitRecord is read, patiently. It gives nothing for an entry that is finished.
func (q *Queue) awaitRecord(e *entry, m *router.Message) (r record, ok bool, err error) {
	err = q.patiently(func() (err error) {
		if e.state != finished {
			r, ok, err = q.read(e, m)
		}
		return err
	})
	return r, ok, err
}

// readPage is a read that closing the Queue cuts short. The caller does not hold mu.
func (q *Queue) readPage(from uint64, p *wal.Page) error {
	if q.log.Remote() == nil {
		return q.log.Read(from, p)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.patiently(func() error { return q.fetch(from, p) })
}

// stopWaiting ends patiently, for good.
func (q *Queue) stopWaiting() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.errands.closing = true
	q.errands.back.Broadcast()
}

// reclaim is the Quota's. It runs within a publish, for which a reload waits while it holds back all others.
func (q *Queue) reclaim(why wal.Shortage) bool {
	if q.log.Remote() == nil {
		return q.makeRoom(why)
	}
	all := &q.errands
	select {
	case freed := <-all.reclaimed: // which an earlier publish gave up on, so a failure is old news
		if all.reclaimed = nil; freed {
			return true
		}
	default:
	}
	if all.reclaimed == nil {
		outcome := make(chan bool, 1)
		all.reclaimed, all.reclaimBy = outcome, time.Now().Add(reclaimPatience)
		go func() { outcome <- q.makeRoom(why) }()
	}
	select {
	case freed := <-all.reclaimed:
		all.reclaimed = nil
		return freed
	case <-time.After(max(time.Until(all.reclaimBy), time.Millisecond)):
		return false
	}
}

package bridge

import (
	"sync/atomic"
	"time"
)

const (
	// quietPings is how many pings in a row must come back with nothing before them.
	quietPings = 2
	// pingPause follows a ping that a Message came before.
	pingPause = 100 * time.Millisecond
	// maxQuietWait ends the wait for a remote that never stops sending.
	maxQuietWait = 30 * time.Second
)

// quiet finds out when the remote has sent all that it had waiting, which MQTT does not announce.
// A remote holds Messages back until earlier ones are acknowledged, so the first ping goes
// right behind an ack, or when none is due.
type quiet struct {
	// arrivals counts the packets that the wait is about, and restarts.
	arrivals atomic.Uint64
	// countsAll says that those are all that need an ack, and not only replayed Messages.
	countsAll atomic.Bool
	// wanted says that a ping is to be sent. pingedAt is arrivals as of the last.
	wanted   atomic.Bool
	pingedAt atomic.Uint64

	// Only the Bridge's goroutine uses these. arrivals has been at seen for at least the time from since to proven.
	seen          uint64
	since, proven time.Time
	pings         int
	// asked is when the ping was wanted that has yet to be answered.
	asked, notBefore, wake time.Time
}

// restart makes the pings so far count for nothing.
func (q *quiet) restart() { q.arrivals.Add(1) }

func (s *session) noteArrival() {
	if s.quiet.countsAll.Load() {
		s.quiet.restart()
	}
}

// quietFor reports whether nothing has arrived for so long. If not, the Bridge is woken to ask again.
func (s *session) quietFor(d time.Duration) bool {
	q, now := &s.quiet, time.Now()
	if arrivals := q.arrivals.Load(); arrivals != q.seen {
		q.seen, q.since, q.pings = arrivals, now, 0
	}
	due := q.notBefore
	if q.pings >= quietPings {
		due = q.since.Add(d)
		if !q.proven.Before(due) {
			return true
		}
	}
	if q.asked.IsZero() {
		if now.Before(due) {
			s.wakeAt(due)
			return false
		}
		q.asked = now
		q.wanted.Store(true)
	}
	if q.pings > 0 || s.acksDue.Load() == 0 {
		s.pingIfWanted(q.seen)
	}
	return false
}

func (s *session) pingIfWanted(arrivals uint64) {
	if s.quiet.wanted.CompareAndSwap(true, false) {
		s.quiet.pingedAt.Store(arrivals)
		s.conn.Mark()
	}
}

func (q *quiet) answered() {
	switch arrivals := q.arrivals.Load(); {
	case arrivals != q.pingedAt.Load():
		q.notBefore = time.Now().Add(pingPause)
	case arrivals != q.seen:
		q.seen, q.since, q.proven, q.pings = arrivals, q.asked, q.asked, 1
	default:
		q.proven = q.asked
		q.pings++
	}
	q.asked = time.Time{}
}

// wakeAt sets no second timer for a time that an earlier one covers.
func (s *session) wakeAt(due time.Time) {
	if wake := s.quiet.wake; due.Before(wake) || !time.Now().Before(wake) {
		s.quiet.wake = due
		s.link.WakeAfter(time.Until(due))
	}
}

package loss

import (
	"slices"
	"time"
)

const (
	// These cap the periods of one Kind, which are written together, and of all.
	maxPeriods    = 512
	maxAllPeriods = 4096
	// A wall clock that reads less than this, 2025-01-01, has not been set.
	credibleFrom = 1735689600
)

// A Period is a part of a Total. A new one begins each hour. Once there are too many, the oldest are
// joined: hours into days, and then, in the older half only, days into months and months into years.
type Period struct {
	// First and Last are the times of its first and last Message. Either is zero if the wall clock was not set.
	First time.Time `json:"first,omitzero"`
	Last  time.Time `json:"last,omitzero"`
	Count uint64    `json:"count"`
}

// A period is a Period in Unix seconds, with 0 for a time that is not known.
type period struct {
	first, last int64
	count       uint64
}

func timeOf(seconds int64) time.Time {
	if seconds == 0 {
		return time.Time{}
	}
	return time.Unix(seconds, 0).UTC()
}

// A moment is a steady time in microseconds, and the wall time in Unix seconds or 0 if the clock is not set.
type moment struct{ steady, wall int64 }

// now must not be called under mu, since the clock may log.
func (a *Account) now() moment {
	a.mu.Lock()
	stamp := a.options.Stamp
	a.mu.Unlock()
	steady := time.Now().UnixMicro()
	wall := steady
	if stamp != nil {
		steady, wall = stamp()
	}
	if wall/1e6 < credibleFrom {
		return moment{steady, 0}
	}
	return moment{steady, wall / 1e6}
}

// wallAt gives the wall time of an earlier steady time in this run, or 0.
func (m moment) wallAt(steady int64) int64 {
	if m.wall == 0 {
		return 0
	}
	return m.wall - (m.steady-steady)/1e6
}

// extend counts Messages, and reports whether that began a period.
func (e *entry) extend(n uint64, now moment) bool {
	if len(e.history) > 0 {
		p := &e.history[len(e.history)-1]
		if now.wall == 0 && e.undatedFrom != 0 || now.wall != 0 && now.wall >= p.last && p.last != 0 && same(hour, p.last, now.wall) {
			p.last, p.count = now.wall, p.count+n
			return false
		}
	}
	e.history = append(e.history, period{now.wall, now.wall, n})
	if now.wall == 0 {
		e.undatedFrom = now.steady
	}
	return true
}

// dateUndated gives its true time to what this run noted before the clock was set.
func (a *Account) dateUndated(now moment) {
	if now.wall == 0 {
		return
	}
	for _, e := range a.entries {
		if e.undatedFrom != 0 {
			p := &e.history[len(e.history)-1]
			p.first, p.last = now.wallAt(e.undatedFrom), now.wallAt(e.latest)
			e.undatedFrom, e.changed = 0, true
		}
	}
	a.endStretches(now)
}

// A unit of the calendar is a number that two times share if they are within one.
type unit func(time.Time) int

func hour(t time.Time) int  { return day(t)*24 + t.Hour() }
func day(t time.Time) int   { return t.Year()*400 + t.YearDay() }
func month(t time.Time) int { return t.Year()*12 + int(t.Month()) }

// same holds for both UTC and the gateway's own zone, so that a report can go by either.
func same(u unit, a, b int64) bool {
	x, y := time.Unix(a, 0), time.Unix(b, 0)
	return u(x) == u(y) && u(x.UTC()) == u(y.UTC())
}

// foldHistories keeps to the caps after an entry has begun a period.
func (a *Account) foldHistories(grown *entry) {
	longest, all := grown, 0
	for _, e := range a.entries {
		all += len(e.history)
		if len(e.history) > len(longest.history) {
			longest = e
		}
	}
	if all > maxAllPeriods || len(longest.history) > maxPeriods {
		longest.fold()
	}
}

// fold joins two periods. It leaves the last, which may yet be dated.
func (e *entry) fold() {
	h := e.history
	within := func(u unit, periods int) int {
		for i := range periods - 1 {
			if same(u, h[i].first, h[i+1].last) {
				return i
			}
		}
		return -1
	}
	i := within(day, len(h)-1)
	if i < 0 {
		i = within(month, len(h)/2)
	}
	if i < 0 {
		i = max(0, within(time.Time.Year, len(h)/2))
	}
	h[i] = h[i].join(h[i+1])
	e.history, e.changed = slices.Delete(h, i+1, i+2), true
}

// join covers both, also if the clock was set back between them.
func (p period) join(next period) period {
	p.count += next.count
	if next.first != 0 {
		p.first = min(p.first, next.first)
	}
	p.last = max(p.last, next.last)
	if next.last == 0 {
		p.last = 0
	}
	return p
}

// Package clock owns the gateway's steady time, which never steps and goes on
// across restarts. Retention, expiry and lookup by time all use it, because a
// gateway's wall clock may start at 1970 and be set at any moment.
//
// Times are microseconds. Steady time starts out as Unix time, and parts from
// it when the wall clock steps.
package clock

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxDowntime is the longest stop that is believed and counted. A longer one
	// may be a wrong clock, and counts as none, so nothing expires early.
	maxDowntime = int64(7 * 24 * time.Hour / time.Microsecond)
	// A clock that reads less than this has not been set. It is 2025-01-01.
	credibleFrom = 1735689600_000000
	// tolerance is above the jitter between reading the two clocks.
	tolerance = int64(20 * time.Millisecond / time.Microsecond)
	// NotableStep is the least that counts as a step. Smaller ones are followed but not reported.
	NotableStep = time.Second
	maxEras     = 64
	maxSettings = 32
)

// An Era is a stretch of steady time with no uncounted stop in it.
type Era struct {
	Start int64 `json:"start"`
	// Skew is wall time less steady time, by the Era's latest reading.
	Skew int64 `json:"skew"`
}

// Saved is what a Clock needs to go on after a restart.
type Saved struct {
	Steady int64 `json:"steady"`
	Eras   []Era `json:"eras"`
	// Settings are as [Clock.Settings] gives them.
	Settings []Era `json:"settings"`
}

// Options configure a Clock.
type Options struct {
	Saved Saved
	// Floor is the latest steady time found in stored records.
	Floor int64
	// Wall reads the wall clock (default time.Now).
	Wall func() time.Time
	// OnStep is told when the wall clock has stepped. It must not block.
	OnStep func(time.Duration)
}

// A Clock tells steady time and relates it to the wall clock.
type Clock struct {
	options Options
	started time.Time
	base    int64
	skew    atomic.Int64

	mu       sync.Mutex
	eras     []Era
	settings []Era // replaced, never changed
	// resumed says that the last Era began in an earlier run.
	resumed bool
}

// New starts a Clock.
func New(o Options) *Clock {
	c := &Clock{options: o, started: time.Now(), eras: slices.Clone(o.Saved.Eras), settings: o.Saved.Settings}
	wall, floor := c.readWall(c.started), max(o.Floor, o.Saved.Steady)
	c.resumed = floor != 0
	if len(c.eras) == 0 {
		c.eras = []Era{{}}
	}
	c.base = wall - c.eras[len(c.eras)-1].Skew
	if stop := c.base - floor; c.base <= 0 || floor != 0 && (stop < 0 || stop > maxDowntime) {
		c.base = floor + 1
		c.beginEra(wall - c.base)
	}
	c.skew.Store(wall - c.base)
	c.noteSetting(c.base, wall-c.base) // also if it seems the same, as the last run's may not have been saved
	return c
}

func (c *Clock) noteSetting(steady, skew int64) {
	kept := c.settings
	if len(kept) >= maxSettings { // the oldest that changed nothing goes, or else the oldest
		i := 1
		for i < len(kept) && kept[i].Skew != kept[i-1].Skew {
			i++
		}
		i %= len(kept)
		kept = slices.Concat(kept[:i], kept[i+1:])
	}
	if len(kept) > 0 {
		steady = max(steady, kept[len(kept)-1].Start+1)
	}
	c.settings = append(slices.Clip(kept), Era{Start: steady, Skew: skew})
}

// Settings lists the latest starts and changes of the skew, oldest first. Unlike an era's, their skew
// is never corrected: it is what Stamp went by from that time on. The list must not be changed.
func (c *Clock) Settings() []Era {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.settings
}

// beginEra starts an Era at this run's start.
func (c *Clock) beginEra(skew int64) {
	c.eras, c.resumed = append(c.eras[max(0, len(c.eras)-maxEras+1):], Era{Start: c.base, Skew: skew}), false
}

func (c *Clock) readWall(now time.Time) int64 {
	if c.options.Wall != nil {
		now = c.options.Wall()
	}
	return now.UnixMicro()
}

// Now is the steady time.
func (c *Clock) Now() int64 { return c.base + time.Since(c.started).Microseconds() }

func (c *Clock) read() (steady, skew int64, stepped bool) {
	now := time.Now()
	steady = c.base + now.Sub(c.started).Microseconds()
	skew = c.readWall(now) - steady
	step := skew - c.skew.Load()
	return steady, skew, step > tolerance || step < -tolerance
}

// Stamp gives the steady time and the wall time. The second is derived from the
// first, so that [Clock.Steady] finds a record exactly by its stamp.
func (c *Clock) Stamp() (steady, wall int64) {
	steady, _, stepped := c.read()
	if stepped {
		c.follow()
		steady = c.Now() // so that it falls under the new setting
	}
	return steady, steady + c.skew.Load()
}

func (c *Clock) follow() {
	c.mu.Lock()
	// Read again: the goroutine may only have been paused between the two clocks.
	steady, skew, stepped := c.read()
	var step time.Duration
	if stepped {
		step = time.Duration(skew-c.skew.Swap(skew)) * time.Microsecond
		c.noteSetting(steady, skew)
		// A board with no battery boots at the time it last knew. Setting that
		// forward shows a stop that went uncounted, and says nothing of earlier runs.
		last := &c.eras[len(c.eras)-1]
		if step >= NotableStep && c.resumed {
			c.beginEra(skew)
		} else {
			last.Skew = skew
		}
	}
	c.mu.Unlock()
	if step.Abs() >= NotableStep && c.options.OnStep != nil {
		c.options.OnStep(step)
	}
}

// Steady gives the steady time at which it was the given wall time, going by
// the clock as last set. So what arrived before it was set is found by its true time.
func (c *Clock) Steady(wall int64) int64 {
	c.Stamp()
	c.mu.Lock()
	defer c.mu.Unlock()
	steady := wall - c.skew.Load()
	for i := len(c.eras) - 1; i > 0 && steady < c.eras[i].Start; i-- {
		// An Era whose clock was never set is taken to adjoin the one after it.
		if e, end := c.eras[i-1], c.eras[i].Start; end+e.Skew >= credibleFrom {
			steady = min(wall-e.Skew, end)
		}
	}
	return steady
}

// Save returns what the next start needs.
func (c *Clock) Save() Saved {
	steady, _ := c.Stamp()
	c.mu.Lock()
	defer c.mu.Unlock()
	return Saved{Steady: steady, Eras: slices.Clone(c.eras), Settings: c.settings}
}

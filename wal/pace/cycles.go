package pace

import "time"

const (
	// A sender that writes within minPause of an ack is taken to have been waiting for it.
	minPause = 25 * time.Millisecond
	// maxPause keeps one long idle time from counting for many cycles.
	maxPause = 10 * time.Second
	// A sender's clock is believed in part after someConfidence samples, and fully after fullConfidence.
	someConfidence, fullConfidence = 2, 3
	// maxUnvaried is how many cycles may pass with the same delay, which tells nothing.
	maxUnvaried = 8
	// workMemory is for how many cycles an overrun is remembered.
	workMemory = 256
)

// cycles is the estimate for a sender that may wait for every ack. A cycle begins with a write
// after a pause, and has a further step for each write that follows an ack at once.
//
// A cycle may be held for a fifth of the usual pause, which leaves 83% of its rate to a sender that
// sleeps after its ack. If the time between cycles stays the same when the delay changes, the
// sender keeps its own clock, and a cycle may take three quarters of that time.
type cycles struct {
	began, stepBegan, deadline time.Duration
	// held is how long this cycle has waited for the budget, and allowed how long it may.
	held, allowed time.Duration
	// owed is how much longer than allowed it has been held, as timers are late on a busy machine.
	owed time.Duration
	// These are of the last cycle.
	interval, pause time.Duration
	meanPause       time.Duration
	// These are running means of how much the two differ from one cycle to the next.
	intervalChange, pauseChange time.Duration
	// work is the pause of a cycle that was late, for workLeft more cycles. works says that it needs that long.
	work     time.Duration
	workLeft int16
	works    bool
	// step counts from 1, and steps is how many the last cycle had.
	step, steps          int32
	confidence, unvaried int8
	// tried says that this cycle was held past its deadline, to see whether the sender waits.
	tried bool
	// overtaken says that its clock started the next cycle before the ack, so that this one tells nothing.
	overtaken bool
}

func (c *cycles) begin(now time.Duration) {
	c.began, c.stepBegan, c.deadline, c.step, c.held = now, now, now, 1, 0
	c.tried, c.overtaken = false, false
}

func (c *cycles) hasOwnClock() bool { return c.confidence >= someConfidence }

// isOver reports whether the sender's clock is about to start the next cycle.
func (c *cycles) isOver(now time.Duration) bool {
	return c.hasOwnClock() && now-c.began > c.interval*7/8
}

func (c *cycles) afterAck(a ack, continues bool, now, sync time.Duration) {
	c.held += a.heldSince(c.stepBegan)
	shortest := minPause
	if c.hasOwnClock() {
		shortest = min(shortest, c.interval/10)
	}
	switch {
	case c.overtaken && !continues:
		c.begin(now)
	case continues || a.pause < shortest && !c.isOver(now):
		c.step = min(c.step+1, 1<<20)
	default:
		c.next(a.pause, now, sync)
	}
	c.stepBegan, c.deadline = now, now
	if left := c.steps - c.step + 1; left >= 0 { // one step more than usual may have what remains
		c.deadline += max(0, c.allowed-c.held) / time.Duration(max(left, 1))
	}
}

// next ends a cycle and works out the next one's allowance.
func (c *cycles) next(pause, now, sync time.Duration) {
	interval, held := now-c.began, c.held
	period := min(interval, c.interval)
	if c.interval == 0 {
		c.meanPause, c.unvaried = min(pause, maxPause), -1
	} else {
		approach(&c.meanPause, min(pause, maxPause), 4)
		c.compare(interval, pause)
	}
	if c.allowed > 0 && !c.tried && !c.hasOwnClock() {
		c.owed += min(max(0, held-c.allowed), c.meanPause)
	}
	c.interval, c.pause, c.steps = interval, pause, c.step
	c.begin(now)

	c.allowed = max(0, c.meanPause-minPause) / 5
	repaid := min(c.owed, c.allowed)
	c.owed, c.allowed = c.owed-repaid, c.allowed-repaid
	if c.hasOwnClock() {
		usable := period * 3 / 4
		if c.confidence < fullConfidence {
			usable = period / 2
		}
		if c.works {
			usable = min(usable, period*7/8-c.work)
		}
		busy := max(interval-pause-held, time.Duration(c.steps)*sync)
		c.allowed = max(min(c.allowed, usable/2), usable-busy-c.intervalChange)
	}
	if c.unvaried >= maxUnvaried {
		c.unvaried = 0
		switch {
		case c.confidence < fullConfidence && held > interval/16:
			c.allowed = min(c.allowed, held/2)
		case held > pause/5: // which would be too long, had it begun to sleep
			c.allowed = min(c.allowed, held-interval/16)
		}
	}
}

// compare weighs whether the cycle that has ended speaks for a clock.
func (c *cycles) compare(interval, pause time.Duration) {
	longer := interval - c.interval
	intervalChange, pauseChange := longer.Abs(), (pause - c.pause).Abs()
	delayChange := (longer - (pause - c.pause)).Abs()
	c.watchWork(longer, pause)
	if c.hasOwnClock() && intervalChange > c.interval/3 {
		c.confidence = 0
	}
	if delayChange < interval/50 {
		c.unvaried++
		if c.confidence > 0 && c.confidence < fullConfidence || c.intervalChange+c.pauseChange == 0 {
			c.unvaried += maxUnvaried // so that a new sender is judged soon
		}
		return
	}
	c.unvaried = 0
	// One odd interval must not outweigh many that follow.
	memory := 4
	if c.confidence == fullConfidence {
		memory = 8
	}
	approach(&c.intervalChange, min(intervalChange, 2*delayChange), memory)
	approach(&c.pauseChange, min(pauseChange, 2*delayChange), memory)
	switch {
	case c.intervalChange > c.pauseChange/2:
		c.confidence = 0
	case intervalChange < pauseChange/2:
		c.confidence = min(c.confidence+1, fullConfidence)
	}
}

// watchWork finds a sender that works for part of its period, and so is made late by less than all of it.
// It takes two late cycles with the same pause, as one may be chance.
func (c *cycles) watchWork(longer, pause time.Duration) {
	margin := c.interval / 32
	c.workLeft--
	if c.workLeft <= 0 || pause < c.work-margin {
		c.workLeft, c.works = 0, false
	}
	if c.hasOwnClock() && longer > margin && pause <= c.pause+margin && c.held > pause/4 && !c.tried {
		c.works = c.workLeft > 0 && (pause-c.work).Abs() < margin/2
		c.work, c.workLeft = pause, workMemory
	}
}

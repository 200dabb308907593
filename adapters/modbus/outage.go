package modbus

import "time"

const (
	// waitPerCost is how many times as long as a failed try took the line is then left to others.
	waitPerCost = 9
	maxWait     = 5 * time.Minute

	// A probe holds the line for one in so many parts of the timeout.
	probeParts = 20
	// One in so many tries is no probe, as a gateway may give up a Request once the next one comes.
	fullTryEvery = 16
)

// An outage is the time in which a unit is down. It says when the unit is tried, so that it does not hold up the others.
type outage struct {
	downSince time.Time
	// isAlone says that the unit failed after another had answered, so the fault is not the whole line's.
	isAlone bool
	// The last try ended at failedAt, and took cost of the line's time. If it wasProbe, its answer may yet come.
	failedAt time.Time
	cost     time.Duration
	wasProbe bool
}

func (o *outage) isDown() bool { return !o.downSince.IsZero() }

// noteDown takes when the first and the last Request of a failed read were sent.
func (c *Client) noteDown(o *outage, first, last time.Time, p purpose) {
	if !o.isDown() {
		o.downSince = first
	}
	o.isAlone, o.wasProbe = c.line.answeredAt.After(o.downSince), p == asProbe
	o.failedAt = time.Now()
	o.cost = o.failedAt.Sub(last)
	if o.wasProbe {
		o.cost = c.timeout // a gateway goes on waiting for the unit
	}
}

// nextTry says whether a read is to be made now, and whether it may start with a probe. A Client that has not
// failed itself always tries, as the unit may only be ignoring another's addresses.
func (c *Client) nextTry(l *line, u *unit) (isDue, mayProbe bool) {
	if !c.backsOff || c.failure == nil || !u.isAlone {
		return true, false
	}
	up, down := l.countUnits()
	if up == 0 {
		return true, false
	}
	mayProbe = c.endpoint.Scheme == TCP && c.isSilence && !l.takesOne && u.pings%fullTryEvery != 0
	return time.Since(u.failedAt) >= backOff(u.cost, down), mayProbe
}

// backOff is the wait that keeps so many failing reads, each of that cost, to a tenth of the line's time.
func backOff(cost time.Duration, failing int) time.Duration {
	return min(waitPerCost*cost*time.Duration(failing), maxWait)
}

// countUnits counts those that Clients read, by whether they answer. The caller has the turn.
func (l *line) countUnits() (up, down int) {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	var counted [256]bool
	for c := range l.clients {
		switch u := l.units[c.unit]; {
		case counted[c.unit]:
		case u != nil && u.isDown():
			down++
		default:
			up++
		}
		counted[c.unit] = true
	}
	return up, down
}

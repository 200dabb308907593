package modbus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// releaseTime is given to a machine that takes only one connection, to notice that the last has closed.
	releaseTime = 250 * time.Millisecond
	// closeTime is how long a machine that closes the connection after each answer may take to do so.
	closeTime = 100 * time.Millisecond
	// idleTime is the least after which a firewall may have forgotten a connection.
	idleTime = 10 * time.Second
)

// A line is a serial port or a TCP endpoint, with the units behind it.
type line struct {
	pool    *pool
	name    string
	clients map[*Client]bool

	// turn is held for one Request, and guards the rest. It is a channel, so those who wait are served in order.
	turn  chan struct{}
	units map[uint8]*unit
	conn  *conn // nil while closed
	// transaction is the last id that was sent.
	transaction uint16
	// inStep has the units that need not prove it to this process. Another may have had a serial port while it was closed.
	inStep [256]bool
	// closesEach says that the last connection ended after one answer.
	closesEach bool
	closedAt   time.Time
	// openErr is why the port could not be opened at openedAt.
	openErr  error
	openedAt time.Time
	// noise and echoes count what was passed over since the last Request.
	noise, echoes int
	// answeredAt is when a unit last answered in step.
	answeredAt time.Time
	// A gateway may be busy with probes until busyUntil. takesOne says that it has lost a Request that came meanwhile.
	busyUntil time.Time
	takesOne  bool
}

// unit is called before r is sent to it.
func (l *line) unit(id uint8, r Request) *unit {
	if l.units[id] == nil {
		l.units[id] = new(unit)
	}
	if !l.inStep[id] && l.conn.endpoint.Scheme != TCP {
		l.units[id].suspect(r)
	}
	l.inStep[id] = true
	return l.units[id]
}

// connect opens the port if it is closed. A Client that has waited for its turn since an earlier time shares a failure since then.
func (l *line) connect(ctx context.Context, c *Client, since time.Time) error {
	if l.conn != nil && !l.conn.endpoint.AgreesWith(c.endpoint) {
		if l.hasClient(func(other *Client) bool { return l.conn.endpoint.AgreesWith(other.endpoint) }) {
			return fmt.Errorf("another source uses %s with other settings; give both the same scheme, baud, parity and stop_bits", l.name)
		}
		l.disconnect()
	}
	if l.conn != nil {
		return nil
	}
	if l.openErr != nil && l.openedAt.After(since) {
		return l.openErr
	}
	e := c.endpoint
	e.Address = l.name
	p, err := l.pool.open(ctx, e, c.timeout)
	if err != nil && time.Since(l.closedAt) < releaseTime && worker.Sleep(ctx, releaseTime) {
		p, err = l.pool.open(ctx, e, c.timeout)
	}
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	l.openErr, l.openedAt = err, time.Now()
	if err != nil {
		return err
	}
	l.conn = newConn(p, e)
	if e.Scheme == RTU {
		clear(l.inStep[:])
	}
	return nil
}

func (l *line) disconnect() {
	if l.conn != nil {
		l.conn.close()
		l.closesEach, l.closedAt, l.conn = l.conn.answers == 1, time.Now(), nil
	}
}

var errNeverQuiet = errors.New("the line is never quiet; check that it has no other master, and check its wiring, bias resistors and baud")

// awaitQuiet takes in late answers until nothing has come for the gap, and at least until a given time.
func (l *line) awaitQuiet(ctx context.Context, until time.Time, timeout time.Duration) error {
	c := l.conn
	if l.closesEach && c.answers == 1 && c.endpoint.Scheme != RTU {
		until = later(until, c.heardAt.Add(closeTime))
	}
	limit := later(until, time.Now()).Add(timeout + c.endpoint.timeToSend(mostBodyBytes))
	// What was waiting may have come long ago, so only the bytes that follow it show a line that is never quiet.
	for waiting := cap(c.chunks); ; waiting-- {
		for {
			a, found, err := l.parse()
			if err != nil {
				return err
			}
			if !found {
				break
			}
			l.takeLate(a)
		}
		if waiting < 0 && time.Now().After(limit) {
			return errNeverQuiet
		}
		err := c.receive(ctx, later(until, c.heardAt.Add(c.endpoint.gap())))
		if errors.Is(err, errTimeout) {
			break
		}
		if err != nil {
			return err
		}
	}
	if c.endpoint.Scheme != TCP {
		c.received = c.received[:0]
	}
	return nil
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// parse takes the next answer out of what was received.
func (l *line) parse() (a answer, found bool, err error) {
	c := l.conn
	if c.endpoint.Scheme == TCP {
		a, used, err := parseTCP(c.received)
		c.received = c.received[used:]
		return a, used > 0, err
	}
	for len(c.received) > 0 {
		var p *pending
		if u := l.units[c.received[0]]; u != nil {
			p = &u.pending
		}
		part, used := parseRTU(c.received, p, !c.noEcho)
		frame := c.received[:used]
		c.received = c.received[used:]
		switch part {
		case incomplete:
			return answer{}, false, nil
		case noise:
			l.noise++
		case echo:
			l.echoes++
		case wholeAnswer:
			a = answerOf(frame[:used-2])
			a.transaction = l.transaction
			return a, true, nil
		}
	}
	return answer{}, false, nil
}

// takeLate notes an answer that nobody is waiting for. One with an old transaction id settles
// nothing, since a server that keeps ids need not answer in order.
func (l *line) takeLate(a answer) {
	u := l.units[a.unit]
	if u == nil {
		return
	}
	u.noteOutOfStep()
	if u.wasProbe && a.exception.isFinal() {
		u.isAlone = false // it is back, and is tried at once
	}
	if a.transaction == l.transaction && a.exception.isFinal() {
		u.pending.settle(a.shape)
	}
}

// An outcome is what came of one Request.
type outcome struct {
	// answered says that the answer fits the Request. It is surely the Request's own only if nothing is pending now.
	answered bool
	answer   answer
	// The rest say what came instead: an exception that is not final, an older Request's answer, or what is no answer at all.
	exception     Exception
	late, garbled bool
}

// exchange sends a Request and waits for its answer. A marker waits on after an answer that may be another's.
func (l *line) exchange(ctx context.Context, id uint8, r Request, p purpose, timeout time.Duration) (o outcome, err error) {
	c, u := l.conn, l.units[id]
	l.transaction++
	l.noise, l.echoes = 0, 0
	var frame []byte
	if c.endpoint.Scheme == TCP {
		frame = tcpRequest(l.transaction, id, r)
	} else {
		frame = rtuRequest(id, r)
	}
	u.pending.add(r)
	lastHeard := c.heardAt
	wasIdle := time.Since(lastHeard) >= idleTime
	_ = c.port.SetWriteDeadline(time.Now().Add(max(timeout, minDialTimeout))) // if it fails, so does the write
	if _, err := c.port.Write(frame); err != nil {
		return o, errClosed
	}
	sent := time.Now()
	end := later(sent, l.busyUntil).Add(timeout + c.endpoint.timeToSend(len(frame)+rtuOverhead+r.answerBytes()))
	deadline := end
	if p == asProbe {
		deadline = sent.Add(timeout / probeParts)
	}
	o, err = l.awaitAnswer(ctx, id, r, p, deadline)
	if err != nil && ctx.Err() == nil && sent.Before(l.busyUntil) && !u.isDown() {
		l.takesOne = true
	}
	if !errors.Is(err, errTimeout) {
		c.timeouts = 0
		return o, err
	}
	if p == asProbe {
		l.busyUntil = end
		return o, nil
	}
	o.garbled = o.garbled || l.noise > 0 || len(c.received) > 0
	switch {
	case c.endpoint.Scheme == TCP && len(c.received) > 0:
		l.disconnect() // the next frame would be taken for the rest of this one
	case c.endpoint.Scheme == RTU || c.heardAt.After(lastHeard):
		c.timeouts = 0
	case p != asMarker:
		// The connection may be half-open. But a serial line behind it loses frames, and a dead unit says nothing about it.
		c.timeouts++
		if c.timeouts > 1 || !u.isDown() && (c.endpoint.Scheme == TCP || wasIdle) {
			l.disconnect()
		}
	}
	return o, nil
}

func (l *line) awaitAnswer(ctx context.Context, id uint8, r Request, p purpose, deadline time.Time) (o outcome, err error) {
	c, u := l.conn, l.units[id]
	// afterDeadline caps what is still taken in from a port that never stops sending.
	afterDeadline, mayBeAnswered := cap(c.chunks), false
	for afterDeadline >= 0 {
		a, found, err := l.parse()
		if err == nil && !found {
			err = c.receive(ctx, deadline)
			if time.Now().After(deadline) {
				afterDeadline--
			}
		}
		if err != nil {
			return o, err
		}
		if !found {
			continue
		}
		isCurrent := a.transaction == l.transaction
		if c.endpoint.Scheme == TCP && isCurrent && (id == 0 || id == 255) {
			a.unit = id // these mean the server itself, which may answer with its own number
		}
		switch {
		case a.unit != id:
			o.garbled = o.garbled || l.units[a.unit] == nil
			l.takeLate(a)
		case isCurrent && !u.pending.has(a.fits):
			o.garbled = true
		case !isCurrent || !a.fits(r):
			o.late = true
			l.takeLate(a)
		case !a.exception.isFinal():
			o.exception = a.exception
			if a.exception.isFromGateway() && p != asMarker {
				return o, nil
			}
		default:
			u.pending.settle(a.shape)
			if u.pending.isEmpty() || p != asMarker {
				c.answers++
				c.noEcho = u.pending.isEmpty() && l.noise+l.echoes == 0
				return outcome{answered: true, answer: a}, nil
			}
			o.late, mayBeAnswered = o.late || mayBeAnswered, true
		}
	}
	return o, errTimeout
}

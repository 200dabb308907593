package modbus

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A read fails after so many Requests in a row that met silence, so many that failed in any way, or so many in all.
const maxSilent, maxMisses, maxRequests = 2, 5, 40

// A Client reads one unit. It is for one goroutine, and takes turns with the process's other Clients on its line.
type Client struct {
	pool     *pool
	endpoint Endpoint
	unit     uint8
	timeout  time.Duration
	// backsOff leaves a unit that is down alone for a while, if others on the line are up.
	backsOff bool

	line *line
	// known is the last read that gave values, and answeredAt is when. other is the last such of another shape.
	known, other Request
	answeredAt   time.Time
	// failure is kept while the unit is down, so that the problem's text stays the same. Only silence gives way to a clearer cause.
	failure   error
	isSilence bool
}

// NewClient opens nothing yet. The caller closes the Client.
func NewClient(e Endpoint, unit uint8, timeout time.Duration) *Client {
	return &Client{pool: &shared, endpoint: e, unit: unit, timeout: timeout}
}

// Close closes the line too, unless another Client is on it.
func (c *Client) Close() { c.pool.leave(c) }

// An attempt is one call of Read, which may take several Requests.
type attempt struct {
	want Request
	// began is when its first Request was sent.
	began time.Time
	// silent counts the Requests in a row that met silence, and ignored the times that want went unanswered by a unit in step.
	requests, misses, silent, ignored int
	// sawLate says that an answer came after its timeout.
	sawLate bool
}

// Read gives a value for each register, or 0 or 1 for each bit. It tries again after a lost frame or a closed
// connection. Its error is an [Exception] or [ErrIgnored] if the unit works, and otherwise has a cause and a remedy.
func (c *Client) Read(ctx context.Context, r Request) (values []uint16, err error) {
	if r.Table < Coil || r.Table > Input || r.Count == 0 || int(r.Count) > r.Table.MaxCount() || r.end() > 1<<16 {
		return nil, errors.New("a read takes 1 to 125 registers or 1 to 2000 bits, and ends at address 65535")
	}
	a := attempt{want: r}
	for values == nil && err == nil {
		err = c.inTurn(ctx, func(l *line, since time.Time) (err error) {
			values, err = c.send(ctx, l, since, &a)
			return err
		})
	}
	return values, err
}

// Connect opens the line, which Read also does.
func (c *Client) Connect(ctx context.Context) error {
	return c.inTurn(ctx, func(l *line, since time.Time) error { return l.connect(ctx, c, since) })
}

func (c *Client) inTurn(ctx context.Context, do func(l *line, waitingSince time.Time) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	l, since := c.pool.join(c), time.Now()
	select {
	case l.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-l.turn }()
	return do(l, since)
}

// send makes an attempt's next Request. It returns neither values nor an error if another is needed.
func (c *Client) send(ctx context.Context, l *line, since time.Time, a *attempt) ([]uint16, error) {
	if err := c.prepare(ctx, l, since, time.Time{}); err != nil {
		return nil, err
	}
	u := l.unit(c.unit, a.want)
	r, purpose := u.next(a.want, c.known, c.other)
	began := time.Now()
	if a.requests == 0 {
		isDue, mayProbe := c.nextTry(l, u)
		if !isDue {
			return nil, c.failure
		}
		if a.began = began; mayProbe && purpose == asPing {
			purpose = asProbe
		}
	}
	a.requests++
	o, err := l.exchange(ctx, c.unit, r, purpose, c.timeout)
	closed := errors.Is(err, errClosed)
	if closed || errors.Is(err, errNotModbusTCP) {
		l.disconnect()
	}
	if closed && purpose == asMarker && u.markers > 0 {
		// Some servers hang up on a function that they lack. Late answers would come on the next connection.
		err, closed = c.prepare(ctx, l, since, began.Add(c.timeout)), false
	}
	switch {
	case err != nil && !closed:
		u.noteMiss(purpose)
		return nil, err
	case o.answered && u.pending.isEmpty():
		u.noteInStep(purpose)
		a.silent, c.failure, l.answeredAt = 0, nil, time.Now()
		return c.take(o.answer, r, purpose, a.want)
	case o.answered:
		u.notePingAnswered(o.answer.shape, c.endpoint.Scheme == TCP && len(l.units) == 1)
		a.silent = 0
	case purpose == asMarker && !o.late && !closed:
		u.noteSilence(r)
	default:
		u.noteMiss(purpose)
		if err := a.noteMiss(o, purpose, closed); err != nil {
			return nil, err
		}
		o.late = a.sawLate
		if a.silent == maxSilent || a.misses == maxMisses || u.isDown() && !closed {
			c.noteDown(&u.outage, a.began, began, purpose)
			return nil, c.fail(o, closed)
		}
	}
	if a.requests >= maxRequests {
		c.noteDown(&u.outage, a.began, began, purpose)
		return nil, c.fail(outcome{late: true}, false)
	}
	return nil, nil
}

// prepare leaves the line open and quiet. It replaces a connection that was closed while idle.
func (c *Client) prepare(ctx context.Context, l *line, since, quietUntil time.Time) error {
	for range 2 {
		if err := l.connect(ctx, c, since); err != nil {
			return err
		}
		err := l.awaitQuiet(ctx, quietUntil, c.timeout)
		if errors.Is(err, errClosed) || errors.Is(err, errNotModbusTCP) {
			l.disconnect()
		}
		if !errors.Is(err, errClosed) {
			return err
		}
	}
	return c.explain(outcome{}, true)
}

// take has an answer that is surely r's own.
func (c *Client) take(a answer, r Request, p purpose, want Request) ([]uint16, error) {
	if !a.refusal && p != asMarker {
		if r.shape() != c.known.shape() {
			c.other = c.known
		}
		c.known, c.answeredAt = r, time.Now()
	}
	switch {
	case r != want || p == asMarker:
		return nil, nil
	case a.refusal:
		return nil, a.exception
	}
	return r.values(a.data), nil
}

func (a *attempt) noteMiss(o outcome, p purpose, closed bool) error {
	a.misses++
	a.sawLate = a.sawLate || o.late
	if !closed && !o.garbled && !o.late {
		a.silent++
	}
	if p == forValues {
		a.ignored++
	}
	if p == forValues && a.ignored == 2 {
		return ErrIgnored
	}
	return nil
}

func (c *Client) fail(o outcome, closed bool) error {
	if c.failure == nil || c.isSilence {
		c.failure, c.isSilence = c.explain(o, closed), !closed && !o.late && !o.garbled && o.exception == 0
	}
	return c.failure
}

func (c *Client) explain(o outcome, closed bool) error {
	e := c.endpoint
	check := "check that the machine is on, and check unit: a server that is no gateway may want 255 or 1"
	switch e.Scheme {
	case RTU:
		check = "check unit, baud, parity and stop_bits, the wiring, and that the machine is on"
	case RTUOverTCP:
		check = "check unit, the device server's serial settings, that the machine is on, and whether the port needs tcp://"
	}
	switch {
	case closed && e.Scheme == RTU:
		return fmt.Errorf("the serial port %s fails once it is open; check the adapter and its cable", e.Address)
	case closed:
		return fmt.Errorf("%s closes the connection without an answer; check unit and the scheme in url, and that it allows this gateway and has a connection free", e.Address)
	case o.exception.isFromGateway():
		return fmt.Errorf("the gateway at %s cannot reach unit %d: %s; check unit, the gateway's serial settings, and that the machine is on", e.Address, c.unit, o.exception.Error())
	case o.exception != 0:
		return fmt.Errorf("unit %d at %s puts off each read with %s; see what keeps it busy", c.unit, e.Address, o.exception.Error())
	case o.late:
		return fmt.Errorf("unit %d at %s answers later than the timeout of %v; raise timeout", c.unit, e.Address, c.timeout)
	case o.garbled:
		return fmt.Errorf("what comes from %s is no valid answer from unit %d; %s", e.Address, c.unit, check)
	}
	return fmt.Errorf("no answer from unit %d at %s within the timeout of %v; %s", c.unit, e.Address, c.timeout, check)
}

package modbus

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/adapters/source"
)

const timeout = time.Second

// A reply is what a simulated unit does with one request.
type reply struct {
	delay         time.Duration
	lost, corrupt bool
	exception     Exception
	// before and after are noise around the frame, and pause splits it.
	before, after []byte
	pause         time.Duration
	// hangUp closes the connection instead of answering, and thenClose after it.
	hangUp, thenClose bool
}

// An asked is a request that reached a unit.
type asked struct {
	Request
	unit   uint8
	number int
	at     time.Time
	// transaction is its own id, and port the connection that it came on.
	transaction uint16
	port        *fakePort
}

// A bus simulates a line's far end, in a synctest bubble. Each unit answers in order. Like a serial device server,
// it gives an answer to whichever connection is open by then.
type bus struct {
	pool     pool
	endpoint Endpoint
	ctx      context.Context

	// mu guards the rest, and is held while behave and value run.
	mu     sync.Mutex
	behave func(asked) reply
	value  func(a asked, i int) uint16
	// restamps gives each TCP answer the latest request's id.
	restamps, echoes bool
	openErr          error
	port             *fakePort
	opens            int
	log              []asked
	queues           map[uint8]chan asked
	// sending keeps two units' frames apart.
	sending chan struct{}
}

// onBus runs a test for each scheme.
func onBus(t *testing.T, test func(*testing.T, *bus), schemes ...string) {
	if schemes == nil {
		schemes = []string{TCP, RTU, RTUOverTCP}
	}
	for _, scheme := range schemes {
		t.Run(scheme, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, newBus(t, scheme)) }) })
	}
}

func newBus(t *testing.T, scheme string) *bus {
	b := &bus{endpoint: Endpoint{Scheme: scheme, Address: "plc:502"}, ctx: t.Context(), queues: map[uint8]chan asked{}, sending: make(chan struct{}, 1)}
	if scheme == RTU {
		b.endpoint = Endpoint{Scheme: RTU, Address: "/simulated/tty", Baud: 115200, Parity: "even", StopBits: 1}
	}
	b.behave = func(asked) reply { return reply{} }
	b.value = func(a asked, i int) uint16 { return a.Address + uint16(i) }
	b.pool.open = func(context.Context, Endpoint, time.Duration) (port, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.openErr != nil {
			return nil, b.openErr
		}
		b.opens++
		b.port = &fakePort{bus: b, in: make(chan []byte, 1024), closed: make(chan struct{})}
		return b.port, nil
	}
	return b
}

func (b *bus) change(do func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	do()
}

func (b *bus) set(behave func(asked) reply) { b.change(func() { b.behave = behave }) }

// once applies a reply to the next request only.
func (b *bus) once(r reply) {
	b.set(func(asked) (next reply) {
		next, r = r, reply{}
		return next
	})
}

// takeLog returns the requests since its last call.
func (b *bus) takeLog() (log []asked) {
	b.change(func() { log, b.log = b.log, nil })
	return log
}

func (b *bus) client(t *testing.T, unit uint8) *Client {
	c := &Client{pool: &b.pool, endpoint: b.endpoint, unit: unit, timeout: timeout}
	t.Cleanup(c.Close)
	return c
}

func (b *bus) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-b.ctx.Done():
	}
}

func (b *bus) serve(queue chan asked) {
	for {
		select {
		case a := <-queue:
			b.answer(a)
		case <-b.ctx.Done():
			return
		}
	}
}

func (b *bus) answer(a asked) {
	var r reply
	body := []byte{a.unit, byte(a.Table), byte(a.answerBytes())}
	b.change(func() {
		r = b.behave(a)
		if a.Table.IsBit() {
			body = append(body, make([]byte, a.answerBytes())...)
		}
		for i := range int(a.Count) {
			if v := b.value(a, i); a.Table.IsBit() {
				body[3+i/8] |= byte(v&1) << (i % 8)
			} else {
				body = binary.BigEndian.AppendUint16(body, v)
			}
		}
	})
	if r.hangUp {
		_ = a.port.Close()
	}
	if r.lost || r.hangUp {
		return
	}
	if r.exception != 0 {
		body = []byte{a.unit, byte(a.Table) | 0x80, byte(r.exception)}
	}
	b.sleep(r.delay + time.Millisecond)
	b.sending <- struct{}{}
	defer func() { <-b.sending }()
	var p *fakePort
	b.change(func() {
		p = b.port
		if b.restamps {
			a.transaction = p.transaction
		}
	})
	frame := appendCRC(body)
	if b.endpoint.Scheme == TCP {
		frame = append([]byte{byte(a.transaction >> 8), byte(a.transaction), 0, 0, 0, byte(len(body))}, body...)
	} else if r.corrupt {
		frame[len(frame)-3] ^= 0x10
	}
	p.deliver(r.before)
	if r.pause > 0 {
		half := len(frame) / 2
		p.deliver(frame[:half])
		b.sleep(r.pause)
		frame = frame[half:]
	}
	p.deliver(frame)
	p.deliver(r.after)
	if r.thenClose {
		b.sleep(10 * time.Millisecond)
		_ = p.Close()
	}
}

type fakePort struct {
	bus    *bus
	in     chan []byte
	closed chan struct{}
	once   sync.Once
	// The bus's mu guards these. A port that is halfOpen takes bytes and passes none on.
	transaction uint16
	halfOpen    bool
}

func (p *fakePort) deliver(data []byte) {
	if len(data) > 0 {
		select {
		case p.in <- data:
		default:
		}
	}
}

func (p *fakePort) Read(to []byte) (int, error) {
	select {
	case <-p.closed:
		return 0, io.EOF
	case data := <-p.in:
		return copy(to, data), nil
	}
}

func (p *fakePort) Write(frame []byte) (int, error) {
	b := p.bus
	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case <-p.closed:
		return 0, io.ErrClosedPipe
	default:
	}
	if p.halfOpen {
		return len(frame), nil
	}
	body := frame
	if b.endpoint.Scheme == TCP {
		p.transaction, body = binary.BigEndian.Uint16(frame), frame[6:]
	}
	if b.echoes {
		p.deliver(frame[:5])
		p.deliver(frame[5:])
	}
	a := asked{unit: body[0], at: time.Now(), number: len(b.log), transaction: p.transaction, port: p}
	a.Request = Request{Table(body[1]), binary.BigEndian.Uint16(body[2:]), binary.BigEndian.Uint16(body[4:])}
	b.log = append(b.log, a)
	if b.queues[a.unit] == nil {
		b.queues[a.unit] = make(chan asked, 4096)
		go b.serve(b.queues[a.unit])
	}
	b.queues[a.unit] <- a
	return len(frame), nil
}

func (p *fakePort) SetWriteDeadline(time.Time) error { return nil }

func (p *fakePort) Close() error {
	p.once.Do(func() { close(p.closed) })
	return nil
}

// mustRead expects the bus's default values, which are the addresses.
func mustRead(t *testing.T, c *Client, r Request) {
	t.Helper()
	values, err := c.Read(t.Context(), r)
	if err != nil {
		t.Fatalf("%v: %v", r, err)
	}
	for i, v := range values {
		want := r.Address + uint16(i)
		if r.Table.IsBit() {
			want &= 1
		}
		if v != want {
			t.Fatalf("%v gave %v", r, values)
		}
	}
}

func isException(err error, want Exception) bool {
	got, ok := errors.AsType[Exception](err)
	return ok && got == want
}

// A record is a Sink that keeps what a source found.
type record struct {
	mu sync.Mutex
	found
}

type found struct {
	latest []source.Reading
	// times are those of the first Point's values.
	times          []time.Time
	bad, failures  int
	cause, warning string
}

func (r *record) Publish(point int, reading source.Reading) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.latest[point] = reading
	if reading.Quality == source.Bad {
		r.bad++
	} else if point == 0 {
		r.times = append(r.times, reading.Time)
	}
}

func (r *record) SetUp() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cause = ""
}

func (r *record) Fail(cause string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cause = cause
	r.failures++
	for i := range r.latest {
		r.latest[i] = source.Reading{Quality: source.Bad, Reason: cause}
	}
}

func (r *record) Warn(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.warning = text
}

// after lets time pass, and gives what was found in it.
func (r *record) after(d time.Duration) found {
	r.mu.Lock()
	r.times, r.bad, r.failures = nil, 0, 0
	r.mu.Unlock()
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	f := r.found
	f.latest = append([]source.Reading(nil), f.latest...)
	return f
}

// badPoints also checks that each good value is its address.
func (f found) badPoints(t *testing.T, points []Point) (addresses []uint16) {
	t.Helper()
	for i, r := range f.latest {
		if r.Quality != source.Good {
			addresses = append(addresses, points[i].Address)
		} else if r.Value != uint64(points[i].Address) {
			t.Errorf("the point at %d has the value %v", points[i].Address, r.Value)
		}
	}
	return addresses
}

func (b *bus) start(t *testing.T, unit uint8, interval time.Duration, points []Point) *record {
	r := &record{found: found{latest: make([]source.Reading, len(points))}}
	c := &Client{pool: &b.pool, endpoint: b.endpoint, unit: unit, timeout: timeout}
	var running sync.WaitGroup
	running.Go(func() { run(t.Context(), c, Options{Endpoint: b.endpoint, Interval: interval, Points: points}, r) })
	t.Cleanup(running.Wait)
	return r
}

func registers(first, count int) (points []Point) {
	for i := range count {
		points = append(points, Point{Table: Holding, Address: uint16(first + i), Type: Uint16})
	}
	return points
}

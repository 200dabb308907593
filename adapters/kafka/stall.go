package kafka

import (
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A peer that holds what others wait for has stallWait to move each strideBytes.
	stallWait, strideBytes = 2 * time.Second, 32 << 10
	stallRecheck           = 100 * time.Millisecond
)

var errStalled = errors.New("it stalled in the middle of a large request or response, and others wait for the memory; check its network, and that it polls")

// A transfer is the progress of a read or a write.
type transfer struct {
	// holds is the budget that the transfer has part of, if any.
	holds  *pool
	moved  int
	waited time.Duration
}

// holdLittleUnsent makes a write advance as the peer reads. Otherwise the kernel would
// let it go on only once a third of a large buffer had drained, and a slow reader would seem stalled.
func holdLittleUnsent(socket net.Conn) {
	if plain, ok := socket.(syscall.Conn); ok {
		if raw, err := plain.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, strideBytes)
			})
		}
	}
}

// watchStall is a read or a write that ends the connection if it stalls in others' way.
func (c *conn) watchStall(p *transfer, move func([]byte) (int, error), b []byte) (int, error) {
	var over atomic.Bool
	var check func()
	holds := p.holds
	check = func() {
		switch {
		case over.Load():
		case holds.wanted() || c.requestHolds.Load().wanted():
			c.socket.Complain("ended a Kafka connection", errStalled)
			c.end(errStalled)
			_ = c.socket.Close()
		default:
			time.AfterFunc(stallRecheck, check)
		}
	}
	began, timer := time.Now(), time.AfterFunc(max(stallWait-p.waited, stallRecheck), check)
	n, err := move(b)
	over.Store(true)
	timer.Stop()
	p.moved, p.waited = p.moved+n, p.waited+time.Since(began)
	if p.moved >= strideBytes {
		p.moved, p.waited = 0, 0
	}
	return n, err
}

// Read implements [io.Reader], for the frame.
func (c *conn) Read(b []byte) (int, error) {
	if c.between || c.reading.holds == nil && c.requestHolds.Load() == nil {
		return c.stream.Read(b)
	}
	return c.watchStall(&c.reading, c.stream.Read, b)
}

// write is watched even if it holds nothing, since a request behind it may.
func (c *conn) write(b []byte, holds *pool) error {
	for p := (transfer{holds: holds}); len(b) > 0; {
		n, err := c.watchStall(&p, c.stream.Write, b[:min(len(b), strideBytes)])
		b = b[n:]
		if err != nil {
			return err
		}
	}
	return nil
}

// holdForRequest takes what a request keeps until it is answered. No other is read meanwhile.
func (c *conn) holdForRequest(held *reservations, b *pool, amount int) error {
	if err := held.take(c.ctx, b, amount); err != nil {
		return err
	}
	c.requestHolds.Store(b.ifCounted(amount))
	*held = append(*held, func() { c.requestHolds.Store(nil) })
	c.readBy(time.Now().Add(transferWait))
	return nil
}

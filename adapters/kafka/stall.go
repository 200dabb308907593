package kafka

import (
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-mq/sluice/adapters/listen"
)

const (
	// strideBytes is the most that is written at once.
	strideBytes  = 32 << 10
	stallRecheck = 100 * time.Millisecond
)

var errStalled = errors.New("it stalled in the middle of a large request or response, and others wait for the memory; check its network, and that it polls")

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

// watchStall is a read or a write that ends the connection if it stands still in others' way. holds is the budget that it
// has part of, if any. idle asks the socket, since a slow peer may take long over one write or one record of TLS.
func (c *conn) watchStall(holds *pool, move func([]byte) (int, error), idle func(*listen.Conn) time.Duration, b []byte) (int, error) {
	var over atomic.Bool
	var check func()
	check = func() {
		switch {
		case over.Load():
		case (holds.wanted() || c.requestHolds.Load().wanted()) && idle(c.socket) > listen.StallWait:
			c.socket.Complain("ended a Kafka connection", errStalled)
			c.end(errStalled)
			_ = c.socket.Close()
		default:
			time.AfterFunc(stallRecheck, check)
		}
	}
	timer := time.AfterFunc(listen.StallWait, check)
	n, err := move(b)
	over.Store(true)
	timer.Stop()
	return n, err
}

// Read implements [io.Reader], for the frame.
func (c *conn) Read(b []byte) (int, error) {
	if c.between || c.readHolds == nil && c.requestHolds.Load() == nil {
		return c.stream.Read(b)
	}
	return c.watchStall(c.readHolds, c.stream.Read, (*listen.Conn).SinceReceived, b)
}

// write is watched even if it holds nothing, since a request behind it may.
func (c *conn) write(b []byte, holds *pool) error {
	for len(b) > 0 {
		n, err := c.watchStall(holds, c.stream.Write, (*listen.Conn).SinceSent, b[:min(len(b), strideBytes)])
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

package modbus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"syscall"
	"time"
)

// minDialTimeout leaves time to look up a name, and to send a lost SYN again.
const minDialTimeout = 3 * time.Second

// A port is a TCP connection or a serial port.
type port interface {
	io.ReadWriteCloser
	SetWriteDeadline(time.Time) error
}

// openPort takes an Endpoint whose Address is its Line.
func openPort(ctx context.Context, e Endpoint, timeout time.Duration) (port, error) {
	if e.Scheme == RTU {
		return openSerial(e)
	}
	dialer := net.Dialer{Timeout: max(timeout, minDialTimeout)}
	conn, err := dialer.DialContext(ctx, "tcp", e.Address)
	if err == nil {
		return conn, nil
	}
	cause := "it does not answer; check the address in url, the cable, and that the machine is on"
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		cause = "its name cannot be looked up; check url, or use its IP address"
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		cause = "connection refused; check the port in url, that the machine's Modbus server is on, and that it has a connection free"
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok && errno != syscall.EHOSTUNREACH && errno != syscall.ETIMEDOUT {
		cause = errno.Error() + "; check the address in url, and this gateway's network"
	}
	return nil, fmt.Errorf("cannot connect to %s: %s", e.Address, cause)
}

var (
	errTimeout = errors.New("nothing came in time")
	errClosed  = errors.New("the connection was closed")
)

// A conn is an open port. It is read all the time, so that a close is known before the next Request is sent.
type conn struct {
	port     port
	endpoint Endpoint
	// chunks is closed once reading fails.
	chunks chan []byte
	timer  *time.Timer
	// received has what is yet to be parsed, and heardAt is when the last of it was taken in.
	received []byte
	heardAt  time.Time
	// answers counts all that came, and timeouts the Requests in a row during which nothing did.
	answers, timeouts int
	// noEcho says that the last answer came with nothing before it.
	noEcho bool
}

func newConn(p port, e Endpoint) *conn {
	c := &conn{port: p, endpoint: e, chunks: make(chan []byte, 8), timer: time.NewTimer(0), heardAt: time.Now()}
	go func() {
		defer close(c.chunks)
		buffer := make([]byte, 512)
		for {
			n, err := p.Read(buffer)
			if n > 0 {
				c.chunks <- slices.Clone(buffer[:n])
			}
			if err != nil {
				return
			}
		}
	}()
	return c
}

// receive adds to what was received. It prefers bytes to a deadline that has passed, as after a pause of the process.
func (c *conn) receive(ctx context.Context, deadline time.Time) error {
	var chunk []byte
	select {
	case chunk = <-c.chunks:
	default:
		wait := time.Until(deadline)
		if wait <= 0 {
			return errTimeout
		}
		c.timer.Reset(wait)
		select {
		case chunk = <-c.chunks:
		case <-c.timer.C:
			return c.receive(ctx, deadline)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if chunk == nil {
		return errClosed
	}
	c.received, c.heardAt = append(c.received, chunk...), time.Now()
	return nil
}

func (c *conn) close() {
	_ = c.port.Close() // nothing that was written matters any more
	for range c.chunks {
	}
	c.timer.Stop()
}

package listen

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// StallWait is how long a transfer may stand still while others wait for its memory.
	StallWait = 2 * time.Second
	// Nor may a packet then trickle in for ever: each strideBytes has strideWait, which 2,400 baud meets.
	strideWait, strideBytes = 90 * time.Second, 16 << 10
	// muteWait is how long a new connection may send nothing at all while others wait to log in. One that
	// has begun has its protocol's timeout, since a small device takes seconds to verify a certificate.
	muteWait = 3 * time.Second
	// sweepEvery is also how long a client that was refused has to read why.
	sweepEvery = 100 * time.Millisecond
)

// ErrStalled ends a connection that holds memory which others wait for, and does not use it.
var ErrStalled = fmt.Errorf("%w to wait for a client that stalls in a packet or in its login; check its network", budget.ErrNoMemory)

// A transfer is the progress of a packet for which memory is held.
type transfer struct {
	// pool is set during a read, which has begun and must end by due, both counted from the Conn's Since.
	pool       atomic.Pointer[budget.Pool]
	began, due atomic.Int64

	// The reader's.
	moved  int
	waited time.Duration
}

func (t *transfer) restart() { t.moved, t.waited = 0, 0 }

// NotePacket says that a packet is complete, so that the wait for the next starts afresh.
func (c *Conn) NotePacket() { c.transfer.restart() }

// ReadHolding reads from the connection's stream while it holds some of a Pool. If it
// stalls and others wait for the Pool, its Handler is ended with ErrStalled.
func (c *Conn) ReadHolding(p *budget.Pool, stream io.Reader, b []byte) (int, error) {
	t, began := &c.transfer, time.Since(c.Since)
	t.began.Store(int64(began))
	t.due.Store(int64(began + strideWait - t.waited))
	t.pool.Store(p)
	n, err := stream.Read(b)
	t.pool.Store(nil)
	t.moved, t.waited = t.moved+n, t.waited+time.Since(c.Since)-began
	if t.moved >= strideBytes {
		t.restart()
	}
	return n, err
}

// sweep is the step of the sweeper, and lasts for as long as anyone waits for memory.
func (s *Server) sweep(ctx context.Context, _ bool) error {
	for s.waiting.Load() > 0 && worker.Sleep(ctx, sweepEvery) {
		s.mu.Lock()
		conns := slices.Collect(maps.Keys(s.conns))
		s.mu.Unlock()
		for _, c := range conns {
			c.endIfStalled()
		}
	}
	return nil
}

func (c *Conn) endIfStalled() {
	s, pool := c.server, c.transfer.pool.Load()
	s.mu.Lock()
	refusedAt := c.refusedAt
	s.mu.Unlock()
	switch {
	case !refusedAt.IsZero():
		if s.logins.Wanted() && time.Since(refusedAt) > sweepEvery {
			_ = c.Close()
		}
	case !c.admitted.Load() && s.logins.Wanted() && c.muteFor() > muteWait:
		_ = s.options.Memory.Refuse("stalled login")
		c.handler.End(ErrStalled)
		_ = c.Close()
	case pool != nil && pool.Wanted() && c.packetStalls():
		_ = s.options.Memory.Refuse("stalled packet")
		c.handler.End(ErrStalled)
	}
}

// packetStalls asks the socket, since a read through TLS returns nothing until a whole record is in.
func (c *Conn) packetStalls() bool {
	t, age := &c.transfer, time.Since(c.Since)
	stands := age-time.Duration(t.began.Load()) > StallWait && c.SinceReceived() > StallWait
	trickles := age > time.Duration(t.due.Load())
	return (stands || trickles) && c.unreadBytes() == 0 // with bytes unread, it is the gateway that is slow
}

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
	// While others wait for its memory, a client has stallWait to send each strideBytes of a packet, and loginWait for each step of its login.
	stallWait, strideBytes = 2 * time.Second, 16 << 10
	loginWait              = 3 * time.Second
	// sweepEvery is also how long a client that was refused has to read why.
	sweepEvery = 100 * time.Millisecond
)

// ErrStalled ends a connection that holds memory which others wait for, and does not use it.
var ErrStalled = fmt.Errorf("%w to wait for a client that stalls in a packet or in its login; check its network", budget.ErrNoMemory)

// A transfer is the progress of a packet for which memory is held.
type transfer struct {
	// pool is set during a read, which must end by due, counted from the Conn's Since.
	pool atomic.Pointer[budget.Pool]
	due  atomic.Int64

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
	t.due.Store(int64(began + stallWait - t.waited))
	t.pool.Store(p)
	n, err := stream.Read(b)
	t.pool.Store(nil)
	t.moved, t.waited = t.moved+n, t.waited+time.Since(c.Since)-began
	if t.moved >= strideBytes {
		t.restart()
	}
	return n, err
}

// Read notes when a login waits for the client. One that waits for the gateway, as in a crowd of handshakes, is no stall.
func (c *Conn) Read(b []byte) (int, error) {
	if c.admitted.Load() {
		return c.Conn.Read(b)
	}
	c.loginRead.Store(int64(max(time.Since(c.Since), 1)))
	defer c.loginRead.Store(0)
	return c.Conn.Read(b)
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
	s, age, pool := c.server, time.Since(c.Since), c.transfer.pool.Load()
	s.mu.Lock()
	refusedAt := c.refusedAt
	s.mu.Unlock()
	// With bytes unread, it is the gateway that is slow.
	switch loginRead := time.Duration(c.loginRead.Load()); {
	case !refusedAt.IsZero():
		if s.logins.Wanted() && time.Since(refusedAt) > sweepEvery {
			_ = c.Close()
		}
	case loginRead > 0 && s.logins.Wanted() && max(age-loginRead, c.muteFor()) > loginWait && c.unreadBytes() == 0:
		_ = s.options.Memory.Refuse("stalled login")
		c.handler.End(ErrStalled)
		_ = c.Close()
	case pool != nil && pool.Wanted() && age > time.Duration(c.transfer.due.Load()) && c.unreadBytes() == 0:
		_ = s.options.Memory.Refuse("stalled packet")
		c.handler.End(ErrStalled)
	}
}

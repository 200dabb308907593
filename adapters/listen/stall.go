package listen

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// While others wait for its memory, a client has stallWait to send each strideBytes of a packet, and loginWait to log in.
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

// sweep is the step of the sweeper, and lasts for as long as anyone waits for memory.
func (s *Server) sweep(ctx context.Context, _ bool) error {
	for s.waiting.Load() > 0 && worker.Sleep(ctx, sweepEvery) {
		reading, loggingIn := s.overdue()
		for _, c := range reading {
			if c.unreadBytes() == 0 { // or else it is the gateway that is slow
				_ = s.options.Memory.Refuse("stalled packet")
				c.handler.End(ErrStalled)
			}
		}
		for _, c := range loggingIn {
			c.handler.End(ErrStalled)
			_ = c.Close()
		}
	}
	return nil
}

func (s *Server) overdue() (reading, loggingIn []*Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for c := range s.conns {
		pool := c.transfer.pool.Load()
		switch {
		case !c.loginDue.IsZero() && now.After(c.loginDue) && s.logins.Wanted():
			if !c.left {
				_ = s.options.Memory.Refuse("stalled login")
			}
			c.loginDue, loggingIn = time.Time{}, append(loggingIn, c)
		case pool != nil && pool.Wanted() && now.Sub(c.Since) > time.Duration(c.transfer.due.Load()):
			reading = append(reading, c)
		}
	}
	return reading, loggingIn
}

package mqtt

import (
	"sync"
	"syscall"

	"github.com/sluice-mq/sluice/wal"
)

// syncWaiters are the connections whose next reply waits for a sync. One goroutine
// answers all that share a Ticket, which costs far less than a writer for each.
type syncWaiters struct {
	mu       sync.Mutex
	byTicket map[wal.Ticket][]*conn
}

// await has answerNow called once the Ticket resolves. The caller holds mu.
func (c *conn) await(t wal.Ticket) {
	if c.awaiting {
		return // for this Ticket or an earlier one
	}
	c.awaiting = true
	s, waiters := c.server, &c.server.waiting
	waiters.mu.Lock()
	defer waiters.mu.Unlock()
	if waiters.byTicket[t] == nil {
		s.running.Go(func() { s.answerAll(t) })
	}
	waiters.byTicket[t] = append(waiters.byTicket[t], c)
}

func (s *Server) answerAll(t wal.Ticket) {
	select {
	case <-t.Done():
	case <-s.Context().Done():
		return // each connection sends its last replies as it ends
	}
	s.waiting.mu.Lock()
	conns := s.waiting.byTicket[t]
	delete(s.waiting.byTicket, t)
	s.waiting.mu.Unlock()
	for _, c := range conns {
		c.answerNow()
	}
}

// answerNow sends the replies that are due. It must not wait for one client, so it
// leaves to the writer whatever a plain socket does not take at once.
func (c *conn) answerNow() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.awaiting = false
	if c.plain == nil || c.writing || c.ended || c.broken || c.holds > 0 {
		c.wakeWriter()
		return
	}
	next, waits := c.answer()
	if c.out != nil {
		_ = c.plain.Control(c.writeNow) // the writer meets any error again
	}
	switch {
	case c.out != nil || !waits && c.replies.len() > 0:
		c.wakeWriter()
	case waits:
		c.await(next)
	}
}

// writeWithoutWaiting takes from out what the socket has room for. The caller holds mu.
func (c *conn) writeWithoutWaiting(fd uintptr) {
	out := c.out
	n, err := syscall.Write(int(fd), out.b)
	if err != nil {
		return
	}
	c.socket.Counts.BytesSent.Add(uint64(n))
	if out.b = out.b[:copy(out.b, out.b[n:])]; len(out.b) == 0 {
		c.out = nil
		out.release()
	}
}

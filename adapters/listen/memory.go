package listen

import (
	"context"

	"github.com/sluice-mq/sluice/router/budget"
)

// These are about what a connection takes, beside its Protocol's ConnBytes.
const (
	// socketBytes is the kernel's records of a socket, which count against a cgroup.
	socketBytes = 4 << 10
	// loginBytes is a deep stack and the buffers of a login, and handshakeBytes the keys and messages of TLS.
	loginBytes, handshakeBytes = 24 << 10, 32 << 10
	// tlsBytes has room for one record, which the library keeps once it has read a full one.
	tlsBytes = 24 << 10
	// certificateBytes is a client's chain, parsed.
	certificateBytes = 8 << 10
	webSocketBytes   = 4 << 10
)

// bytesOn is what an admitted client takes.
func (s *Server) bytesOn(port *Port) int64 {
	bytes := socketBytes + s.protocol.ConnBytes
	if port.TLS() {
		bytes += tlsBytes
	}
	if port.WebSocket() {
		bytes += webSocketBytes
	}
	return bytes
}

// awaitLoginMemory holds up a Port's accepting, so that the rest of a crowd waits in the kernel's backlog.
func (s *Server) awaitLoginMemory(port *Port) (bytes int64, err error) {
	bytes = s.bytesOn(port) + loginBytes
	if port.TLS() {
		bytes += handshakeBytes
	}
	return bytes, s.take(s.ctx, s.logins, bytes, budget.Taker{})
}

// take is Pool.Take, during which those who stall with the Pool's memory are disconnected.
func (s *Server) take(ctx context.Context, p *budget.Pool, bytes int64, t budget.Taker) error {
	if p.Try(bytes) {
		return nil
	}
	if s.waiting.Add(1) == 1 {
		s.sweeper.Wake()
	}
	defer s.waiting.Add(-1)
	return p.Take(ctx, bytes, t)
}

// Memory is the gateway's Budget.
func (s *Server) Memory() *budget.Budget { return s.options.Memory }

// Take waits for the memory of a packet that has begun to arrive, and is then read with ReadHolding.
// With no memory even for that wait, it returns budget.ErrNoMemory.
func (c *Conn) Take(ctx context.Context, p *budget.Pool, bytes int64) error {
	c.transfer.restart()
	return c.server.take(ctx, p, bytes, budget.Taker{Since: c.Since, Queued: min(bytes, smallSocketBytes)})
}

// Reserve admits memory that the connection keeps until Release, or until it ends.
func (c *Conn) Reserve(r budget.Request, bytes int64) error {
	err := c.server.options.Memory.Admit(r, bytes)
	if err == nil {
		c.bytes.Add(bytes)
	}
	return err
}

// Charge is Reserve for memory that cannot be refused.
func (c *Conn) Charge(bytes int64) {
	c.server.options.Memory.Charge(budget.Clients, bytes)
	c.bytes.Add(bytes)
}

// Release undoes Reserve or Charge.
func (c *Conn) Release(bytes int64) { c.Charge(-bytes) }

// HasRoom tells a protocol that can refuse a client only before its login whether Admit would find memory for it.
func (c *Conn) HasRoom() error {
	return c.server.options.Memory.Check(budget.Connection, c.server.bytesOn(c.Port))
}

// admitMemory exchanges the memory of a login for that of a client. The caller holds Server.mu.
func (c *Conn) admitMemory(a Admission) error {
	request := budget.Connection
	switch {
	case a.ReplacesOwn:
		request = budget.Takeover
	case a.HasSession:
		request = budget.Reconnection
	}
	if err := c.Reserve(request, c.server.bytesOn(c.Port)+a.Bytes); err != nil {
		return err
	}
	c.endLogin()
	c.admitted.Store(true)
	return nil
}

// endLogin needs Server.mu.
func (c *Conn) endLogin() {
	if c.loginBytes > 0 {
		c.server.logins.Give(c.loginBytes)
	}
	c.loginBytes = 0
}

func (c *Conn) endHandshake() {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	c.loginBytes -= handshakeBytes
	c.server.logins.Give(handshakeBytes)
}

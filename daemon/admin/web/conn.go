package web

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"slices"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/budget"
)

const (
	// maxConns is enough for a few browsers, at six each, and the scrapers.
	maxConns = 32
	// maxLingering counts also those that were cut and whose handlers have yet to notice.
	maxLingering = 2 * maxConns
	// connBytes is about what one takes. It is never refused, since the operator needs a way in most of all then.
	connBytes = 64 << 10
	// busyResponse is for a connection past the cap.
	busyResponse = "HTTP/1.1 503 Service Unavailable\r\nRetry-After: 5\r\nConnection: close\r\nContent-Type: application/json\r\n\r\n" +
		`{"error":"too many requests are under way; try again shortly"}` + "\n"
)

type conn struct {
	net.Conn
	server *Server
	port   *listen.Port

	// Under the Server's mu. A conn is busy during a request that was let in.
	busy, wasCut bool
	login        *access.Handle
}

// Close is net/http's, once it has finished with the conn.
func (c *conn) Close() error {
	c.server.mu.Lock()
	if c.server.remove(c) {
		c.server.options.Memory.Release(budget.Clients, connBytes)
	}
	c.server.mu.Unlock()
	return c.Conn.Close()
}

// CloseWrite lets a refusal be read by a client that is still sending.
func (c *conn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }

// cut and remove need mu.
func (c *conn) cut() {
	c.wasCut = true
	_ = c.Conn.Close()
}

func (s *Server) cutAll(which func(*conn) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.conns {
		if which(c) {
			c.cut()
		}
	}
}

func (s *Server) remove(c *conn) bool {
	i := slices.Index(s.conns, c)
	if i >= 0 {
		s.conns = slices.Delete(s.conns, i, i+1)
	}
	return i >= 0
}

// Recheck ends the requests, such as taps, of those who are no longer admins.
func (s *Server) Recheck() {
	s.cutAll(func(c *conn) bool { return c.login != nil && !c.login.Admin() })
}

func (c *conn) setBusy(busy bool, login *access.Handle) {
	s := c.server
	s.mu.Lock()
	defer s.mu.Unlock()
	c.busy, c.login = busy, login
	if s.remove(c) {
		s.conns = append(s.conns, c)
	}
}

// makeRoom adds a conn. At the cap it takes the place of one at rest, so that
// whoever holds sockets open cannot shut out the operator or a health check.
func (s *Server) makeRoom(c *conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.serves(c.port) || len(s.conns) >= maxLingering {
		return false
	}
	open := slices.DeleteFunc(slices.Clone(s.conns), func(c *conn) bool { return c.wasCut })
	if len(open) >= maxConns {
		resting := slices.IndexFunc(open, func(c *conn) bool { return !c.busy })
		if resting < 0 {
			return false
		}
		open[resting].cut()
	}
	s.conns = append(s.conns, c)
	s.options.Memory.Charge(budget.Clients, connBytes)
	return true
}

type acceptor struct {
	*listen.Port
	server *Server
}

func (a *acceptor) Accept() (net.Conn, error) {
	for {
		socket, err := a.Port.Accept()
		if err != nil {
			return nil, err
		}
		c, certificates := &conn{Conn: socket, server: a.server, port: a.Port}, a.server.settings.Load().TLS
		switch secure := a.TLS(); {
		case secure && certificates == nil || !a.server.makeRoom(c):
			if !secure {
				_, _ = io.WriteString(socket, busyResponse) // a new socket has room for it
			}
			_ = socket.Close()
		case secure:
			return tls.Server(c, certificates), nil
		default:
			return c, nil
		}
	}
}

type connKey struct{}

func withConn(ctx context.Context, c net.Conn) context.Context {
	if secure, ok := c.(*tls.Conn); ok {
		c = secure.NetConn()
	}
	return context.WithValue(ctx, connKey{}, c)
}

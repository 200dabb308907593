// Package amqp owns the AMQP 0-9-1 listener.
//
// A queue is a Queue and a binding is one of its Rules. An exchange is only a way
// of spelling Topics and filters, so the router never hears of one.
//
// Each connection has a reader, which handles each frame in turn, and a writer,
// which sends replies, confirms once their Tickets resolve, and deliveries. A
// connection's lock comes before a Queue's, and is never held across a call to the socket.
package amqp

import (
	"context"
	"crypto/tls"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sluice-mq/sluice/adapters/internal/listen"
	"github.com/sluice-mq/sluice/adapters/internal/roster"
	"github.com/sluice-mq/sluice/router/access"
)

const (
	// spareSockets are accepted past MaxConnections, to be told why they are refused.
	spareSockets = 32
	// largeBytes caps the large messages that are arriving at one time, and also those that are leaving.
	largeBytes = 4 << 20
)

type (
	// A Listener is an address to serve.
	Listener = listen.Address
	// A Client describes a connection, present or recent.
	Client = roster.Client
	// Traffic is what has passed. A packet is a frame.
	Traffic = roster.Traffic
)

// Options configure a Server. Every limit must be set, unless it says otherwise.
type Options struct {
	Login func(access.Credentials) (*access.Handle, error)
	// TLS is asked for each new connection to a tls Listener.
	TLS func() *tls.Config
	// MaxClients, if set, gives a Namespace's own cap on them, or 0.
	MaxClients func(namespace string) int
	Logger     *slog.Logger
	Version    string

	MaxConnections, MaxMessageBytes int
	// MaxChannels and MaxConsumers are for each connection.
	MaxChannels, MaxConsumers int
	// MaxExchanges and MaxBindings are for each Namespace.
	MaxExchanges, MaxBindings int
	ConnectTimeout            time.Duration
	// Heartbeat is the one proposed to clients. It may be 0.
	Heartbeat time.Duration
}

// A Server is the broker behind any number of Listeners.
type Server struct {
	options Options
	group   *listen.Group
	history roster.History
	ctx     context.Context
	stop    context.CancelCauseFunc

	// arriving is waited for. spare is for a connection that holds some already, and so must not wait.
	arriving, spare *semaphore.Weighted
	leaving         atomic.Int64

	refused, unroutable atomic.Uint64

	mu     sync.Mutex
	vhosts map[*access.Namespace]*vhost
	conns  map[*conn]struct{} // those that have logged in
	past   Traffic
}

// New returns a Server with no Listener. It has no goroutine until it has one.
func New(o Options) *Server {
	room := int64(max(largeBytes, o.MaxMessageBytes+maxFrameBytes))
	s := &Server{
		options: o, arriving: semaphore.NewWeighted(room), spare: semaphore.NewWeighted(room),
		vhosts: map[*access.Namespace]*vhost{}, conns: map[*conn]struct{}{}, history: roster.History{SharedIDs: true},
	}
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	s.group = listen.New(listen.Options{
		Protocol: "AMQP", Limit: "amqp.max_connections", MaxSockets: o.MaxConnections + spareSockets, TLS: o.TLS, Logger: o.Logger,
		Serve: func(socket *listen.Socket) { newConn(s, socket).serve() },
	})
	return s
}

// SetListeners serves these addresses and no others. Clients that came through
// one that is dropped stay connected.
func (s *Server) SetListeners(wanted []Listener) error { return s.group.Set(wanted) }

// Close sends the confirms that are due, and disconnects every client.
func (s *Server) Close() { s.group.Close(func() { s.stop(errShuttingDown) }) }

// Check fails if a Listener has long been unable to accept.
func (s *Server) Check() error { return s.group.Check() }

// Recheck disconnects each client whose login no longer holds. Call it after a new Policy.
func (s *Server) Recheck() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		if why := c.handle.Revocation(); why != nil {
			c.end(revoked(why))
		}
	}
}

// Stats describe a Server. Counts run from its start.
type Stats struct {
	// Listeners are URLs, with the ports that were really given.
	Listeners []string `json:"listeners"`
	Clients   int      `json:"clients"`
	// Refused counts the connections that were turned away.
	Refused uint64 `json:"refused"`
	Traffic
	// Unroutable counts the Messages that no Destination took.
	Unroutable uint64 `json:"unroutable"`
}

// Stats returns the counts of all Namespaces together.
func (s *Server) Stats() Stats {
	stats := Stats{Listeners: s.group.URLs(), Refused: s.group.Refused() + s.refused.Load(), Unroutable: s.unroutable.Load()}
	s.mu.Lock()
	defer s.mu.Unlock()
	stats.Clients, stats.Traffic = len(s.conns), s.past
	for c := range s.conns {
		stats.Add(c.counts.load())
	}
	return stats
}

// Clients lists who is connected, and then how the last connection of each recent client ended.
func (s *Server) Clients() []Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	var connected []Client
	for c := range s.conns {
		connected = append(connected, c.describe())
	}
	return s.history.List(connected)
}

// admit counts a client in.
func (s *Server) admit(c *conn) (err error) {
	n, share := c.handle.Namespace(), 0
	if s.options.MaxClients != nil {
		share = s.options.MaxClients(n.Name())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.vhosts[n]
	if v == nil {
		if v, err = openVhost(c.handle); err != nil {
			return err
		}
		s.vhosts[n] = v
	}
	switch why := c.handle.Revocation(); {
	case why != nil: // by a reload whose Recheck came too soon to see this client
		return revoked(why)
	case len(s.conns) >= s.options.MaxConnections:
		return fatal(codeNotAllowed, "there are %d clients already; raise amqp.max_connections", len(s.conns))
	case share > 0 && v.clients >= share:
		return fatal(codeNotAllowed, "the namespace has %d clients already; raise its max_connections", v.clients)
	}
	v.clients++
	c.vhost, s.conns[c] = v, struct{}{}
	return nil
}

// dismiss counts a client out, and remembers why it went.
func (s *Server) dismiss(c *conn, cause error) {
	gone := c.describe()
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.vhost != nil {
		delete(s.conns, c)
		c.vhost.clients--
		s.past.Add(gone.Traffic)
	} else if c.id != "" {
		s.refused.Add(1)
	}
	if c.id != "" {
		s.history.Remember(gone, cause.Error())
	}
}

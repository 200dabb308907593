// Package mqtt owns the MQTT listener, for versions 3.1, 3.1.1 and 5.
//
// Each connection has a reader, which lives as long as it does and handles each
// packet in turn, and a writer, which runs only while there is something to
// send. Replies wait in a queue for their Tickets, so they leave in order and
// never before the sync. What a session holds is in package session.
//
// A connection's lock comes after a Session's, and is never held across a call
// to a Session, a Feed or the socket.
package mqtt

import (
	"context"
	"crypto/tls"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sluice-mq/sluice/adapters/internal/listen"
	"github.com/sluice-mq/sluice/adapters/internal/roster"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// spareSockets are accepted past MaxConnections, to be told why they are refused.
	spareSockets = 64
	// largePacketBytes caps the large packets that are arriving at one time, and
	// largeConnectBytes those of clients that have yet to log in.
	largePacketBytes  = 4 << 20
	largeConnectBytes = 1 << 20
)

// A Listener is an address to serve. A WebSocket with no path serves every path.
type Listener = listen.Address

// Options configure a Server. Every limit must be set, unless it says otherwise.
type Options struct {
	// Login gives each client its Handle, which must be of a Namespace that was added.
	Login func(access.Credentials) (*access.Handle, error)
	// TLS is asked for each new connection to a tls or wss Listener.
	TLS func() *tls.Config
	// Mark, if set, names the gateway to a bridge that asks, so that it can tell its own Messages.
	Mark func(*access.Handle) string
	// MaxClients, if set, gives a Namespace's own cap on them, or 0.
	MaxClients func(namespace string) int
	Logger     *slog.Logger
	Version    string

	MaxPacketBytes, MaxConnections int
	ConnectTimeout                 time.Duration
	// MaxUnackedBytes is how far one publisher may run ahead of the sync.
	MaxUnackedBytes int
	// MaxInFlight caps the deliveries that one subscriber has yet to acknowledge.
	MaxInFlight int
	// MaxPendingBytes caps what waits in memory for all subscribers together.
	MaxPendingBytes int64
	// MaxKeepAlive may be 0, for no cap.
	MaxKeepAlive time.Duration
	// SessionExpiry is that of MQTT 3 sessions, and the most that MQTT 5 ones get.
	SessionExpiry time.Duration
	Sessions      session.Options
	// SystemInterval is how often $SYS/broker/ is refreshed, or 0 for no such Topics.
	SystemInterval time.Duration
}

// A Server is the broker behind any number of Listeners.
type Server struct {
	options Options
	group   *listen.Group
	history roster.History
	started time.Time
	ctx     context.Context
	cancel  func()
	running sync.WaitGroup

	largePackets, largeConnects *semaphore.Weighted
	pending                     subscription.Budget
	refused                     atomic.Uint64
	waiting                     waitingRoom

	mu      sync.Mutex
	closed  bool
	realms  map[*access.Namespace]*realm
	conns   map[*conn]struct{}
	clients int // the conns that are past CONNECT
}

// A realm is a Namespace's share of the Server. Client ids, groups and $SYS are its own.
type realm struct {
	namespace *access.Namespace
	sessions  *session.Store

	// Guarded by Server.mu.
	past Traffic // of the clients that have gone
	// clients counts those connected, and peak is the most there have been.
	clients, peak int
}

// New returns a Server with no Namespace and no Listener.
func New(o Options) *Server {
	s := &Server{
		options: o, started: time.Now(),
		largePackets:  semaphore.NewWeighted(int64(max(largePacketBytes, o.MaxPacketBytes))),
		largeConnects: semaphore.NewWeighted(largeConnectBytes),
		realms:        map[*access.Namespace]*realm{}, conns: map[*conn]struct{}{},
	}
	s.waiting.byTicket = map[wal.Ticket][]*conn{}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.group = listen.New(listen.Options{
		Protocol: "MQTT", Limit: "mqtt.max_connections", MaxSockets: o.MaxConnections + spareSockets, TLS: o.TLS, Logger: o.Logger, Serve: s.serve,
	})
	if o.SystemInterval > 0 {
		s.running.Go(s.reportLoop)
	}
	return s
}

// SetListeners serves these addresses and no others. Clients that came through
// one that is dropped stay connected.
func (s *Server) SetListeners(wanted []Listener) error { return s.group.Set(wanted) }

func (s *Server) serve(socket *listen.Socket) {
	c := newConn(s, socket)
	if s.track(c, true) {
		c.serve()
	}
	s.track(c, false)
}

// track adds or removes a connection, and reports whether the Server is still open.
func (s *Server) track(c *conn, open bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if open {
		s.conns[c] = struct{}{}
	} else {
		delete(s.conns, c)
	}
	return !s.closed
}

// AddNamespace restores a Namespace's sessions, which collect Messages from then on.
func (s *Server) AddNamespace(n *access.Namespace) error {
	o := s.options.Sessions
	o.Revive = func(account, id string, login, stored []byte) session.Will {
		return s.publisher(n.RestoreHandle(account, id, login), stored)
	}
	sessions, err := n.OpenSessions(o)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.realms[n] = &realm{namespace: n, sessions: sessions}
	return nil
}

func (s *Server) allRealms() []*realm {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.realms))
}

// Close sends the acks that are due, disconnects every client and closes the sessions.
func (s *Server) Close() {
	s.cancel()
	s.group.Close(func() {
		s.mu.Lock()
		s.closed = true
		conns := slices.Collect(maps.Keys(s.conns))
		s.mu.Unlock()
		for _, c := range conns {
			c.end(errShuttingDown)
		}
	})
	s.running.Wait()
	for _, r := range s.allRealms() {
		r.sessions.Close()
	}
}

// Recheck disconnects each client whose login no longer holds, and gives the others
// what they may now read. Call it after a new Policy.
func (s *Server) Recheck() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		if !c.admitted {
			continue
		}
		if why := c.handle.Revocation(); why != nil {
			c.end(revoked(why))
		} else {
			c.noteNewRights()
		}
	}
}

// Check is for a watchdog. It takes the locks that every client needs, so it
// hangs if they would, and it fails if a Listener has long been unable to accept.
func (s *Server) Check() error {
	for _, r := range s.allRealms() {
		r.sessions.Online("")
	}
	return s.group.Check()
}

// Stats describe a Server. Counts run from its start.
type Stats struct {
	// Listeners are URLs, with the ports that were really given.
	Listeners []string
	Clients   int
	// Refused counts the connections that were turned away.
	Refused uint64
	Traffic
	Sessions session.Stats
}

// Stats returns the counts of all Namespaces together.
func (s *Server) Stats() Stats {
	total := Stats{Refused: s.refused.Load() + s.group.Refused(), Listeners: s.group.URLs()}
	for _, r := range s.allRealms() {
		one := s.realmStats(r)
		total.Clients += one.Clients
		total.Add(one.Traffic)
		total.Sessions.Add(one.Sessions)
	}
	return total
}

func (s *Server) realmStats(r *realm) Stats {
	stats := Stats{Sessions: r.sessions.Stats()}
	s.mu.Lock()
	defer s.mu.Unlock()
	stats.Clients, stats.Traffic = r.clients, r.past
	for c := range s.conns {
		if c.admitted && c.realm == r {
			stats.Add(c.counts.load())
		}
	}
	return stats
}

// admit counts a client in. One that takes over its own session always has room.
func (s *Server) admit(c *conn) error {
	s.mu.Lock()
	r := s.realms[c.handle.Namespace()]
	s.mu.Unlock()
	if r == nil {
		return refusal(codeUnavailable, "the account's namespace is not open")
	}
	returning := r.sessions.Online(c.id)
	share := 0
	if s.options.MaxClients != nil {
		share = s.options.MaxClients(r.namespace.Name())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch why := c.handle.Revocation(); {
	case why != nil: // by a reload whose Recheck came too soon to see this client
		return revoked(why)
	case returning:
	case s.clients >= s.options.MaxConnections:
		return refusal(codeBusy, "there are %d clients already; raise mqtt.max_connections", s.clients)
	case share > 0 && r.clients >= share:
		return refusal(codeQuota, "the namespace has %d clients already; raise its max_connections", r.clients)
	}
	s.clients++
	r.clients++
	r.peak = max(r.peak, r.clients)
	c.realm, c.admitted = r, true
	return nil
}

// dismiss counts a client out, and remembers why it went.
func (s *Server) dismiss(c *conn, cause error) {
	gone := c.describe()
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.admitted {
		c.admitted = false
		s.clients--
		c.realm.clients--
		c.realm.past.Add(gone.Traffic)
	}
	if c.version != 0 {
		s.history.Remember(gone, cause.Error())
	}
}

// Package kafka owns the Kafka listener. It shows a Stream as a topic and a
// Shard as a partition, on a cluster of one broker.
//
// Each request has a file, and apis.go lists them. conn.go says which goroutine runs what.
package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net/url"
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/adapters/internal/listen"
	"github.com/sluice-mq/sluice/adapters/internal/roster"
	"github.com/sluice-mq/sluice/adapters/kafka/internal/batch"
	"github.com/sluice-mq/sluice/adapters/kafka/internal/group"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/wal"
)

// nodeID is that of the one broker.
const nodeID = 1

// Options configure a Server.
type Options struct {
	Gate *access.Gate
	// Gateway is its id, as in each record's.
	Gateway string
	// AutoCreate lets the first use of a topic make its Stream.
	AutoCreate bool
	// MaxBatchBytes caps a batch as it is sent. Twice that caps it decompressed.
	MaxBatchBytes  int
	MaxConnections int
	// MaxClients, if set, gives a namespace's share of them, or 0 for all.
	MaxClients func(namespace string) int
	// TLS is asked for each connection that needs it.
	TLS    func() *tls.Config
	Logger *slog.Logger
}

// A Listener is an address to serve.
type Listener struct {
	// URL has the scheme tcp or tls.
	URL *url.URL
	// Loopback says that only this machine can reach it.
	Loopback bool
	// Advertise is the host:port that its clients are sent to. By default it is the one that each came in by.
	Advertise string
}

// A Client describes a connection, and Traffic what has passed.
type (
	Client  = roster.Client
	Traffic = roster.Traffic
)

// A Server serves Kafka clients.
type Server struct {
	options   Options
	apis      []api
	sockets   *listen.Group
	listeners atomic.Pointer[[]Listener]
	ctx       context.Context
	stop      context.CancelCauseFunc
	history   roster.History
	refused   atomic.Uint64

	budgets
	inflater batch.Inflater
	// parting keeps other producers out of a Shard, by a hash, while a batch goes in in parts.
	parting     [64]sync.RWMutex
	timeIndexes map[*wal.Log]*timeIndex // guarded by budgets.searching

	mu     sync.Mutex
	conns  map[*conn]struct{}
	realms map[*access.Namespace]*realm
	past   Traffic
}

// A realm is what the Server keeps for one namespace.
type realm struct {
	groups    *group.Coordinator
	producers *producers
	clients   int // guarded by Server.mu
}

// New returns a Server with no Listener.
func New(o Options) *Server {
	s := &Server{
		options: o, apis: apis(), budgets: newBudgets(o.MaxBatchBytes), history: roster.History{SharedIDs: true},
		timeIndexes: map[*wal.Log]*timeIndex{}, conns: map[*conn]struct{}{}, realms: map[*access.Namespace]*realm{},
	}
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	s.listeners.Store(&[]Listener{})
	s.sockets = listen.New(listen.Options{
		Protocol: "Kafka", Limit: "kafka.max_connections", MaxSockets: o.MaxConnections, TLS: o.TLS, Logger: o.Logger, Serve: s.serve,
	})
	return s
}

// SetListeners serves these and no others. Clients that came through one that is dropped stay connected.
func (s *Server) SetListeners(wanted []Listener) error {
	s.listeners.Store(&wanted)
	var addresses []listen.Address
	for _, l := range wanted {
		addresses = append(addresses, listen.Address{URL: l.URL, Loopback: l.Loopback})
	}
	return s.sockets.Set(addresses)
}

func (s *Server) serve(socket *listen.Socket) {
	c := newConn(s, socket)
	s.mu.Lock()
	s.conns[c] = struct{}{}
	s.mu.Unlock()
	cause := c.serve()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
	gone := c.describe()
	s.past.Add(gone.Traffic)
	if c.realm != nil {
		c.realm.clients--
	}
	if c.realm != nil || gone.ID != "" {
		s.history.Remember(gone, cause.Error())
	}
}

// admit gives a connection its Handle.
func (s *Server) admit(c *conn, h *access.Handle) error {
	n, limit := h.Namespace(), 0
	if s.options.MaxClients != nil {
		limit = s.options.MaxClients(n.Name())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.realms[n]
	if r == nil {
		known, err := loadProducers(n)
		if err != nil {
			return err
		}
		r = &realm{groups: group.New(), producers: known}
		s.realms[n] = r
		n.Groups().CountMarkers(r.countMembers)
	}
	if limit > 0 && r.clients >= limit {
		return errors.New("the namespace has too many connections; raise its max_connections")
	}
	r.clients++
	c.handle, c.realm = h, r
	return nil
}

var (
	errStopping = errors.New("the gateway is stopping")
)

// Check fails if a Listener has long been unable to accept.
func (s *Server) Check() error { return s.sockets.Check() }

// Recheck ends the connections whose logins no longer hold.
func (s *Server) Recheck() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		if why := c.revocation(); why != nil {
			c.end(why)
			_ = c.socket.Close()
		}
	}
}

// Stats are a Server's condition. Counts run from its start.
type Stats struct {
	Listeners []string `json:"listeners"`
	// Clients counts connections, of which a Kafka client has several.
	Clients int `json:"clients"`
	// Refused counts the connections that were turned away.
	Refused uint64 `json:"refused"`
	Traffic
}

// Stats reports the Server's condition.
func (s *Server) Stats() Stats {
	stats := Stats{Listeners: s.sockets.URLs(), Refused: s.sockets.Refused() + s.refused.Load()}
	s.mu.Lock()
	defer s.mu.Unlock()
	stats.Traffic = s.past
	for c := range s.conns {
		if stats.Add(c.counts.load()); c.handle != nil {
			stats.Clients++
		}
	}
	return stats
}

// Clients lists who is connected, and then how each recent client left.
func (s *Server) Clients() []Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	var connected []Client
	for c := range s.conns {
		if c.handle != nil {
			connected = append(connected, c.describe())
		}
	}
	return s.history.List(connected)
}

// Close sends the acknowledgements that are due, and ends every connection.
func (s *Server) Close() {
	s.sockets.Close(func() { s.stop(errStopping) })
	for _, r := range s.realms {
		r.groups.Close()
	}
}

// Package listen owns what all listeners have in common: their sockets, TLS, the caps on
// connections and their memory, the list of clients and their counts. A protocol only serves each [Conn].
//
// Addresses change in two steps. [Group.Prepare] binds the new ones and may fail;
// [Change.Commit] accepts on them and closes those that left, and cannot.
//
// A protocol's locks come before Server.mu, and that before Ports.mu. No Handler is called under either.
package listen

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/wal/worker"
)

// ErrStopping ends every connection when its Server closes.
var ErrStopping = errors.New("the gateway is stopping")

// Options are what the gateway gives every listener.
type Options struct {
	Ports *Ports
	Gate  *access.Gate
	// MaxConnections caps the clients that have logged in.
	MaxConnections int
	// MaxClients, if set, gives a Namespace's own cap on them, or 0.
	MaxClients func(namespace string) int
	// Named, if set, gives a named listener's present settings. It must take no lock.
	Named func(name string) Named
	// TLS is asked, with the Address's Name, for each connection that needs it, so a new certificate applies at once.
	TLS    func(name string) *tls.Config
	Logger *slog.Logger
	// Memory defaults to one with no limit.
	Memory *budget.Budget
}

// A Protocol is what a listener adds.
type Protocol struct {
	// Name is as in "AMQP". It picks the Policy's Trust, and in lower case is the config's table.
	Name string
	// SpareSockets are accepted past MaxConnections, to be told why they are refused. One more is closed at once.
	SpareSockets int
	// ConnBytes is about the memory that the Handler of an admitted client takes, with its stacks.
	ConnBytes int64
	// SharedIDs says that many clients have one id, so that their host and account must tell them apart.
	SharedIDs bool
	// Open returns the Handler of a new connection. It must not wait.
	Open func(*Conn) Handler
}

// A Handler is the protocol's side of one connection.
type Handler interface {
	// Serve runs on the connection's own goroutine, and returns why it ended. The socket is then closed.
	Serve() error
	// End makes Serve return soon, and must not wait. It may come before Serve, and more than once.
	End(cause error)
}

// A rightsWatcher is a Handler that is told when its login still holds under a new Policy.
type rightsWatcher interface{ RightsChanged() }

// A Server serves one Protocol on any number of Addresses.
type Server struct {
	*Group
	options  Options
	protocol Protocol
	limitKey string
	ctx      context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup
	refused  atomic.Uint64
	logins   *budget.Pool
	// waiting counts those who wait for memory, for whose sake the sweeper ends connections that stall.
	waiting atomic.Int32
	sweeper *worker.Worker

	mu         sync.Mutex // guards these, and each Conn's identity and admission
	conns      map[*Conn]struct{}
	clients    map[*Conn]struct{} // the conns that were admitted and have not left
	namespaces map[*namespace.Namespace]*NamespaceStats
	// onListener counts the clients by their Address's Name.
	onListener map[string]int
	// departed gave an id or got in, and unnamed did neither. Both have the oldest first.
	departed, unnamed []Client
}

// NewServer returns a Server with no Address.
func NewServer(o Options, p Protocol) *Server {
	o.Memory = cmp.Or(o.Memory, new(budget.Budget))
	s := &Server{
		options: o, protocol: p, limitKey: strings.ToLower(p.Name) + ".max_connections",
		conns: map[*Conn]struct{}{}, clients: map[*Conn]struct{}{}, namespaces: map[*namespace.Namespace]*NamespaceStats{},
		onListener: map[string]int{},
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.logins = o.Memory.NewPool(budget.Logins, o.Memory.Ceiling(budget.Logins)/8*7) // the rest is for other protocols
	s.sweeper = worker.New(worker.Options{}, s.sweep)
	s.sweeper.Start()
	s.Group = NewGroup(o.Ports, p.Name, o.Logger, func(port *Port) {
		o.Logger.Info("listening for "+p.Name, "address", port.String())
		s.running.Go(func() { s.acceptLoop(port) })
	})
	return s
}

// LossCounter counts what is lost in the protocol's own code, at a place such as "mqtt publishers".
// Whatever the router, storage or an ACL refuses is counted there.
func (s *Server) LossCounter(n *namespace.Namespace, who string, outcome loss.Outcome, cause loss.Cause) *loss.Counter {
	return n.Storage().Losses.Counter(strings.ToLower(s.protocol.Name)+" "+namespace.Qualified(n.Name(), who), outcome, cause)
}

// Context ends when Close begins.
func (s *Server) Context() context.Context { return s.ctx }

func (s *Server) acceptLoop(port *Port) {
	for {
		socket, err := port.Accept()
		if err != nil {
			return
		}
		s.accept(port, socket)
	}
}

func (s *Server) accept(port *Port, socket net.Conn) {
	bytes, stopping := s.awaitLoginMemory(port)
	if stopping != nil {
		_ = socket.Close()
		return
	}
	c := &Conn{Conn: socket, Port: port, Since: time.Now(), server: s, loginBytes: bytes}
	c.handler = s.protocol.Open(c)
	s.mu.Lock()
	open := len(s.conns)
	room := s.ctx.Err() == nil && open < s.options.MaxConnections+s.protocol.SpareSockets
	if room {
		s.conns[c] = struct{}{}
	} else {
		c.endLogin()
	}
	s.mu.Unlock()
	if !room {
		c.CountRefusal()
		cause := fmt.Errorf("too many connections are open (%d); raise %s, or find the host that opens them", open, s.limitKey)
		c.Leave(cause)
		c.Complain("refused a connection for "+s.protocol.Name, cause)
		_ = socket.Close()
		return
	}
	if int64(open) >= s.options.Memory.Size()/bytesPerLargeSocket {
		c.shrinkBuffers()
	}
	s.running.Go(func() {
		c.Leave(c.handler.Serve())
		_ = socket.Close()
		c.Release(c.bytes.Load())
		s.mu.Lock()
		defer s.mu.Unlock()
		c.endLogin()
		delete(s.conns, c)
	})
}

// Recheck ends each connection whose login does not hold under a new Policy, with a RevokedError.
func (s *Server) Recheck() {
	s.mu.Lock()
	clients := slices.Collect(maps.Keys(s.clients))
	s.mu.Unlock()
	ports, _ := s.Bound()
	for _, c := range clients {
		if why := cmp.Or(c.handle.Revocation(), c.checkPort(ports)); why != nil {
			c.handler.End(RevokedError{why})
		} else if w, ok := c.handler.(rightsWatcher); ok {
			w.RightsChanged()
		}
	}
}

// Check is for a watchdog. It takes the lock that every client needs, so it hangs
// if they would, and it fails if a Port has long been unable to accept.
func (s *Server) Check() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.Group.Check()
}

// Close stops accepting, ends every connection with ErrStopping, and waits for their Handlers.
func (s *Server) Close() {
	_ = s.Set() // it binds nothing
	s.stop()
	s.mu.Lock()
	conns := slices.Collect(maps.Keys(s.conns))
	s.mu.Unlock()
	for _, c := range conns {
		c.handler.End(ErrStopping)
	}
	s.running.Wait()
	s.sweeper.Stop()
}

// Stats describe a Server. Counts run from its start.
type Stats struct {
	// Listeners are URLs, with the ports that were really given.
	Listeners []string `json:"listeners"`
	Clients   int      `json:"clients"`
	// Refused counts the connections that were turned away.
	Refused uint64 `json:"refused"`
	Traffic
}

// Stats returns the counts of all Namespaces together.
func (s *Server) Stats() Stats {
	stats := Stats{Listeners: []string{}, Refused: s.refused.Load()}
	ports, _ := s.Bound()
	for _, p := range ports {
		stats.Listeners = append(stats.Listeners, p.String())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	stats.Clients = len(s.clients)
	for _, n := range s.namespaces {
		stats.Add(n.Traffic)
	}
	for c := range s.clients {
		stats.Add(c.Counts.traffic())
	}
	return stats
}

// NamespaceStats describe one Namespace's clients.
type NamespaceStats struct {
	// Clients are connected, and Peak is the most that have been.
	Clients, Peak int
	// Traffic, in the Server's own copy, is only that of the clients that have left.
	Traffic
}

// NamespaceStats returns the counts of one Namespace.
func (s *Server) NamespaceStats(n *namespace.Namespace) (stats NamespaceStats) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.namespaces[n]; known != nil {
		stats = *known
	}
	for c := range s.clients {
		if c.handle.Namespace() == n {
			stats.Add(c.Counts.traffic())
		}
	}
	return stats
}

// Clients lists who is connected, and then how the last connection of each recent
// client ended, in the order of [Sort]. That includes those that were refused.
func (s *Server) Clients() []Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	connected := make([]Client, 0, len(s.clients))
	for c := range s.clients {
		connected = append(connected, c.describe())
	}
	all, soon := Sort(connected, s.departed, s.unnamed), time.Now().Add(ExpiryWarning)
	for i := range all {
		end := all[i].CertificateExpires
		all[i].CertificateDue = !end.IsZero() && end.Before(soon)
	}
	return all
}

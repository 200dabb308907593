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
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/adapters/internal/resend"
	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// spareSockets are accepted past MaxConnections, to be told why they are refused.
	spareSockets = 64
	// connBytes is about what an idle connection takes, with its stack.
	connBytes = 9 << 10
	// largePacketBytes caps the large packets that are arriving at one time, unless memory is plentiful, and
	// largeConnectBytes those of clients that have yet to log in.
	largePacketBytes  = 4 << 20
	largeConnectBytes = 1 << 20
)

// Options configure a Server. Every limit must be set, unless it says otherwise.
type Options struct {
	// Every account that can log in must be of a Namespace that was added. A WebSocket with no path serves every path.
	listen.Options
	// Mark, if set, names the gateway to a bridge that asks, so that it can tell its own Messages.
	Mark    func(*access.Handle) string
	Version string

	MaxPacketBytes int
	ConnectTimeout time.Duration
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

	returnTime time.Duration // replaces minReturnTime in tests
}

// A Server is the broker.
type Server struct {
	*listen.Server
	options  Options
	started  time.Time
	running  sync.WaitGroup
	reporter *worker.Worker
	// rules are by the Name of a listener.
	rules          atomic.Pointer[map[string]*Rules]
	dropsForbidden atomic.Bool

	// decoding is for long lists of filters, and the other Pools for packets that are arriving.
	mediumPackets, largePackets, largeConnects, decoding *budget.Pool
	pending                                              subscription.Budget
	waiting                                              syncWaiters
	// withheldFrom counts the connections that poll for room.
	withheldFrom atomic.Int32
}

// A tenant is a Namespace's share of the Server. Client ids, groups and $SYS are its own.
type tenant struct {
	namespace *namespace.Namespace
	sessions  *session.Store
	streams   *stream.Set
	resends   *resend.Set
	wills     postponedWills
	// invalid counts the publishes that never reached the router, and expired the deliveries that waited too long.
	invalid, expired *loss.Counter
	// published is the reporter's.
	published []figure
}

// New returns a Server with no Namespace and no Address.
func New(o Options) *Server {
	s := &Server{options: o, started: time.Now()}
	s.waiting.byTicket = map[wal.Ticket][]*conn{}
	s.Server = listen.NewServer(o.Options, listen.Protocol{Name: "MQTT", SpareSockets: spareSockets, ConnBytes: connBytes, Open: s.newConn})
	memory := s.Memory()
	s.mediumPackets, s.decoding = memory.NewPool(budget.Buffers, math.MaxInt64), memory.NewPool(budget.Input, largePacketBytes)
	s.largePackets = memory.NewGrowingPool(budget.Input, int64(max(largePacketBytes, o.MaxPacketBytes)))
	s.largeConnects = memory.NewPool(budget.Input, largeConnectBytes)
	s.pending.Memory = memory
	s.reporter = worker.New(worker.Options{Every: o.SystemInterval}, s.publishFigures)
	s.reporter.Start()
	return s
}

// PrepareNamespaces reads the stored sessions of each Namespace that the Server lacks. Once they are
// committed, they collect Messages, their wills fall due and their clients can connect.
func (s *Server) PrepareNamespaces(all ...*namespace.Namespace) (commit, abandon func(), err error) {
	var added []*tenant
	abandon = func() {
		for _, t := range added {
			t.sessions.Close()
		}
	}
	for _, n := range all {
		if namespace.Part[*tenant](n) != nil {
			continue
		}
		t, err := s.openTenant(n)
		if err != nil {
			abandon()
			return nil, nil, err
		}
		added = append(added, t)
	}
	return func() {
		for _, t := range added {
			t.sessions.Start()
			t.resends.Start()
			namespace.Attach(t.namespace, t)
		}
	}, abandon, nil
}

func (s *Server) openTenant(n *namespace.Namespace) (*tenant, error) {
	o := s.options.Sessions
	o.Revive = func(account, id string, login, stored []byte) session.Will {
		return s.publisher(access.RestoreHandle(n, account, id, login), stored)
	}
	binder := func(owner session.Owner, id string) subscription.Binder {
		return access.HandleFor(n, access.Origin{Account: owner.Account, GivenName: owner.Name, Listener: owner.Listener}, id)
	}
	sessions, err := session.Open(n, binder, o)
	return &tenant{
		namespace: n, sessions: sessions, streams: stream.Kind.In(n),
		resends: resend.NewSet(n, "mqtt"), wills: postponedWills{memory: n.Storage().Memory},
		invalid: s.LossCounter(n, "publishers", loss.Refused, loss.Invalid), expired: s.LossCounter(n, "subscribers", loss.Lost, loss.Expired),
	}, err
}

func (s *Server) allTenants() (all []*tenant) {
	for _, n := range s.options.Gate.Namespaces() {
		if t := namespace.Part[*tenant](n); t != nil {
			all = append(all, t)
		}
	}
	return all
}

// Close sends the acks that are due, disconnects every client and closes the sessions.
func (s *Server) Close() {
	s.reporter.Stop()
	s.Server.Close()
	s.running.Wait()
	for _, t := range s.allTenants() {
		t.wills.publishAll()
		t.resends.Close() // while it can still be told whether the sessions have all on flash
	}
	for _, t := range s.allTenants() {
		t.sessions.Close()
	}
}

// Check is for a watchdog. It also takes the sessions' locks, so it hangs if clients would.
func (s *Server) Check() error {
	for _, t := range s.allTenants() {
		t.sessions.Online("")
	}
	return s.Server.Check()
}

// SessionStats returns the counts of all Namespaces together.
func (s *Server) SessionStats() (total session.Stats) {
	for _, t := range s.allTenants() {
		total.Add(t.sessions.Stats())
	}
	return total
}

// Package kafka owns the Kafka listener. It shows a Stream as a topic and a
// Shard as a partition, on a cluster of one broker.
//
// apis.go lists the requests. conn.go says which goroutine runs what.
package kafka

import (
	"net/url"
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/adapters/kafka/internal/batch"
	"github.com/sluice-mq/sluice/adapters/kafka/internal/group"
	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/replay"
	"github.com/sluice-mq/sluice/wal"
)

// nodeID is that of the one broker.
const nodeID = 1

// Options configure a Server.
type Options struct {
	listen.Options
	// Gateway is its id, as in each record's.
	Gateway string
	// AutoCreate lets the first use of a topic make its Stream.
	AutoCreate bool
	// MaxBatchBytes caps a batch as it is sent. Twice that caps it decompressed.
	MaxBatchBytes int
}

// A Server serves Kafka clients.
type Server struct {
	*listen.Server
	options    Options
	apis       []api
	advertised atomic.Pointer[map[url.URL]string]

	budgets
	inflater batch.Inflater
	// shardLocks keep other producers out of a Shard, by a hash, while a batch is stored in several parts.
	shardLocks  [64]sync.RWMutex
	timeIndexes map[*wal.Log]*timeIndex // guarded by budgets.searching
}

// A tenant is what the Server keeps for one namespace.
type tenant struct {
	groups    *group.Coordinator
	producers *producers
	// refused counts the records that never reached the router, and hidden those that a consumer may not read.
	refused, hidden *loss.Counter
}

// New returns a Server with no Address.
func New(o Options) *Server {
	s := &Server{
		options: o, apis: apis(),
		timeIndexes: map[*wal.Log]*timeIndex{},
	}
	s.Server = listen.NewServer(o.Options, listen.Protocol{Name: "Kafka", ConnBytes: connBytes, SharedIDs: true, Open: s.newConn})
	s.budgets = newBudgets(s.Memory(), o.MaxBatchBytes)
	s.Advertise(nil)
	return s
}

// Advertise gives the host:port to which the clients of each Address are sent. By default it is the one that they came in by.
func (s *Server) Advertise(addresses map[url.URL]string) { s.advertised.Store(&addresses) }

func (s *Server) tenantOf(n *namespace.Namespace) (*tenant, error) {
	if t := namespace.Part[*tenant](n); t != nil {
		return t, nil
	}
	known, err := loadProducers(n)
	if err != nil {
		return nil, err
	}
	t := namespace.Attach(n, &tenant{
		groups: group.New(s.Memory()), producers: known,
		refused: s.LossCounter(n, "producers", loss.Refused, loss.Invalid), hidden: s.LossCounter(n, "consumers", loss.Lost, loss.Denied),
	})
	replay.In(n).CountMembers(t.countMembers)
	return t, nil
}

// Close is the Namespace's to call.
func (t *tenant) Close() { t.groups.Close() }

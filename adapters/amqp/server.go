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
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/namespace"
)

const (
	// spareSockets are accepted past MaxConnections, to be told why they are refused.
	spareSockets = 32
	// largeBytes caps the large messages that are arriving at one time, and also those that are leaving.
	largeBytes = 4 << 20
	// These are about the memory that each takes. A connection's is mostly its frames, in and out.
	connBytes, channelBytes, consumerBytes, definitionBytes = 96 << 10, 1 << 10, 1 << 10, 1 << 10
)

// Options configure a Server. Every limit must be set, unless it says otherwise.
type Options struct {
	listen.Options
	Version string

	MaxMessageBytes int
	// MaxChannels and MaxConsumers are for each connection.
	MaxChannels, MaxConsumers int
	// MaxExchanges and MaxBindings are for each Namespace.
	MaxExchanges, MaxBindings int
	ConnectTimeout            time.Duration
	// Heartbeat is the one proposed to clients. It may be 0.
	Heartbeat time.Duration
}

// A Server is the broker.
type Server struct {
	*listen.Server
	options Options

	// arriving is waited for. spare is for a connection that holds some already, and so must not wait.
	arriving, spare *budget.Pool
	leaving         atomic.Int64
}

// New returns a Server with no Address.
func New(o Options) *Server {
	room := int64(max(largeBytes, o.MaxMessageBytes+maxFrameBytes))
	s := &Server{options: o}
	s.Server = listen.NewServer(o.Options, listen.Protocol{Name: "AMQP", SpareSockets: spareSockets, ConnBytes: connBytes, SharedIDs: true, Open: s.newConn})
	s.arriving, s.spare = s.Memory().NewGrowingPool(budget.Input, room), s.Memory().NewPool(budget.Input, room)
	return s
}

// Unroutable counts the Messages that no Destination took.
func (s *Server) Unroutable() (total uint64) {
	for _, n := range s.options.Gate.Namespaces() {
		if v := namespace.Part[*vhost](n); v != nil {
			total += v.unroutable.Load()
		}
	}
	return total
}

// Package httppub owns the listener for devices that can only POST. Each request
// to /publish/<Topic> is one Message, and is answered once that is on flash.
//
// net/http parses the requests, but its Server is not used. That refuses a request with no Host,
// which small devices send, and keeps buffers and a second goroutine that the Budget could not count.
//
// A connection has one goroutine, which takes its requests in turn. Every refusal ends the
// connection, so no later request overtakes a refused one, and the list of clients has the reason.
package httppub

import (
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/budget"
)

const (
	// spareSockets are accepted past MaxConnections, to be told why they are refused.
	spareSockets = 32
	// connBytes is about what a connection takes: its stack, its buffer, a parsed head and a small body.
	connBytes = 48 << 10
	// largeBytes caps the large bodies that are arriving at one time.
	largeBytes = 4 << 20
)

// Options configure a Server. Every limit must be set.
type Options struct {
	listen.Options

	// MaxMessageBytes caps a body, after any decompression.
	MaxMessageBytes int
	// ConnectTimeout is for the TLS handshake and the head of the first request, and for a password after a 401.
	ConnectTimeout time.Duration
	// IdleTimeout is for the head of each later request, and for each 16 KiB of a body.
	IdleTimeout time.Duration
}

// A Server takes Messages over HTTP/1.
type Server struct {
	*listen.Server
	options Options

	arriving   *budget.Pool
	devices    devices
	challenges challenges
	unroutable atomic.Uint64
}

// New returns a Server with no Address.
func New(o Options) *Server {
	s := &Server{options: o}
	s.Server = listen.NewServer(o.Options, listen.Protocol{Name: "HTTP", SpareSockets: spareSockets, ConnBytes: connBytes, SharedIDs: true, Open: s.newConn})
	s.arriving = s.Memory().NewGrowingPool(budget.Input, int64(max(largeBytes, o.MaxMessageBytes+gzipBytes)))
	s.devices.memory = s.Memory()
	return s
}

// Close ends every connection, and counts the 401s that have had no answer.
func (s *Server) Close() {
	s.Server.Close()
	s.challenges.close()
}

// Unroutable counts the Messages that no Destination took.
func (s *Server) Unroutable() uint64 { return s.unroutable.Load() }

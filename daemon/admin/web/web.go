// Package web owns the HTTP listeners: who gets through them, and how much of the
// gateway's memory and time they may take.
package web

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	maxHeaderBytes = 16 << 10
	headerWait     = 10 * time.Second
	requestWait    = 30 * time.Second
	idleWait       = 90 * time.Second
	bindRetry      = 2 * time.Second
)

// Options are fixed for a Server's life.
type Options struct {
	API    *admin.API
	Login  func(access.Credentials) (*access.Handle, error)
	Ports  *listen.Ports
	Logger *slog.Logger
	// Memory defaults to one with no limit.
	Memory *budget.Budget
}

// Settings may change while a Server runs.
type Settings struct {
	// Addresses have the scheme tcp or tls. All but the Loopback ones need a login.
	Addresses []listen.Address
	TLS       *tls.Config
	// Hosts are more names by which the gateway may be asked for.
	Hosts []string
}

// A Server serves an API on TCP.
type Server struct {
	options  Options
	group    *listen.Group
	settings atomic.Pointer[Settings]
	http     *http.Server
	origins  http.CrossOriginProtection
	turns    *semaphore.Weighted
	refusals rate.Sometimes
	running  sync.WaitGroup

	mu    sync.Mutex // guards conns, and is taken before the Ports' lock
	conns []*conn    // the one that has been at rest longest comes first
}

// New returns a Server with no listeners.
func New(o Options) *Server {
	o.Memory = cmp.Or(o.Memory, new(budget.Budget))
	s := &Server{options: o, turns: semaphore.NewWeighted(maxTurns), refusals: rate.Sometimes{Interval: time.Minute}}
	s.group = listen.NewGroup(o.Ports, "HTTP", o.Logger, s.start)
	s.http = &http.Server{
		Handler:           http.HandlerFunc(s.serve),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: headerWait,
		ReadTimeout:       requestWait,
		WriteTimeout:      requestWait,
		IdleTimeout:       idleWait,
		Protocols:         new(http.Protocols),
		ConnContext:       withConn,
		// Port scans and browsers that distrust the certificate would fill the log.
		ErrorLog: slog.NewLogLogger(o.Logger.Handler(), slog.LevelDebug),
	}
	// With HTTP/2, a cap on connections would be none on requests.
	s.http.Protocols.SetHTTP1(true)
	return s
}

// Prepare binds the addresses of Settings. commit applies them, and ends the connections of listeners that
// they lack. The first time, an address that cannot be had is tried until it can, since the line
// must not wait for its console. Later, a new one that cannot be had is an error.
func (s *Server) Prepare(settings Settings) (commit, abandon func(), err error) {
	first, prepare := s.settings.Load() == nil, s.group.Prepare
	if first {
		prepare = s.group.PrepareOrAwait
	}
	bound, err := prepare(settings.Addresses)
	if err != nil {
		return nil, nil, withRemedy(err)
	}
	return func() {
		s.settings.Store(&settings)
		bound.Commit()
		s.cutUnserved()
		if _, err := s.Listeners(); err != nil && first {
			s.options.Logger.Error("cannot listen for HTTP, and will keep trying", "event", "admin", "cause", err)
		}
	}, bound.Abandon, nil
}

func withRemedy(err error) error {
	return fmt.Errorf("%w; stop what has the port, or change admin.listen", err)
}

func (s *Server) start(port *listen.Port) {
	s.options.Logger.Info("serving the console, the API and metrics", "address", browserURL(port))
	s.running.Go(func() { _ = s.http.Serve(&acceptor{port, s}) }) // it ends when the socket is closed
}

func (s *Server) serves(port *listen.Port) bool {
	ports, _ := s.group.Bound()
	return slices.Contains(ports, port)
}

func (s *Server) cutUnserved() {
	s.cutAll(func(c *conn) bool { return !s.serves(c.port) })
}

// Run tries again the addresses that could not be had, until the context ends.
// It then ends every request, and waits a little for their handlers.
func (s *Server) Run(ctx context.Context) {
	for worker.Sleep(ctx, bindRetry) {
		s.group.Retry()
	}
	_ = s.group.Set() // it binds nothing
	s.cutUnserved()
	grace, done := context.WithTimeout(context.Background(), 2*time.Second)
	defer done()
	_ = s.http.Shutdown(grace)
	s.running.Wait()
}

func browserURL(port *listen.Port) string {
	if port.TLS() {
		return "https://" + port.Addr().String()
	}
	return "http://" + port.Addr().String()
}

// Listeners returns the URLs that are served, and why any other is not.
func (s *Server) Listeners() (urls []string, err error) {
	ports, err := s.group.Bound()
	urls = []string{}
	for _, port := range ports {
		urls = append(urls, browserURL(port))
	}
	if err != nil {
		err = withRemedy(err)
	}
	return urls, err
}

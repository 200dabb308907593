// Package listen owns the sockets of a protocol's listener: the addresses, the
// accept loops, the cap on connections, and TLS.
package listen

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/router/access"
)

const (
	acceptRetry = 50 * time.Millisecond
	// acceptPatience is how long an Address may fail before Check does.
	acceptPatience = time.Minute
)

// An Address is one to serve.
type Address struct {
	// URL has the scheme tcp, tls, ws or wss.
	URL *url.URL
	// Loopback says that only this machine can reach it.
	Loopback bool
}

// network is IPv4 alone for ::ffff:0.0.0.0, which stands for every IPv4 address. Go would take it, like 0.0.0.0, for both families.
func (a Address) network() string {
	if a.URL.Hostname() == "::ffff:0.0.0.0" {
		return "tcp4"
	}
	return "tcp"
}

// Options configure a Group.
type Options struct {
	// Protocol is as in "AMQP", and Limit is the config key behind MaxSockets. They are for
	// the log, and Protocol also picks the Policy's Trust.
	Protocol, Limit string
	// MaxSockets caps the connections, logged in or not. One more is closed at once.
	MaxSockets int
	// TLS is asked for each connection that needs it, so a new certificate applies at once.
	TLS    func() *tls.Config
	Logger *slog.Logger
	// Serve runs on the connection's own goroutine. The Socket is closed when it returns.
	Serve func(*Socket)
}

// A Group serves any number of Addresses.
type Group struct {
	options    Options
	done       chan struct{}
	running    sync.WaitGroup
	refused    atomic.Uint64
	complaints *rate.Limiter

	mu        sync.Mutex
	closed    bool
	listeners []*listener
	sockets   int
}

type listener struct {
	net.Listener
	address Address
	url     string
	fault   atomic.Pointer[fault]
}

type fault struct {
	since time.Time
	cause error
}

// New returns a Group with no Address.
func New(o Options) *Group {
	return &Group{options: o, done: make(chan struct{}), complaints: rate.NewLimiter(rate.Every(time.Second), 20)}
}

// Set serves these Addresses and no others. Clients that came through one that
// is dropped stay connected.
func (g *Group) Set(wanted []Address) error {
	missing := slices.Clone(wanted)
	g.mu.Lock()
	g.listeners = slices.DeleteFunc(g.listeners, func(l *listener) bool {
		i := slices.IndexFunc(missing, func(a Address) bool { return *a.URL == *l.address.URL })
		if i >= 0 {
			missing = slices.Delete(missing, i, i+1)
		} else {
			_ = l.Close()
		}
		return i < 0
	})
	g.mu.Unlock()
	for _, a := range missing {
		socket, err := net.Listen(a.network(), a.URL.Host)
		if err != nil {
			return fmt.Errorf("cannot listen on %s: %w", a.URL, err)
		}
		g.options.Logger.Info("listening for "+g.options.Protocol, "address", g.Adopt(socket, a))
	}
	return nil
}

// Adopt serves a socket that is listening already. It returns the URL with the port that was given.
func (g *Group) Adopt(socket net.Listener, a Address) string {
	actual := *a.URL
	_, port, _ := net.SplitHostPort(socket.Addr().String())
	actual.Host = net.JoinHostPort(a.URL.Hostname(), port)
	l := &listener{Listener: socket, address: a, url: actual.String()}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.listeners = append(g.listeners, l)
	g.running.Go(func() { g.acceptLoop(l) })
	return l.url
}

// acceptLoop outlasts every error, since running out of files or memory passes.
func (g *Group) acceptLoop(l *listener) {
	for {
		socket, err := l.Accept()
		switch {
		case err == nil:
			l.fault.Store(nil)
			g.accept(l, socket)
			continue
		case errors.Is(err, net.ErrClosed):
			return
		case l.fault.CompareAndSwap(nil, &fault{time.Now(), err}):
			g.Complain("cannot accept a connection for "+g.options.Protocol+", and will keep trying", "listener", l.url, "cause", err)
		}
		select {
		case <-time.After(acceptRetry):
		case <-g.done:
			return
		}
	}
}

func (g *Group) accept(l *listener, socket net.Conn) {
	g.mu.Lock()
	room := !g.closed && g.sockets < g.options.MaxSockets
	if room {
		g.sockets++
	}
	g.mu.Unlock()
	if !room {
		g.refused.Add(1)
		g.Complain("refused a connection for "+g.options.Protocol+", since too many are open; raise "+g.options.Limit, "address", socket.RemoteAddr())
		_ = socket.Close()
		return
	}
	g.running.Go(func() {
		g.options.Serve(&Socket{Conn: socket, Address: l.address, Listener: l.url, group: g})
		_ = socket.Close()
		g.mu.Lock()
		defer g.mu.Unlock()
		g.sockets--
	})
}

// URLs lists the Addresses, with the ports that were really given.
func (g *Group) URLs() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	urls := []string{}
	for _, l := range g.listeners {
		urls = append(urls, l.url)
	}
	return urls
}

// Refused counts the connections that found MaxSockets open.
func (g *Group) Refused() uint64 { return g.refused.Load() }

// Check fails if an Address has long been unable to accept.
func (g *Group) Check() (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, l := range g.listeners {
		if f := l.fault.Load(); f != nil && time.Since(f.since) > acceptPatience {
			err = errors.Join(err, fmt.Errorf("%s cannot accept connections: %w", l.url, f.cause))
		}
	}
	return err
}

// Complain logs what a client did wrong, unless the log has had many such lately.
func (g *Group) Complain(message string, attributes ...any) {
	level := slog.LevelWarn
	if !g.complaints.Allow() {
		level = slog.LevelDebug
	}
	g.options.Logger.Log(context.Background(), level, message, attributes...)
}

// Close stops accepting, calls end, which must make every Serve return, and
// waits for them. A Serve may yet begin after end has run.
func (g *Group) Close(end func()) {
	g.mu.Lock()
	if !g.closed {
		close(g.done)
	}
	g.closed = true
	for _, l := range g.listeners {
		_ = l.Close()
	}
	g.mu.Unlock()
	end()
	g.running.Wait()
}

// A Socket is an accepted connection, before any TLS.
type Socket struct {
	net.Conn
	Address Address
	// Listener is the Address's URL, with the port that was given.
	Listener string
	group    *Group
}

// Secure does the TLS handshake if the Address has one, under the Socket's
// deadline. It returns the stream, and what the link tells of the client.
func (s *Socket) Secure() (net.Conn, access.Credentials, error) {
	who := access.Credentials{Remote: s.RemoteAddr(), Loopback: s.Address.Loopback}
	if scheme := s.Address.URL.Scheme; scheme != "tls" && scheme != "wss" {
		return s.Conn, who, nil
	}
	secure := tls.Server(s.Conn, s.group.options.TLS())
	if err := secure.Handshake(); err != nil {
		return nil, who, fmt.Errorf("TLS: %w", err)
	}
	who.TLS, who.Chains = s.group.options.Protocol, secure.ConnectionState().VerifiedChains
	if len(who.Chains) > 0 {
		who.Certificate = who.Chains[0][0]
	}
	return secure, who, nil
}

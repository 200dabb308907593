package listen

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A greeter sends its protocol's name and its scheme, and then waits to be ended.
type greeter struct {
	conn  *Conn
	ended chan struct{}
	once  sync.Once
}

func (g *greeter) Serve() error {
	_, _ = io.WriteString(g.conn, g.conn.server.protocol.Name+" "+g.conn.Port.URL.Scheme)
	<-g.ended
	return ErrStopping
}

func (g *greeter) End(error) { g.once.Do(func() { close(g.ended) }) }

func startServer(t *testing.T, ports *Ports, name string, maxConnections int, addresses ...string) *Server {
	s := NewServer(Options{Ports: ports, MaxConnections: maxConnections, Logger: slog.New(slog.DiscardHandler)}, Protocol{
		Name: name, Open: func(c *Conn) Handler { return &greeter{conn: c, ended: make(chan struct{})} },
	})
	t.Cleanup(s.Close)
	must(t, s.Set(at(addresses...)...))
	return s
}

func at(urls ...string) (addresses []Address) {
	for _, text := range urls {
		u, _ := url.Parse(text)
		addresses = append(addresses, Address{URL: *u})
	}
	return addresses
}

// greeting returns what a new connection is sent, or else its error.
func greeting(t *testing.T, host string) (string, error) {
	c, err := net.Dial("tcp", host)
	if err != nil {
		return "", err
	}
	t.Cleanup(func() { c.Close() })
	return readGreeting(c)
}

func readGreeting(c net.Conn) (string, error) {
	_ = c.SetDeadline(time.Now().Add(time.Minute))
	text := make([]byte, 64)
	n, err := c.Read(text)
	return string(text[:n]), err
}

type failingListener struct {
	net.Listener
	failures int
}

var errFiles = errors.New("too many open files")

func (l *failingListener) Accept() (net.Conn, error) {
	l.failures--
	if l.failures >= 0 {
		return nil, errFiles
	}
	return l.Listener.Accept()
}

func TestAcceptingOutlastsErrorsAndKeepsToItsCap(t *testing.T) {
	ports := &Ports{Wrap: func(l net.Listener) net.Listener { return &failingListener{l, 3} }}
	s := startServer(t, ports, "A", 1, "tcp://127.0.0.1:0")
	port := s.list[0]
	for _, want := range []error{nil, io.EOF} {
		if _, err := greeting(t, port.Addr().String()); !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
	if err := s.Check(); err != nil || s.Stats().Refused != 1 {
		t.Fatalf("refused %d: %v", s.Stats().Refused, err)
	}
	if listed := s.Clients(); len(listed) != 1 || !listed[0].ConnectionRefused || !strings.Contains(listed[0].Reason, "raise a.max_connections") {
		t.Errorf("it lists %+v", listed)
	}
	ports.mu.Lock()
	port.fault, port.faultSince = errFiles, time.Now().Add(-2*maxAcceptFault)
	ports.mu.Unlock()
	if !errors.Is(s.Check(), errFiles) {
		t.Error("a listener that has long failed passes the check")
	}
}

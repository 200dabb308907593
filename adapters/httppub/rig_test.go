package httppub

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
)

const (
	testTimeout = time.Minute
	testLimit   = 100 << 10
)

// A rig is a Server on a disk whose power can be cut, with a Stream that takes every Topic.
type rig struct {
	*accesstest.Gateway
	t      testing.TB
	gate   *access.Gate
	server *Server
	all    *stream.Stream
	addr   string
}

func start(t testing.TB, changes ...func(*Options)) *rig {
	return startWith(t, accesstest.Options{FullWait: time.Millisecond}, changes...)
}

func startWith(t testing.TB, gateway accesstest.Options, changes ...func(*Options)) *rig {
	r := &rig{Gateway: accesstest.Start(t, gateway), t: t, gate: access.NewGate(&access.Policy{})}
	r.gate.Add(r.Namespace)
	r.all = r.AddStream(stream.Options{Name: "all", Filters: []string{"#"}})
	o := Options{
		Options:         listen.Options{Ports: new(listen.Ports), Gate: r.gate, Logger: r.Storage().Logger, MaxConnections: 64, Memory: r.Storage().Memory},
		MaxMessageBytes: testLimit, ConnectTimeout: testTimeout, IdleTimeout: testTimeout,
	}
	for _, change := range changes {
		change(&o)
	}
	r.server = New(o)
	t.Cleanup(r.server.Close)
	r.listenAs(true)
	return r
}

// listenAs can have the Server take its loopback address for one on the network.
func (r *rig) listenAs(loopback bool) {
	must(r.t, r.server.Set(listen.Address{URL: url.URL{Scheme: "tcp", Host: "127.0.0.1:0"}, Loopback: loopback}))
	r.addr = strings.TrimPrefix(r.server.Stats().Listeners[0], "tcp://")
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T comparable](t testing.TB, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Fatalf("%s: got %.300v, want %.300v", what, fmt.Sprint(got), fmt.Sprint(wanted))
	}
}

// A peer writes requests byte for byte, as firmware does.
type peer struct {
	*net.TCPConn
	t  testing.TB
	in *bufio.Reader
}

func (r *rig) dial() *peer {
	r.t.Helper()
	c, err := net.Dial("tcp", r.addr)
	must(r.t, err)
	r.t.Cleanup(func() { _ = c.Close() })
	must(r.t, c.SetDeadline(time.Now().Add(testTimeout)))
	return &peer{c.(*net.TCPConn), r.t, bufio.NewReader(c)}
}

func (p *peer) send(text string) *peer {
	p.t.Helper()
	_, err := io.WriteString(p, text)
	must(p.t, err)
	return p
}

// expect reads an answer, whose body must have some words.
func (p *peer) expect(status int, words string) http.Header {
	p.t.Helper()
	answer, err := http.ReadResponse(p.in, nil)
	must(p.t, err)
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	must(p.t, err)
	if answer.StatusCode != status || !strings.Contains(string(body), words) {
		p.t.Fatalf("got %s, %q; want %d with %q", answer.Status, body, status, words)
	}
	return answer.Header
}

func (p *peer) expectEnd() {
	p.t.Helper()
	rest, err := io.ReadAll(p.in)
	must(p.t, err)
	want(p.t, "what came before the end", string(rest), "")
}

// once sends all that it has on a connection of its own.
func (r *rig) once(request string, status int, words string) http.Header {
	r.t.Helper()
	p := r.dial().send(request)
	defer p.Close()
	must(r.t, p.CloseWrite())
	header := p.expect(status, words)
	p.expectEnd()
	return header
}

func post(target, body string, headers ...string) string {
	return head(target, append(headers, fmt.Sprint("Content-Length: ", len(body)))...) + body
}

func head(target string, headers ...string) string {
	return strings.Join(append([]string{"POST /publish/" + target + " HTTP/1.1"}, headers...), "\r\n") + "\r\n\r\n"
}

func chunked(target, body string, headers ...string) string {
	var chunks strings.Builder
	for ; body != ""; body = body[min(len(body), 1000):] {
		fmt.Fprintf(&chunks, "%x\r\n%s\r\n", min(len(body), 1000), body[:min(len(body), 1000)])
	}
	return head(target, append(headers, "Transfer-Encoding: chunked")...) + chunks.String() + "0\r\n\r\n"
}

func (r *rig) last() router.Message {
	r.t.Helper()
	all := r.Stored(r.all)
	if len(all) == 0 {
		r.t.Fatal("nothing is stored")
	}
	return all[len(all)-1]
}

func (r *rig) payloads() string {
	var all []string
	for _, m := range r.Stored(r.all) {
		all = append(all, string(m.Payload))
	}
	return strings.Join(all, " ")
}

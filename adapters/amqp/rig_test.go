package amqp

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	client "github.com/rabbitmq/amqp091-go"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/accesstest"
)

const testTimeout = time.Minute

// A rig is a Server on a disk whose power can be cut.
type rig struct {
	*accesstest.Gateway
	t      testing.TB
	gate   *access.Gate
	server *Server
	addr   string
}

func start(t testing.TB, changes ...func(*Options)) *rig { return startIn(t, "", changes...) }

func startIn(t testing.TB, dir string, changes ...func(*Options)) *rig {
	return startWith(t, accesstest.Options{Dir: dir, FullWait: time.Millisecond}, changes...)
}

func startWith(t testing.TB, gateway accesstest.Options, changes ...func(*Options)) *rig {
	r := &rig{Gateway: accesstest.Start(t, gateway), t: t, gate: access.NewGate(&access.Policy{})}
	r.gate.Add(r.Namespace)
	r.AllowCreated(16)
	o := Options{
		Options:         listen.Options{Ports: new(listen.Ports), Gate: r.gate, Logger: r.Storage().Logger, MaxConnections: 16, Memory: r.Storage().Memory},
		MaxMessageBytes: 1 << 20, MaxChannels: 64, MaxConsumers: 16,
		MaxExchanges: 8, MaxBindings: 32, ConnectTimeout: testTimeout, Heartbeat: testTimeout,
	}
	for _, change := range changes {
		change(&o)
	}
	r.server = New(o)
	t.Cleanup(r.server.Close)
	must(t, r.server.Set(listen.Address{URL: url.URL{Scheme: "tcp", Host: "127.0.0.1:0"}, Loopback: true}))
	r.addr = strings.TrimPrefix(r.server.Stats().Listeners[0], "tcp://")
	return r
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
		t.Fatalf("%s: got %v, want %v", what, got, wanted)
	}
}

func wantCode(t testing.TB, err error, wanted code) {
	t.Helper()
	if e, ok := errors.AsType[*client.Error](err); !ok || e == nil || e.Code != int(wanted.number) {
		t.Fatalf("got %v, want code %d", err, wanted.number)
	}
}

func receive[T any](t testing.TB, from <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-from:
	case <-time.After(testTimeout):
		t.Fatal("nothing came")
	}
	return v
}

func (r *rig) try(login, vhost string) (*client.Connection, error) {
	c, err := client.DialConfig("amqp://"+login+"@"+r.addr+"/"+vhost, client.Config{Heartbeat: testTimeout})
	if err == nil {
		r.t.Cleanup(func() { _ = c.Close() })
	}
	return c, err
}

func (r *rig) dial(login string) *client.Connection {
	r.t.Helper()
	c, err := r.try(login, "")
	must(r.t, err)
	return c
}

// A peer is a channel in confirm mode.
type peer struct {
	*client.Channel
	t      testing.TB
	conn   *client.Connection
	closed chan *client.Error
}

func (r *rig) connect() *peer { return open(r.t, r.dial("guest:guest")) }

func open(t testing.TB, c *client.Connection) *peer {
	t.Helper()
	ch, err := c.Channel()
	must(t, err)
	must(t, ch.Confirm(false))
	return &peer{ch, t, c, ch.NotifyClose(make(chan *client.Error, 1))}
}

// declare makes a durable queue, and binds it to pairs of exchange and key.
func (p *peer) declare(name string, bindings ...string) string {
	p.t.Helper()
	q, err := p.QueueDeclare(name, true, false, false, false, nil)
	must(p.t, err)
	for ; len(bindings) > 0; bindings = bindings[2:] {
		must(p.t, p.QueueBind(q.Name, bindings[1], bindings[0], false, nil))
	}
	return q.Name
}

func (p *peer) post(exchange, key string, m client.Publishing) *client.DeferredConfirmation {
	p.t.Helper()
	confirmed, err := p.PublishWithDeferredConfirm(exchange, key, true, false, m)
	must(p.t, err)
	return confirmed
}

func (p *peer) send(exchange, key string, bodies ...string) {
	p.t.Helper()
	for _, body := range bodies {
		want(p.t, "confirmed", p.post(exchange, key, client.Publishing{Body: []byte(body)}).Wait(), true)
	}
}

func (p *peer) get(queue string) client.Delivery {
	p.t.Helper()
	d, ok, err := p.Get(queue, false)
	must(p.t, err)
	want(p.t, "there is a message", ok, true)
	return d
}

// drain takes all that a queue has, and joins the bodies.
func (p *peer) drain(queue string) string {
	p.t.Helper()
	for bodies := []string{}; ; {
		d, ok, err := p.Get(queue, true)
		must(p.t, err)
		if !ok {
			return strings.Join(bodies, " ")
		}
		bodies = append(bodies, string(d.Body))
	}
}

func (p *peer) consume(queue string, prefetch int) <-chan client.Delivery {
	p.t.Helper()
	must(p.t, p.Qos(prefetch, 0, false))
	from, err := p.Consume(queue, queue, false, false, false, false, nil)
	must(p.t, err)
	return from
}

func (p *peer) expect(from <-chan client.Delivery, bodies ...string) (d client.Delivery) {
	p.t.Helper()
	for _, body := range bodies {
		d = receive(p.t, from)
		want(p.t, "body", string(d.Body), body)
	}
	return d
}

func (p *peer) waiting(queue string) int {
	p.t.Helper()
	q, err := p.QueueDeclarePassive(queue, true, false, false, false, nil)
	must(p.t, err)
	return q.Messages
}

// refused does something on a new channel, which must be closed with a code while the connection lives.
func (p *peer) refused(wanted code, do func(*peer)) {
	p.t.Helper()
	other := open(p.t, p.conn)
	do(other)
	wantCode(p.t, receive(p.t, other.closed), wanted)
	must(p.t, p.Qos(0, 0, false))
}

// lost gives the listener's own losses, as "PLACE CAUSE COUNT".
func (r *rig) lost() string {
	var lines []string
	for _, l := range r.Storage().Losses.List() {
		if strings.HasPrefix(l.Where, "amqp ") {
			lines = append(lines, fmt.Sprint(l.Where, " ", l.Cause, " ", l.Count))
		}
	}
	return strings.Join(lines, "; ")
}

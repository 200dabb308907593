package bridge

import (
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/gorilla/websocket"
	mochi "github.com/mochi-mqtt/server/v2"
	mochipackets "github.com/mochi-mqtt/server/v2/packets"
	"go.uber.org/goleak"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "12") // they mostly wait; the command line still has the last word
	goleak.VerifyTestMain(m)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, text, want string) {
	t.Helper()
	if !strings.Contains(text, want) {
		t.Errorf("%q lacks %q", text, want)
	}
}

// becomes waits until a list, joined by spaces, is as wanted.
func becomes(t *testing.T, list func() []string, want string) {
	t.Helper()
	must(t, wait.Until(want, func() error {
		switch got := strings.Join(list(), " "); {
		case got == want:
			return nil
		case strings.HasPrefix(want, got):
			return fmt.Errorf("got only %s", got)
		default:
			return wait.GiveUp(fmt.Errorf("got %s", got))
		}
	}))
}

// A gateway has one Stream, which keeps every Topic and which its bridge may forward.
type gateway struct {
	*accesstest.Gateway
	t      *testing.T
	stream *stream.Stream
	bridge *Bridge
}

func newGateway(t *testing.T) *gateway {
	return openGateway(t, accesstest.Start(t, accesstest.Options{}), stream.Options{})
}

func openGateway(t *testing.T, g *accesstest.Gateway, o stream.Options) *gateway {
	o.Name, o.Filters, o.Readers = "all", []string{"#"}, []stream.Reader{{Name: Reader("b")}}
	return &gateway{Gateway: g, t: t, stream: g.AddStream(o)}
}

func (g *gateway) restart() *gateway {
	g.bridge.Close()
	return openGateway(g.t, g.Restart(), g.stream.Options())
}

// start fills in defaults, and gives each Forward the Stream.
func (g *gateway) start(address string, o Options) {
	g.t.Helper()
	if !strings.Contains(address, "://") {
		address = "tcp://" + address
	}
	var err error
	o.URL, err = url.Parse(address)
	must(g.t, err)
	o.Gateway, o.Name, o.ClientID, o.Handle, o.SessionExpiry, o.timeScale = "line-1", "b", "sluice-b", g.Trusted(), time.Hour, 100
	if o.KeepAlive == 0 {
		o.KeepAlive = time.Minute
	}
	if o.MaxPacketBytes == 0 {
		o.MaxPacketBytes = 1 << 20
	}
	if o.MaxInFlight == 0 {
		o.MaxInFlight = 20
	}
	for i := range o.Forwards {
		o.Forwards[i].Stream = g.stream
	}
	g.bridge, err = Start(o)
	must(g.t, err)
	g.t.Cleanup(g.bridge.Close)
}

func outward() Options { return Options{Forwards: []Forward{{Retain: true}}} }

func inward(filters ...string) (o Options) {
	for _, filter := range filters {
		o.Sources = append(o.Sources, Source{Filter: filter})
	}
	return o
}

func (g *gateway) await(what string, ok func(Status) bool) (s Status) {
	g.t.Helper()
	must(g.t, wait.Until(what, func() error {
		if s = g.bridge.Status(); !ok(s) {
			return fmt.Errorf("the status is %+v", s)
		}
		return nil
	}))
	return s
}

func (g *gateway) drained() ForwardStatus {
	g.t.Helper()
	return g.await("the backlog to go", func(s Status) bool { return s.Forwards[0].Backlog == 0 }).Forwards[0]
}

func (g *gateway) paused() ForwardStatus {
	g.t.Helper()
	return g.await("a pause", func(s Status) bool { return s.Forwards[0].Paused != "" }).Forwards[0]
}

func (g *gateway) down(cause string) {
	g.t.Helper()
	g.await(cause, func(s Status) bool { return s.State == "down" && strings.Contains(s.Error, cause) })
}

// subscribed waits until the remote has answered for every Source.
func (g *gateway) subscribed() []SubscriptionStatus {
	g.t.Helper()
	return g.await("the subscriptions", func(s Status) bool {
		return !slices.ContainsFunc(s.Subscriptions, func(one SubscriptionStatus) bool { return one.Error == notSubscribed })
	}).Subscriptions
}

// send publishes each word as a payload on the Topic "t".
func (g *gateway) send(words string) {
	g.t.Helper()
	var messages []*router.Message
	for word := range strings.FieldsSeq(words) {
		messages = append(messages, &router.Message{Topic: "t", Payload: []byte(word)})
	}
	must(g.t, g.Try(messages...))
}

// kept lists the Stream as topic=payload.
func (g *gateway) kept() (list []string) {
	for _, m := range g.Stored(g.stream) {
		list = append(list, m.Topic+"="+string(m.Payload))
	}
	return list
}

func numbers(from, to int) string {
	var words []string
	for i := from; i < to; i++ {
		words = append(words, fmt.Sprint(i))
	}
	return strings.Join(words, " ")
}

// firsts leaves out repeats.
func firsts(list []string) (distinct []string) {
	seen := map[string]bool{}
	for _, item := range list {
		if !seen[item] {
			seen[item], distinct = true, append(distinct, item)
		}
	}
	return distinct
}

// A notes is a list that several goroutines use.
type notes struct {
	mu   sync.Mutex
	list []string
}

func (n *notes) add(format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.list = append(n.list, fmt.Sprintf(format, args...))
}

func (n *notes) all() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.list)
}

func (n *notes) firsts() []string { return firsts(n.all()) }

// A broker is a real remote. It notes what is published to it as topic=payload.
type broker struct {
	*mochi.Server
	notes
}

// A passwordHook admits anybody but a user whose password is not "right".
type passwordHook struct{ mochi.HookBase }

func (*passwordHook) Provides(b byte) bool {
	return b == mochi.OnConnectAuthenticate || b == mochi.OnACLCheck
}

func (*passwordHook) OnACLCheck(*mochi.Client, string, bool) bool { return true }

func (*passwordHook) OnConnectAuthenticate(_ *mochi.Client, p mochipackets.Packet) bool {
	return !p.Connect.UsernameFlag || string(p.Connect.Password) == "right"
}

func newAddress(t *testing.T) string {
	address, err := loopback.Addr()
	must(t, err)
	return address
}

// A framedConn is a socket whose bytes go through a WebSocket.
type framedConn struct {
	net.Conn
	frames io.ReadWriter
}

func (c framedConn) Read(p []byte) (int, error)  { return c.frames.Read(p) }
func (c framedConn) Write(p []byte) (int, error) { return c.frames.Write(p) }

func startBroker(t *testing.T, address string, secure *tls.Config, webSocket bool) *broker {
	b := &broker{Server: mochi.New(&mochi.Options{InlineClient: true, Logger: slog.New(slog.DiscardHandler)})}
	must(t, b.AddHook(new(passwordHook), nil))
	must(t, b.Subscribe("#", 1, func(_ *mochi.Client, _ mochipackets.Subscription, p mochipackets.Packet) {
		b.add("%s=%s", p.TopicName, p.Payload)
	}))

	// Its own listeners race with its Close. Each connection ends with the bridge.
	l, err := net.Listen("tcp", address)
	must(t, err)
	t.Cleanup(func() { _ = l.Close() })
	if secure != nil {
		l = tls.NewListener(l, secure)
	}
	go func() {
		if webSocket {
			_ = http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if ws, err := (&websocket.Upgrader{Subprotocols: []string{"mqtt"}}).Upgrade(w, r, nil); err == nil && ws.Subprotocol() == "mqtt" {
					_ = b.EstablishConnection("l", framedConn{ws.NetConn(), mqttwire.NewWebSocket(ws, 0)})
				}
			}))
		}
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() { _ = b.EstablishConnection("l", conn) }()
		}
	}()
	return b
}

// Answers of a fakeRemote's onPublish that are not reason codes of a PUBACK.
const (
	hangUp = -1 - iota
	ignore
)

// A fakeRemote is an MQTT 5 remote that misbehaves as a test says.
type fakeRemote struct {
	offer   packets.Properties
	resumed bool
	// onPublish answers a PUBLISH, and onSubscribe a SUBSCRIBE. Below -0x7f, either
	// negates the code of a DISCONNECT. Both default to success.
	onPublish   func(*packets.Publish) int
	onSubscribe func(*packets.Subscribe) int

	address string
	// taken has the payloads that it accepted, acks the bridge's as id:code, and
	// asked a line for each subscription that was asked for or ended.
	taken, acks, asked, logins notes

	mu   sync.Mutex
	conn net.Conn
}

func (p *fakeRemote) start(t *testing.T) *fakeRemote {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p.address = l.Addr().String()
	var running sync.WaitGroup
	running.Go(func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			p.mu.Lock()
			if p.conn != nil {
				_ = p.conn.Close()
			}
			p.conn = conn
			p.mu.Unlock()
			running.Go(func() { p.serve(conn) })
		}
	})
	t.Cleanup(func() { _ = l.Close(); running.Wait() })
	return p
}

func (p *fakeRemote) serve(conn net.Conn) {
	defer conn.Close()
	for {
		packet, err := packets.ReadPacket(conn)
		if err != nil {
			return
		}
		code := 0
		switch in := packet.Content.(type) {
		case *packets.Connect:
			p.write(conn, &packets.Connack{SessionPresent: p.resumed, Properties: &p.offer})
			p.logins.add("%s", in.ClientID)
		case *packets.Publish:
			if p.onPublish != nil {
				code = p.onPublish(in)
			}
			if code >= 0 && code < failure {
				p.taken.add("%s", in.Payload)
			}
			if code >= 0 {
				p.write(conn, &packets.Puback{PacketID: in.PacketID, ReasonCode: byte(code)})
			}
		case *packets.Subscribe:
			p.asked.add("%s:%t", in.Subscriptions[0].Topic, in.Properties.SubscriptionIdentifier != nil)
			if p.onSubscribe != nil {
				code = p.onSubscribe(in)
			}
			if code >= 0 {
				p.write(conn, &packets.Suback{PacketID: in.PacketID, Reasons: []byte{byte(code)}})
			}
		case *packets.Unsubscribe:
			p.asked.add("%s:end", in.Topics[0])
			p.write(conn, &packets.Unsuback{PacketID: in.PacketID, Reasons: []byte{0}})
		case *packets.Puback:
			p.acks.add("%d:%x", in.PacketID, in.ReasonCode)
		case *packets.Pingreq:
			p.write(conn, &packets.Pingresp{})
		case *packets.Disconnect:
			return
		}
		if code <= -failure {
			p.write(conn, &packets.Disconnect{ReasonCode: byte(-code)})
		}
		if code == hangUp || code <= -failure {
			return
		}
	}
}

// write sends on a connection, or on the newest if that is nil.
func (p *fakeRemote) write(conn net.Conn, packet packets.Packet) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if conn == nil {
		conn = p.conn
	}
	_, _ = packet.WriteTo(conn) // the bridge may have gone
}

// deliver sends a Message at QoS 1, with a Subscription Identifier unless that is 0.
func (p *fakeRemote) deliver(id uint16, topic, payload string, identifier int, user ...packets.User) {
	publish := &packets.Publish{PacketID: id, QoS: 1, Topic: topic, Payload: []byte(payload), Properties: &packets.Properties{User: user}}
	if identifier != 0 {
		publish.Properties.SubscriptionIdentifier = &identifier
	}
	p.write(nil, publish)
}

// refusing answers the Messages with one payload with a code.
func refusing(payload string, code int) func(*packets.Publish) int {
	return func(p *packets.Publish) int {
		if string(p.Payload) == payload {
			return code
		}
		return 0
	}
}

func message(topic, payload string) *router.Message {
	return &router.Message{Topic: topic, Payload: []byte(payload)}
}

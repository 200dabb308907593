package mqtt

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"go.uber.org/goleak"

	"github.com/sluice-mq/sluice/adapters/internal/mqttwire"
	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/transaction"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// testTimeout is only ever spent by a test that fails.
const testTimeout = 30 * time.Second

// A rig is a Server on a disk whose power can be cut, with retained Messages and
// a Stream "kept" of kept/#.
type rig struct {
	*accesstest.Gateway
	server *Server
	gate   *access.Gate
	kept   *stream.Stream
	addr   string

	t      *testing.T
	tweaks []func(*Options)
	stop   func()
	// accepted is the last connection, and narrow makes each new one hold little, as on a real network.
	accepted  atomic.Pointer[net.TCPConn]
	narrow    atomic.Bool
	addresses []listen.Address
}

func start(t *testing.T, tweaks ...func(*Options)) *rig { return startIn(t, "", tweaks) }

func startIn(t *testing.T, dir string, tweaks []func(*Options)) *rig {
	t.Helper()
	return startWith(t, accesstest.Options{Dir: dir}, tweaks)
}

func startWith(t *testing.T, gateway accesstest.Options, tweaks []func(*Options)) *rig {
	t.Helper()
	r := &rig{Gateway: accesstest.Start(t, gateway), gate: access.NewGate(&access.Policy{}), t: t, tweaks: tweaks}
	r.gate.Add(r.Namespace)
	r.AddRetained()
	must(t, r.OpenTransactions(transaction.Options{MaxOpen: 2, MaxBytes: 4 << 20, Timeout: time.Hour, CheckEvery: time.Hour}))
	r.kept = r.AddStream(stream.Options{Name: "kept", Filters: []string{"kept/#"}})
	o := Options{
		Options: listen.Options{Ports: &listen.Ports{Wrap: r.watch}, Gate: r.gate, Logger: r.Storage().Logger, MaxConnections: 100, Memory: r.Storage().Memory},
		Version: "1", MaxPacketBytes: 1 << 20, ConnectTimeout: testTimeout, MaxUnackedBytes: 1 << 20,
		MaxInFlight: 128, MaxPendingBytes: 4 << 20, SessionExpiry: 24 * time.Hour,
	}
	for _, tweak := range tweaks {
		tweak(&o)
	}
	r.server = New(o)
	r.stop = sync.OnceFunc(r.server.Close)
	t.Cleanup(r.stop)
	r.addNamespace(r.Namespace)
	r.addr = r.listen("tcp://127.0.0.1:0").Host
	return r
}

func (r *rig) addNamespace(n *namespace.Namespace) {
	r.t.Helper()
	commit, _, err := r.server.PrepareNamespaces(n)
	must(r.t, err)
	commit()
}

func (r *rig) listen(address string) *url.URL {
	r.t.Helper()
	u, err := url.Parse(address)
	must(r.t, err)
	r.addresses = append(r.addresses, listen.Address{URL: *u, Loopback: true})
	must(r.t, r.server.Set(r.addresses...))
	u, err = url.Parse(r.server.Stats().Listeners[len(r.addresses)-1])
	must(r.t, err)
	return u
}

type watchedListener struct {
	net.Listener
	rig *rig
}

func (r *rig) watch(l net.Listener) net.Listener { return watchedListener{l, r} }

func (l watchedListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	socket := c.(*net.TCPConn)
	l.rig.accepted.Store(socket)
	if l.rig.narrow.Load() {
		err = socket.SetWriteBuffer(64 << 10)
	}
	return socket, err
}

// afterCut starts another gateway from what a power cut now would leave.
func (r *rig) afterCut(seed uint64) *rig { return startIn(r.t, r.Cut(seed), r.tweaks) }

// restart stops cleanly, which waits for the clients to close their sockets.
func (r *rig) restart() *rig {
	r.stop()
	r.Stop()
	return startIn(r.t, r.Dir, r.tweaks)
}

// holdSyncs stops every sync until release, which makes them fail if given an error.
func (r *rig) holdSyncs() (entered <-chan struct{}, release func(error)) {
	in, out := make(chan struct{}), make(chan struct{})
	var outcome error
	var once sync.Once
	enter := sync.OnceFunc(func() { close(in) })
	r.Disk.OnSync(func(string) error {
		enter()
		<-out
		return outcome
	})
	release = func(err error) { once.Do(func() { outcome = err; close(out) }) }
	r.t.Cleanup(func() { release(nil) })
	return in, release
}

func (r *rig) payloads() (all []string) {
	for _, m := range r.Stored(r.kept) {
		all = append(all, string(m.Payload))
	}
	return all
}

// awaitGone waits until the named client's connection has been wound up.
func (r *rig) awaitGone(id string) (last listen.Client) {
	r.t.Helper()
	r.Until(id+" has gone", func() bool {
		for _, c := range r.server.Clients() {
			if c.ID == id {
				last = c
				return !c.Disconnected.IsZero()
			}
		}
		return false
	})
	return last
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func eachVersion(t *testing.T, test func(t *testing.T, version byte)) {
	t.Helper()
	for _, version := range []byte{v31, v311, v5} {
		t.Run(protocolNames[version], func(t *testing.T) { test(t, version) })
	}
}

// A peer is a client that sends exactly the packets that a test gives it.
type peer struct {
	net.Conn
	t       *testing.T
	in      *bufio.Reader
	version byte
	lastID  uint16
	connack packets.Packet
}

type option = func(*packets.Packet)

func persistent(pk *packets.Packet) {
	pk.Connect.Clean = false
	pk.Properties.SessionExpiryInterval, pk.Properties.SessionExpiryIntervalFlag = 3600, true
}

func window(n uint16) option    { return func(pk *packets.Packet) { pk.Properties.ReceiveMaximum = n } }
func retain(pk *packets.Packet) { pk.FixedHeader.Retain = true }

func withID(id int) option {
	return func(pk *packets.Packet) { pk.Properties.SubscriptionIdentifier = []int{id} }
}

func user(name, value string) option {
	return func(pk *packets.Packet) {
		pk.Properties.User = append(pk.Properties.User, packets.UserProperty{Key: name, Val: value})
	}
}

func withWill(name, payload string) option {
	return func(pk *packets.Packet) {
		pk.Connect.WillFlag, pk.Connect.WillTopic, pk.Connect.WillPayload = true, name, []byte(payload)
	}
}

func property(pk packets.Packet, name string) string {
	for _, p := range pk.Properties.User {
		if p.Key == name {
			return p.Val
		}
	}
	return ""
}

func (r *rig) dial(version byte) *peer {
	r.t.Helper()
	conn, err := net.Dial("tcp", r.addr)
	must(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	return &peer{Conn: conn, t: r.t, in: bufio.NewReader(conn), version: version}
}

func connectPacket(version byte, id string, options ...option) []byte {
	pk := packets.Packet{Connect: packets.ConnectParams{ProtocolName: []byte("MQTT"), ClientIdentifier: id, Clean: true}}
	if version == v31 {
		pk.Connect.ProtocolName = []byte("MQIsdp")
	}
	return encode(version, packets.Connect, pk, options...)
}

// try sends CONNECT and takes whatever CONNACK comes.
func (r *rig) try(version byte, id string, options ...option) *peer {
	r.t.Helper()
	p := r.dial(version)
	p.raw(connectPacket(version, id, options...))
	p.connack = p.expect(packets.Connack)
	return p
}

func (r *rig) connect(version byte, id string, options ...option) *peer {
	r.t.Helper()
	p := r.try(version, id, options...)
	want(r.t, "CONNACK "+p.connack.Properties.ReasonString, p.connack.ReasonCode, 0)
	return p
}

func encode(version, kind byte, pk packets.Packet, options ...option) []byte {
	pk.ProtocolVersion, pk.FixedHeader.Type, pk.Mods.AllowResponseInfo = version, kind, true
	pk.FixedHeader.Qos |= mqttwire.FixedFlags(kind) >> 1
	for _, o := range options {
		o(&pk)
	}
	var b bytes.Buffer
	_ = map[byte]func(*bytes.Buffer) error{
		packets.Connect: pk.ConnectEncode, packets.Publish: pk.PublishEncode, packets.Puback: pk.PubackEncode,
		packets.Pubrec: pk.PubrecEncode, packets.Pubrel: pk.PubrelEncode, packets.Pubcomp: pk.PubcompEncode,
		packets.Subscribe: pk.SubscribeEncode, packets.Unsubscribe: pk.UnsubscribeEncode,
		packets.Pingreq: pk.PingreqEncode, packets.Disconnect: pk.DisconnectEncode,
	}[kind](&b)
	return b.Bytes()
}

func (p *peer) raw(b []byte) {
	p.t.Helper()
	_, err := p.Write(b)
	must(p.t, err)
}

func (p *peer) send(kind byte, pk packets.Packet, options ...option) {
	p.t.Helper()
	p.raw(encode(p.version, kind, pk, options...))
}

func (p *peer) ack(kind byte, id uint16) { p.send(kind, packets.Packet{PacketID: id}) }

func (p *peer) readWithin(wait time.Duration) (pk packets.Packet, err error) {
	_ = p.SetReadDeadline(time.Now().Add(wait))
	first, err := p.in.ReadByte()
	if err != nil {
		return pk, err
	}
	size, err := binary.ReadUvarint(p.in)
	body := make([]byte, size)
	if err == nil {
		_, err = io.ReadFull(p.in, body)
	}
	if err = errors.Join(err, pk.FixedHeader.Decode(first)); err != nil {
		return pk, err
	}
	pk.ProtocolVersion, pk.FixedHeader.Remaining = p.version, len(body)
	err = map[byte]func([]byte) error{
		packets.Connack: pk.ConnackDecode, packets.Publish: pk.PublishDecode, packets.Puback: pk.PubackDecode,
		packets.Pubrec: pk.PubrecDecode, packets.Pubrel: pk.PubrelDecode, packets.Pubcomp: pk.PubcompDecode,
		packets.Suback: pk.SubackDecode, packets.Unsuback: pk.UnsubackDecode,
		packets.Pingresp: pk.PingrespDecode, packets.Disconnect: pk.DisconnectDecode,
	}[pk.FixedHeader.Type](body)
	return pk, err
}

func (p *peer) expect(kind byte) packets.Packet {
	p.t.Helper()
	pk, err := p.readWithin(testTimeout)
	if err != nil || pk.FixedHeader.Type != kind {
		p.t.Fatalf("want %s; got %s %s %.40q, code %#x %s (%v)", packetName(kind), packetName(pk.FixedHeader.Type),
			pk.TopicName, pk.Payload, pk.ReasonCode, pk.Properties.ReasonString, err)
	}
	return pk
}

// expectSilence can miss a fault on a slow machine, but never invents one.
func (p *peer) expectSilence() {
	p.t.Helper()
	if pk, err := p.readWithin(60 * time.Millisecond); !os.IsTimeout(err) {
		p.t.Fatalf("want nothing; got %s %s %.40q (%v)", packetName(pk.FixedHeader.Type), pk.TopicName, pk.Payload, err)
	}
}

func (p *peer) expectClosed() {
	p.t.Helper()
	if pk, err := p.readWithin(testTimeout); err == nil || os.IsTimeout(err) {
		p.t.Fatalf("want the connection closed; got %s (%v)", packetName(pk.FixedHeader.Type), err)
	}
	p.Close()
}

// expectEnd wants the connection closed, after a DISCONNECT with the code for MQTT 5.
func (p *peer) expectEnd(code byte) (reason string) {
	p.t.Helper()
	if p.version == v5 {
		pk := p.expect(packets.Disconnect)
		reason = pk.Properties.ReasonString
		want(p.t, "DISCONNECT for "+reason, pk.ReasonCode, code)
	}
	p.expectClosed()
	return reason
}

// ping proves that all sent so far was handled, and that nothing came meanwhile.
func (p *peer) ping() {
	p.t.Helper()
	p.send(packets.Pingreq, packets.Packet{})
	p.expect(packets.Pingresp)
}

func (p *peer) leave() {
	p.t.Helper()
	p.send(packets.Disconnect, packets.Packet{})
	p.expectClosed()
}

func (p *peer) nextID() uint16 {
	p.lastID = p.lastID%65535 + 1
	return p.lastID
}

// post sends a PUBLISH and waits for nothing.
func (p *peer) post(name, payload string, qos byte, options ...option) uint16 {
	p.t.Helper()
	pk := packets.Packet{FixedHeader: packets.FixedHeader{Qos: qos}, TopicName: name, Payload: []byte(payload), PacketID: p.nextID()}
	p.send(packets.Publish, pk, options...)
	return pk.PacketID
}

func (p *peer) expectAck(kind byte, id uint16) {
	p.t.Helper()
	pk := p.expect(kind)
	want(p.t, "packet id", pk.PacketID, id)
	want(p.t, "code for "+pk.Properties.ReasonString, pk.ReasonCode, 0)
}

func (p *peer) publish(name, payload string, qos byte, options ...option) {
	p.t.Helper()
	id := p.post(name, payload, qos, options...)
	switch qos {
	case 0:
		p.ping()
	case 1:
		p.expectAck(packets.Puback, id)
	case 2:
		p.expectAck(packets.Pubrec, id)
		p.ack(packets.Pubrel, id)
		p.expectAck(packets.Pubcomp, id)
	}
}

// ask sends a SUBSCRIBE and returns the SUBACK.
func (p *peer) ask(s packets.Subscription, options ...option) packets.Packet {
	p.t.Helper()
	p.send(packets.Subscribe, packets.Packet{PacketID: p.nextID(), Filters: packets.Subscriptions{s}}, options...)
	return p.expect(packets.Suback)
}

func (p *peer) subscribe(filter string, qos byte, options ...option) *peer {
	p.t.Helper()
	suback := p.ask(packets.Subscription{Filter: filter, Qos: qos}, options...)
	want(p.t, "SUBACK "+suback.Properties.ReasonString, suback.ReasonCodes[0], qos)
	return p
}

func (p *peer) unsubscribe(filter string) packets.Packet {
	p.t.Helper()
	p.send(packets.Unsubscribe, packets.Packet{PacketID: p.nextID(), Filters: packets.Subscriptions{{Filter: filter}}})
	return p.expect(packets.Unsuback)
}

// peek takes a PUBLISH with the payload, and does not acknowledge it.
func (p *peer) peek(payload string) packets.Packet {
	p.t.Helper()
	pk := p.expect(packets.Publish)
	if string(pk.Payload) != payload {
		p.t.Fatalf("got %.40q on %s, want %.40q", pk.Payload, pk.TopicName, payload)
	}
	return pk
}

// receive takes and acknowledges the payloads in order. At QoS 2 it takes one.
func (p *peer) receive(payloads ...string) (last packets.Packet) {
	p.t.Helper()
	for _, payload := range payloads {
		switch last = p.peek(payload); last.FixedHeader.Qos {
		case 1:
			p.ack(packets.Puback, last.PacketID)
		case 2:
			p.ack(packets.Pubrec, last.PacketID)
			p.expectAck(packets.Pubrel, last.PacketID)
			p.ack(packets.Pubcomp, last.PacketID)
		}
	}
	return last
}

func wantText(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("%q does not say %q", text, part)
	}
}

// lost gives the listener's own losses, as "PLACE CAUSE COUNT".
func (r *rig) lost() string {
	var lines []string
	for _, l := range r.Storage().Losses.List() {
		if strings.HasPrefix(l.Where, "mqtt ") {
			lines = append(lines, fmt.Sprint(l.Where, " ", l.Cause, " ", l.Count))
		}
	}
	return strings.Join(lines, "; ")
}

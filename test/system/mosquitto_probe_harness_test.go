//go:build system

package system

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// A probedBroker is Sluice or Mosquitto, with the same settings.
type probedBroker struct {
	// addr is its plain listener, and second has the settings of a probedConfig.
	addr, second string
	// daemon is nil for Mosquitto.
	daemon *sluice.Daemon
}

// A probedConfig has an ACL for anonymous clients, and a second listener's settings in the words of each broker. All are optional.
type probedConfig struct{ acl, mosquitto, sluice string }

// onBothBrokers runs a test against Mosquitto, which shows that it expects the right thing, and against Sluice.
func onBothBrokers(t *testing.T, c probedConfig, test func(*testing.T, probedBroker)) {
	t.Helper()
	var mosquitto, toml string
	if c.acl != "" {
		path := filepath.Join(scratchDir(t), "acl")
		must(t, os.WriteFile(path, []byte(c.acl), 0o600))
		mosquitto, toml = fmt.Sprintf("acl_file %s\n", path), fmt.Sprintf("[auth]\nacl_file = %q\n", path)
	}
	t.Run("Mosquitto", func(t *testing.T) {
		t.Parallel()
		b := probedBroker{addr: bridgeAddr(t), second: bridgeAddr(t)}
		host, port, _ := net.SplitHostPort(b.second)
		// With no cap on its queues, Debian's build hangs up on a publish that it refuses.
		remote := startRemote(t, b.addr, fmt.Sprintf("max_queued_messages 1000\n%slistener %s %s\n%s", mosquitto, port, host, c.mosquitto))
		must(t, remote.Await("its second listener", func() error { return loopback.Answers(b.second) }))
		test(t, b)
	})
	t.Run("Sluice", func(t *testing.T) {
		t.Parallel()
		b := probedBroker{second: bridgeAddr(t)}
		if c.sluice != "" {
			toml += fmt.Sprintf("[mqtt.listeners.second]\nlisten = [%q]\n%s\n", "tcp://"+b.second, c.sluice)
		}
		b.daemon = startDaemon(t, sluice.Options{TOML: toml})
		b.addr = b.daemon.Addr
		test(t, b)
	})
}

var probeVersions = map[string]byte{"mqttv31": 3, "mqttv311": 4, "mqttv50": 5}

// A probeLogin is a CONNECT. Its version is 3.1.1 unless set.
type probeLogin struct {
	version    byte
	id, user   string
	persistent bool
	// will, if set, is the Topic of a retained will that says "offline".
	will      string
	willDelay uint32
}

// A probe is a client of any version that does one thing at a time, so that what it has read is certain.
type probe struct {
	net.Conn
	t       *testing.T
	in      *bufio.Reader
	version byte
	connack packets.Packet
	// messages came while it waited for something else.
	messages []packets.Packet
}

// try returns the client with the CONNACK that it got.
func (l probeLogin) try(t *testing.T, addr string) *probe {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	p := &probe{Conn: conn, t: t, in: bufio.NewReader(conn), version: cmp.Or(l.version, 4)}
	pk := packets.Packet{Connect: packets.ConnectParams{
		ProtocolName: []byte("MQTT"), ClientIdentifier: l.id, Clean: !l.persistent, Keepalive: 600, Username: []byte(l.user), UsernameFlag: l.user != "",
		WillFlag: l.will != "", WillRetain: l.will != "", WillTopic: l.will, WillPayload: []byte("offline"), WillProperties: packets.Properties{WillDelayInterval: l.willDelay},
	}}
	if p.version == 3 {
		pk.Connect.ProtocolName = []byte("MQIsdp")
	}
	if l.persistent {
		pk.Properties.SessionExpiryInterval, pk.Properties.SessionExpiryIntervalFlag = 3600, true
	}
	p.send(packets.Connect, pk)
	p.connack = p.await(packets.Connack)
	return p
}

func (l probeLogin) connect(t *testing.T, addr string) *probe {
	t.Helper()
	p := l.try(t, addr)
	if p.connack.ReasonCode != 0 {
		t.Fatalf("%+v is refused with %#x %s", l, p.connack.ReasonCode, p.connack.Properties.ReasonString)
	}
	return p
}

func (p *probe) send(kind byte, pk packets.Packet) {
	p.t.Helper()
	pk.ProtocolVersion, pk.FixedHeader.Type, pk.PacketID = p.version, kind, cmp.Or(pk.PacketID, 1)
	if kind == packets.Subscribe || kind == packets.Unsubscribe {
		pk.FixedHeader.Qos = 1
	}
	var b bytes.Buffer
	must(p.t, map[byte]func(*bytes.Buffer) error{
		packets.Connect: pk.ConnectEncode, packets.Publish: pk.PublishEncode, packets.Puback: pk.PubackEncode,
		packets.Subscribe: pk.SubscribeEncode, packets.Unsubscribe: pk.UnsubscribeEncode,
	}[kind](&b))
	_, err := p.Write(b.Bytes())
	must(p.t, err)
}

// read gives a packet with no type if the broker has hung up.
func (p *probe) read() (pk packets.Packet) {
	p.t.Helper()
	must(p.t, p.SetReadDeadline(time.Now().Add(wait.Timeout)))
	first, err := p.in.ReadByte()
	if os.IsTimeout(err) {
		p.t.Fatal("nothing came")
	} else if err != nil {
		return pk
	}
	size, err := binary.ReadUvarint(p.in)
	must(p.t, err)
	body := make([]byte, size)
	_, err = io.ReadFull(p.in, body)
	must(p.t, cmp.Or(err, pk.FixedHeader.Decode(first)))
	pk.ProtocolVersion, pk.FixedHeader.Remaining = p.version, len(body)
	switch pk.FixedHeader.Type {
	case packets.Connack:
		if len(body) == 2 { // a refusal of the version may be in an older one
			pk.ProtocolVersion = 4
		}
		err = pk.ConnackDecode(body)
	case packets.Publish:
		err = pk.PublishDecode(body)
	case packets.Suback:
		err = pk.SubackDecode(body)
	case packets.Puback, packets.Disconnect:
		if pk.FixedHeader.Type == packets.Puback {
			body = body[2:]
		}
		if len(body) > 0 {
			pk.ReasonCode = body[0]
		}
	}
	must(p.t, err)
	return pk
}

func (p *probe) await(kind byte) packets.Packet {
	p.t.Helper()
	for {
		switch pk := p.read(); pk.FixedHeader.Type {
		case kind:
			return pk
		case packets.Publish:
			p.messages = append(p.messages, pk)
		default:
			p.t.Fatalf("want %s; got %s with code %#x", packets.PacketNames[kind], packets.PacketNames[pk.FixedHeader.Type], pk.ReasonCode)
		}
	}
}

// awaitEnd waits for the broker to hang up, and gives the code of its DISCONNECT, if any.
func (p *probe) awaitEnd() (code byte) {
	p.t.Helper()
	for pk := p.read(); pk.FixedHeader.Type != 0; pk = p.read() {
		code = pk.ReasonCode
	}
	return code
}

// subscribe asks for QoS 0, at which nothing needs an answer.
func (p *probe) subscribe(filters ...string) *probe {
	p.t.Helper()
	for _, filter := range filters {
		if code := p.ask(filter, 0); code != 0 {
			p.t.Fatalf("%s is refused with %#x", filter, code)
		}
	}
	return p
}

func (p *probe) ask(filter string, qos byte) (granted byte) {
	p.t.Helper()
	p.send(packets.Subscribe, packets.Packet{Filters: packets.Subscriptions{{Filter: filter, Qos: qos}}})
	return p.await(packets.Suback).ReasonCodes[0]
}

func (p *probe) post(topic, payload string, qos byte, retain bool) {
	p.t.Helper()
	p.send(packets.Publish, packets.Packet{FixedHeader: packets.FixedHeader{Qos: qos, Retain: retain}, TopicName: topic, Payload: []byte(payload)})
}

func (p *probe) publish(topic, payload string, retain bool) {
	p.t.Helper()
	p.post(topic, payload, 1, retain)
	if code := p.await(packets.Puback).ReasonCode; code >= 0x80 {
		p.t.Fatalf("a publish to %s is refused with %#x", topic, code)
	}
}

// next gives the next message as topic=payload.
func (p *probe) next() string {
	p.t.Helper()
	if len(p.messages) == 0 {
		p.messages = append(p.messages, p.await(packets.Publish))
	}
	pk := p.messages[0]
	p.messages = p.messages[1:]
	return pk.TopicName + "=" + string(pk.Payload)
}

func (p *probe) want(messages ...string) {
	p.t.Helper()
	for _, want := range messages {
		if got := p.next(); got != want {
			p.t.Fatalf("got %q, want %q", got, want)
		}
	}
}

func (p *probe) skipTo(message string) {
	p.t.Helper()
	for got := p.next(); got != message; got = p.next() {
		p.t.Logf("passing over %s", got)
	}
}

// wantRetained waits until a new subscriber gets just these, since just after a start they may follow
// live messages. The Topic that ends the list starts with $, so that no bridge takes it.
func wantRetained(t *testing.T, addr, filter string, want ...string) {
	t.Helper()
	must(t, wait.Until(fmt.Sprintf("%q to be retained under %s", want, filter), func() error {
		p := probeLogin{}.connect(t, addr).subscribe(filter, "$end")
		defer p.Close()
		p.publish("$end", "", false)
		var got []string
		for message := p.next(); message != "$end="; message = p.next() {
			got = append(got, message)
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			return fmt.Errorf("it is %q", got)
		}
		return nil
	}))
}

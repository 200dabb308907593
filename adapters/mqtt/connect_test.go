package mqtt

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/router/access/lines"
	"github.com/sluice-mq/sluice/router/access/passwd"
	"github.com/sluice-mq/sluice/router/namespace"
)

func fromHex(t testing.TB, text string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	must(t, err)
	return b
}

// badConnects are answered with the given CONNACK code, or with none if that is 0.
var badConnects = []struct {
	name    string
	version byte
	packet  string
	code    byte
}{
	{"not CONNECT", v311, "c0 00", 0},
	{"TLS on a plain listener", v311, "16 03 01 02 00", 0},
	{"header flags", v311, "11 0d 0004 4d515454 04 02 0000 0001 61", 0},
	{"protocol name", v311, "10 0d 0004 4d515458 04 02 0000 0001 61", 0},
	{"old level", v311, "10 0d 0004 4d515454 02 02 0000 0001 61", 1},
	{"future level", v5, "10 0e 0004 4d515454 06 02 0000 00 0001 61", codeBadVersion},
	{"reserved flag", v311, "10 0d 0004 4d515454 04 03 0000 0001 61", 0},
	{"reserved flag", v5, "10 0e 0004 4d515454 05 03 0000 00 0001 61", codeMalformed},
	{"will QoS with no will", v311, "10 0d 0004 4d515454 04 0a 0000 0001 61", 0},
	{"will retain with no will", v311, "10 0d 0004 4d515454 04 22 0000 0001 61", 0},
	{"will QoS 3", v311, "10 12 0004 4d515454 04 1e 0000 0001 61 0001 61 0000", 0},
	{"wildcard in the will", v5, "10 14 0004 4d515454 05 06 0000 00 0001 61 00 0001 23 0000", codeBadTopic},
	{"password with no name", v311, "10 10 0004 4d515454 04 42 0000 0001 61 0001 61", 0},
	{"name flag with no name", v311, "10 0d 0004 4d515454 04 82 0000 0001 61", 0},
	{"name that is not UTF-8", v311, "10 10 0004 4d515454 04 82 0000 0001 61 0001 ff", 0},
	{"surplus bytes", v311, "10 0e 0004 4d515454 04 02 0000 0001 61 00", 0},
	{"NUL in the id", v311, "10 0d 0004 4d515454 04 02 0000 0001 00", 0},
	{"no id for a session", v311, "10 0c 0004 4d515454 04 00 0000 0000", 2},
	{"Receive Maximum 0", v5, "10 11 0004 4d515454 05 02 0000 03 210000 0001 61", codeProtocol},
	{"Maximum Packet Size 0", v5, "10 13 0004 4d515454 05 02 0000 05 2700000000 0001 61", codeProtocol},
	{"a property twice", v5, "10 14 0004 4d515454 05 02 0000 06 210001 210001 0001 61", codeProtocol},
	{"a property of PUBLISH", v5, "10 10 0004 4d515454 05 02 0000 02 0101 0001 61", codeMalformed},
	{"properties past the end", v5, "10 0e 0004 4d515454 05 02 0000 7f 0001 61", codeMalformed},
	{"enhanced authentication", v5, "10 12 0004 4d515454 05 02 0000 04 15000161 0001 61", codeBadAuthMethod},
}

func TestBadConnectIsRefused(t *testing.T) {
	r := start(t)
	for _, c := range badConnects {
		t.Run(c.name, func(t *testing.T) {
			p := r.dial(c.version)
			p.t = t
			p.raw(fromHex(t, c.packet))
			if c.code != 0 {
				want(t, "code", p.expect(packets.Connack).ReasonCode, c.code)
			}
			p.expectClosed()
		})
	}
	want(t, "refusals", r.server.Stats().Refused, uint64(len(badConnects)))
}

var badPackets = []struct {
	name    string
	version byte
	packet  string
	code    byte
}{
	{"second CONNECT", v5, "10 0e 0004 4d515454 05 02 0000 00 0001 61", codeProtocol},
	{"type 0", v5, "00 00", codeProtocol},
	{"CONNACK", v5, "20 03 00 00 00", codeProtocol},
	{"AUTH", v5, "f0 00", codeProtocol},
	{"five bytes of length", v5, "30 ff ff ff ff 01", codeMalformed},
	{"a length over the limit, and no body", v5, "30 ff ff ff 7f", codeTooLarge},
	{"a length over the limit", v311, "30 80 80 40", 0},
	{"QoS 3", v5, "36 06 0001 61 0001 00", codeMalformed},
	{"packet id 0", v5, "32 06 0001 61 0000 00", codeProtocol},
	{"wildcard in a topic", v5, "32 06 0001 2b 0001 00", codeBadTopic},
	{"wildcard in a topic", v311, "30 03 0001 23", 0},
	{"empty topic", v5, "30 03 0000 00", codeProtocol},
	{"empty topic", v311, "30 02 0000", 0},
	{"surrogate in a topic", v5, "30 06 0003 eda080 00", codeMalformed},
	{"NUL in a topic", v311, "30 03 0001 00", 0},
	{"no properties", v5, "30 03 0001 61", codeMalformed},
	{"properties past the end", v5, "30 05 0001 61 05 01", codeMalformed},
	{"a value past its block", v5, "30 0a 0001 61 02 02 0000000100", codeMalformed},
	{"Topic Alias 0", v5, "30 07 0001 61 03 230000", codeBadAlias},
	{"SUBSCRIBE flags", v311, "80 06 0001 0001 61 00", 0},
	{"SUBSCRIBE with no options", v5, "82 06 0001 00 0001 61", codeMalformed},
	{"SUBSCRIBE with no filter", v5, "82 03 0001 00", codeProtocol},
	{"reserved options", v5, "82 07 0001 00 0001 61 40", codeMalformed},
	{"reserved options", v311, "82 06 0001 0001 61 04", 0},
	{"Retain Handling 3", v5, "82 07 0001 00 0001 61 30", codeProtocol},
	{"Subscription Identifier 0", v5, "82 09 0001 02 0b00 0001 61 00", codeProtocol},
	{"filter a+", v311, "82 07 0001 0002 612b 00", 0},
	{"UNSUBSCRIBE with no filter", v311, "a2 02 0001", 0},
	{"PUBREL flags", v311, "60 02 0001", 0},
	{"long DISCONNECT", v311, "e0 01 00", 0},
	{"DISCONNECT flags", v5, "e1 00", codeMalformed},
	{"expiry only at DISCONNECT", v5, "e0 07 00 05 1100000001", codeProtocol},
}

func TestBadPacketEndsTheConnectionAndFiresTheWill(t *testing.T) {
	r := start(t)
	watcher := r.connect(v5, "watcher").subscribe("will", 0)
	for _, c := range badPackets {
		t.Run(c.name, func(t *testing.T) {
			p := r.connect(c.version, "p", withWill("will", c.name))
			p.t, watcher.t = t, t
			p.raw(fromHex(t, c.packet))
			p.expectEnd(c.code)
			watcher.receive(c.name)
		})
	}
}

func TestWhatSmallClientsSendIsTolerated(t *testing.T) {
	r := start(t)
	for name, c := range map[string]struct{ sent, answer string }{
		"an empty will, name and password":  {"10 16 0004 4d515454 04 c6 0000 0001 61 0001 77 0000 0000 0000", ""},
		"a padded length":                   {"10 8d 00 0004 4d515454 04 02 0000 0001 62", ""},
		"the longest keepalive":             {"10 0d 0004 4d515454 04 02 ffff 0001 63", ""},
		"a bridge's protocol level":         {"10 0d 0004 4d515454 84 02 0000 0001 64", ""},
		"3.1 with flags for absent strings": {"10 0f 0006 4d5149736470 03 c2 0000 0001 65", ""},
		"3.1 with DUP on SUBSCRIBE, and no flags on PUBREL": {
			"10 0f 0006 4d5149736470 03 02 0000 0001 66  8a 06 0001 0001 78 00  60 02 0002", "90 03 0001 00  70 02 0002"},
		"one packet id for all, before CONNACK": {
			"10 0d 0004 4d515454 04 02 0000 0001 67  32 05 0001 79 0001  32 05 0001 79 0001", "40 02 0001  40 02 0001"},
		"an ack for nothing": {"10 0d 0004 4d515454 04 02 0000 0001 68  40 02 0009  70 02 0009", ""},
	} {
		t.Run(name, func(t *testing.T) {
			p := r.dial(v311)
			for _, b := range fromHex(t, c.sent+"c0 00") {
				p.raw([]byte{b})
			}
			answer := fromHex(t, "20 02 00 00"+c.answer+"d0 00")
			_ = p.SetReadDeadline(time.Now().Add(testTimeout))
			got, err := p.in.Peek(len(answer))
			if !slices.Equal(got, answer) {
				t.Fatalf("got % x (%v), want % x", got, err, answer)
			}
		})
	}
}

func TestConnackStatesTheTerms(t *testing.T) {
	r := start(t, func(o *Options) {
		o.MaxKeepAlive = time.Minute
		o.Mark = func(h *access.Handle) string { return "in " + h.Namespace().Name() }
	})
	forever := func(pk *packets.Packet) { pk.Properties.SessionExpiryInterval = 1<<32 - 1 }
	p := r.connect(v5, "", persistent, forever)
	got := p.connack.Properties
	want(t, "terms", fmt.Sprint(got.MaximumPacketSize, got.ServerKeepAlive, got.SessionExpiryInterval, got.User), "1048576 60 86400 []")
	p.leave()
	want(t, "session present under the assigned id", r.connect(v5, got.AssignedClientID, persistent).connack.SessionPresent, true)
	if other := r.connect(v5, "").connack.Properties.AssignedClientID; other == got.AssignedClientID {
		t.Error("two clients were given the same id")
	}
	want(t, "mark", property(r.connect(v5, "bridge", user(markProperty, "")).connack, markProperty), "in default")
	want(t, "code for MQTT 3 with no keepalive", r.try(v311, "old").connack.ReasonCode, 2)
	want(t, "code for a long id", r.try(v5, strings.Repeat("x", 1025)).connack.ReasonCode, codeBadClientID)
}

func TestSilentConnectionsAreEnded(t *testing.T) {
	t.Parallel()
	r := start(t, func(o *Options) { o.ConnectTimeout = 50 * time.Millisecond })
	mute, slow := r.dial(v311), r.dial(v311)
	slow.raw([]byte{0x10, 0x20, 0x00})
	mute.expectClosed()
	slow.expectClosed()
	wantText(t, r.Log(), "mqtt.connect_timeout")

	r = start(t)
	watcher := r.connect(v5, "watcher").subscribe("will", 0)
	began := time.Now()
	p := r.connect(v5, "p", withWill("will", "gone"), func(pk *packets.Packet) { pk.Connect.Keepalive = 1 })
	p.expectEnd(codeKeepAlive)
	if waited := time.Since(began); waited < 1500*time.Millisecond {
		t.Errorf("it was ended after %v", waited)
	}
	watcher.receive("gone")
}

func TestConnectionLimits(t *testing.T) {
	var share atomic.Int64
	r := start(t, func(o *Options) { o.MaxConnections, o.MaxClients = 2, func(string) int { return int(share.Load()) } })
	a, b := r.connect(v5, "a"), r.connect(v5, "b")
	want(t, "MQTT 3", r.try(v311, "c").connack.ReasonCode, 3)
	refused := r.try(v5, "c").connack
	want(t, "MQTT 5", refused.ReasonCode, codeBusy)
	wantText(t, refused.Properties.ReasonString, "mqtt.max_connections")
	r.connect(v5, "a") // a device whose old connection is dead is not locked out by it
	a.expectEnd(codeTakenOver)
	b.leave()
	share.Store(1)
	want(t, "past the namespace's share", r.try(v5, "c").connack.ReasonCode, codeQuota)
	share.Store(0)
	r.connect(v5, "c")
}

func TestSocketsPastTheSpareOnesAreClosedAtOnce(t *testing.T) {
	r := start(t, func(o *Options) { o.MaxConnections = 1 })
	for range 1 + spareSockets {
		r.dial(v311)
	}
	r.dial(v311).expectClosed()
}

func TestWills(t *testing.T) {
	r := start(t)
	watcher := r.connect(v5, "watcher").subscribe("will", 1)
	r.connect(v311, "polite", withWill("will", "polite")).leave()
	p := r.connect(v5, "asks", withWill("will", "asked for"))
	p.raw([]byte{0xe0, 1, 0x04})
	watcher.receive("asked for")

	r.connect(v5, "rude", withWill("will", "rude"), func(pk *packets.Packet) {
		pk.Connect.WillQos, pk.Connect.WillRetain = 1, true
		pk.Connect.WillProperties = packets.Properties{ContentType: "a/b", MessageExpiryInterval: 500, User: []packets.UserProperty{{Key: "k", Val: "v"}}}
	}).Close()
	pk := watcher.receive("rude")
	want(t, "the will", fmt.Sprint(pk.FixedHeader.Qos, pk.Properties.ContentType, pk.Properties.User, pk.Properties.MessageExpiryInterval > 400), "1a/b[{k v}] true")
	want(t, "retained", r.connect(v5, "late").subscribe("will", 1).receive("rude").FixedHeader.Retain, true)

	first := r.connect(v311, "twin", withWill("will", "taken over"))
	r.connect(v311, "twin")
	first.expectClosed()
	watcher.receive("taken over")
	wantText(t, r.Log(), "same client id")
}

func TestWillDelay(t *testing.T) {
	t.Parallel()
	r := start(t)
	watcher := r.connect(v5, "watcher").subscribe("will", 0)
	vanish := func(id string, delay, expiry uint32) {
		r.connect(v5, id, persistent, withWill("will", id), func(pk *packets.Packet) {
			pk.Connect.WillProperties.WillDelayInterval, pk.Properties.SessionExpiryInterval = delay, expiry
		}).Close()
		r.awaitGone(id)
	}
	vanish("returns", 3000, 3600)
	r.connect(v5, "returns", persistent).leave()
	r.connect(v5, "returns") // which would publish a will that was still waiting

	vanish("starts afresh", 3000, 3600)
	watcher.ping()
	r.connect(v5, "starts afresh")
	watcher.receive("starts afresh")

	began := time.Now()
	vanish("delayed", 1, 3600)
	watcher.receive("delayed")
	if waited := time.Since(began); waited < time.Second {
		t.Errorf("it came after %v", waited)
	}
	vanish("expires", 3000, 1)
	watcher.receive("expires")
	want(t, "session present after its expiry", r.connect(v5, "expires", persistent).connack.SessionPresent, false)
}

func TestClientsAreListedWithWhyTheyLeft(t *testing.T) {
	r := start(t)
	r.connect(v5, "here").publish("a", "x", 1)
	for range 3 {
		r.connect(v311, "flaps").leave()
	}
	var got []string
	for _, c := range r.server.Clients() {
		got = append(got, fmt.Sprint(c.ID, " ", c.Namespace, " ", c.Protocol, " ", c.Received, " ", c.Reason))
	}
	want(t, "clients", strings.Join(got, "|"), "here default MQTT 5 1 |flaps default MQTT 3.1.1 0 the client disconnected")
	const maxDeparted = 256
	for i := range maxDeparted + 5 {
		r.connect(v311, fmt.Sprint(i)).leave()
	}
	want(t, "entries", len(r.server.Clients()), 1+maxDeparted)
}

func TestRightsFollowThePolicy(t *testing.T) {
	r := start(t)
	away := r.connect(v5, "away", persistent).subscribe("#", 1)
	away.leave()
	p := r.connect(v5, "p")
	p.publish("secret", "stored before", 1, retain)
	p.publish("open", "allowed", 1)

	rules, err := acl.Parse("topic readwrite open\n", lines.Check)
	must(t, err)
	r.gate.SetPolicy(&access.Policy{ACL: rules})
	away = r.connect(v5, "away", persistent)
	away.receive("allowed")
	away.subscribe("#", 1).ping()
	p.post("secret", "x", 1)
	want(t, "code", p.expect(packets.Puback).ReasonCode, codeDenied)
	old := r.connect(v311, "old")
	old.publish("secret", "x", 0)
	old.post("secret", "x", 1)
	old.expectClosed()

	r.gate.SetPolicy(&access.Policy{Anonymous: new(false)})
	r.server.Recheck()
	p.expectEnd(codeDenied)
	want(t, "code", r.try(v311, "p").connack.ReasonCode, 5)
}

func TestFilterThatIsWhollyDeniedIsRefused(t *testing.T) {
	r := start(t)
	rules, err := acl.Parse("topic readwrite #\ntopic deny secret/#\n", lines.Check)
	must(t, err)
	r.gate.SetPolicy(&access.Policy{ACL: rules})
	for version, code := range map[byte]byte{v311: codeFailed, v5: codeDenied} {
		s := r.connect(version, "s")
		for _, filter := range []string{"secret", "secret/+/b", "secret/#", "$share/g/secret/a"} {
			want(t, "code for "+filter, s.ask(packets.Subscription{Filter: filter}).ReasonCodes[0], code)
		}
		s.subscribe("#", 0).subscribe("+/a", 0).leave()
	}
}

func TestNamespacesShareNothing(t *testing.T) {
	r := start(t)
	other := namespace.New(r.Storage(), "other", r.Limits())
	r.gate.Add(other)
	r.gate.SetPolicy(&access.Policy{
		Passwords: map[string]passwd.Hash{"other": passwd.New([]byte("pw"))}, Accounts: map[string]access.Account{"other": {Namespace: "other"}},
	})
	t.Cleanup(func() { r.stop(); other.Close() })
	r.addNamespace(other)
	here := r.connect(v5, "same", persistent).subscribe("$share/g/a", 1)
	there := r.connect(v5, "same", persistent, func(pk *packets.Packet) {
		pk.Connect.UsernameFlag, pk.Connect.Username = true, []byte("other")
		pk.Connect.PasswordFlag, pk.Connect.Password = true, []byte("pw")
	})
	want(t, "session present", there.connack.SessionPresent, false)
	there.subscribe("$share/g/a", 1)
	for range 2 {
		r.Send("a", "default's")
		here.receive("default's")
	}
	there.ping()
	here.Close()
	there.Close()
}

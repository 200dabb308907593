package mqtt

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/gorilla/websocket"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
)

// listenWith adds the listener "ruled", and returns a rig whose clients connect there.
func (r *rig) listenWith(scheme string, rules Rules) *rig {
	r.t.Helper()
	r.gate.SetPolicy(&access.Policy{Listeners: map[string]access.Rules{"ruled": {}}})
	r.setRules(rules)
	a := listen.Address{URL: r.addresses[0].URL, Loopback: true, Name: "ruled"}
	a.URL.Scheme, a.URL.Host = scheme, "127.0.0.2:0"
	must(r.t, r.server.Set(r.addresses[0], a))
	_, addr, _ := strings.Cut(r.server.Stats().Listeners[1], "://")
	return &rig{t: r.t, addr: addr}
}

func (r *rig) setRules(rules Rules) { r.server.SetRules(map[string]*Rules{"ruled": &rules}) }

func named(name string) option {
	return func(pk *packets.Packet) { pk.Connect.UsernameFlag, pk.Connect.Username = true, []byte(name) }
}

func TestRulesRefuseAConnect(t *testing.T) {
	r := start(t)
	ruled := r.listenWith("tcp", Rules{})
	will := func(qos byte, retain bool) option {
		return func(pk *packets.Packet) {
			withWill("will", "four")(pk)
			pk.Connect.WillQos, pk.Connect.WillRetain = qos, retain
		}
	}
	for key, c := range map[string]struct {
		rules      Rules
		id         string
		with       option
		old, newer byte // old is 0 for no CONNACK
	}{
		"protocol_versions":     {Rules{Versions: []string{"3.1"}}, "a", persistent, 1, codeBadVersion},
		"client_id_prefix":      {Rules{ClientIDPrefix: "plc-"}, "pl", persistent, 5, codeDenied},
		"allow_empty_client_id": {Rules{NeedsClientID: true}, "", named("a"), 2, codeFailed},
		"username_as_client_id": {Rules{UsernameAsClientID: true}, "a", persistent, 5, codeDenied},
		"max_qos":               {Rules{MaxQoS: new(router.AtMostOnce)}, "a", will(1, false), 0, codeBadQoS},
		"retain_available":      {Rules{NoRetain: true}, "a", will(0, true), 0, codeNoRetain},
		"max_payload_size":      {Rules{MaxPayloadBytes: 3}, "a", will(0, false), 5, codeTooLarge},
	} {
		r.setRules(c.rules)
		refused := ruled.try(v5, c.id, c.with).connack
		want(t, key, refused.ReasonCode, c.newer)
		wantText(t, refused.Properties.ReasonString, key)
		old := ruled.dial(v311)
		old.raw(connectPacket(v311, c.id, c.with))
		if c.old != 0 {
			want(t, key, old.expect(packets.Connack).ReasonCode, c.old)
		}
		old.expectClosed()
		r.connect(v5, c.id, c.with).leave()
	}
}

func TestRulesLimitPublishes(t *testing.T) {
	r := start(t)
	ruled := r.listenWith("tcp", Rules{MaxQoS: new(router.AtLeastOnce), NoRetain: true, MaxPayloadBytes: 4})
	told := ruled.connect(v5, "told").connack.Properties
	want(t, "CONNACK", fmt.Sprint(told.MaximumQosFlag, told.MaximumQos, told.RetainAvailableFlag, told.RetainAvailable), "true 1 true 0")
	for _, version := range []byte{v311, v5} {
		p := ruled.connect(version, "p")
		want(t, "granted", p.ask(packets.Subscription{Filter: "a", Qos: 2}).ReasonCodes[0], 1)
		p.publish("kept/a", "four", 1)
		p.publish("kept/a", "large", 0)
		p.post("kept/a", "two", 2)
		p.expectEnd(codeBadQoS)
		p = ruled.connect(version, "p")
		p.post("kept/a", "kept", 0, retain)
		p.expectEnd(codeNoRetain)
	}
	ruled.connect(v5, "p").refused(codeNotAccepted, "max_payload_size", "kept/a", "large")
	old := ruled.connect(v311, "old")
	old.post("kept/a", "large", 1)
	old.expectClosed()
	want(t, "stored", strings.Join(r.payloads(), " "), "four four")
	want(t, "losses", r.lost(), "mqtt publishers invalid 4; mqtt publishers too_large 4")
}

func TestAForbiddenPublishIsAcknowledgedOnlyIfTheOperatorAsks(t *testing.T) {
	r := start(t)
	ruled := r.listenWith("tcp", Rules{MaxPayloadBytes: 4})
	r.server.DropForbidden(true)
	old := ruled.connect(v311, "old")
	for qos := byte(1); qos <= 2; qos++ {
		old.publish("kept/a", "large", qos)
		old.publish("$SYS/a", "own", qos)
		old.publish("kept/a", "four", qos)
	}
	ruled.connect(v5, "new").refused(codeDenied, "only the gateway", "$SYS/a", "own")
	want(t, "stored", strings.Join(r.payloads(), " "), "four four")
	want(t, "losses", r.lost(), "mqtt publishers too_large 2")
	_, denied := r.gate.Refusals()
	want(t, "denied", denied, 3)

	r.server.DropForbidden(false)
	old.post("$SYS/a", "own", 1)
	old.expectClosed()
}

func TestUserNameIsTheClientID(t *testing.T) {
	r := start(t)
	ruled := r.listenWith("tcp", Rules{UsernameAsClientID: true})
	first := ruled.connect(v5, "one", named("press"), persistent)
	second := ruled.connect(v5, "", named("press"), persistent)
	first.expectEnd(codeTakenOver)
	want(t, "session present", second.connack.SessionPresent, true)
	want(t, "assigned id", second.connack.Properties.AssignedClientID, "press")
	ruled.connect(v5, "one", named("oven"))
	second.ping()
}

func TestACertificatesAccountIsTheClientID(t *testing.T) {
	c := &conn{server: start(t).server, id: "given"}
	c.rules.Store(&Rules{UsernameAsClientID: true})
	certificate := &x509.Certificate{Subject: pkix.Name{CommonName: "press"}}
	must(t, c.login(access.Credentials{Name: "another", ClientID: c.id, Certificate: certificate}, new(packets.Properties)))
	want(t, "ids", c.id+" "+c.handle.ClientID(), "press press")
}

func TestOnlyListedWebPagesConnect(t *testing.T) {
	ruled := start(t).listenWith("ws", Rules{Origins: []string{"https://hmi.example"}})
	for origin, status := range map[string]int{
		"https://HMI.example": http.StatusSwitchingProtocols, "": http.StatusSwitchingProtocols,
		"https://hmi.example.org": http.StatusForbidden, "https://hmi": http.StatusForbidden, "null": http.StatusForbidden,
	} {
		ws, answer, err := websocket.DefaultDialer.Dial("ws://"+ruled.addr, http.Header{"Origin": {origin}})
		if err == nil {
			ws.Close()
		} else if answer == nil {
			t.Fatal(err)
		}
		answer.Body.Close()
		want(t, "status for "+origin, answer.StatusCode, status)
	}
}

func TestNewRulesEndOnlyTheConnectionsThatCannotGoOn(t *testing.T) {
	r := start(t)
	ruled := r.listenWith("tcp", Rules{MountPoint: "a/"})
	plc, other, elsewhere := ruled.connect(v5, "plc-1"), ruled.connect(v5, "other"), r.connect(v5, "elsewhere")
	r.setRules(Rules{MountPoint: "a/", ClientIDPrefix: "plc-", MaxPayloadBytes: 1})
	wantText(t, other.expectEnd(codeDenied), "client_id_prefix")
	plc.refused(codeNotAccepted, "max_payload_size", "t", "large")
	r.setRules(Rules{MountPoint: "b/"})
	wantText(t, plc.expectEnd(codeUnavailable), "mount_point")
	elsewhere.ping()
}

// A reload sets the Rules before it closes the ports and sets the Policy.
func TestAListenerThatIsLeavingKeepsItsRules(t *testing.T) {
	r := start(t)
	ruled, office := r.listenWith("tcp", Rules{MountPoint: "a/"}), r.connect(v5, "office").subscribe("#", 0)
	r.server.SetRules(nil)
	ruled.connect(v5, "late").publish("t", "mounted", 1)
	office.receiveOn("a/t", "mounted")
}

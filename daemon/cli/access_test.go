package cli

import (
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"github.com/sluice-mq/sluice/daemon"
)

const (
	notAuthorized = 0x87
	firstFailure  = 0x80
)

const guarded = `
[queues.jobs]
filters = ["factory/#"]
[tables.state]
filters = ["factory/#"]
[auth]
password_file = "passwd"
acl_file = "acl"
allow_anonymous = false
[namespaces.packing]
[accounts.packer]
namespace = "packing"
`

// Topics sort and are sent with the secret first, so a reader whose first
// delivery is the open one was not given the secret.
const (
	secretTopic = "factory/a-secret"
	openTopic   = "factory/b-open"
	rights      = "user boss\ntopic #\nuser packer\ntopic #\nuser spy\ntopic factory/b-open\ntopic read $queue/#\ntopic read $group/#\n"
)

func guardedPlant(t *testing.T) *plant {
	return newPlant(t, guarded, map[string]string{"acl": rights}, "boss", "spy", "packer")
}

func persistent(id string) func(*paho.Connect) {
	return func(c *paho.Connect) {
		c.ClientID, c.CleanStart, c.Properties = id, false, &paho.ConnectProperties{SessionExpiryInterval: new(uint32(3600))}
	}
}

func withWill(topic string) func(*paho.Connect) {
	return func(c *paho.Connect) {
		c.WillMessage = &paho.WillMessage{Topic: topic, QoS: 1, Payload: []byte("gone")}
	}
}

func (d *device) leave(reason byte) {
	d.Helper()
	must(d.T, d.client.Disconnect(&paho.Disconnect{ReasonCode: reason}))
}

func TestNoWayOfReadingGivesMoreThanTheTopicRights(t *testing.T) {
	p := guardedPlant(t)
	var readers []*device
	open := func(subscription ...string) {
		spy := p.connect("spy", nil)
		if code := spy.subscribe(subscription[0], subscription[1:]...); code >= firstFailure {
			t.Fatalf("%v was refused with %#x", subscription, code)
		}
		readers = append(readers, spy)
	}
	for _, filter := range []string{"#", "factory/+", "$share/g/#", "$stream/telemetry", "$table/state"} {
		open(filter)
	}
	away := p.connect("spy", persistent("away"))
	away.subscribe("#")
	away.leave(0)

	boss := p.connect("boss", nil)
	boss.send(secretTopic, true)
	boss.send(openTopic, true)

	open("#") // the retained ones
	open("$table/state/#")
	open("$stream/telemetry/#", "stream-offset", "earliest")
	open("$stream/telemetry", "stream-offset", "earliest", "sluice-group", "g")
	open("$queue/jobs")
	for _, spy := range append(readers, p.connect("spy", persistent("away"))) {
		spy.gets(openTopic)
	}
	if code := readers[0].subscribe("$queue/mine/#"); code != notAuthorized {
		t.Errorf("making a Queue of everything gave %#x", code)
	}
	boss.subscribe("$queue/jobs")
	boss.gets(secretTopic) // it was kept for who may read it
}

func TestASessionGivesNothingToAnotherAccountOrAfterItsRightsEnd(t *testing.T) {
	p := guardedPlant(t)
	boss := p.connect("boss", nil)
	for _, id := range []string{"taken", "resumed"} {
		d := p.connect("boss", persistent(id))
		d.subscribe("#")
		d.leave(0)
	}
	boss.send(secretTopic, false)
	boss.send(openTopic, false)
	if d := p.try("spy", persistent("taken"), nil, p.address); d.err == nil || d.ack.ReasonCode != notAuthorized {
		t.Errorf("another account's client id gave %v", d.ack)
	}
	p.sluice("sessions", "hand-over", "--to=spy", "taken", "--yes").expect(t, 0)
	p.connect("spy", persistent("taken")).gets(openTopic)

	p.write("acl", rights+"pattern deny "+secretTopic)
	p.sluice("reload").expect(t, 0)
	p.connect("boss", persistent("resumed")).gets(openTopic)
}

func TestNoWayOfWritingGetsPastTheTopicRights(t *testing.T) {
	p := guardedPlant(t)
	boss, spy := p.connect("boss", nil), p.connect("spy", nil)
	boss.subscribe("#")
	for _, topic := range []string{secretTopic, "$SYS/broker/version"} {
		if plain, retained := spy.send(topic, false), spy.send(topic, true); plain != notAuthorized || retained != notAuthorized {
			t.Errorf("publishing to %s gave %#x and %#x", topic, plain, retained)
		}
	}
	_, err := spy.client.Publish(t.Context(), &paho.Publish{Topic: secretTopic})
	must(t, err)
	spy.send(openTopic, false)
	boss.gets(openTopic)

	wantWillRefused := func(dying *device) {
		denied := p.status().Access.DeniedPublishes
		dying.leave(0x04)
		p.await("the will's refusal", func(s daemon.Status) bool { return s.Access.DeniedPublishes > denied })
	}
	wantWillRefused(p.connect("spy", withWill(secretTopic)))

	// A will that was allowed when it was made.
	dying := p.connect("spy", withWill(openTopic))
	p.write("acl", "user boss\ntopic #")
	p.sluice("reload").expect(t, 0)
	wantWillRefused(dying)
	boss.send("factory/end", false)
	boss.gets("factory/end")
	if s := p.status(); s.Retained[0].Rows != 0 || s.Queues[0].Messages != 2 {
		t.Errorf("stored: %+v", s.DestinationStatus)
	}
	p.stop().expect(t, 0, "account=spy", "topic="+secretTopic)
}

func TestNothingCrossesBetweenNamespaces(t *testing.T) {
	p := guardedPlant(t)
	boss := p.connect("boss", persistent("same"))
	boss.send(secretTopic, true)
	boss.subscribe("$share/g/packing/#")
	packer := p.connect("packer", persistent("same"))
	if packer.ack.SessionPresent {
		t.Error("it resumed a session of another namespace")
	}
	for _, filter := range []string{"$queue/jobs", "$stream/telemetry", "$table/state"} {
		if code := packer.subscribe(filter); code < firstFailure {
			t.Errorf("%s was granted", filter)
		}
	}
	packer.subscribe("$share/g/packing/#")
	packer.subscribe("factory/#")
	boss.send(secretTopic, false)
	for _, topic := range []string{"packing/1", "packing/2", "factory/theirs"} {
		packer.send(topic, true)
		packer.gets(topic)
	}
	p.connect("packer", withWill("packing/will")).leave(0x04)
	packer.gets("packing/will")
	boss.send("packing/mine", false) // its namesake has not taken it over
	boss.gets("packing/mine")
	if got := p.sluice("tail", "--stream", "telemetry", "--no-follow").expect(t, 0).stdout; strings.Contains(got, "theirs") {
		t.Errorf("the Stream has\n%s", got)
	}
}

func TestLoginsAndTheirEnd(t *testing.T) {
	p := guardedPlant(t)
	for _, edit := range []func(*paho.Connect){
		func(c *paho.Connect) { c.Password = []byte("hunter2") },
		func(c *paho.Connect) { c.UsernameFlag, c.PasswordFlag = false, false },
	} {
		if d := p.try("boss", edit, nil, p.address); d.err == nil || d.ack.ReasonCode != notAuthorized {
			t.Errorf("got %v, want %#x", d.ack, notAuthorized)
		}
	}
	boss, spy := p.connect("boss", nil), p.connect("spy", nil)
	sluice(t, "passwd", "--delete", p.path("passwd"), "spy").expect(t, 0)
	if code := <-spy.ejected; code != notAuthorized || boss.send(openTopic, false) >= firstFailure {
		t.Errorf("it was disconnected with %#x", code)
	}
	shown := p.sluice("clients").expect(t, 0, "wrong account name or password").stdout + p.sluice("status").expect(t, 0, "2 failed logins").stdout
	if shown += p.stop().stderr; strings.Contains(shown, "hunter2") {
		t.Errorf("a password shows in\n%s", shown)
	}
}

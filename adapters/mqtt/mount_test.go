package mqtt

import (
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
)

func (p *peer) receiveOn(name, payload string) {
	p.t.Helper()
	want(p.t, "Topic of "+payload, p.receive(payload).TopicName, name)
}

func TestMountPointIsPutOnAndTakenOff(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		r := start(t)
		line, office := r.listenWith("tcp", Rules{MountPoint: "line/"}), r.connect(v5, "office")
		for _, name := range []string{"line", "line/", "line2/a", "a"} {
			office.publish(name, "outside", 1, retain)
		}
		office.publish("line/a", "retained", 1, retain)
		device := line.connect(version, "device", persistent, withWill("will", "gone")).subscribe("#", 1)
		device.receiveOn("a", "retained")
		for qos := range byte(2) {
			for _, name := range []string{"line", "line/", "line2/a", "a"} {
				office.publish(name, "outside", qos)
			}
			office.publish("line/b", "live", qos)
			device.receiveOn("b", "live")
		}
		device.unsubscribe("#")
		device.subscribe("$share/g/c", 1)
		office.publish("line/b", "unsubscribed", 1)
		office.publish("c", "outside", 1)
		office.publish("line/c", "shared", 1)
		device.receiveOn("c", "shared")

		office.subscribe("line/d/#", 0).subscribe("line/will", 0).subscribe("line/$SYS/#", 0)
		device.publish("d/e", "up", 2)
		office.receiveOn("line/d/e", "up")
		device.publish("$SYS/x", "system", 1)
		office.receiveOn("line/$SYS/x", "system")
		device.Close()
		office.receiveOn("line/will", "gone")
		want(t, "losses", r.losses(), "")
	})
}

func TestNothingLeadsOutOfAMountPoint(t *testing.T) {
	r := start(t, func(o *Options) { o.SystemInterval = testTimeout })
	line, office := r.listenWith("tcp", Rules{MountPoint: "line/"}), r.connect(v5, "office").subscribe("#", 0)
	p := line.connect(v5, "p")
	for _, filter := range []string{"$queue/q/#", "$stream/kept", "$table/t", "$txn/check/p"} {
		want(t, "code for "+filter, p.ask(packets.Subscription{Filter: filter}).ReasonCodes[0], codeDenied)
	}
	for _, filter := range []string{"", "$share/g", "$share/g/", "$share//a"} {
		want(t, "code for "+filter, p.ask(packets.Subscription{Filter: filter}).ReasonCodes[0], codeBadFilter)
	}
	p.subscribe("$SYS/#", 0).subscribe("$share/g/$stream/kept", 0).ping()
	for _, name := range []string{"$batch", "$txn/prepare/p/1", "$queue/q", "$seek/kept", "$commit/kept", "$ack/1"} {
		p.refused(codeDenied, "mount_point", name, `[{"topic": "kept/a"}]`)
	}
	alias := func(pk *packets.Packet) { pk.Properties.TopicAlias, pk.Properties.TopicAliasFlag = 1, true }
	for _, name := range []string{"kept/a", ""} {
		p.publish(name, "aliased", 1, alias)
		office.receiveOn("line/kept/a", "aliased")
	}
	p.post("", "no topic", 1)
	p.expectEnd(codeProtocol)
	want(t, "stored", len(r.payloads()), 0)
}

func TestASessionFromElsewhereIsConfinedAndLosesNothing(t *testing.T) {
	r := start(t)
	line, office := r.listenWith("tcp", Rules{MountPoint: "line/"}), r.connect(v5, "office")
	r.connect(v5, "device", persistent).subscribe("secret/#", 1).subscribe("$share/g/work", 1).subscribe("$stream/kept", 1).subscribe("line/a", 1).leave()
	office.publish("secret/a", "waited", 1)
	office.publish("kept/a", "record", 1)
	office.publish("line/a", "inside", 1)

	device := line.connect(v5, "device", persistent)
	device.receiveOn("a", "inside")
	for qos := range byte(2) {
		office.publish("secret/a", "suspended", qos)
		office.publish("work", "suspended", qos)
	}
	office.publish("line/a", "live", 1)
	device.receiveOn("a", "live")
	device.unsubscribe("$stream/kept")
	device.leave()

	device = r.connect(v5, "device", persistent)
	got := string(device.expect(packets.Publish).Payload) + " " + string(device.expect(packets.Publish).Payload)
	if !strings.Contains(got, "waited") || !strings.Contains(got, "record") {
		t.Fatalf("it got %s", got)
	}
	office.publish("secret/a", "again", 1)
	device.receiveOn("secret/a", "again")
}

func TestMountPointWithNoSlash(t *testing.T) {
	r := start(t)
	p := r.listenWith("tcp", Rules{MountPoint: "line"}).connect(v5, "p").subscribe("/#", 0)
	wantText(t, p.ask(packets.Subscription{Filter: "#"}).Properties.ReasonString, "mount_point")
	office := r.connect(v5, "office")
	office.publish("line", "outside", 0)
	office.publish("line/a", "inside", 0)
	p.receiveOn("/a", "inside")
}

package mqtt

import (
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
)

const bridgeState = "$SYS/broker/connection/far/state"

// connectBridge connects and subscribes to # as a bridge would, but that in MQTT 5 it also sets the high bit.
func (r *rig) connectBridge(version byte, noticeTopic string) *peer {
	r.t.Helper()
	connect := connectPacket(version, "far", persistent, withWill(noticeTopic, "0"), func(pk *packets.Packet) {
		pk.Connect.WillQos, pk.Connect.WillRetain = 1, true
	})
	connect[4+connect[3]] |= bridgeBit
	p := r.dial(version)
	p.raw(connect)
	want(r.t, "CONNACK", p.expect(packets.Connack).ReasonCode, 0)
	want(r.t, "SUBACK", p.ask(packets.Subscription{Filter: "#", Qos: 1, NoLocal: version == v5, RetainAsPublished: version == v5}).ReasonCodes[0], 1)
	return p
}

func TestABridgeGetsNoEchoAndKeepsTheRetainFlag(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		r := start(t)
		bridge, local := r.connectBridge(version, bridgeState), r.connect(v311, "local")
		bridge.publish("theirs", "theirs", 1, retain)
		local.publish("ours", "ours", 1, retain)
		want(t, "retain flag", bridge.receive("ours").FixedHeader.Retain, true)
		local.publish("plain", "plain", 1)
		want(t, "retain flag", bridge.receive("plain").FixedHeader.Retain, false)

		// It repeats what it retains at each connect, and still gets ours the next time.
		bridge.publish("ours", "ours", 1, retain)
		bridge.leave()
		bridge = r.connectBridge(version, bridgeState)
		bridge.receive("ours")
		local.publish("ours", "", 1, retain)
		want(t, "retain flag of a deletion", bridge.receive("").FixedHeader.Retain, true)
	})
}

func TestOnlyABridgesStateMayBePublishedUnderSYS(t *testing.T) {
	r := start(t)
	r.setACL("topic read $SYS/#\npattern write $SYS/broker/connection/%c/state\n")
	bridge := r.connectBridge(v311, bridgeState)
	bridge.publish(bridgeState, "1", 1, retain)
	watcher := r.connect(v5, "watcher").subscribe("$SYS/broker/connection/#", 1)
	want(t, "retain flag", watcher.receive("1").FixedHeader.Retain, true)
	bridge.Close()
	watcher.receive("0")
	watcher.refused(codeDenied, "may not write", bridgeState, "1")
	for _, name := range []string{"$SYS/broker/connection/far", "$SYS/broker/connection/a/b/state", bridgeState + "/x", "$SYS/sluice/connection/far/state"} {
		watcher.refused(codeDenied, "only the gateway", name, "1")
	}
}

func TestAForbiddenNoticeIsNeitherAcknowledgedNorAProblem(t *testing.T) {
	for _, name := range []string{bridgeState, "links/far"} {
		eachVersion(t, func(t *testing.T, version byte) {
			r := start(t)
			r.setACL("topic readwrite kept/#\n")
			for range 3 {
				bridge := r.connectBridge(version, name)
				bridge.post(name, "1", 1, retain)
				if version == v5 {
					want(t, "code", bridge.expect(packets.Puback).ReasonCode, codeDenied)
				}
				bridge.publish("kept/a", "x", 1)
				bridge.Close()
				r.awaitGone("far")
			}
			want(t, "losses", r.losses(), "mqtt bridge-notices denied 6 false")

			bridge := r.connectBridge(version, name)
			bridge.post(name, "a reading", 1, retain)
			if version < v5 {
				bridge.expectClosed()
			}
		})
	}
}

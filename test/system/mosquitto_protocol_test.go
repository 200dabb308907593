//go:build system

package system

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestForbiddenWillIsDroppedAndItsDeviceAdmitted(t *testing.T) {
	t.Parallel()
	const acl = "topic read #\ntopic readwrite $SYS/#\ntopic write data/#\ntopic readwrite $end\n"
	onBothBrokers(t, probedConfig{acl: acl}, func(t *testing.T, b probedBroker) {
		watcher := probeLogin{}.connect(t, b.addr).subscribe("#", "$SYS/mine")
		for name, version := range probeVersions {
			for _, will := range []string{"state/press", "$SYS/mine"} {
				probeLogin{version: version, id: "press", will: will}.connect(t, b.addr).publish("data/press", name, false)
				// This ends the first connection, whose will is then due.
				probeLogin{version: version, id: "press"}.connect(t, b.addr).publish("data/press", "again", false)
				watcher.want("data/press="+name, "data/press=again")
			}
		}
		wantRetained(t, b.addr, "#")
		if b.daemon != nil {
			accessAwaitOutput(t, b.daemon, `"count": 6`, "losses", "--json")
			accessAwaitOutput(t, b.daemon, "state/press", "tail", "--stream", "sluice.ledger", "--offset", "0", "--no-follow")
		}
	})
}

func TestDeviceThatResumesItsSessionDoesNotLookOffline(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, probedConfig{}, func(t *testing.T, b probedBroker) {
		watcher := probeLogin{}.connect(t, b.addr).subscribe("state/#")
		takeOver := func(first probeLogin, resume, wantWill bool) {
			t.Helper()
			first.id = fmt.Sprint(first.version, first.persistent, first.willDelay, resume)
			first.will = "state/" + first.id
			old := first.connect(t, b.addr)
			probeLogin{version: first.version, id: first.id, persistent: resume}.connect(t, b.addr).publish(first.will, "online", true)
			old.awaitEnd()
			if wantWill {
				watcher.want(first.will + "=offline")
			}
			watcher.want(first.will + "=online")
			wantRetained(t, b.addr, first.will, first.will+"=online")
		}
		for _, version := range probeVersions {
			takeOver(probeLogin{version: version, persistent: true}, true, false)
			takeOver(probeLogin{version: version, persistent: true}, false, true)
			takeOver(probeLogin{version: version}, true, true)
			takeOver(probeLogin{version: version}, false, true)
		}
		takeOver(probeLogin{version: 5, persistent: true, willDelay: 3000}, true, false)
		// The standard makes a delayed will due when its session ends, and Mosquitto drops it.
		takeOver(probeLogin{version: 5, persistent: true, willDelay: 3000}, false, b.daemon != nil)
	})
}

func wantCode(t *testing.T, what string, got, want byte) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got code %#x, want %#x", what, got, want)
	}
}

func TestMountPointWorksAsInMosquitto(t *testing.T) {
	t.Parallel()
	const acl = "topic readwrite #\ntopic readwrite $end\ntopic deny line1/recipe\n"
	onBothBrokers(t, probedConfig{acl, "mount_point line1/", `mount_point = "line1/"`}, func(t *testing.T, b probedBroker) {
		office := probeLogin{}.connect(t, b.addr).subscribe("line1/state", "line1/temp")
		for _, topic := range []string{"line1/setting", "line2/setting", "setting"} {
			office.publish(topic, topic, true)
		}
		device := probeLogin{will: "state"}.connect(t, b.second).subscribe("#")
		wantInside := func(message string) {
			t.Helper()
			got := device.next()
			if b.daemon == nil { // 2.0.11 leaves the prefix on, unlike later versions
				got = strings.TrimPrefix(got, "line1/")
			}
			wantList(t, "the device", []string{got}, []string{message})
		}
		wantInside("setting=line1/setting")
		for _, topic := range []string{"line2/order", "order", "line1/order"} {
			office.publish(topic, topic, false)
		}
		wantInside("order=line1/order")
		device.post("recipe", "denied by its whole Topic", 0, false)
		device.publish("temp", "71", false)
		wantInside("temp=71")
		device.Close()
		office.want("line1/temp=71", "line1/state=offline")
		if b.daemon == nil {
			return
		}

		device = probeLogin{}.connect(t, b.second)
		config, err := os.ReadFile(b.daemon.Config)
		must(t, err)
		accessWrite(t, b.daemon, "sluice.toml", strings.Replace(string(config), "line1/", "line2/", 1))
		device.awaitEnd()
		probeLogin{}.connect(t, b.second).subscribe("#").want("setting=line2/setting")
	})
}

func TestListenersLimitsWorkAsInMosquitto(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, probedConfig{
		mosquitto: "use_username_as_clientid true\nclientid_prefixes plc-\nallow_zero_length_clientid false\nmax_qos 1\nretain_available false\nmessage_size_limit 6",
		sluice:    "username_as_client_id = true\nclient_id_prefix = 'plc-'\nallow_empty_client_id = false\nmax_qos = 1\nretain_available = false\nmax_payload_size = '6B'",
	}, func(t *testing.T, b probedBroker) {
		for version, want := range map[byte]struct{ denied, noID, qos, retain byte }{4: {5, 2, 0, 0}, 5: {0x87, 0x80, 0x9B, 0x9A}} {
			try := func(id, user string) byte {
				return probeLogin{version: version, id: id, user: user}.try(t, b.second).connack.ReasonCode
			}
			wantCode(t, "another prefix", try("hmi-1", "press"), want.denied)
			wantCode(t, "no user name", try("plc-1", ""), want.denied)
			wantCode(t, "no client id", try("", "press"), want.noID)

			first := probeLogin{version: version, id: "plc-1", user: "press"}.connect(t, b.second)
			press := probeLogin{version: version, id: "plc-2", user: "press"}.connect(t, b.second)
			first.awaitEnd()
			oven := probeLogin{version: version, id: "plc-2", user: "oven"}.connect(t, b.second)
			wantCode(t, "granted QoS", oven.ask("a", 2), 1)
			press.post("a", "too long", 0, false)
			press.publish("a", "enough", false)
			oven.want("a=enough")

			press.post("a", "", 2, false)
			wantCode(t, "QoS 2", press.awaitEnd(), want.qos)
			oven.post("a", "", 0, true)
			wantCode(t, "retained", oven.awaitEnd(), want.retain)
		}
	})
}

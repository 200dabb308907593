//go:build system

package system

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/link"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

const stockState = "$SYS/broker/connection/far/state"

// A stockBridge is a Mosquitto whose bridge dials the broker under test. It has default settings, but for its id and a quick redial.
type stockBridge struct {
	*process.Process
	t            *testing.T
	addr, config string
	hub          probedBroker
	link         *link.Link
	// pings tells each from an earlier one that is sent again.
	pings int
}

func startStockBridge(t *testing.T, hub probedBroker, settings string) *stockBridge {
	t.Helper()
	line, err := link.New(hub.addr)
	must(t, err)
	t.Cleanup(line.Close)
	b := &stockBridge{t: t, addr: bridgeAddr(t), hub: hub, link: line}
	b.config = fmt.Sprintf("connection hub\naddress %s\nremote_clientid far\nrestart_timeout 1\n%s\n", line.Addr(), settings)
	b.Process = startRemote(t, b.addr, b.config)
	return b
}

// awaitState waits until the bridge's own broker says that the link is up (1) or down (0).
func (b *stockBridge) awaitState(topic, state string) {
	b.t.Helper()
	p := probeLogin{}.connect(b.t, b.addr).subscribe(topic)
	defer p.Close()
	p.skipTo(topic + "=" + state)
}

// awaitUp waits until all that either side sent as the bridge connected has arrived.
func (b *stockBridge) awaitUp(stateTopic string) {
	b.t.Helper()
	b.awaitState(stateTopic, "1")
	far, hub := probeLogin{}.connect(b.t, b.addr).subscribe("both/ping"), probeLogin{}.connect(b.t, b.hub.addr).subscribe("both/ping")
	defer far.Close()
	defer hub.Close()
	b.pings++
	out, back := fmt.Sprint("out ", b.pings), fmt.Sprint("back ", b.pings)
	far.publish("both/ping", out, false)
	hub.skipTo("both/ping=" + out)
	hub.publish("both/ping", back, false)
	far.skipTo("both/ping=" + back)
}

// cut takes the link down, and waits until both sides know.
func (b *stockBridge) cut() {
	b.t.Helper()
	b.link.Cut()
	b.awaitState(stockState, "0")
	p := probeLogin{}.connect(b.t, b.hub.addr).subscribe(stockState)
	defer p.Close()
	p.skipTo(stockState + "=0")
}

// exchange sets and deletes a retained value from each side. An echo would come before the other side's next message.
func (b *stockBridge) exchange() {
	b.t.Helper()
	far, hub := probeLogin{}.connect(b.t, b.addr).subscribe("both/#"), probeLogin{}.connect(b.t, b.hub.addr).subscribe("both/#")
	defer far.Close()
	defer hub.Close()
	send := func(from *probe, topic, payload string, retain bool) {
		b.t.Helper()
		from.publish(topic, payload, retain)
		far.want(topic + "=" + payload)
		hub.want(topic + "=" + payload)
	}
	both := func(retained ...string) {
		b.t.Helper()
		send(far, "both/plain", "far", false)
		send(hub, "both/plain", "hub", false)
		wantRetained(b.t, b.addr, "both/#", retained...)
		wantRetained(b.t, b.hub.addr, "both/#", retained...)
	}
	send(far, "both/far", "1", true)
	send(hub, "both/hub", "2", true)
	both("both/far=1", "both/hub=2")
	send(far, "both/hub", "", true)
	send(hub, "both/far", "", true)
	both()
}

func TestStockBridgeWorksInBothDirections(t *testing.T) {
	t.Parallel()
	for version := range probeVersions {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			onBothBrokers(t, probedConfig{}, func(t *testing.T, hub probedBroker) {
				b := startStockBridge(t, hub, "topic # both\nbridge_protocol_version "+version)
				b.awaitUp(stockState)
				wantRetained(t, hub.addr, "$SYS/broker/connection/#", stockState+"=1")
				b.exchange()

				b.cut()
				wantRetained(t, hub.addr, "$SYS/broker/connection/#", stockState+"=0")
				if hub.daemon != nil {
					must(t, hub.daemon.Stop())
					must(t, hub.daemon.Start())
				}
				b.link.Restore()
				b.awaitUp(stockState)
				wantRetained(t, hub.addr, "$SYS/broker/connection/#", stockState+"=1")
				b.exchange()
			})
		})
	}
}

func TestStockBridgeCatchesUpOnRetainedValues(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, probedConfig{}, func(t *testing.T, hub probedBroker) {
		b := startStockBridge(t, hub, "topic down/# in 1\ntopic up/# out 1\ntopic both/# both 1")
		b.awaitUp(stockState)
		far, near := probeLogin{}.connect(t, b.addr), probeLogin{}.connect(t, hub.addr)
		from := map[string]*probe{"down": near, "up": far}
		if hub.daemon != nil { // Mosquitto would echo the old values as the bridge subscribes
			from["both/far"] = far
		}
		for prefix, p := range from {
			p.publish(prefix+"/changed", "old", true)
			p.publish(prefix+"/deleted", "old", true)
		}
		near.publish("both/hub", "kept", true)
		b.awaitUp(stockState)

		b.cut()
		for prefix, p := range from {
			p.publish(prefix+"/changed", "new", true)
			p.publish(prefix+"/deleted", "", true)
		}
		if hub.daemon != nil {
			hub.daemon.Kill()
			must(t, hub.daemon.Start())
		}
		b.link.Restore()
		b.awaitUp(stockState)
		for prefix := range from {
			wantRetained(t, b.addr, prefix+"/#", prefix+"/changed=new")
			wantRetained(t, hub.addr, prefix+"/#", prefix+"/changed=new")
		}

		// The bridge has just sent both/hub back as its own, and now loses all that it retains.
		b.Kill()
		b.Process = startRemote(t, b.addr, b.config)
		b.awaitUp(stockState)
		wantRetained(t, b.addr, "both/hub", "both/hub=kept")
	})
}

func TestStockBridgeWorksThoughItsNoticeIsForbidden(t *testing.T) {
	t.Parallel()
	const acl = "topic readwrite both/#\ntopic readwrite $end\ntopic read $SYS/#\ntopic read links/#\n"
	for name, c := range map[string]struct{ topic, settings string }{
		"default": {stockState, ""},
		"mqttv50": {stockState, "bridge_protocol_version mqttv50"},
		"custom":  {"links/far", "notification_topic links/far"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			onBothBrokers(t, probedConfig{acl: acl}, func(t *testing.T, hub probedBroker) {
				b := startStockBridge(t, hub, "topic both/# both 1\n"+c.settings)
				b.awaitUp(c.topic)
				b.link.Cut()
				b.awaitState(c.topic, "0")
				b.link.Restore()
				b.awaitUp(c.topic)
				b.exchange()
				wantRetained(t, hub.addr, c.topic)
				if hub.daemon == nil {
					return
				}
				accessAwaitOutput(t, hub.daemon, "mqtt bridge-notices", "losses")
				status := awaitStatus(t, hub.daemon, "the status", func(sluice.Status) bool { return true })
				if problems := strings.Join(status.Problems, "\n"); strings.Contains(problems, "lacked the right") {
					t.Errorf("the notices are a problem: %s", problems)
				}
			})
		})
	}
}

func TestStockBridgeGetsPastAForbiddenTopicUnderDropForbidden(t *testing.T) {
	t.Parallel()
	onBothBrokers(t, probedConfig{acl: "topic readwrite both/#\ntopic readwrite $end\n"}, func(t *testing.T, hub probedBroker) {
		if hub.daemon != nil {
			config, err := os.ReadFile(hub.daemon.Config)
			must(t, err)
			accessWrite(t, hub.daemon, "sluice.toml", strings.Replace(string(config), "[mqtt]\n", "[mqtt]\ndrop_forbidden = true\n", 1))
			accessRun(t, hub.daemon, "reload")
		}
		b := startStockBridge(t, hub, "topic both/# both 1\ntopic debug/# out 2")
		b.awaitUp(stockState)
		far, near := probeLogin{}.connect(t, b.addr), probeLogin{}.connect(t, hub.addr).subscribe("both/#")
		for n := range 30 { // more than the bridge's window
			far.publish("debug/x", "forbidden", false)
			far.publish("both/n", fmt.Sprint(n), false)
			near.want(fmt.Sprint("both/n=", n))
		}
		if hub.daemon != nil {
			accessAwaitOutput(t, hub.daemon, `"denied_publishes": 30`, "status", "--json")
		}
	})
}

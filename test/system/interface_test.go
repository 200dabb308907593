//go:build system

package system

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// A testHost is a network namespace of the test's own, which leads nowhere but to others of them.
type testHost struct {
	t    *testing.T
	name string
}

func newTestHost(t *testing.T, role string) testHost {
	t.Helper()
	h := testHost{t, fmt.Sprintf("sluice-%d-%s", os.Getpid(), role)}
	_, err := process.Output(process.Command("ip", "netns", "add", h.name))
	must(t, err)
	t.Cleanup(func() { _, _ = process.Output(process.Command("ip", "netns", "delete", h.name)) })
	h.ip("link set lo up")
	return h
}

func (h testHost) ip(commands ...string) {
	h.t.Helper()
	for _, command := range commands {
		_, err := process.Output(process.Command(append([]string{"ip", "-n", h.name}, strings.Fields(command)...)...))
		must(h.t, err)
	}
}

// plug joins the other host's eth0 to an interface, on the networks 192.168.N.0 and fd00:N::, and routes all through it.
func (h testHost) plug(device string, other testHost, n int) {
	h.t.Helper()
	h.ip("link add "+device+" type veth peer name eth0 netns "+other.name, "link set "+device+" up",
		fmt.Sprintf("addr add 192.168.%d.1/24 dev %s", n, device), fmt.Sprintf("addr add fd00:%d::1/64 dev %s nodad", n, device))
	other.ip("link set eth0 up", fmt.Sprintf("addr add 192.168.%d.2/24 dev eth0", n), fmt.Sprintf("addr add fd00:%d::2/64 dev eth0 nodad", n),
		fmt.Sprintf("route add default via 192.168.%d.1", n), fmt.Sprintf("-6 route add default via fd00:%d::1", n))
}

func (h testHost) publish(host string, login ...string) error {
	args := []string{"ip", "netns", "exec", h.name, "mosquitto_pub", "-h", host, "-q", "1", "-t", "factory/x", "-m", "1"}
	_, err := process.Output(process.Command(append(args, login...)...))
	return err
}

func TestAListenerServesOnlyItsInterface(t *testing.T) {
	t.Parallel()
	must(t, install.Debian("iproute2", "mosquitto-clients"))
	binary, err := hostBinary()
	must(t, err)
	gateway, machine, office := newTestHost(t, "gateway"), newTestHost(t, "machine"), newTestHost(t, "office")
	gateway.plug("office0", office, 2)
	daemon := newDaemon(t, sluice.Options{Command: []string{"ip", "netns", "exec", gateway.name, binary}, TOML: `
[mqtt.listeners.machines]
listen = ["tcp://0.0.0.0:1883"]
interface = "line0"
allow_anonymous = true
[mqtt.listeners.office]
listen = ["tcp://0.0.0.0:1883"]
interface = "office0"
password_file = "passwd"
[mqtt.listeners.local]
listen = ["tcp://127.0.0.1:1883"]
`})
	accessAccounts(t, daemon, "mes")
	if out, _ := daemon.CLI("check", "--config", daemon.Config).CombinedOutput(); !strings.Contains(string(out), "there is no interface line0, only lo, office0") {
		t.Errorf("check said:\n%s", out)
	}
	must(t, daemon.Launch())
	awaitStatus(t, daemon, "the missing interface", func(s sluice.Status) bool {
		return s.HasProblem("there is no interface line0", "mqtt.listeners.machines.interface")
	})
	must(t, errors.Join(office.publish("192.168.2.1", "-u", "mes", "-P", "secret"), gateway.publish("127.0.0.1")))

	// The second time it is made anew, with other addresses, as a USB adapter may be.
	for _, n := range []int{1, 7} {
		gateway.plug("line0", machine, n)
		for _, host := range []string{fmt.Sprintf("192.168.%d.1", n), fmt.Sprintf("fd00:%d::1", n)} {
			must(t, daemon.Await("a machine to get in", func() error { return machine.publish(host) }))
			must(t, gateway.publish(host))
			if office.publish(host) == nil {
				t.Fatalf("the office got in by %s, the address on the machines' network", host)
			}
		}
		accessAwaitOutput(t, daemon, "it came in on the interface office0, and this listener takes only line0", "clients")
		if office.publish("192.168.2.1") == nil {
			t.Fatal("the office got in with no account")
		}
		awaitStatus(t, daemon, "no such problem", func(s sluice.Status) bool { return !s.HasProblem("interface") })
		gateway.ip("link delete line0")
	}
}

// Each of these may come about while the gateway runs, and must not keep it from starting after the next power cut.
func TestTheAddressesOfInterfacesNeverPreventAStart(t *testing.T) {
	t.Parallel()
	must(t, install.Debian("iproute2", "mosquitto-clients"))
	binary, err := hostBinary()
	must(t, err)
	gateway, machine := newTestHost(t, "starting"), newTestHost(t, "its-machine")
	gateway.plug("line0", machine, 1)
	// With no cable, line1 cannot finish checking its IPv6 address.
	gateway.ip("addr add 192.168.1.1/16 dev line0", "link add line1 type veth peer name unplugged", "link set line1 up",
		"addr add 192.168.1.1/32 dev line1", "addr add fd00:9::1/64 dev line1")
	daemon := newDaemon(t, sluice.Options{Command: []string{"ip", "netns", "exec", gateway.name, binary}, TOML: `
[mqtt.listeners.first]
listen = ["tcp://0.0.0.0:1883"]
interface = "line0"
allow_anonymous = true
[mqtt.listeners.second]
listen = ["tcp://0.0.0.0:1883", "tcp://[fd00:9::1]:1884"]
interface = "line1"
allow_anonymous = true
`})
	must(t, daemon.Launch())
	awaitStatus(t, daemon, "what is not served", func(s sluice.Status) bool {
		return s.HasProblem("192.168.1.1:1883 is not served for mqtt.listeners.second") && s.HasProblem("line1 does not have the address fd00:9::1")
	})
	must(t, machine.publish("192.168.1.1"))
}

func TestAListenerThatIsGivenAnAbsentInterfaceEndsItsClients(t *testing.T) {
	t.Parallel()
	must(t, install.Debian("iproute2", "mosquitto-clients"))
	binary, err := hostBinary()
	must(t, err)
	gateway, office := newTestHost(t, "reloading"), newTestHost(t, "its-office")
	gateway.plug("office0", office, 2)
	const config = "[mqtt.listeners.machines]\nlisten = ['tcp://0.0.0.0:1883']\nallow_anonymous = true\n"
	daemon := newDaemon(t, sluice.Options{Command: []string{"ip", "netns", "exec", gateway.name, binary}, TOML: config})
	must(t, daemon.Launch())
	must(t, daemon.Await("the office to get in", func() error { return office.publish("192.168.2.1") }))
	watcher := process.Command("ip", "netns", "exec", office.name, "mosquitto_sub", "-h", "192.168.2.1", "-i", "watcher", "-t", "#")
	must(t, watcher.Start())
	t.Cleanup(func() { _, _ = watcher.Process.Kill(), watcher.Wait() })
	accessAwaitOutput(t, daemon, "connected since", "clients", "watcher")

	must(t, daemon.Configure(config+"interface = 'line0'\n"))
	accessAwaitOutput(t, daemon, "this listener takes only line0", "clients", "watcher")
}

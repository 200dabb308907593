//go:build system

package system

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/sluice-mq/sluice/test/rig/guest"
	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// The lines of QEMU's GPIO chip. Its power button is wired to line 3.
const (
	linkLine = iota
	hornLine
	kernelLEDLine
	gpioChip = "/pl061@9030000"
)

var boardTree = [][]string{
	{"-r", "/gpio-keys"},
	{"-t", "s", gpioChip, "gpio-line-names", "LINK", "HORN", "ACT", "BUTTON", "SPARE"},
	{"-t", "i", gpioChip, "phandle", "77"},
	{"-p", "-t", "s", "/leds", "compatible", "gpio-leds"},
	{"-p", "-t", "s", "/leds/act", "label", "act"},
	{"-t", "s", "/leds/act", "linux,default-trigger", "heartbeat"},
	{"-t", "i", "/leds/act", "gpios", "77", fmt.Sprint(kernelLEDLine), "0"},
}

// boardRules open up the watchdog, and give the chip a second name as Raspberry Pi OS does.
const boardRules = `KERNEL=="watchdog", GROUP="sluice", MODE="0660"
KERNEL=="gpiochip0", SYMLINK+="gpiochip4"
`

// watchdogTimeout is the timeout of both watchdogs.
const watchdogTimeout = 12 * time.Second

var boardConfig = fmt.Sprintf(`
[mqtt]
listen = ["tcp://0.0.0.0:1883"]
[auth]
allow_anonymous = true
[hardware]
leds.link = {line = "LINK", shows = "online"}
leds.act = {line = "led:act", shows = "offline"}
leds.absent = {line = "NOT_FITTED"}
inputs.button = {line = "BUTTON", topic = "factory/button", debounce = "0s"}
outputs.horn = {line = "HORN", topic = "commands/horn"}
watchdog.timeout = "%s"
`, watchdogTimeout)

// A board is a guest that runs the shipped unit, seen from outside.
type board struct {
	*guest.Guest
	t     *testing.T
	trace string
}

func bootBoard(t *testing.T, broker string) *board {
	t.Helper()
	binary, err := sluice.CrossBuild(scratchDir(t), "arm64")
	must(t, err)
	program, err := os.ReadFile(binary)
	must(t, err)
	b := &board{t: t, trace: filepath.Join(scratchDir(t), "trace")}
	b.Guest = newGuest(t, guest.Options{Reach: []string{broker}, DataDisk: true, DeviceTree: boardTree, Flags: []string{
		"-trace", "pl061_set_output", "-D", b.trace,
		// It only says that it would reset the board, so that one boot can show both watchdogs.
		"-device", "i6300esb", "-action", "watchdog=debug",
	}})
	must(t, b.Write("/usr/bin/sluice", string(program), 0o755))
	for path, text := range map[string]string{
		"/usr/lib/systemd/system/sluice.service":         systemdFile(t, "sluice.service"),
		"/usr/lib/sysusers.d/sluice.conf":                systemdFile(t, "sluice.sysusers"),
		"/usr/lib/udev/rules.d/60-sluice.rules":          systemdFile(t, "60-sluice.rules"),
		"/etc/sluice/sluice.toml":                        boardConfig + forwarding(broker, "at_least_once", `max_size = "64MiB"`),
		"/etc/udev/rules.d/test.rules":                   boardRules,
		"/etc/systemd/system/sluice.service.d/test.conf": fmt.Sprintf("[Service]\nWatchdogSec=%s\nDeviceAllow=char-misc rw\n", watchdogTimeout),
	} {
		must(t, b.Write(path, text, 0o644))
	}
	must(t, b.Enable("sluice.service"))
	must(t, b.Flash())
	must(t, b.Boot())
	b.run("systemctl start sluice") // which waits for readiness
	return b
}

func (b *board) run(script string) string {
	b.t.Helper()
	return strings.TrimSpace(inGuest(b.t, b.Guest, script))
}

func (b *board) expect(script string, texts ...string) {
	b.t.Helper()
	out := b.run(script)
	for _, text := range texts {
		if !strings.Contains(out, text) {
			b.t.Fatalf("%s does not say %q:\n%s", script, text, out)
		}
	}
}

// awaitText waits until a file of the host holds a text.
func (b *board) awaitText(path, text string) {
	b.t.Helper()
	must(b.t, b.Await(text, func() error {
		if all, _ := os.ReadFile(path); !strings.Contains(string(all), text) {
			return fmt.Errorf("there is only:\n%s", process.LogTail(path))
		}
		return nil
	}))
}

// awaitLine waits for a level on the chip's pin, as QEMU sees it.
func (b *board) awaitLine(line int, level string) {
	b.t.Helper()
	change := regexp.MustCompile(fmt.Sprintf(`setting output %d to (\d)`, line))
	must(b.t, b.Await(fmt.Sprintf("line %d to be %s", line, level), func() error {
		trace, _ := os.ReadFile(b.trace)
		now := "0"
		for _, match := range change.FindAllSubmatch(trace, -1) {
			now = string(match[1])
		}
		if now != level {
			return fmt.Errorf("it is %s", now)
		}
		return nil
	}))
}

func (b *board) mosquitto(program string, args ...string) []string {
	return append([]string{program, "-h", "127.0.0.1", "-p", strings.TrimPrefix(b.MQTT, "127.0.0.1:")}, args...)
}

func (b *board) publish(qos, topic, payload string) {
	b.t.Helper()
	must(b.t, process.Run(b.mosquitto("mosquitto_pub", "-q", qos, "-t", topic, "-m", payload)...))
}

func TestRelease_BoardShowsTheLinkPublishesAnEdgeAndIsRestartedWhenWedged(t *testing.T) {
	t.Parallel()
	must(t, install.Programs("mosquitto_pub", "mosquitto_sub"))
	broker, err := loopback.Addr()
	must(t, err)
	b := bootBoard(t, broker)
	started := time.Now()
	const (
		statusLine = "systemctl show sluice -p StatusText"
		restarts   = "systemctl show sluice -p NRestarts -p ActiveState"
		fired      = "watchdog: timer fired"
	)

	t.Log("with no link it starts, confined, and says what is missing")
	b.expect(statusLine, "offline: cloud", "hardware problems: 1")
	b.awaitText(b.Log, `there is no line \"NOT_FITTED\"`)
	b.awaitText(b.Log, `limit="96 MiB" source=cgroup`)
	b.expect("cat /sys/class/leds/act/trigger", "[none]")
	b.awaitLine(kernelLEDLine, "1")
	b.awaitLine(linkLine, "0")

	t.Log("an edge becomes a message, and a message a level")
	heard := filepath.Join(scratchDir(t), "heard")
	subscriber, err := process.Start(heard, b.mosquitto("mosquitto_sub", "-q", "1", "-t", "factory/button", "-F", "retained=%r %p")...)
	must(t, err)
	defer subscriber.Kill()
	b.awaitText(heard, `retained=1 {"on":false`)
	_, err = b.QMP("system_powerdown", nil)
	must(t, err)
	b.awaitText(heard, `retained=0 {"on":true`)
	b.awaitText(heard, `retained=0 {"on":false`)
	b.publish("1", "commands/horn", "on")
	b.awaitLine(hornLine, "1")

	t.Log("a dead link is no reason for either watchdog")
	b.expect("test -L /dev/gpiochip4; sluice hw", "gpiochip0:3  BUTTON", "led:act")
	b.expect("! sluice hw blink HORN", `in use by "sluice"`)
	b.expect("sluice hw watch SPARE --for 10ms", "off")
	time.Sleep(time.Until(started.Add(watchdogTimeout + 2*time.Second))) // what must not happen cannot be awaited
	b.expect("systemctl reload sluice; "+restarts, "NRestarts=0", "ActiveState=active")
	if console, _ := os.ReadFile(b.Log); strings.Contains(string(console), fired) {
		t.Fatal("the hardware watchdog fired")
	}

	t.Log("the LEDs follow the link")
	var port int
	_, err = fmt.Sscanf(broker, "127.0.0.1:%d", &port)
	must(t, err)
	cloud, err := kfake.NewCluster(kfake.Ports(port))
	must(t, err)
	defer cloud.Close()
	b.awaitLine(linkLine, "1")
	b.awaitLine(kernelLEDLine, "0")
	must(t, b.Until("the status line to follow", statusLine+" | grep -v offline | grep 'NOT_FITTED.*; backlog 0'"))
	cloud.Close()
	b.publish("1", "factory/a", "to be kept")
	b.awaitLine(linkLine, "0")
	b.awaitLine(kernelLEDLine, "1")

	t.Log("on a frozen disk the process lives, but both watchdogs go unfed")
	b.run("fsfreeze --freeze /var/lib/sluice")
	b.publish("0", "factory/a", "never written")
	b.awaitText(b.Log, "the committer is stuck")
	b.awaitText(b.Log, fired)
	b.awaitText(b.Log, "sluice.service: Watchdog timeout")
	b.run("fsfreeze --unfreeze /var/lib/sluice")
	must(t, b.Until("the restart", restarts+" | tr '\\n' ' ' | grep NRestarts=1 | grep ActiveState=active"))
	b.awaitText(b.Log, "wal.(*Store).commitLoop") // the stacks that say where it was stuck
	b.awaitLine(hornLine, "0")
	b.publish("1", "factory/a", "stored again")
	b.publish("1", "commands/horn", "on")
	b.awaitLine(hornLine, "1")

	t.Log("a stop leaves the output safe and the watchdog disarmed")
	b.expect("cat /sys/class/watchdog/watchdog0/state | grep -x active")
	b.expect("systemctl stop sluice; systemctl show sluice -p Result; cat /sys/class/watchdog/watchdog0/state", "Result=success", "inactive")
	b.awaitLine(hornLine, "0")
	b.awaitLine(kernelLEDLine, "0")
}

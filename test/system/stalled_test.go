//go:build system

package system

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestAFullStreamNamesItsStalledDevicesAndCommandsThatWork(t *testing.T) {
	t.Parallel()
	daemon := startDaemon(t, sluice.Options{TOML: shortFullWait + "[streams.telemetry]\nfilters = ['factory/#']\nmax_size = '4MiB'\n" +
		"[uplinks.cloud]\nbrokers = ['" + deadBroker + "']\nforward = [{stream = 'telemetry'}]"})
	if load.NewFleet("factory", 4).Publish(daemon.Addr, load.Options{Each: 256, InFlight: 16, Size: 8 << 10, V5: true}) == nil {
		t.Fatal("the Stream took more than it has room for")
	}
	device, err := process.Start(scratchDir(t)+"/log", "mosquitto_pub", "-L", "mqtt://"+daemon.Addr+"/factory/1", "-V", "311", "-q", "1", "-m", strings.Repeat("x", 64<<10))
	must(t, err)
	t.Cleanup(device.Kill)
	awaitStatus(t, daemon, "the device", func(s sluice.Status) bool { return s.HasProblem("withheld from 1 MQTT 3 client ", "drop_oldest") })

	out, err := daemon.Run("status")
	must(t, err)
	if !strings.Contains(out, "buffer    0s offline") || strings.Contains(out, "nearly filled") {
		t.Errorf("the status is:\n%s", out)
	}
	advised := regexp.MustCompile("see `sluice (.+)` and then run: sluice (.+)").FindStringSubmatch(wantProblem(t, daemon, "sluice losses ack"))
	if advised == nil {
		t.Fatalf("the status is:\n%s", out)
	}
	for _, command := range []string{advised[1], advised[2] + " --yes"} {
		if out, err := exec.CommandContext(t.Context(), daemon.CLI().Path, strings.Fields(command)...).CombinedOutput(); err != nil {
			t.Errorf("sluice %s: %v\n%s", command, err, out)
		}
	}

	device.Kill()
	awaitStatus(t, daemon, "the device to go", func(s sluice.Status) bool { return !s.HasProblem("MQTT 3") })
}

//go:build system

package system

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestRelease_UnitTestsPassOn32BitARM(t *testing.T) {
	must(t, install.Programs("qemu-arm-static"))
	root, err := sluice.Root()
	must(t, err)
	list, err := process.Output(process.Command("go", "-C", root, "list", "./..."))
	must(t, err)
	// What is under test/ runs on the build machine, never on a gateway.
	packages := slices.DeleteFunc(strings.Fields(string(list)), func(p string) bool { return strings.Contains(p, "/sluice/test/") })

	// Emulated tests that share a core run into the timeouts of the code that they test.
	cmd := process.Command("make", "-sC", root, "-f", "cross.mk", "test-armv7", "ARGS=-count=1 -timeout=30m -parallel=2 -p=2 "+strings.Join(packages, " "))
	cmd.Env = append(os.Environ(), "SLUICE_SOAK=")
	out, err := cmd.CombinedOutput()
	if err != nil {
		// The packages that passed would hide the cause.
		t.Fatalf("%v\n%s", err, regexp.MustCompile(`(?m)^(ok|\?) .*\n`).ReplaceAll(out, nil))
	}
	t.Logf("\n%s", out)
}

func TestRelease_ARMBinariesForwardThroughAnOutageAndAKill(t *testing.T) {
	// Each gets an early processor of its kind, so that a later instruction is a crash.
	for _, tc := range []struct{ arch, emulator, cpu string }{
		{"armv6", "qemu-arm-static", "arm1176"},
		{"armv7", "qemu-arm-static", "cortex-a8"},
		{"arm64", "qemu-aarch64-static", "cortex-a53"},
	} {
		t.Run(tc.arch, func(t *testing.T) {
			must(t, install.Programs(tc.emulator))
			binary, err := sluice.CrossBuild(scratchDir(t), tc.arch)
			must(t, err)
			doesTheMainJob(t, tc.arch, tc.emulator, "-cpu", tc.cpu, binary)
		})
	}
}

// doesTheMainJob has a command take messages in an outage, survive a kill, and get each to Kafka exactly once.
func doesTheMainJob(t *testing.T, id string, command ...string) {
	t.Helper()
	broker := startKafka(t)
	broker.Link.Cut()
	daemon := startDaemon(t, sluice.Options{Command: command, ID: id, TOML: forwarding(broker.Link.Addr(), "exactly_once", "shards = 2")})
	fleet := load.NewFleet("factory", 10)
	run := startLoad(t, fleet, daemon, load.Options{InFlight: 16, Size: 1000})
	awaitMore(t, daemon, 10_000, "acks", fleet.Acked)
	daemon.Kill()
	must(t, run.Stop())

	must(t, daemon.Start())
	broker.Link.Restore()
	must(t, fleet.Publish(daemon.Addr, load.Options{Each: 100, InFlight: 16, V5: true}))
	must(t, drained(t, daemon, broker, fleet).ExactlyOnce())
	must(t, daemon.Stop())
}

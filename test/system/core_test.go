//go:build system

package system

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/mariadb"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

var coreForARMv7 = sync.OnceValues(func() (string, error) {
	return sluice.CrossBuild(filepath.Join(buildDir, "small"), "armv7", "core")
})

// emulatedCore returns the command that runs the core build on an early ARMv7 processor.
func emulatedCore(t *testing.T) []string {
	t.Helper()
	must(t, install.Programs("qemu-arm-static"))
	binary, err := coreForARMv7()
	must(t, err)
	return []string{"qemu-arm-static", "-cpu", "cortex-a8", binary}
}

func TestARMv7BinariesAreWithinTheirCaps(t *testing.T) {
	t.Parallel()
	core, err := coreForARMv7()
	must(t, err)
	full, err := sluice.CrossBuild(scratchDir(t), "armv7")
	must(t, err)
	for _, build := range []struct {
		name, path string
		maxMiB     int64
	}{{"core", core, 22}, {"full", full, 36}} {
		file, err := os.Stat(build.path)
		must(t, err)
		t.Logf("the %s build has %.1f MiB", build.name, float64(file.Size())/(1<<20))
		if file.Size() > build.maxMiB<<20 {
			t.Errorf("the %s build is over its cap of %d MiB", build.name, build.maxMiB)
		}
	}
}

func TestCoreBuildDoesTheMainJobOnARMv7(t *testing.T) {
	t.Parallel()
	doesTheMainJob(t, "small", emulatedCore(t)...)
}

func TestCoreBuildRefusesAConfigThatNeedsWhatItLeavesOut(t *testing.T) {
	t.Parallel()
	command, addr := emulatedCore(t), unusedAddr(t)
	refusal := regexp.MustCompile(`(?s)exit status \d.*\bcore\b`)
	_, err := process.Output(process.Command(append(slices.Clone(command), "init", "--config", "-", "--from-mosquitto", os.DevNull)...))
	if !refusal.MatchString(fmt.Sprint(err)) {
		t.Errorf("an import gave %v, want a refusal that names the core build", err)
	}
	for part, config := range map[string]string{
		"kafka":    fmt.Sprintf("[kafka]\nlisten = ['tcp://%s']\n", addr),
		"amqp":     fmt.Sprintf("[amqp]\nlisten = ['tcp://%s']\n", addr),
		"http":     fmt.Sprintf("[http]\nlisten = ['tcp://%s']\n", addr),
		"bridge":   fmt.Sprintf("[bridges.hq]\nurl = 'tcp://%s'\n[[bridges.hq.subscribe]]\nfilter = 'orders/#'\n", addr),
		"downlink": forwarding(addr, "at_least_once", "") + "[[uplinks.cloud.downlink]]\ntopic = 'commands'\n",
		"mysql":    "[streams.parts]\nfilters = ['parts/#']\nengine = 'mysql'\n" + mariadb.TOML(addr, "plant"),
	} {
		t.Run(part, func(t *testing.T) {
			operate(t, newDaemon(t, sluice.Options{TOML: config}), "check") // the full build takes it

			daemon := newDaemon(t, sluice.Options{Command: command, TOML: config})
			if _, err := daemon.Run("check"); !refusal.MatchString(fmt.Sprint(err)) {
				t.Errorf("check gave %v, want a refusal that names the core build", err)
			}
			if err := daemon.Start(); !refusal.MatchString(fmt.Sprint(err)) {
				t.Errorf("run gave %v, want a refusal that names the core build", err)
			}
		})
	}
}

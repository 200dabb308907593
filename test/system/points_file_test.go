//go:build system

package system

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/machine"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestAPointsFileReloadsLiveAndABadOneChangesNothing(t *testing.T) {
	t.Parallel()
	press, err := machine.Start(10, machine.Noisy)
	must(t, err)
	t.Cleanup(press.Close)
	daemon := newDaemon(t, sluice.Options{TOML: fmt.Sprintf(
		"[streams.all]\nfilters = ['modbus/#']\n[modbus.press]\nurl = %q\ninterval = '100ms'\npoints_file = 'press.csv'\n", press.URL())})
	awaitPoints := func(n int) { accessAwaitOutput(t, daemon, fmt.Sprintf(`"points": %d,`, n), "status", "--json") }

	accessWrite(t, daemon, "press.csv", "name,holding\ntemp,0\n")
	must(t, daemon.Start())
	awaitPoints(1)
	accessWrite(t, daemon, "press.csv", "\ufeffName;Holding;Scale\r\ntemp;0;0,1\r\ncount;1;\r\n")
	awaitPoints(2)
	// The copy is made before a reload returns.
	accessRun(t, daemon, "reload")

	accessWrite(t, daemon, "press.csv", "name,holding,scale\ntemp,0,0.1\ncou")
	awaitStatus(t, daemon, "the refusal", func(s sluice.Status) bool { return s.HasProblem("press.csv:3", "half saved") })
	awaitPoints(2)

	must(t, daemon.Stop())
	must(t, os.Remove(filepath.Join(filepath.Dir(daemon.Config), "press.csv")))
	must(t, daemon.Start())
	awaitPoints(2)
}

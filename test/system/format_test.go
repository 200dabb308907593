//go:build system

package system

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestAnUpgradeRewritesNothingAndTheLastReleaseThenRefusesTheFolder(t *testing.T) {
	t.Parallel()
	released, err := releasedBinary()
	must(t, err)
	current, err := hostBinary()
	must(t, err)
	daemon := startDaemon(t, sluice.Options{Command: []string{released}, TOML: "[streams.telemetry]\nfilters = ['factory/#']"})
	fleet := load.NewFleet("factory", 4)
	batch := load.Options{Each: 200, InFlight: 16}
	must(t, fleet.Publish(daemon.Addr, batch))
	must(t, daemon.Stop())
	before := t.TempDir()
	must(t, os.CopyFS(filepath.Join(before, "wal"), os.DirFS(filepath.Join(daemon.DataDir, "wal"))))

	daemon.UseBinary(current)
	must(t, daemon.Start())
	must(t, fleet.Publish(daemon.Addr, batch))
	daemon.Kill() // so that some records are only in the journal, which the release does not know
	must(t, sluice.SegmentsKept(os.DirFS(before), daemon.DataDir))

	daemon.UseBinary(released)
	for _, stateLost := range []bool{false, true} {
		if stateLost {
			must(t, os.Remove(filepath.Join(daemon.DataDir, "state.db")))
		}
		err := daemon.Start()
		log, _ := os.ReadFile(daemon.Log)
		lines := strings.Split(strings.TrimSpace(string(log)), "\n")
		if last := lines[len(lines)-1]; err == nil || !strings.Contains(last, "storage format") || !strings.Contains(last, "run a newer Sluice") {
			t.Fatalf("with the state lost: %t, the release's start gave %v, and its log ends: %s", stateLost, err, last)
		}
	}

	daemon.UseBinary(current)
	must(t, exported(t, daemon, "telemetry", fleet).Counts().ExactlyOnce())
}

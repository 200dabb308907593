//go:build system

package system

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestLossesOnAFailedDiskOutlastARestart(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"read-only while running", "read-only from the start"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			volume := newDisk(t, 64<<20)
			w := startWatched(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: shortFullWait})
			daemon := w.Daemon
			mend := volume.MountWritable
			if fault == "read-only while running" {
				must(t, volume.TurnReadOnly())
				mend = volume.Remount
			} else {
				must(t, daemon.Stop())
				must(t, volume.MountReadOnly())
				must(t, daemon.Start())
			}
			awaitStatus(t, daemon, "the fault", func(s sluice.Status) bool { return !s.Healthy })
			publishWithMosquitto(t, daemon, "-t", "factory/1", "-m", "x", "--repeat", "25")
			awaitStatus(t, daemon, "the losses", func(sluice.Status) bool { return readLosses(t, daemon).count("lost") >= 25 })
			_ = daemon.Stop() // it exits with 1, as it cannot save
			spares := func() []string {
				found, _ := filepath.Glob(filepath.Join(filepath.Dir(daemon.Config), ".sluice-losses-*"))
				return found
			}
			if len(spares()) != 1 {
				t.Fatalf("beside the config: %q", spares())
			}
			if fault == "read-only while running" {
				must(t, os.Remove(spares()[0])) // which leaves the one in the runtime folder
			}

			must(t, mend())
			must(t, daemon.Start())
			must(t, daemon.Stop())
			must(t, daemon.Start())
			if a := readLosses(t, daemon); a.count("lost") != 25 || len(a.Incomplete) != 1 || a.Incomplete[0].Reason != "disk_failed" || len(spares()) > 0 {
				t.Errorf("the account is %+v, and beside the config are %q", a, spares())
			}
			out, err := daemon.Run("status", "--check")
			wantExitCode(t, 1, err)
			if !strings.Contains(out, "lost because the disk could not be written") { // those of a round that failed have a line of their own
				t.Errorf("the status is:\n%s", out)
			}
			_, err = daemon.Run("losses", "ack", "--yes")
			must(t, err)
			awaitStatus(t, daemon, "the ack", func(s sluice.Status) bool { return !s.HasProblem("losses ack") })

			w.startCloud()
			awaitStatus(t, daemon, "the link", func(s sluice.Status) bool { return len(s.Problems) == 0 })
			out, err = daemon.Run("audit", "--strict")
			wantExitCode(t, 1, err)
			if !strings.Contains(out, "25 lost") || !strings.Contains(out, "the counts come from a copy") {
				t.Errorf("the audit is:\n%s", out)
			}
		})
	}
}

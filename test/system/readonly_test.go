//go:build system

package system

import (
	"path/filepath"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/disk"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

const everyKind = shortFullWait + `
[streams.telemetry]
filters = ["factory/#"]
index_keys = true
[queues.jobs]
filters = ["factory/#"]
max_size = "8MiB"
[tables.latest]
filters = ["factory/#"]
max_size = "8MiB"
`

func TestAStartOnADiskThatTakesNothingServesSaysWhyAndRecovers(t *testing.T) {
	t.Parallel()
	fill := func(d *disk.Disk) error { return d.Fill(0) }
	for name, c := range map[string]struct {
		before      func(*sluice.Daemon) error // ends an earlier run, if there was one
		spoil, mend func(*disk.Disk) error
		cause       string
	}{
		"read-only":              {(*sluice.Daemon).Stop, (*disk.Disk).MountReadOnly, (*disk.Disk).MountWritable, "read-only"},
		"read-only after a kill": {func(d *sluice.Daemon) error { d.Kill(); return nil }, (*disk.Disk).MountReadOnly, (*disk.Disk).MountWritable, "read-only"},
		"full before the first":  {nil, fill, (*disk.Disk).Free, "no space left"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			volume, fleet := newDisk(t, 96<<20), load.NewFleet("factory", 4)
			daemon := newDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: everyKind})
			if c.before != nil {
				must(t, daemon.Start())
				awaitStoring(t, daemon, fleet)
				must(t, c.before(daemon))
			}
			must(t, c.spoil(volume))
			must(t, daemon.Start())
			wantProblem(t, daemon, "messages cannot be stored", c.cause)
			checkLiveTraffic(t, daemon)
			acked := fleet.Acked()
			if fleet.Publish(daemon.Addr, load.Options{Each: 1, V5: true}) == nil || fleet.Acked() != acked {
				t.Error("a message was acknowledged that cannot have been stored")
			}

			must(t, c.mend(volume))
			awaitStoring(t, daemon, fleet)
			awaitStatus(t, daemon, "the disk's problems to end", func(s sluice.Status) bool { return s.Healthy && !s.HasProblem(c.cause) })
			cutPower(t, volume, daemon)
			must(t, exported(t, daemon, "telemetry", fleet).Counts().ExactlyOnce())
		})
	}
}

func TestAnIdleGatewaySaysThatItsDiskHasTurnedReadOnly(t *testing.T) {
	t.Parallel()
	volume := newDisk(t, 96<<20)
	daemon := startDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: everyKind})
	must(t, volume.TurnReadOnly())
	awaitStatus(t, daemon, "the problem", func(s sluice.Status) bool {
		return !s.Healthy && s.HasProblem("messages cannot be stored", "is on a read-only file system")
	})
	checkLiveTraffic(t, daemon)
}

//go:build system

package system

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestTheDefaultStreamRollsOnASmallDiskWithNoProblem(t *testing.T) {
	t.Parallel()
	volume, fleet := newDisk(t, 96<<20), load.NewFleet("factory", 4)
	daemon := startDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: "[streams.telemetry]\nfilters = ['#']\n" + shortFullWait})
	publishMiB(t, daemon, fleet, 4, 128)
	status := statusOf(t, daemon)
	rolling := status.Stream("telemetry")
	if len(status.Problems) > 0 || rolling.RollsAtBytes < 55<<20 || rolling.Bytes < rolling.RollsAtBytes*7/8 {
		t.Errorf("%+v, with the problems %q", rolling, status.Problems)
	}
	if text, err := daemon.Run("status"); err != nil || !strings.Contains(text, "which fits the disk") {
		t.Errorf("%v: %s", err, text)
	}

	fillBesideReserve(t, volume, daemon)
	must(t, daemon.Stop())
	must(t, daemon.Start())
	publishUntilRefused(t, daemon, fleet)
	if now := statusOf(t, daemon).Stream("telemetry"); now.RollsAtBytes != rolling.RollsAtBytes || now.Bytes < rolling.RollsAtBytes*7/8 {
		t.Errorf("another program's file changed %+v to %+v", rolling, now)
	}
	wantProblem(t, daemon, "the disk", "is full")
}

func TestABacklogPassesOneGiBAndNoEditDropsIt(t *testing.T) {
	t.Parallel()
	const dropping = "when_full = 'drop_oldest'\n"
	volume, fleet := newDisk(t, 3<<30), load.NewFleet("factory", 4)
	daemon := startDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: forwarding(deadBroker, "at_least_once", dropping)})
	publish := func(mib int) {
		t.Helper()
		must(t, fleet.Publish(daemon.Addr, load.Options{Each: mib, InFlight: 4, Size: 256 << 10, V5: true}))
		wantRecords(t, daemon, "telemetry", fleet.Acked())
	}
	publish(1060)
	for _, apply := range []func(*testing.T, *sluice.Daemon, string) string{tryEdit, tryRestart} {
		if refusal := apply(t, daemon, forwarding(deadBroker, "at_least_once", dropping+"max_size = '1GiB'")); !strings.Contains(refusal, "max_size: this would delete") {
			t.Fatalf("a cap below the backlog: %q", refusal)
		}
		publish(8)
	}
	edit(t, daemon, forwarding(deadBroker, "at_least_once", dropping+"max_size = '2GiB'"))
	publish(8)
	edit(t, daemon, forwarding(deadBroker, "at_least_once", dropping))
	publish(8)
}

func TestAnUpgradeKeepsABacklogThatIsOverItsShare(t *testing.T) {
	t.Parallel()
	volume, fleet := newDisk(t, 96<<20), load.NewFleet("factory", 4)
	released, err := releasedBinary()
	must(t, err)
	daemon := startDaemon(t, sluice.Options{
		Command: []string{released}, DataDir: filepath.Join(volume.Dir, "data"), NeedsFlash: true,
		TOML: "[queues.idle]\nfilters = ['none']\n" + forwarding(deadBroker, "at_least_once", "when_full = 'drop_oldest'"),
	})
	publishMiB(t, daemon, fleet, 4, 64)
	must(t, daemon.Stop())
	binary, err := hostBinary()
	must(t, err)
	daemon.UseBinary(binary)
	must(t, daemon.Start())
	wantRecords(t, daemon, "telemetry", fleet.Acked())
	// It is full, so it drops as much as comes, and no more.
	publishMiB(t, daemon, fleet, 4, 8)
	if bytes := statusOf(t, daemon).Stream("telemetry").Bytes; bytes < 60<<20 {
		t.Errorf("%d bytes are left of 64 MiB", bytes)
	}
}

func TestManyQuietStreamsTakeLittleDisk(t *testing.T) {
	t.Parallel()
	var config strings.Builder
	for i := range 50 {
		fmt.Fprintf(&config, "[streams.s%d]\nfilters = ['factory/#']\nshards = 4\n", i)
	}
	daemon, fleet := startDaemon(t, sluice.Options{TOML: config.String()}), load.NewFleet("factory", 16)
	must(t, fleet.Publish(daemon.Addr, load.Options{Each: 2, InFlight: 2, Size: 1000}))
	if bytes, data := allocated(filepath.Join(daemon.DataDir, "wal")), int64(50*fleet.Acked()*1000); bytes > 8*data {
		t.Errorf("%d bytes of messages take %d of disk", data, bytes)
	}
}

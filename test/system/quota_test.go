//go:build system

package system

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

const (
	quota    = 8 << 20
	quotaKey = "max_size = '8MiB'\n"
)

func TestTenTimesTheQuotaPassesThroughAHealthyLink(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	// The publishers outrun the uplink, and must be held back, not refused, on a busy machine too.
	daemon := startDaemon(t, sluice.Options{TOML: "[storage]\nfull_wait = '30s'\n" + forwarding(broker.Link.Addr(), "at_least_once", quotaKey)})
	fleet := load.NewFleet("factory", 8)
	const size = 2048
	run := startLoad(t, fleet, daemon, load.Options{InFlight: 16, Size: size, V5: true})
	var most int64
	for fleet.Acked() < 10*quota/size {
		awaitMore(t, daemon, 1, "acks", fleet.Acked)
		most = max(most, allocated(streamDir(daemon, "telemetry")))
	}
	must(t, run.Finish())

	if most < quota/4 || most > quota {
		t.Errorf("the Stream took up to %d bytes of disk, with a quota of %d", most, quota)
	}
	if fleet.Refused() > 0 {
		t.Errorf("%d messages were refused", fleet.Refused())
	}
	must(t, drained(t, daemon, broker, fleet).AtLeastOnce())
	audit(t, daemon)
}

func TestQuotaReachedOfflineRefusesThenDrains(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	broker.Link.Cut()
	daemon := startDaemon(t, sluice.Options{TOML: shortFullWait + forwarding(broker.Link.Addr(), "exactly_once", quotaKey)})
	fleet := load.NewFleet("factory", 4)
	publishUntilRefused(t, daemon, fleet)
	status, err := daemon.Status()
	must(t, err)
	if status.Messages.Refused != fleet.Refused() {
		t.Errorf("the daemon counted %d refusals, its publishers %d", status.Messages.Refused, fleet.Refused())
	}

	broker.Link.Restore()
	awaitStoring(t, daemon, fleet)
	must(t, drained(t, daemon, broker, fleet).ExactlyOnce())
}

func TestQuotaReachedOfflineDropsOldestAsADeclaredGap(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	broker.Link.Cut()
	daemon := startDaemon(t, sluice.Options{TOML: forwarding(broker.Link.Addr(), "exactly_once", quotaKey+"when_full = 'drop_oldest'")})
	fleet := load.NewFleet("factory", 4)
	must(t, fleet.Publish(daemon.Addr, load.Options{Each: 5000, InFlight: 16, Size: 1000}))
	status, err := daemon.Status()
	must(t, err)
	kept := int(status.Stream("telemetry").Records)
	// The gap must outlive the process that made it.
	daemon.Kill()
	must(t, daemon.Start())

	broker.Link.Restore()
	want := load.Counts{Acked: fleet.Acked(), Delivered: kept, Lost: fleet.Acked() - kept}
	if got := drained(t, daemon, broker, fleet); got != want || got.Lost == 0 {
		t.Errorf("got %+v, want %+v with some dropped", got, want)
	}
	wantGap(t, daemon, want.Lost)
}

// It is not parallel, since the peak depends on the collector getting its share of the cores.
func TestBacklogOfTenTimesTheMemoryLimitStaysOnDisk(t *testing.T) {
	const limit, size = 32 << 20, 16 << 10
	broker := startKafka(t)
	broker.Link.Cut()
	daemon := startDaemon(t, sluice.Options{
		Command: []string{binaryInLargeFolios(t)},
		TOML:    "[limits]\nmax_memory = '32MiB'\n" + forwarding(broker.Link.Addr(), "exactly_once", ""),
	})
	withinLimit := func(when string) {
		t.Helper()
		peak, err := daemon.PeakRSS()
		must(t, err)
		t.Logf("peak RSS %s: %.1f MiB", when, float64(peak)/(1<<20))
		if peak > limit {
			t.Errorf("%s, RSS passed max_memory", when)
		}
	}
	fleet := load.NewFleet("factory", 4)
	must(t, fleet.Publish(daemon.Addr, load.Options{Each: 10 * limit / size / 4, InFlight: 16, Size: size}))
	withinLimit("while filling")

	daemon.Kill()
	must(t, daemon.Start())
	broker.Link.Restore()
	must(t, drained(t, daemon, broker, fleet).ExactlyOnce())
	withinLimit("through a restart and the drain")
}

// binaryInLargeFolios copies the daemon in one write. That leaves it in the page cache's
// largest folios, with which the most of it can count as resident.
func binaryInLargeFolios(t *testing.T) string {
	t.Helper()
	binary, err := hostBinary()
	must(t, err)
	copied := filepath.Join(scratchDir(t), "sluice")
	// Another process writes it, since a fork here would inherit the open file and make it too busy to run.
	must(t, process.Run("dd", "if="+binary, "of="+copied, "bs=64M"))
	must(t, os.Chmod(copied, 0o700))
	return copied
}

// allocated sums the blocks of the files under dir, passing over any that vanish meanwhile.
func allocated(dir string) int64 {
	var total int64
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			total += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return total
}

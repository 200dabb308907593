//go:build system

package system

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// If the rig's cut kept unsynced data, as kill -9 does, the tests below would prove nothing.
func TestPowerCutKeepsOnlyWhatWasSynced(t *testing.T) {
	t.Parallel()
	volume := newDisk(t, 32<<20)
	path := filepath.Join(volume.Dir, "file")
	file, err := os.Create(path)
	must(t, err)
	_, err = file.WriteString("synced")
	must(t, err)
	must(t, file.Sync())
	_, err = file.WriteAt([]byte("CACHED"), 0)
	must(t, err)

	must(t, volume.CutPower())
	file.Close()
	must(t, volume.Remount())
	if got, err := os.ReadFile(path); string(got) != "synced" {
		t.Errorf("after the cut the file holds %q (%v), want what was synced", got, err)
	}
}

func TestPowerCutsLoseNoAcknowledgedMessage(t *testing.T) {
	t.Parallel()
	for _, engine := range []string{"wal", "file", "bolt"} {
		t.Run(engine, func(t *testing.T) {
			random := seeded(t)
			volume := newDisk(t, 2<<30)
			// Every message goes to both Streams, and must end up in both or in neither.
			daemon := newDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: fmt.Sprintf(`
[streams.left]
filters = ["factory/#"]
engine = %[1]q
shards = 3

[streams.right]
filters = ["factory/+"]
engine = %[1]q
shards = 2
`, engine)})
			fleet := load.NewFleet("factory", 12)

			cuts := scaled(map[string]int{"wal": 25, "file": 25, "bolt": 5}[engine], 200)
			for cut := range cuts {
				if cut%5 == 0 {
					// One more cut, while it makes or repairs its files.
					must(t, daemon.Launch())
					time.Sleep(time.Duration(random.Int64N(int64(60 * time.Millisecond))))
					cutPower(t, volume, daemon)
				}
				must(t, daemon.Start())
				run := startLoad(t, fleet, daemon, load.Options{InFlight: 1 + random.IntN(16), Size: 100 + random.IntN(1400)})
				awaitMore(t, daemon, 1+random.IntN(2000), "acks", fleet.Acked)
				cutPower(t, volume, daemon)
				must(t, run.Stop())
			}

			// First as on a card pulled from the dead gateway, then as the daemon recovers it.
			must(t, exported(t, daemon, "left", fleet).Counts().ExactlyOnce())
			must(t, daemon.Start())
			must(t, daemon.Stop())
			left, right := exported(t, daemon, "left", fleet), exported(t, daemon, "right", fleet)
			t.Logf("after %d cuts under load: %+v", cuts, left.Counts())
			must(t, left.Counts().ExactlyOnce())
			must(t, right.Counts().ExactlyOnce())
			if n := left.Differences(right); n > 0 {
				t.Errorf("%d messages are in one Stream and not in the other", n)
			}
			_, err := daemon.Verify()
			must(t, err)
		})
	}
}

func TestExactlyOnceThroughPowerCutsLinkCutsAndBrokerRestarts(t *testing.T) {
	t.Parallel()
	random := seeded(t)
	volume, broker := newDisk(t, 2<<30), startKafka(t)
	daemon := startDaemon(t, sluice.Options{
		DataDir: filepath.Join(volume.Dir, "data"),
		TOML:    forwarding(broker.Link.Addr(), "exactly_once", "shards = 3"),
	})
	fleet := load.NewFleet("factory", 8)
	steady := load.Options{InFlight: 4, Pause: 10 * time.Millisecond}
	run := startLoad(t, fleet, daemon, steady)

	reboot := func() {
		cutPower(t, volume, daemon)
		must(t, run.Stop())
		must(t, daemon.Start())
		run = startLoad(t, fleet, daemon, steady)
	}
	offline := func(meanwhile func()) func() {
		return func() {
			broker.Link.Cut()
			meanwhile()
			awaitMore(t, daemon, 1+random.IntN(1000), "acks", fleet.Acked)
			broker.Link.Restore()
		}
	}
	restartKafka := func(end func() error) func() {
		return func() {
			must(t, end())
			must(t, broker.Start())
		}
	}
	cutLink := offline(func() {})
	faults := []func(){
		reboot, reboot, reboot, reboot, reboot, reboot,
		cutLink, cutLink, cutLink, offline(reboot), offline(reboot),
		restartKafka(broker.Stop), restartKafka(broker.Kill),
	}
	for range scaled(1, 15) {
		for _, i := range random.Perm(len(faults)) {
			// Each fault strikes while records are on their way.
			awaitMore(t, daemon, 50_000+random.Int64N(300_000), "bytes over the link", broker.Link.Sent)
			faults[i]()
		}
	}
	must(t, run.Finish())

	counts := drained(t, daemon, broker, fleet)
	must(t, counts.ExactlyOnce())
	totals, err := daemon.AuditTotals()
	must(t, err)
	if want := (sluice.Accounts{Arrived: counts.Delivered}); totals != want {
		t.Errorf("the audit counts %+v, want %+v", totals, want)
	}

	// The topic is first made anew with nothing left out, so that only the removal can fail the audit.
	must(t, broker.Remove("telemetry", func(*kgo.Record) bool { return false }))
	audit(t, daemon)
	var victim string
	must(t, broker.Remove("telemetry", func(record *kgo.Record) bool {
		// From the middle of the run, where it cannot pass for a record that has aged out.
		if _, seq, _ := load.Identify(record.Value); victim != "" || seq < 500 {
			return false
		}
		victim = string(record.Value)
		return true
	}))
	report, err := daemon.Audit()
	t.Logf("without %.40s:\n%s", victim, report)
	wantExitCode(t, 1, err)
	if totals, _ = daemon.AuditTotals(); totals.Unexplained != 1 {
		t.Errorf("the audit counts %+v, want one record unexplained", totals)
	}
}

//go:build system

package system

import (
	"bytes"
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func streamDir(daemon *sluice.Daemon, stream string) string {
	return filepath.Join(daemon.DataDir, "wal", "default", "streams", stream)
}

func TestZeroedStateFileCostsAtMostRedelivery(t *testing.T) {
	t.Parallel()
	eachDelivery(t, func(t *testing.T, delivery string) {
		broker := startKafka(t)
		daemon := startDaemon(t, sluice.Options{TOML: forwarding(broker.Link.Addr(), delivery, "shards = 2")})
		fleet := load.NewFleet("factory", 8)
		batch := load.Options{Each: 500, InFlight: 16}
		must(t, fleet.Publish(daemon.Addr, batch))
		must(t, daemon.AwaitDrained())
		broker.Link.Cut()
		must(t, fleet.Publish(daemon.Addr, batch))
		must(t, daemon.Stop())

		state := filepath.Join(daemon.DataDir, "state.db")
		info, err := os.Stat(state)
		must(t, err)
		must(t, os.WriteFile(state, make([]byte, info.Size()), 0o600))

		must(t, daemon.Start())
		must(t, fleet.Publish(daemon.Addr, batch))
		broker.Link.Restore()
		must(t, keepsPromise(delivery, drained(t, daemon, broker, fleet)))
		audit(t, daemon)
		log, err := os.ReadFile(daemon.Log)
		must(t, err)
		if !bytes.Contains(log, []byte("state.db")) {
			t.Error("the log does not mention the damaged file")
		}
	})
}

func TestZeroedTailKeepsWhatIsIntactAndDeclaresTheRest(t *testing.T) {
	t.Parallel()
	for _, engine := range []string{"wal", "file"} {
		t.Run(engine, func(t *testing.T) {
			broker := startKafka(t)
			broker.Link.Cut()
			daemon := startDaemon(t, sluice.Options{TOML: forwarding(broker.Link.Addr(), "exactly_once", "engine = '"+engine+"'")})
			fleet := load.NewRandomFleet("factory", 1)
			must(t, fleet.Publish(daemon.Addr, load.Options{Each: 200, InFlight: 16, Size: plainSize}))
			must(t, daemon.Stop())

			const intact = 180
			damage(t, filepath.Join(daemon.DataDir, engine), fleet.Payload(0, intact, plainSize), func(rest []byte) { clear(rest) })
			must(t, daemon.Start())
			must(t, fleet.Publish(daemon.Addr, load.Options{Each: 50}))
			broker.Link.Restore()
			want := load.Counts{Acked: 250, Delivered: intact + 50, Lost: 200 - intact}
			if got := drained(t, daemon, broker, fleet); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
			wantGap(t, daemon, want.Lost)
		})
	}
}

// plainSize is one at which a random payload's record is stored uncompressed.
const plainSize = 1000

// damage finds a payload in a folder, and lets spoil change the bytes from there on.
func damage(t *testing.T, dir string, payload []byte, spoil func(rest []byte)) {
	t.Helper()
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		at := bytes.Index(content, payload)
		if at < 0 {
			return err
		}
		spoil(content[at:])
		return cmp.Or(os.WriteFile(path, content, 0o600), fs.SkipAll)
	}))
}

// wantGap checks that the audit passes, with that many records in declared gaps.
func wantGap(t *testing.T, daemon *sluice.Daemon, records int) {
	t.Helper()
	totals, err := daemon.AuditTotals()
	must(t, err)
	if totals.InGaps != records || totals.Pending != 0 {
		t.Errorf("want %d records in gaps and none pending; the audit says:\n%s", records, audit(t, daemon))
	}
}

func TestBadBytesBeyondRepairCostOnlyTheirPlainRecords(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	broker.Link.Cut()
	daemon := startDaemon(t, sluice.Options{TOML: forwarding(broker.Link.Addr(), "exactly_once", "")})
	fleet := load.NewRandomFleet("factory", 1)
	must(t, fleet.Publish(daemon.Addr, load.Options{Each: 10_000, InFlight: 64, Size: plainSize}))
	must(t, daemon.Stop())
	_, err := daemon.Verify()
	must(t, err)

	segments, err := filepath.Glob(filepath.Join(streamDir(daemon, "telemetry"), "0", "*.seg"))
	must(t, err)
	if len(segments) < 2 {
		t.Fatalf("want an old segment and a current one; got %q", segments)
	}
	for _, seq := range []int{1000, 1010} {
		damage(t, streamDir(daemon, "telemetry"), fleet.Payload(0, seq, plainSize), func(rest []byte) { rest[100] ^= 0x10 })
	}
	_, err = daemon.Verify()
	wantExitCode(t, 1, err)

	must(t, daemon.Start())
	broker.Link.Restore()
	want := load.Counts{Acked: fleet.Acked(), Delivered: fleet.Acked() - 2, Lost: 2}
	if got := drained(t, daemon, broker, fleet); got != want {
		t.Errorf("want only the damaged records lost; got %+v", got)
	}
	wantGap(t, daemon, 2)
}

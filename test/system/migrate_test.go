//go:build system

package system

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestMigrationsThroughPowerCuts(t *testing.T) {
	t.Parallel()
	for _, engine := range []string{"file", "bolt", "mysql"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			random, volume, db := seeded(t), newDisk(t, 512<<20), newDatabase(t)
			daemon := startDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: db.toml() + `max_buffer = "256KiB"
[streams.moved]
filters = ["factory/#"]
shards = 2
[streams.still]
filters = ["factory/#"]
`})
			fleet := load.NewFleet("factory", 8)
			must(t, fleet.Publish(daemon.Addr, load.Options{Each: 400, InFlight: 50, Size: 500}))
			must(t, daemon.Stop())
			_, before := storedOffline(t, daemon, "moved", fleet)
			must(t, daemon.Start())

			steady, interrupted := load.Options{InFlight: 2, Pause: 10 * time.Millisecond}, 0
			for _, to := range slices.Repeat([]string{engine, "wal"}, scaled(1, 20)) {
				run := startLoad(t, fleet, daemon, steady)
				command(t, daemon, "stream", "migrate", "moved", "--to", to, "--policy", "copy", "--no-wait")
				for cut := range 3 {
					time.Sleep(time.Duration(random.IntN(20+80*cut)) * time.Millisecond)
					cutPower(t, volume, daemon)
					must(t, run.Stop())
					if markers, _ := os.ReadDir(filepath.Join(daemon.DataDir, "moves")); len(markers) > 0 {
						interrupted++
					}
					must(t, daemon.Start())
					run = startLoad(t, fleet, daemon, steady)
				}
				awaitStatus(t, daemon, "the migration to end", func(s sluice.Status) bool {
					return !slices.ContainsFunc(s.Migrations, func(m sluice.MigrationStatus) bool { return !m.Done })
				})
				awaitMore(t, daemon, 20, "acks", fleet.Acked)
				must(t, run.Finish())
				if shards, _ := filepath.Glob(filepath.Join(daemon.DataDir, "*/default/streams/moved/?")); len(shards) != 2 ||
					!strings.HasPrefix(shards[0], filepath.Join(daemon.DataDir, to)) || filepath.Dir(shards[0]) != filepath.Dir(shards[1]) {
					t.Fatalf("after a migration to %s, the Shards are %v", to, shards)
				}
			}
			t.Logf("%d cuts fell within the move of a Shard", interrupted)
			if engine == "mysql" {
				db.await(t, 0, "SELECT COUNT(*) FROM sluice_messages")
			}
			must(t, daemon.Stop())

			moved, after := storedOffline(t, daemon, "moved", fleet)
			must(t, moved.Counts().ExactlyOnce())
			if n := moved.Differences(exported(t, daemon, "still", fleet)); n > 0 {
				t.Errorf("%d messages are in one Stream and not in the other", n)
			}
			slices.Sort(after)
			for _, id := range before {
				if _, found := slices.BinarySearch(after, id); !found {
					t.Fatalf("no record has the id %s any more", id)
				}
			}
			command(t, daemon, "verify")
		})
	}
}

// An uplink that has sent part of a Stream sends the rest, once, from whichever engine has it.
func TestMigrationsKeepAnUplinksPlace(t *testing.T) {
	t.Parallel()
	db, broker := newDatabase(t), startKafka(t)
	config := func(engine string) string {
		return db.toml() + "max_buffer = '256KiB'\n" + forwarding(broker.Link.Addr(), "exactly_once", fmt.Sprintf("max_size = '32MiB'\nengine = %q", engine))
	}
	daemon := startDaemon(t, sluice.Options{TOML: config("wal")})
	fleet := load.NewFleet("factory", 4)
	burst := load.Options{Each: 100, InFlight: 20, Size: 500}
	must(t, fleet.Publish(daemon.Addr, burst))
	must(t, daemon.AwaitDrained())
	broker.Link.Cut()
	for _, to := range []string{"file", "wal", "bolt", "wal", "memory", "wal", "mysql"} {
		must(t, fleet.Publish(daemon.Addr, burst))
		run := startLoad(t, fleet, daemon, load.Options{InFlight: 2, Pause: 5 * time.Millisecond})
		command(t, daemon, "stream", "migrate", "telemetry", "--to", to, "--policy", "copy", "--yes")
		must(t, run.Finish())
	}
	must(t, daemon.Stop())
	must(t, daemon.Configure(config("mysql")))
	must(t, daemon.Start())
	broker.Link.Restore()
	must(t, drained(t, daemon, broker, fleet).ExactlyOnce())
	audit(t, daemon)

	// What a switch gives up is a declared gap, and it needs nothing of the database.
	broker.Link.Cut()
	must(t, fleet.Publish(daemon.Addr, burst))
	db.exec(t, "DROP TABLE sluice_messages, sluice_shards")
	command(t, daemon, "stream", "migrate", "telemetry", "--to", "wal", "--policy", "switch", "--yes")
	must(t, daemon.Stop())
	must(t, daemon.Start())
	broker.Link.Restore()
	must(t, fleet.Publish(daemon.Addr, burst))
	must(t, daemon.AwaitDrained())
	if totals, err := daemon.AuditTotals(); err != nil || totals.InGaps != 400 {
		t.Errorf("after a switch with 400 records unsent, the audit has %+v (%v)", totals, err)
	}
}

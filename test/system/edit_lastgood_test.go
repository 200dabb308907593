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

// awaitLastGood waits until the first uplink is up, and the running config is the last good one.
func awaitLastGood(t *testing.T, daemon *sluice.Daemon) {
	t.Helper()
	awaitStatus(t, daemon, "the links to prove the config", func(s sluice.Status) bool {
		return s.Uplinks[0].State == "up" && len(s.Config.AwaitedLinks) == 0
	})
}

func TestAConfigBecomesTheLastGoodOneOnlyOnceItsLinksWorkAgain(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	sized := func(addr, size string) string { return forwarding(addr, "at_least_once", "max_size = '"+size+"'") }
	daemon := startDaemon(t, sluice.Options{TOML: sized(broker.Link.Addr(), "100MiB")})
	awaitLastGood(t, daemon)
	wantLastGood := func(mib int64) {
		t.Helper()
		if tryRestart(t, daemon, "[[[ half saved") == "" {
			t.Fatal("a broken file was taken")
		}
		if got := statusOf(t, daemon).Stream("telemetry").MaxBytes >> 20; got != mib {
			t.Fatalf("the copy that runs has %d MiB, want %d", got, mib)
		}
	}

	// A mistyped port, at a reload, at a start, and under a new name.
	edit(t, daemon, sized(deadBroker, "101MiB"))
	wantLastGood(100)
	tryRestart(t, daemon, sized(deadBroker, "102MiB"))
	wantLastGood(100)
	edit(t, daemon, strings.ReplaceAll(sized(deadBroker, "103MiB"), "uplinks.cloud", "uplinks.hq"))
	wantLastGood(100)

	// A sound edit during an outage waits for the link. A file that is refused meanwhile is not what is kept.
	broker.Link.Cut()
	edit(t, daemon, sized(broker.Link.Addr(), "104MiB"))
	tryEdit(t, daemon, sized(broker.Link.Addr(), "105MiB")+"[amqp]\nlisten = ['tcp://"+broker.Addr+"']")
	broker.Link.Restore()
	awaitLastGood(t, daemon)
	wantLastGood(104)

	// A link that has never worked holds nothing up.
	edit(t, daemon, sized(broker.Link.Addr(), "106MiB")+"[uplinks.spare]\nbrokers = ['"+deadBroker+"']\nforward = [{stream = 'telemetry'}]")
	awaitLastGood(t, daemon)
	wantLastGood(106)
}

func TestALastGoodConfigThatWouldDeleteTheBacklogGivesWayToTheOneThatRanLast(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	sized := func(size string) string {
		return forwarding(broker.Link.Addr(), "at_least_once", "when_full = 'drop_oldest'\nmax_size = '"+size+"'")
	}
	daemon := startDaemon(t, sluice.Options{TOML: sized("4MiB")})
	awaitLastGood(t, daemon)
	broker.Link.Cut()
	edit(t, daemon, sized("1GiB"))
	fleet := load.NewFleet("factory", 2)
	publishMiB(t, daemon, fleet, 2, 10)
	tryRestart(t, daemon, "[[[ half saved")
	publishMiB(t, daemon, fleet, 2, 1)
	broker.Link.Restore()
	must(t, drained(t, daemon, broker, fleet).AtLeastOnce())
}

func TestALastGoodCopyThatCannotBeKeptIsAProblem(t *testing.T) {
	t.Parallel()
	daemon := newDaemon(t, sluice.Options{TOML: unforwarded("")})
	obstacle := filepath.Join(daemon.DataDir, "last-good")
	must(t, os.Mkdir(daemon.DataDir, 0o700))
	must(t, os.WriteFile(obstacle, nil, 0o600))
	must(t, daemon.Start())
	wantProblem(t, daemon, "no last good copy")
	must(t, os.Remove(obstacle))
	awaitStatus(t, daemon, "the copy to be made", func(s sluice.Status) bool { return len(s.Problems) == 0 })
	if tryRestart(t, daemon, "[[[ half saved") == "" {
		t.Error("a broken file was taken")
	}
}

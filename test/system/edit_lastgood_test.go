//go:build system

package system

import (
	"fmt"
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

// runOnTheCopy breaks the file and restarts.
func runOnTheCopy(t *testing.T, daemon *sluice.Daemon) {
	t.Helper()
	if tryRestart(t, daemon, "[[[ half saved") == "" {
		t.Fatal("a broken file was taken")
	}
}

func TestAConfigBecomesTheLastGoodOneOnlyOnceItsLinksWorkAgain(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	to := func(addr, topic string) string {
		return forwarding(addr, "at_least_once", "") + "topic = '" + topic + "'\n"
	}
	daemon := startDaemon(t, sluice.Options{TOML: to(broker.Link.Addr(), "first")})
	awaitLastGood(t, daemon)
	wantLastGood := func(topic string) {
		t.Helper()
		runOnTheCopy(t, daemon)
		if got := statusOf(t, daemon).Uplinks[0].Forwards[0].Topic; got != topic {
			t.Fatalf("the copy that runs sends to %s, want %s", got, topic)
		}
		awaitLastGood(t, daemon)
	}

	// A mistyped port, at a reload, at a start, and under a new name.
	edit(t, daemon, to(deadBroker, "reloaded"))
	wantLastGood("first")
	tryRestart(t, daemon, to(deadBroker, "restarted"))
	wantLastGood("first")
	edit(t, daemon, strings.ReplaceAll(to(deadBroker, "renamed"), "uplinks.cloud", "uplinks.hq"))
	wantLastGood("first")

	// A sound edit during an outage waits for the link. A file that is refused meanwhile is not what is kept.
	broker.Link.Cut()
	edit(t, daemon, to(broker.Link.Addr(), "second"))
	tryEdit(t, daemon, to(broker.Link.Addr(), "refused")+"[amqp]\nlisten = ['tcp://"+broker.Addr+"']")
	broker.Link.Restore()
	awaitLastGood(t, daemon)
	wantLastGood("second")

	// A link that has never worked holds nothing up. This one names a file, which is copied too.
	spare := fmt.Sprintf("[uplinks.spare]\nbrokers = [%q]\nforward = [{stream = 'telemetry'}]\ntls.ca_file = %q", deadBroker, broker.Certs.CA)
	edit(t, daemon, to(broker.Link.Addr(), "third")+spare)
	awaitLastGood(t, daemon)
	wantLastGood("third")
}

func TestFallingBackUndoesNoEditThatWasAcceptedDuringAnOutage(t *testing.T) {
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
	edit(t, daemon, sized("1GiB")+"[auth]\nallow_anonymous = false\n[streams.added]\nfilters = ['factory/#']")

	runOnTheCopy(t, daemon)
	if load.NewFleet("stranger", 1).Publish(daemon.Addr, load.Options{Each: 1}) == nil {
		t.Error("anonymous clients are let in again")
	}
	_, err := daemon.Run("pub", "factory/x", "makes room, if the Stream is small again")
	must(t, err)
	wantRecords(t, daemon, "added", 1)
	wantRecords(t, daemon, "telemetry", fleet.Acked()+1)
}

func TestTheLastGoodCopyAloneHasTheEditsOfAnOutage(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	sized := func(addr, size string) string {
		return forwarding(addr, "at_least_once", "when_full = 'drop_oldest'\nmax_size = '"+size+"'")
	}
	daemon := startDaemon(t, sluice.Options{TOML: sized(broker.Link.Addr(), "4MiB")})
	awaitLastGood(t, daemon)
	broker.Link.Cut()
	edit(t, daemon, sized(deadBroker, "1GiB"))
	fleet := load.NewFleet("factory", 2)
	publishMiB(t, daemon, fleet, 2, 10)
	edit(t, daemon, sized(deadBroker, "1GiB")+"[auth]\nallow_anonymous = false\n[streams.added]\nfilters = ['factory/#']")
	must(t, daemon.Stop())
	must(t, os.RemoveAll(filepath.Join(daemon.DataDir, "last-run")))
	must(t, daemon.Configure("[[[ half saved"))

	for i := range 2 {
		must(t, daemon.Start())
		if load.NewFleet("stranger", 1).Publish(daemon.Addr, load.Options{Each: 1}) == nil {
			t.Error("anonymous clients are let in again")
		}
		accessRun(t, daemon, "pub", "factory/x", "makes room, if the Stream is small again")
		wantRecords(t, daemon, "added", i+1)
		wantRecords(t, daemon, "telemetry", fleet.Acked()+i+1)
		must(t, daemon.Stop())
	}
	broker.Link.Restore()
	must(t, daemon.Start())
	awaitLastGood(t, daemon)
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
	runOnTheCopy(t, daemon)
}

func TestAnAccountDeletedWhileTheConfigIsRefusedStaysDeletedOnTheCopy(t *testing.T) {
	t.Parallel()
	daemon := newDaemon(t, sluice.Options{TOML: ownerPasswords})
	passwords := filepath.Join(filepath.Dir(daemon.Config), "passwd")
	useOnly := func(account string) {
		accessWrite(t, daemon, "passwd", "")
		accessAccounts(t, daemon, account)
	}
	wantOnlyAfterTheFileIsLost := func(admitted, deleted string) {
		t.Helper()
		must(t, daemon.Stop())
		must(t, os.Remove(passwords))
		must(t, daemon.Start())
		accessLogin{account: admitted}.connect(t, daemon)
		accessLogin{account: deleted}.wantRefused(t, daemon)
	}
	useOnly("first")
	must(t, daemon.Start())

	tryEdit(t, daemon, "[[[ half saved")
	useOnly("second")
	if tryEdit(t, daemon, "[[[ half saved") == "" {
		t.Fatal("a broken file was taken")
	}
	wantOnlyAfterTheFileIsLost("second", "first")

	must(t, daemon.Stop())
	useOnly("third")
	must(t, daemon.Start())
	wantOnlyAfterTheFileIsLost("third", "second")
}

func TestFallingBackUndoesNoEditThatTheLastReleaseAccepted(t *testing.T) {
	t.Parallel()
	released, err := releasedBinary()
	must(t, err)
	binary, err := hostBinary()
	must(t, err)
	daemon := startDaemon(t, sluice.Options{Command: []string{released}, TOML: unforwarded("")})
	must(t, daemon.Stop())

	must(t, daemon.Configure(unforwarded("")+"[streams.added]\nfilters = ['added/#']"))
	must(t, daemon.Start())
	accessRun(t, daemon, "reload") // it has kept its last good copy by then
	daemon.UseBinary(binary)
	runOnTheCopy(t, daemon)

	accessRun(t, daemon, "pub", "added/x", "stored")
	wantRecords(t, daemon, "added", 1)
}

// wantCheckToRefuse runs `sluice check` while the gateway is stopped.
func wantCheckToRefuse(t *testing.T, daemon *sluice.Daemon, toml string) {
	t.Helper()
	must(t, daemon.Configure(toml))
	if _, err := daemon.Run("check"); err == nil || removalsIn(err.Error()) == 0 {
		t.Errorf("check gives %v", err)
	}
}

func TestLimitsThatTheLastReleaseRaisedStayInForce(t *testing.T) {
	t.Parallel()
	released, err := releasedBinary()
	must(t, err)
	binary, err := hostBinary()
	must(t, err)
	sized := func(size string) string { return unforwarded("when_full = 'drop_oldest'\nmax_size = '" + size + "'") }
	for name, toml := range map[string]string{"a broken file": "[[[ half saved", "the old limit": sized("4MiB")} {
		t.Run(name, func(t *testing.T) {
			daemon := startDaemon(t, sluice.Options{Command: []string{released}, TOML: sized("4MiB")})
			must(t, daemon.Stop())

			must(t, daemon.Configure(sized("1GiB")))
			must(t, daemon.Start())
			accessRun(t, daemon, "reload") // it has kept its last good copy by then
			fleet := load.NewFleet("factory", 2)
			publishMiB(t, daemon, fleet, 2, 10)
			must(t, daemon.Stop())

			daemon.UseBinary(binary)
			wantCheckToRefuse(t, daemon, sized("4MiB"))
			must(t, daemon.Configure(toml))
			for range 2 { // the second start goes by what the first has stored
				must(t, daemon.Start())
				wantProblem(t, daemon, "the config was refused")
				publishMiB(t, daemon, fleet, 2, 1)
				wantRecords(t, daemon, "telemetry", fleet.Acked())
				must(t, daemon.Stop())
			}
		})
	}
}

func TestADamagedCopyOfTheLastConfigIsReportedAndHidesNoRemoval(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	sized := func(size string) string {
		return forwarding(broker.Link.Addr(), "at_least_once", "when_full = 'drop_oldest'\nmax_size = '"+size+"'")
	}
	daemon := startDaemon(t, sluice.Options{TOML: sized("4MiB")})
	awaitLastGood(t, daemon)
	broker.Link.Cut()
	awaitStatus(t, daemon, "the link to be down", func(s sluice.Status) bool { return s.Uplinks[0].State == "down" })
	edit(t, daemon, sized("1GiB"))
	fleet := load.NewFleet("factory", 2)
	publishMiB(t, daemon, fleet, 2, 10)
	must(t, daemon.Stop())
	must(t, os.Truncate(filepath.Join(daemon.DataDir, "last-run", "manifest.json"), 10))

	wantCheckToRefuse(t, daemon, sized("4MiB"))
	must(t, daemon.Configure("[[[ half saved"))
	must(t, daemon.Start())
	wantProblem(t, daemon, "the config that ran last cannot be used")
	publishMiB(t, daemon, fleet, 2, 1)
	wantRecords(t, daemon, "telemetry", fleet.Acked())
}

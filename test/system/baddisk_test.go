//go:build system

package system

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"

	"github.com/sluice-mq/sluice/test/rig/disk"
	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// shortFullWait spares a test the wait before each refusal.
const shortFullWait = "[storage]\nfull_wait = '50ms'\n"

// backlogOnDisk starts a gateway on a small disk of its own, with the link cut and 20 MB unsent.
func backlogOnDisk(t *testing.T) (*disk.Disk, *kafka.Broker, *sluice.Daemon, *load.Fleet) {
	t.Helper()
	volume, broker := newDisk(t, 96<<20), startKafka(t)
	broker.Link.Cut()
	daemon := startDaemon(t, sluice.Options{
		DataDir: filepath.Join(volume.Dir, "data"),
		TOML:    shortFullWait + forwarding(broker.Link.Addr(), "exactly_once", ""),
	})
	fleet := load.NewFleet("factory", 4)
	must(t, fleet.Publish(daemon.Addr, load.Options{Each: 5000, InFlight: 16, Size: 1000}))
	return volume, broker, daemon, fleet
}

func publishUntilRefused(t *testing.T, daemon *sluice.Daemon, fleet *load.Fleet) {
	t.Helper()
	run := startLoad(t, fleet, daemon, load.Options{InFlight: 8, Size: 1000, V5: true})
	awaitMore(t, daemon, 20, "refusals", fleet.Refused)
	must(t, run.Finish())
}

func awaitStoring(t *testing.T, daemon *sluice.Daemon, fleet *load.Fleet) {
	t.Helper()
	must(t, daemon.Await("storing to resume", func() error {
		return fleet.Publish(daemon.Addr, load.Options{Each: 20, InFlight: 8, Size: 1000, V5: true})
	}))
}

func TestFullDiskGivesNoFalseAckAndResumesOnceFreed(t *testing.T) {
	t.Parallel()
	volume, broker, daemon, fleet := backlogOnDisk(t)
	must(t, volume.Fill(0))
	publishUntilRefused(t, daemon, fleet)
	status, err := daemon.Status()
	must(t, err)
	if status.Messages.Refused != fleet.Refused() {
		t.Errorf("the daemon counted %d refusals, its publishers %d", status.Messages.Refused, fleet.Refused())
	}

	must(t, volume.Free())
	awaitStoring(t, daemon, fleet)
	_, err = daemon.AwaitStatus("health to return", func(s sluice.Status) bool { return s.Healthy })
	must(t, err)

	// Only what really reached the disk outlives a cut.
	cutPower(t, volume, daemon)
	must(t, daemon.Start())
	broker.Link.Restore()
	must(t, drained(t, daemon, broker, fleet).ExactlyOnce())
}

func TestFullDiskStillStartsAndDrains(t *testing.T) {
	t.Parallel()
	volume, broker, daemon, fleet := backlogOnDisk(t)
	must(t, volume.Fill(0))
	publishUntilRefused(t, daemon, fleet)
	daemon.Kill()
	must(t, daemon.Start())

	broker.Link.Restore()
	must(t, daemon.AwaitDrained())
	// Nobody frees anything: the room must come from what has been sent.
	awaitStoring(t, daemon, fleet)
	must(t, drained(t, daemon, broker, fleet).ExactlyOnce())
	audit(t, daemon)
}

func TestADiskThatAnotherProgramKeepsFullStillDrainsAndKeepsItsCounts(t *testing.T) {
	t.Parallel()
	volume, broker, daemon, fleet := backlogOnDisk(t)
	must(t, daemon.Await("the filler to take the reserve", func() error {
		must(t, volume.Fill(0))
		if _, err := os.Stat(reservePath(daemon)); err == nil {
			return errors.New("the daemon still has it")
		}
		return nil
	}))
	fillToTheLastBlock(t, volume)
	publishUntilRefused(t, daemon, fleet)
	_ = daemon.Stop() // which has no room to be clean
	fillToTheLastBlock(t, volume)
	must(t, daemon.Start())
	if account := readLosses(t, daemon); account.count("refused") != fleet.Refused() {
		t.Errorf("the publishers were refused %d times, and the account is %+v", fleet.Refused(), account)
	}

	broker.Link.Restore()
	awaitStatus(t, daemon, "the backlog to drain", func(s sluice.Status) bool {
		must(t, volume.Fill(0))
		return s.Backlog() == 0
	})
	must(t, volume.Free())
	awaitStoring(t, daemon, fleet)
	must(t, drained(t, daemon, broker, fleet).ExactlyOnce())
	audit(t, daemon)
}

func TestFailingDiskGivesNoFalseAckWhileLiveTrafficGoesOn(t *testing.T) {
	t.Parallel()
	for _, engine := range []string{"wal", "file"} {
		t.Run(engine, func(t *testing.T) {
			volume := newDisk(t, 512<<20)
			daemon := startDaemon(t, sluice.Options{
				DataDir: filepath.Join(volume.Dir, "data"),
				TOML:    shortFullWait + "[streams.telemetry]\nfilters = ['factory/#']\nengine = '" + engine + "'",
			})
			fleet := load.NewFleet("factory", 4)
			run := startLoad(t, fleet, daemon, load.Options{InFlight: 8, V5: true})
			awaitMore(t, daemon, 2000, "acks", fleet.Acked)

			must(t, volume.Break())
			awaitMore(t, daemon, 50, "refusals", fleet.Refused)
			must(t, run.Finish())
			acked := fleet.Acked()
			if err := fleet.Publish(daemon.Addr, load.Options{Each: 1, V5: true}); err == nil || fleet.Acked() != acked {
				t.Errorf("%d messages were acknowledged on a dead disk", fleet.Acked()-acked)
			}
			checkLiveTraffic(t, daemon)
			_, err := daemon.AwaitStatus("the fault to be reported", func(s sluice.Status) bool { return !s.Healthy && s.Storage.Error != "" })
			must(t, err)

			mendAndReboot(t, volume, daemon)
			awaitStoring(t, daemon, fleet)
			must(t, daemon.Stop())
			counts := exported(t, daemon, "telemetry", fleet).Counts()
			t.Logf("on disk: %+v", counts)
			// A write whose sync failed may have reached the device all the same.
			counts.Refused = 0
			must(t, counts.ExactlyOnce())
		})
	}
}

// Reading a mapped file from a dead disk raises SIGBUS. The records are not damaged, so they
// must not be given up as a gap either.
func TestUnreadableBacklogCausesNoCrashAndNoLoss(t *testing.T) {
	t.Parallel()
	volume, broker, daemon, fleet := backlogOnDisk(t)
	cutPower(t, volume, daemon) // empties the page cache
	must(t, daemon.Start())
	must(t, volume.Break())

	broker.Link.Restore()
	_, err := daemon.AwaitStatus("the forward to say why it cannot go on", func(s sluice.Status) bool {
		return s.Uplinks[0].Forwards[0].Paused != ""
	})
	must(t, err)
	checkLiveTraffic(t, daemon)

	mendAndReboot(t, volume, daemon)
	must(t, drained(t, daemon, broker, fleet).ExactlyOnce())
}

// mendAndReboot starts the daemon again on the same data, with a device that works.
func mendAndReboot(t *testing.T, volume *disk.Disk, daemon *sluice.Daemon) {
	t.Helper()
	must(t, volume.CutPower(daemon.Process))
	must(t, volume.Mend())
	must(t, volume.Remount())
	must(t, daemon.Start())
}

// checkLiveTraffic passes a QoS 1 message on a Topic that no Stream keeps.
func checkLiveTraffic(t *testing.T, daemon *sluice.Daemon) {
	t.Helper()
	done := func(token paho.Token) error {
		if !token.WaitTimeout(wait.Timeout) {
			return errors.New("no answer from the daemon")
		}
		return token.Error()
	}
	client := paho.NewClient(paho.NewClientOptions().AddBroker("tcp://" + daemon.Addr).SetAutoReconnect(false))
	must(t, done(client.Connect()))
	defer client.Disconnect(0)
	arrived := make(chan struct{}, 1)
	must(t, done(client.Subscribe("hmi/lamp", 1, func(paho.Client, paho.Message) { arrived <- struct{}{} })))
	must(t, done(client.Publish("hmi/lamp", 1, false, "on")))
	select {
	case <-arrived:
	case <-time.After(wait.Timeout):
		t.Fatal("a live message did not arrive")
	}
}

func TestAStopJustAfterTheDiskHasFilledIsClean(t *testing.T) {
	t.Parallel()
	volume, fleet := newDisk(t, 64<<20), load.NewFleet("factory", 1)
	daemon := newDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: "[queues.jobs]\nfilters = ['factory/#']\nmax_age = '1ms'"})
	// In the second run the loss is no new problem, so the stop is the first to write the control Shard.
	for run := 1; run <= 2; run++ {
		must(t, daemon.Start())
		must(t, fleet.Publish(daemon.Addr, load.Options{Each: 1}))
		awaitStatus(t, daemon, "the loss", func(s sluice.Status) bool { return s.HasProblem("queue jobs: " + strconv.Itoa(run) + " message") })
		if run == 2 {
			fillBesideReserve(t, volume, daemon)
		}
		must(t, daemon.Stop())
	}
}

//go:build system

package system

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/disk"
	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// buildDir holds what outlives a test: binaries, and the data of shared brokers.
var buildDir string

// hostBinary is the program under test. SLUICE_BINARY names another, to show that a test fails on it.
var hostBinary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("SLUICE_BINARY"); path != "" {
		return path, nil
	}
	return sluice.Build(buildDir)
})

// releasedBinary writes the data that an upgrade must keep.
var releasedBinary = sync.OnceValues(func() (string, error) { return sluice.BuildReleased(buildDir) })

func TestMain(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "sluice-build"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	defer closeIdleKafkas()
	defer closeMariaDB()
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scaled picks the count for an ordinary run or for `make soak`.
func scaled(quick, soak int) int {
	if os.Getenv("SLUICE_SOAK") == "1" {
		return soak
	}
	return quick
}

// seeded returns the same choices on every ordinary run and fresh ones in a soak.
func seeded(t *testing.T) *rand.Rand {
	t.Helper()
	seed := scaled(1, rand.IntN(1<<30))
	if text := os.Getenv("SLUICE_SEED"); text != "" {
		var err error
		seed, err = strconv.Atoi(text)
		must(t, err)
	}
	t.Logf("SLUICE_SEED=%d", seed)
	return rand.New(rand.NewPCG(uint64(seed), 0))
}

// scratchDir is t.TempDir with a path short enough for the daemon's Unix socket.
func scratchDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "sluice")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// newDaemon configures a daemon that ends with the test, and shows its log if the test fails.
func newDaemon(t *testing.T, options sluice.Options) *sluice.Daemon {
	t.Helper()
	if options.Command == nil {
		binary, err := hostBinary()
		must(t, err)
		options.Command = []string{binary}
	}
	daemon, err := sluice.New(scratchDir(t), options)
	must(t, err)
	t.Cleanup(func() {
		daemon.Close()
		if t.Failed() {
			t.Logf("the daemon's log ends:\n%s", process.LogTail(daemon.Log))
		}
	})
	return daemon
}

func startDaemon(t *testing.T, options sluice.Options) *sluice.Daemon {
	t.Helper()
	daemon := newDaemon(t, options)
	must(t, daemon.Start())
	return daemon
}

// newDisk must be called before the daemon that uses the disk is made, so as to outlive it.
func newDisk(t *testing.T, size int64) *disk.Disk {
	t.Helper()
	volume, err := disk.New(scratchDir(t), size)
	must(t, err)
	t.Cleanup(func() {
		if err := volume.Close(); err != nil {
			t.Error(err)
		}
	})
	return volume
}

// cutPower leaves the daemon dead and the disk as the next boot finds it.
func cutPower(t *testing.T, volume *disk.Disk, daemon *sluice.Daemon) {
	t.Helper()
	must(t, volume.CutPower(daemon.Process))
	must(t, volume.Remount())
}

// fillBesideReserve fills the disk and leaves the daemon its reserve. The daemon is paused
// meanwhile, or it might give that up in time for the filler to take it.
func fillBesideReserve(t *testing.T, volume *disk.Disk, daemon *sluice.Daemon) {
	t.Helper()
	must(t, daemon.Await("the reserve", func() error {
		info, err := os.Stat(reservePath(daemon))
		if err == nil && info.Size() == 0 {
			return errors.New("it is empty")
		}
		return err
	}))
	must(t, daemon.Signal(syscall.SIGSTOP))
	defer func() { must(t, daemon.Signal(syscall.SIGCONT)) }()
	fillToTheLastBlock(t, volume)
}

func fillToTheLastBlock(t *testing.T, volume *disk.Disk) {
	t.Helper()
	for range 3 { // each sync gives back a few blocks
		must(t, volume.Fill(0))
	}
}

func reservePath(daemon *sluice.Daemon) string { return filepath.Join(daemon.DataDir, "reserve") }

// startLoad sets a fleet publishing, until the test ends at the latest.
func startLoad(t *testing.T, fleet *load.Fleet, daemon *sluice.Daemon, options load.Options) *load.Run {
	t.Helper()
	run, err := fleet.Start(daemon.Addr, options)
	must(t, err)
	t.Cleanup(func() {
		if err := run.Stop(); err != nil {
			t.Error(err)
		}
	})
	return run
}

// awaitMore waits until a counter has grown by n, while the daemon lives.
func awaitMore[N int | int64](t *testing.T, daemon *sluice.Daemon, n N, what string, counter func() N) {
	t.Helper()
	from := counter()
	must(t, daemon.Await(fmt.Sprintf("%d more %s", n, what), func() error {
		if got := counter() - from; got < n {
			return fmt.Errorf("only %d came", got)
		}
		return nil
	}))
}

// forwarding is the config of a Stream "telemetry" that keeps factory/# and goes to the Kafka
// topic of the same name. streamKeys are more lines for the Stream.
func forwarding(broker, delivery, streamKeys string) string {
	return fmt.Sprintf(`
[streams.telemetry]
filters = ["factory/#"]
%s

[uplinks.cloud]
brokers = [%q]
delivery = %q

[[uplinks.cloud.forward]]
stream = "telemetry"
`, streamKeys, broker, delivery)
}

// eachDelivery runs a test once for each of an uplink's promises.
func eachDelivery(t *testing.T, test func(t *testing.T, delivery string)) {
	t.Helper()
	for _, delivery := range []string{"at_least_once", "exactly_once"} {
		t.Run(delivery, func(t *testing.T) { test(t, delivery) })
	}
}

func keepsPromise(delivery string, counts load.Counts) error {
	if delivery == "exactly_once" {
		return counts.ExactlyOnce()
	}
	return counts.AtLeastOnce()
}

// awaitStatus waits until the daemon's status satisfies ok, and returns that status.
func awaitStatus(t *testing.T, daemon *sluice.Daemon, what string, ok func(sluice.Status) bool) sluice.Status {
	t.Helper()
	status, err := daemon.AwaitStatus(what, ok)
	must(t, err)
	return status
}

// drained waits for the backlog to go, and compares the topic "telemetry" with what the fleet was told.
func drained(t *testing.T, daemon *sluice.Daemon, broker *kafka.Broker, fleet *load.Fleet) load.Counts {
	t.Helper()
	must(t, daemon.AwaitDrained())
	tally := fleet.Tally()
	payloadOf := map[string]string{}
	must(t, kafka.Read(broker.Addr, "telemetry", func(record *kgo.Record) {
		tally.Add(record.Value)
		id, payload := kafka.Header(record, "sluice-id"), string(record.Value[:min(len(record.Value), load.MinSize)])
		if earlier, seen := payloadOf[id]; seen && earlier != payload {
			t.Fatalf("the id %q names two messages: %s and %s", id, earlier, payload)
		}
		payloadOf[id] = payload
	}))
	t.Logf("in Kafka: %+v", tally.Counts())
	return tally.Counts()
}

// exported compares a Stream on the disk of a stopped daemon with what the fleet was told.
func exported(t *testing.T, daemon *sluice.Daemon, stream string, fleet *load.Fleet) *load.Tally {
	t.Helper()
	tally := fleet.Tally()
	must(t, daemon.Export(stream, func(record sluice.Record) { tally.Add(record.Bytes()) }))
	return tally
}

// audit fails the test unless `sluice audit` is content, and returns its report.
func audit(t *testing.T, daemon *sluice.Daemon) string {
	t.Helper()
	report, err := daemon.Audit()
	must(t, err)
	return report
}

func wantExitCode(t *testing.T, want int, err error) {
	t.Helper()
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != want {
		t.Fatalf("want exit code %d; got %v", want, err)
	}
}

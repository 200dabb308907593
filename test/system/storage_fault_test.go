//go:build system

package system

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// makeImmutable keeps even root from changing or removing a file, until the result is called.
func makeImmutable(t *testing.T, path string) (undo func()) {
	t.Helper()
	const immutable = 0x10 // FS_IMMUTABLE_FL
	f, err := os.Open(path)
	must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	flags, err := unix.IoctlGetUint32(int(f.Fd()), unix.FS_IOC_GETFLAGS)
	must(t, err)
	must(t, unix.IoctlSetPointerInt(int(f.Fd()), unix.FS_IOC_SETFLAGS, int(flags|immutable)))
	return func() { must(t, unix.IoctlSetPointerInt(int(f.Fd()), unix.FS_IOC_SETFLAGS, int(flags))) }
}

func TestAStateFileThatCannotBeSavedIsAProblem(t *testing.T) {
	t.Parallel()
	volume := newDisk(t, 64<<20)
	daemon := newDaemon(t, sluice.Options{DataDir: volume.Dir, TOML: "[streams.telemetry]\nfilters = ['factory/#']"})
	// The file is written under this name first.
	obstacle := filepath.Join(volume.Dir, "state.db.new")
	must(t, os.WriteFile(obstacle, nil, 0o600))
	mend := makeImmutable(t, obstacle)

	must(t, daemon.Start())
	must(t, load.NewFleet("factory", 1).Publish(daemon.Addr, load.Options{Each: 5}))
	status, err := daemon.Status()
	must(t, err)
	if !status.HasProblem("state.db cannot be saved", "not permitted") {
		t.Fatalf("the problems are %q", status.Problems)
	}
	awaitLedgerEvent(t, daemon, "events/storage", "state.db cannot be saved", "not permitted")

	mend()
	awaitStatus(t, daemon, "the problem to end", func(s sluice.Status) bool { return !s.HasProblem("state.db") })
	awaitLedgerEvent(t, daemon, "events/storage", "has ended", "state.db")
}

func TestASegmentThatCannotBeRemovedIsAProblem(t *testing.T) {
	t.Parallel()
	volume := newDisk(t, 64<<20)
	daemon := startDaemon(t, sluice.Options{DataDir: volume.Dir, TOML: "[streams.telemetry]\nfilters = ['factory/#']\nmax_size = '4MiB'\n[storage]\nfull_wait = '0s'"})
	fleet, batch := load.NewFleet("factory", 1), load.Options{Each: 300, InFlight: 16, Size: 8000, V5: true}
	must(t, fleet.Publish(daemon.Addr, batch))
	segments, _ := filepath.Glob(filepath.Join(streamDir(daemon, "telemetry"), "0", "*.seg"))
	mend := makeImmutable(t, segments[0])

	err := fleet.Publish(daemon.Addr, batch)
	if fleet.Refused() == 0 {
		t.Fatalf("the Stream rolled all the same: %v", err)
	}
	awaitStatus(t, daemon, "a problem", func(s sluice.Status) bool { return s.HasProblem("cannot be removed", filepath.Base(segments[0])) })
	mend()
	awaitStatus(t, daemon, "the problem to end", func(s sluice.Status) bool { return !s.HasProblem("cannot be removed") })
}

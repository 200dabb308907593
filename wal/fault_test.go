package wal_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestAFailedTrimIsAFaultUntilARetrySucceeds(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	l := r.Small("a")
	r.Fill(l, 300)
	cut := l.Bounds().Cut
	r.Disk.FailSyncs("")
	_ = l.Trim(cut) // as its callers do
	r.RetryRemovals()
	if faults := r.Volume().Faults(); len(faults) != 1 {
		t.Errorf("the faults are %v", faults)
	}
	r.Disk.OnSync(nil)
	r.RetryRemovals()
	if faults := r.Volume().Faults(); len(faults) != 0 || l.Bounds().Cut == cut {
		t.Errorf("the faults are %v, and the bounds %+v", faults, l.Bounds())
	}
}

func TestAWriterIsNotToldWhichFileFailed(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	write := &wal.Write{Entries: []wal.Entry{{Log: r.Shard("packing")}}}
	r.Disk.FailSyncs("")
	ticket, err := r.Append(t.Context(), write)
	r.Must(err)
	failed := ticket.Wait()
	_, refused := r.Append(t.Context(), write)
	for _, err := range []error{failed, refused} {
		if !errors.Is(err, wal.ErrFailed) || !errors.Is(err, syscall.EIO) || strings.Contains(err.Error(), r.Dir) {
			t.Errorf("the writer is told: %v", err)
		}
	}
	if err := r.Err(); !strings.Contains(err.Error(), r.Dir) {
		t.Errorf("the operator is told: %v", err)
	}
}

func TestAPositionHoldsWhenTrimmedRecordsComeBack(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	l := r.Small("a")
	r.Fill(l, 300)
	r.Must(l.Trim(5)) // within a piece, which therefore stays
	at := l.Position(5)
	l = r.Reopen().Shard("a")
	if first, resumed := l.Bounds().First, l.Resolve(at); first != 0 || resumed != 5 {
		t.Errorf("the Log begins at %d, and a reader at %+v resumes at %d", first, at, resumed)
	}
}

func TestCloseFinishesAFailedTrim(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	l := r.Small("a")
	r.Fill(l, 300)
	cut := l.Bounds().Cut
	r.Disk.FailSyncs("")
	_ = l.Trim(cut)
	r.Disk.OnSync(nil)
	if first := r.Reopen().Shard("a").Bounds().First; first != cut {
		t.Errorf("the records from %d to %d are back", first, cut)
	}
}

func TestNoRoomIsMadeOnAFailedDisk(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	full, reclaimed := r.Shard("full"), false
	r.NewQuota(wal.QuotaOptions{MaxBytes: 1 << 20, Reclaim: func(wal.Shortage) bool { reclaimed = true; return false }}, full).Allow(1)
	other := &wal.Write{Entries: []wal.Entry{{Log: r.Shard("other")}}}
	r.Disk.FailSyncs("")
	if wal.Await(r.Append(t.Context(), other)) == nil {
		t.Fatal("stored without a sync")
	}
	_, err := r.Append(t.Context(), &wal.Write{Entries: []wal.Entry{{Log: full}}})
	if reclaimed || !errors.Is(err, wal.ErrFailed) {
		t.Errorf("reclaimed: %t; the writer is told: %v", reclaimed, err)
	}
}

func TestCloseFailsWhileATrimStillDoes(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	l := r.Small("a")
	r.Fill(l, 300)
	r.Disk.OnSync(func(path string) error {
		if strings.HasSuffix(path, "/a") {
			return syscall.EIO
		}
		return nil
	})
	_ = l.Trim(l.Bounds().Cut)
	if err := r.Stop(); !errors.Is(err, syscall.EIO) {
		t.Errorf("trimmed records will be back, and Close gave %v", err)
	}
}

func TestADeleteThatFailsHalfWayIsFinishedBeforeTheNameIsUsedAgain(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	l := r.Shard("a/0")
	r.Fill(l, 10)
	r.Disk.FailSyncs("")
	if err := l.Delete(); err == nil || !l.Deleted() {
		t.Fatalf("deleted: %t, %v", l.Deleted(), err)
	}
	r.RetryRemovals()
	if _, err := r.Log("wal", "a/0"); err == nil || l.Delete() == nil || len(r.Volume().Faults()) != 1 {
		t.Errorf("a namesake got %v, and the faults are %v", err, r.Volume().Faults())
	}
	r.Disk.OnSync(nil)
	r.Fill(r.Shard("a/0"), 3)
	r.Must(l.Delete())
	if b := r.Reopen().Shard("a/0").Bounds(); b.Len() != 3 {
		t.Errorf("the namesake has %+v", b)
	}
}

func TestADeleteOnAFailedDiskLeavesTheLogWhole(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	l, other := r.Shard("a"), r.Shard("other")
	r.Fill(l, 10)
	r.Disk.FailSyncs("")
	if wal.Await(r.Append(t.Context(), &wal.Write{Entries: []wal.Entry{{Log: other}}})) == nil {
		t.Fatal("stored without a sync")
	}
	if err := l.Delete(); !errors.Is(err, wal.ErrFailed) || l.Deleted() {
		t.Errorf("deleted: %t, %v", l.Deleted(), err)
	}
	r.Disk.OnSync(nil)
	r.PrepareToStop()
	r.Must(r.Err())
	if b := r.Reopen().Shard("a").Bounds(); b.Len() != 10 {
		t.Errorf("%+v", b)
	}
}

// unprivileged runs a job on a thread to which file modes apply, even for root. The thread ends with it.
func unprivileged(job func() error) error {
	outcome := make(chan error)
	go func() {
		runtime.LockOSThread()
		var none [2]unix.CapUserData
		if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
			outcome <- err
			return
		}
		outcome <- job()
	}()
	return <-outcome
}

func TestFilesThatCannotBeFreedDoNotBlockTheirName(t *testing.T) {
	dir := t.TempDir()
	r := shardtest.Open(t, dir, wal.NewEngine, wal.Options{})
	l := r.Shard("a")
	r.Fill(l, 10)
	r.Must(os.Chmod(filepath.Join(dir, "wal", "a"), 0o500))
	if err := unprivileged(l.Delete); !errors.Is(err, fs.ErrPermission) {
		t.Fatalf("the first try gave %v", err)
	}
	r.Must(unprivileged(l.Delete))
	r.Must(os.Chmod(filepath.Join(dir, "wal", "a~"), 0o700))
	if b := r.Shard("a").Bounds(); b.Len() != 0 {
		t.Errorf("the namesake has %+v", b)
	}
}

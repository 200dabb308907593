package wal_test

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

// Someone who frees a full disk by hand does not stop the daemon first.
func TestNothingIsAckedIntoARemovedFile(t *testing.T) {
	for _, folder := range []string{"wal/s/a", "wal"} {
		timed(t, wal.VolumeOptions{}, wal.Options{}, func(t *testing.T, r *shardtest.Rig) {
			a := r.Shard("s/a")
			r.Fill(a, 2)
			r.Must(r.Checkpoint())
			r.Must(os.RemoveAll(filepath.Join(r.Dir, folder)))
			if err := try(r, write(shardtest.Data(2), a)); !errors.Is(err, wal.ErrFailed) {
				t.Fatalf("without %s, a write gave %v", folder, err)
			}
			time.Sleep(5 * time.Second)
			r.Fill(a, 3)
			r.Expect(a, 0, 5, 0, 1)
			r = r.Reopen()
			r.Expect(r.Shard("s/a"), 2, 5)
		})
	}
}

func TestNothingIsAckedIntoARemovedJournal(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{}, func(t *testing.T, r *shardtest.Rig) {
		a := r.Shard("a")
		r.Fill(a, 2)
		r.Must(os.RemoveAll(filepath.Join(r.Dir, "journal")))
		if err := try(r, write(shardtest.Data(2), a)); !errors.Is(err, wal.ErrFailed) {
			t.Fatalf("a write gave %v", err)
		}
		time.Sleep(5 * time.Second)
		r.Fill(a, 3)
		r = r.AfterPowerCut(wal.Options{})
		r.Expect(r.Shard("a"), 0, 5)
	})
}

func TestStoringResumesAfterAnIdleShardsFolderIsRemoved(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{}, func(_ *testing.T, r *shardtest.Rig) {
		r.Fill(r.Shard("a"), 2)
		r = r.Reopen()
		r.Must(os.RemoveAll(filepath.Join(r.Dir, "wal/a")))
		_ = try(r, write(shardtest.Data(2), r.Shard("a"))) // it may be refused
		time.Sleep(5 * time.Second)
		r.Fill(r.Shard("b"), 1)
		r.Fill(r.Shard("a"), 1)
	})
}

// What takes the place of an unmounted card is another disk, which the card would hide again.
func TestNothingIsStoredInAFolderThatReplacedTheLockedOne(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{}, func(t *testing.T, r *shardtest.Rig) {
		a, away := r.Shard("a"), filepath.Join(t.TempDir(), "away")
		r.Fill(a, 2)
		r.Must(errors.Join(os.Rename(r.Dir, away), os.Mkdir(r.Dir, 0o750)))
		for range 2 {
			if try(r, write(nil, a)) == nil {
				t.Fatal("a write succeeded")
			}
			time.Sleep(5 * time.Second)
		}
		r.Must(errors.Join(os.Remove(r.Dir), os.Rename(away, r.Dir))) // which needs it empty
		time.Sleep(5 * time.Second)
		r.Fill(a, 1)
		r.Expect(a, 0, 3)
	})
}

// After a failed sync the kernel shows data that is not on flash, and syncs it no more.
func TestRecoveryBelievesOnlyWhatIsOnFlash(t *testing.T) {
	t.Run("in a segment", func(t *testing.T) { recoverAfterAFailedSync(t, wal.Options{NoJournal: true}, "/wal/b/") })
	t.Run("in the journal", func(t *testing.T) { recoverAfterAFailedSync(t, wal.Options{}, "/journal/") })
}

func recoverAfterAFailedSync(t *testing.T, o wal.Options, failing string) {
	timed(t, wal.VolumeOptions{}, o, func(t *testing.T, r *shardtest.Rig) {
		a, b := r.Shard("a"), r.Shard("b")
		r.Must(try(r, write(shardtest.Data(0), a, b)))
		r.Disk.FailSyncs(failing)
		if try(r, write(shardtest.Data(1), a, b)) == nil {
			t.Fatal("a write succeeded")
		}
		r.Disk.OnSync(func(string) error { return syscall.EIO })
		r.Must(shardtest.Kill(r.Store))
		_ = r.Stop()

		r.Disk.OnSync(nil)
		r = shardtest.OpenOn(t, r.Disk, wal.NewEngine, wal.VolumeOptions{}, wal.Options{})
		r.Expect(r.Shard("a"), 0, 1)
		r.Expect(r.Shard("b"), 0, 1)
	})
}

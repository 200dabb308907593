package wal_test

import (
	"errors"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestRoomComesOnlyWithAMarginAndIsReclaimedInTheBackground(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{}, func(t *testing.T, r *shardtest.Rig) {
		a, sent := r.Shard("a"), make(chan struct{})
		r.NewQuota(wal.QuotaOptions{MaxBytes: 4 << 20, Reclaim: func(wal.Shortage) bool {
			select {
			case <-sent:
				return a.Trim(a.Bounds().Cut) == nil
			default:
				return false
			}
		}}, a)
		for a.Room(10) == nil {
			r.Must(try(r, write(chunk[:10<<10], a)))
		}
		r.Must(try(r, write(chunk, a)))
		synctest.Wait()
		if err := a.Room(10); !errors.Is(err, wal.ErrFull) {
			t.Fatalf("with nothing to reclaim: %v", err)
		}
		synctest.Wait()
		close(sent)
		_ = a.Room(10)
		synctest.Wait()
		r.Must(a.Room(10))
		if _, ok := errors.AsType[wal.SizeError](a.Room(3 << 20)); !ok {
			t.Error("a record that can never fit is only told to wait")
		}
	})
}

func TestRoomFollowsTheDisk(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{}, func(t *testing.T, r *shardtest.Rig) {
		a := r.Shard("a")
		r.NewQuota(wal.QuotaOptions{MaxBytes: 1 << 30}, a)
		r.Disk.SetSize(6 << 20)
		if filled, asked := fillUp(r, a), a.Room(10); !errors.Is(filled, wal.ErrFull) || !errors.Is(asked, wal.ErrFull) {
			t.Fatalf("on a full disk: %v, and %v", filled, asked)
		}
		r.Disk.SetSize(60 << 20)
		time.Sleep(2 * time.Second)
		r.Must(a.Room(10))

		r.Disk.OnSync(func(string) error { return syscall.EROFS })
		_ = try(r, write(chunk, a))
		time.Sleep(time.Minute)
		if err := a.Room(10); !errors.Is(err, wal.ErrFailed) {
			t.Fatalf("on a failing disk: %v", err)
		}
		r.Disk.OnSync(nil)
		time.Sleep(time.Minute)
		r.Must(a.Room(10))
	})
}

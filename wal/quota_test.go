package wal_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

var chunk = shardtest.Noise(0, 50<<10)

func fillUp(r *shardtest.Rig, l *wal.Log) (err error) {
	for err == nil {
		err = try(r, write(chunk, l))
	}
	return err
}

func TestFullQuotaHoldsBackThenRefusesForEveryLog(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{FullWait: 2 * time.Second}, func(t *testing.T, r *shardtest.Rig) {
		a, b := r.Shard("a"), r.Shard("b")
		r.NewQuota(wal.QuotaOptions{Name: "a", MaxBytes: 4 << 20}, a)
		other := r.NewQuota(wal.QuotaOptions{Name: "b", MaxBytes: 4 << 20}, b)
		before, began := other.Used(), time.Now()
		if err := fillUp(r, a); !errors.Is(err, wal.ErrFull) || time.Since(began) != 2*time.Second {
			t.Fatalf("got %v after %v", err, time.Since(began))
		}
		if used := shardtest.Usage(filepath.Join(r.Dir, "wal/a")); used > 4<<20 || used < 3800<<10 {
			t.Errorf("a full Log of 4 MiB takes %d bytes", used)
		}
		began = time.Now()
		if err := try(r, write(chunk, b, a)); !errors.Is(err, wal.ErrFull) || time.Since(began) != 0 {
			t.Errorf("a Log that stays full gave %v after %v", err, time.Since(began))
		}
		if b.Bounds().Next != 0 || other.Used() != before {
			t.Errorf("the other Log has %d records and %d bytes", b.Bounds().Next, other.Used())
		}
		r.Must(try(r, &wal.Write{Entries: []wal.Entry{{Log: a, Body: chunk, Overdraw: true}}}))
	})
}

func TestAnAcknowledgedWriteIsCountedOnce(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{}, func(t *testing.T, r *shardtest.Rig) {
		first, a := r.Shard("first"), r.Shard("a")
		q := r.NewQuota(wal.QuotaOptions{Name: "a", MaxBytes: 4 << 20}, a)
		// This holds the committer back once it has released the writer.
		defer first.Watch(func() { time.Sleep(time.Millisecond) })()
		for range 40 {
			r.Must(try(r, write(chunk, first, a)))
			if want := a.Bounds().Bytes; q.Used() != want || q.Stored() != want {
				t.Fatalf("a Log of %d bytes counts as %d used and %d stored", want, q.Used(), q.Stored())
			}
		}
	})
}

func TestBatchThatFitsOnlyInPartIsRefusedInTime(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{FullWait: 2 * time.Second}, func(t *testing.T, r *shardtest.Rig) {
		a := r.Shard("a")
		r.NewQuota(wal.QuotaOptions{Name: "a", MaxBytes: 4 << 20}, a)
		batch := slices.Repeat([]*wal.Log{a}, 30)
		r.Must(try(r, write(chunk, batch...)))
		r.Must(try(r, write(chunk, batch...)))
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		began := time.Now()
		if _, err := r.Append(ctx, write(chunk, batch...)); !errors.Is(err, wal.ErrFull) || time.Since(began) != 2*time.Second {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestHeldBackWriterGoesOnWhenRoomIsMade(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{FullWait: 2 * time.Second}, func(_ *testing.T, r *shardtest.Rig) {
		a := r.Shard("a")
		r.NewQuota(wal.QuotaOptions{MaxBytes: 4 << 20}, a)
		time.AfterFunc(time.Second, func() { _ = a.Trim(50) })
		for range 100 {
			r.Must(try(r, write(chunk, a)))
		}
	})
}

func TestOversizedRecordEvictsNothing(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{FullWait: time.Hour})
	a := r.Shard("a")
	r.NewQuota(wal.QuotaOptions{MaxBytes: 4 << 20, Reclaim: func(wal.Shortage) bool { t.Error("asked to reclaim"); return false }}, a)
	if err := try(r, write(make([]byte, 5<<20), a)); !errors.Is(err, wal.ErrFull) {
		t.Errorf("got %v", err)
	}
}

func TestFullDiskRefusesKeepsAReserveAndResumes(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{}, func(t *testing.T, r *shardtest.Rig) {
		a, essential := r.Shard("a"), r.Shard("e")
		r.NewQuota(wal.QuotaOptions{MaxBytes: 1 << 30}, a)
		r.Disk.SetSize(6 << 20)
		if err := fillUp(r, a); !errors.Is(err, wal.ErrFull) {
			t.Fatalf("got %v", err)
		}
		r.Must(try(r, write(chunk, essential)))

		// Another program takes the rest.
		r.Disk.SetSize(shardtest.Usage(r.Dir))
		time.Sleep(2500 * time.Millisecond)
		if free := r.Volume().Free(); free != 1<<20 || !errors.Is(r.Err(), wal.ErrFull) {
			t.Errorf("%d bytes are free, and the Store says %v", free, r.Err())
		}
		r.Disk.SetSize(0)
		r.Must(try(r, write(chunk, a)))
		time.Sleep(time.Second)
		_, err := os.Stat(filepath.Join(r.Dir, "reserve"))
		r.Must(errors.Join(err, r.Err()))
	})
}

func TestBudgetSpacesCommits(t *testing.T) {
	const budget = 10 << 30
	timed(t, wal.VolumeOptions{BudgetPerDay: budget}, wal.Options{MaxDelay: time.Second}, func(t *testing.T, r *shardtest.Rig) {
		a := r.Shard("a")
		r.NewQuota(wal.QuotaOptions{MaxBytes: 4 << 20}, a)
		began := time.Now()
		for time.Since(began) < time.Minute {
			sent := time.Now()
			r.Must(try(r, write(make([]byte, 200), a)))
			if time.Since(sent) > time.Second {
				t.Fatalf("an ack took %v", time.Since(sent))
			}
		}
		w := r.Volume().Wear()
		if perDay := float64(w.Total) * 24 / time.Since(began).Hours(); perDay > budget*1.02 || perDay < budget*0.9 || w.OverBudget {
			t.Errorf("wear is %+v", w)
		}
	})
}

func TestLoadThatCannotFitTheBudgetIsReportedAndStillAcked(t *testing.T) {
	timed(t, wal.VolumeOptions{BudgetPerDay: 100 << 20}, wal.Options{MaxDelay: time.Second}, func(t *testing.T, r *shardtest.Rig) {
		a := r.Shard("a")
		for range 10 {
			sent := time.Now()
			r.Must(try(r, write(chunk, a)))
			if time.Since(sent) != time.Second {
				t.Fatalf("an ack took %v", time.Since(sent))
			}
		}
		if !r.Volume().Wear().OverBudget {
			t.Error("it is not reported")
		}
		time.Sleep(26 * time.Hour)
		if r.Volume().Wear() != (wal.Wear{Total: r.Volume().Wear().Total}) {
			t.Errorf("a quiet day later, wear is %+v", r.Volume().Wear())
		}
	})
}

func TestOversizedBatchEvictsNothing(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	a, b := r.Shard("a"), r.Shard("b")
	r.NewQuota(wal.QuotaOptions{MaxBytes: 4 << 20, Reclaim: func(wal.Shortage) bool { t.Error("asked to reclaim"); return false }}, a, b)
	if err := try(r, write(make([]byte, 1<<20), a, b, a, b, a)); !errors.Is(err, wal.ErrFull) {
		t.Errorf("got %v", err)
	}
}

// Free space moves by blocks, so small messages stop with exactly the floor left.
func TestStoreSaysThatTheDiskIsFullForAsLongAsItRefuses(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{}, func(t *testing.T, r *shardtest.Rig) {
		a := r.Shard("a")
		var sent atomic.Bool
		r.NewQuota(wal.QuotaOptions{MaxBytes: 1 << 30, Reclaim: func(wal.Shortage) bool {
			return sent.Swap(false) && a.Trim(a.Bounds().Next) == nil
		}}, a)
		r.Disk.SetSize(shardtest.Usage(r.Dir) + 2<<20 + 2*wal.BlockBytes)
		time.Sleep(2 * time.Second)
		for try(r, write(chunk[:200], a)) == nil {
			r.Must(t.Context().Err())
		}
		time.Sleep(2 * time.Second)
		if !errors.Is(r.Err(), wal.ErrFull) {
			t.Errorf("it refuses with %d bytes free, and says %v", r.Volume().Free(), r.Err())
		}
		sent.Store(true)
		time.Sleep(2 * time.Second)
		r.Must(r.Err())
	})
}

func TestACapChangesInPlace(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{}, func(t *testing.T, r *shardtest.Rig) {
		a := r.Shard("a")
		q := r.NewQuota(wal.QuotaOptions{Name: "a", MaxBytes: 1 << 20}, a)
		for _, limit := range []int64{1 << 20, 2 << 20} {
			q.SetMaxBytes(limit)
			if err := fillUp(r, a); !errors.Is(err, wal.ErrFull) || q.Stored() > limit || q.Stored() < limit*3/4 {
				t.Fatalf("a cap of %d took %d bytes, and gave %v", limit, q.Stored(), err)
			}
		}
		q.SetMaxBytes(1 << 20)
		if err := try(r, write([]byte("x"), a)); !errors.Is(err, wal.ErrFull) {
			t.Errorf("above its lowered cap, it gave %v", err)
		}
	})
}

// As when its compaction has just made the room, while the writer waited for it.
func TestWriteFindsRoomThatAnOwnerMadeByItself(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	a := r.Shard("a")
	r.NewQuota(wal.QuotaOptions{MaxBytes: 4 << 20, Reclaim: func(wal.Shortage) bool {
		r.Must(a.Trim(a.Bounds().Next))
		return false
	}}, a)
	for range 2 * (4 << 20) / len(chunk) {
		r.Must(try(r, write(chunk, a)))
	}
}

func TestAQuietShardStaysSmallAcrossRestarts(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	for run := int64(1); run <= 3; run++ {
		l := r.Shard("quiet")
		r.Put(l, run, []byte("hi"))
		if got, want := l.Bounds().Bytes, 2*run*wal.BlockBytes; got > want { // a page of records, and one of parity
			t.Fatalf("after one record in each of %d runs the Shard takes %d bytes, want at most %d", run, got, want)
		}
		r = r.Reopen()
	}
}

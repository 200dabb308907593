package wal_test

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/memory"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

// timed runs a test on a Store, with a clock that moves only when all else waits.
func timed(t *testing.T, vo wal.VolumeOptions, o wal.Options, test func(*testing.T, *shardtest.Rig)) {
	synctest.Test(t, func(t *testing.T) {
		o.Engines = []wal.Engine{memory.New()}
		test(t, shardtest.OpenOn(t, shardtest.NewDisk(t, t.TempDir()), wal.NewEngine, vo, o))
	})
}

func write(data []byte, logs ...*wal.Log) *wal.Write {
	w := &wal.Write{}
	for _, l := range logs {
		w.Entries = append(w.Entries, wal.Entry{Log: l, Body: data})
	}
	return w
}

func begin(r *shardtest.Rig, w *wal.Write) wal.Ticket {
	r.T.Helper()
	ticket, err := r.Append(r.T.Context(), w)
	r.Must(err)
	return ticket
}

func try(r *shardtest.Rig, w *wal.Write) error {
	ticket, err := r.Append(r.T.Context(), w)
	return errors.Join(err, ticket.Wait())
}

func isDone(ticket wal.Ticket) bool {
	synctest.Wait()
	select {
	case <-ticket.Done():
		return true
	default:
		return false
	}
}

// holdSyncs makes each sync under a Shard, and of the journal, wait for its outcome.
func holdSyncs(r *shardtest.Rig, shard string) chan error {
	outcome := make(chan error)
	r.Disk.OnSync(func(path string) error {
		if strings.Contains(path, "/wal/"+shard+"/") || strings.Contains(path, "/journal/0/") && strings.HasSuffix(path, ".seg") {
			return <-outcome
		}
		return nil
	})
	return outcome
}

func TestTicketAndReadersWaitForEverySync(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{}, func(t *testing.T, r *shardtest.Rig) {
		a, b := r.Shard("a"), r.Shard("b")
		outcome := holdSyncs(r, "b")
		defer close(outcome)
		ticket := begin(r, write(shardtest.Data(0), a, b))
		if isDone(ticket) || a.Bounds().Next != 0 {
			t.Fatal("a round showed before its last sync")
		}
		outcome <- nil
		r.Must(ticket.Wait())
		r.Expect(a, 0, 1)
		r.Expect(b, 0, 1)
	})
}

func TestWritesDuringASyncShareTheNext(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{}, func(t *testing.T, r *shardtest.Rig) {
		a := r.Shard("a")
		outcome := holdSyncs(r, "a")
		last := begin(r, write(shardtest.Data(0), a))
		synctest.Wait()
		for offset := range uint64(100) {
			last = begin(r, write(shardtest.Data(1+offset), a))
		}
		close(outcome)
		r.Must(last.Wait())
		r.Expect(a, 0, 101)
		if rounds := r.Stats().Rounds; rounds != 2 {
			t.Errorf("it took %d rounds", rounds)
		}
	})
}

func TestTurnsStandStillOnlyWhileASyncHangs(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{}, func(t *testing.T, r *shardtest.Rig) {
		advances := func() bool {
			synctest.Wait()
			before := r.Turns()
			synctest.Wait()
			return r.Turns() > before
		}
		a, idle := r.Shard("a"), advances()
		outcome := holdSyncs(r, "a")
		begin(r, write(nil, a))
		hung := advances()
		r.Disk.OnSync(func(string) error { return syscall.EIO })
		outcome <- syscall.EIO
		if failing := advances(); !idle || hung || !failing {
			t.Errorf("it advances when idle: %v, hung: %v, failing: %v", idle, hung, failing)
		}
	})
}

func TestWritersWaitWhileTheBufferIsFull(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{}, func(t *testing.T, r *shardtest.Rig) {
		a := r.Shard("a")
		outcome := holdSyncs(r, "a")
		var accepted atomic.Int32
		go func() {
			for range 30 {
				begin(r, write(make([]byte, 100<<10), a))
				accepted.Add(1)
			}
		}()
		synctest.Wait()
		if accepted.Load() > 12 {
			t.Errorf("%d records of 100 KiB are in memory", accepted.Load())
		}
		close(outcome)
		time.Sleep(time.Second)
		if a.Bounds().Next != 30 {
			t.Errorf("%d of 30 were stored", a.Bounds().Next)
		}
	})
}

func TestLazyWriteForcesNoSyncAndIsStoredWithinASecond(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{}, func(t *testing.T, r *shardtest.Rig) {
		w := write(nil, r.Shard("a"))
		w.Lazy = true
		ticket := begin(r, w)
		time.Sleep(100 * time.Millisecond)
		if isDone(ticket) {
			t.Error("a lazy write was synced at once")
		}
		time.Sleep(800 * time.Millisecond)
		if !isDone(ticket) {
			t.Error("a lazy write is not stored")
		}
	})
}

func TestCloseStoresWhatIsBuffered(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	w := write(shardtest.Data(0), r.Shard("a"))
	w.Lazy = true
	begin(r, w)
	r.Must(r.Stop())
	if err := try(r, w); !errors.Is(err, wal.ErrClosed) {
		t.Errorf("a write after Close gave %v", err)
	}
	r = r.Reopen()
	r.Expect(r.Shard("a"), 0, 1)
}

func TestFailedSyncStoresNothingAndStoringResumes(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{FullWait: time.Second}, func(t *testing.T, r *shardtest.Rig) {
		a, b := r.Shard("a"), r.Shard("b")
		ram, err := r.Log("memory", "m")
		r.Must(err)
		r.Must(try(r, write(shardtest.Data(0), a, b, ram)))

		outcome := holdSyncs(r, "b")
		failed := begin(r, write([]byte("refused"), a, b, ram))
		synctest.Wait()
		behind := begin(r, write([]byte("refused"), a))
		r.Disk.OnSync(func(string) error { return syscall.EIO })
		outcome <- syscall.EIO
		if !errors.Is(failed.Wait(), wal.ErrFailed) || !errors.Is(behind.Wait(), syscall.EIO) || r.Stats().Failed != 2 {
			t.Fatalf("outcomes are %v and %v", failed.Wait(), behind.Wait())
		}
		if err := try(r, write(nil, a)); !errors.Is(err, wal.ErrFailed) || r.Err() == nil {
			t.Errorf("a write to a failing disk gave %v", err)
		}
		r.Must(try(r, write(shardtest.Data(1), ram)))

		r.Disk.OnSync(nil)
		time.Sleep(5 * time.Second)
		r.Must(r.Err())
		late := write([]byte("out of order"), a)
		late.After = behind
		if try(r, late) == nil {
			t.Error("a write was stored after the one before it had failed")
		}
		r.Must(try(r, write(shardtest.Data(1), a, b)))
		r.Expect(ram, 0, 2)
		r = r.Reopen()
		r.Expect(r.Shard("a"), 0, 2)
		r.Expect(r.Shard("b"), 0, 2)
	})
}

func TestStartsAndReadsOnADiskThatCannotBeWritten(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{}, func(t *testing.T, r *shardtest.Rig) {
		r.Fill(r.Shard("a"), 10)
		r.Must(r.Stop())
		r.Disk.OnSync(func(string) error { return syscall.EIO })
		r = shardtest.OpenOn(t, r.Disk, wal.NewEngine, wal.VolumeOptions{}, wal.Options{})
		r.Expect(r.Shard("a"), 0, 10)
		if try(r, write(nil, r.Shard("new"))) == nil {
			t.Error("a write succeeded")
		}
		r.Disk.OnSync(nil)
		time.Sleep(5 * time.Second)
		r.Fill(r.Shard("new"), 1)
	})
}

func TestLastRoundIsDroppedOnlyIfAPeerLacksIt(t *testing.T) {
	lose := func(t *testing.T, dir string) {
		shardtest.Spoil(t, filepath.Join(dir, "wal/b"), shardtest.Data(1), shardtest.Flip)
	}
	for name, c := range map[string]struct {
		later  bool
		damage func(t *testing.T, dir string)
		want   uint64
	}{
		"peer lacks it":            {false, lose, 1},
		"a later round vouches":    {true, lose, 2},
		"peer was deleted by hand": {false, func(_ *testing.T, dir string) { _ = os.RemoveAll(filepath.Join(dir, "wal/b")) }, 2},
	} {
		t.Run(name, func(t *testing.T) {
			r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{NoJournal: true})
			for offset := range uint64(2) {
				r.Must(try(r, write(shardtest.Data(offset), r.Shard("a"), r.Shard("b"))))
			}
			if c.later {
				r.Fill(r.Shard("c"), 1)
			}
			dir := t.TempDir()
			r.Disk.Cut(rand.New(rand.NewPCG(0, 0)), dir)
			c.damage(t, dir)
			r = shardtest.Open(t, dir, wal.NewEngine, wal.Options{})
			r.Expect(r.Shard("a"), 0, c.want)
		})
	}
}

func TestSecondProcessCannotOpenTheFolder(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	for _, o := range []wal.VolumeOptions{{}, {ReadOnly: true}} {
		if _, err := wal.OpenVolume(r.Dir, o); !errors.Is(err, wal.ErrLocked) {
			t.Errorf("%+v: got %v", o, err)
		}
	}
}

func TestWindowedSendersShareOneSlowSync(t *testing.T) {
	timed(t, wal.VolumeOptions{}, wal.Options{}, func(t *testing.T, r *shardtest.Rig) {
		const senders, each = 20, 50
		a := r.Shard("a")
		r.Disk.OnSync(func(string) error { time.Sleep(7 * time.Millisecond); return nil })
		done := make(chan error)
		for i := range senders {
			go func() {
				var err error
				for range each {
					time.Sleep(time.Duration(i) * 20 * time.Microsecond) // the network
					err = errors.Join(err, try(r, write(nil, a)))
				}
				done <- err
			}()
		}
		for range senders {
			r.Must(<-done)
		}
		if rounds := r.Stats().Rounds; rounds > each+2 {
			t.Errorf("%d messages each took %d rounds", each, rounds)
		}
	})
}

func TestAStopDoesNotWaitForABudgetThatWasSet(t *testing.T) {
	timed(t, wal.VolumeOptions{BudgetPerDay: 1 << 20}, wal.Options{MaxDelay: time.Minute}, func(t *testing.T, r *shardtest.Rig) {
		ticket := begin(r, write(nil, r.Shard("a")))
		held := !isDone(ticket)
		defer r.SuspendPacing()()
		if !held || !isDone(ticket) {
			t.Errorf("held at first: %t; stored once pacing is suspended: %t", held, isDone(ticket))
		}
	})
}

package wal_test

import (
	"bytes"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

// openWithOther has a second engine, called "other".
func openWithOther(t *testing.T, o wal.Options) *shardtest.Rig {
	other := func(v *wal.Volume) wal.Engine { return wal.NewSegmentEngine(v, wal.Preallocated(v, "other")) }
	return shardtest.OpenOn(t, shardtest.NewDisk(t, t.TempDir()), wal.NewEngine, wal.VolumeOptions{}, o, other)
}

// awaitIdle returns once the committer has done the tidying that follows a round.
func awaitIdle(r *shardtest.Rig) {
	for turns := r.Turns(); r.Turns() == turns; {
		runtime.Gosched()
	}
}

// copyFolder gives the data folder as a kill would leave it.
func copyFolder(r *shardtest.Rig) string {
	awaitIdle(r)
	dir := filepath.Join(r.T.TempDir(), "data")
	r.Must(os.CopyFS(dir, os.DirFS(r.Dir)))
	return dir
}

// fillDirectly stores enough at once to bypass the journal.
func fillDirectly(r *shardtest.Rig, l *wal.Log, time int64) {
	var records [][]byte
	for i := range uint64(800) {
		records = append(records, shardtest.Data(l.Bounds().Next+i))
	}
	r.Put(l, time, records...)
}

func failOneSync(r *shardtest.Rig, within string) {
	var done atomic.Bool
	r.Disk.OnSync(func(p string) error {
		if strings.Contains(p, within) && done.CompareAndSwap(false, true) {
			return syscall.EIO
		}
		return nil
	})
}

func TestRecordsSavedFromAFailedJournalAreKnownToBeCommitted(t *testing.T) {
	r := openWithOther(t, wal.Options{})
	a := r.Shard("a")
	r.Fill(a, 100)
	failOneSync(r, "/journal/")
	if try(r, write([]byte("x"), a)) == nil {
		t.Fatal("no failure")
	}
	r.PrepareToStop()
	r.Must(r.Checkpoint())
	shardtest.Spoil(t, filepath.Join(r.Dir, "wal/a"), shardtest.Data(5), shardtest.Flip)
	r = r.AfterPowerCut(wal.Options{})
	r.Expect(r.Shard("a"), 0, 100, 5)
}

func TestABadByteInACheckpointsRoundFrameLosesNothing(t *testing.T) {
	r := openWithOther(t, wal.Options{})
	r.Fill(r.Shard("a"), 500)
	r.Must(r.Checkpoint())
	paths, _ := filepath.Glob(filepath.Join(r.Dir, "wal/a/*.seg"))
	data, _ := os.ReadFile(paths[len(paths)-1])
	data[40+25] ^= 1
	r.Must(os.WriteFile(paths[len(paths)-1], data, 0))
	r = r.AfterPowerCut(wal.Options{})
	r.Expect(r.Shard("a"), 0, 500)
}

func TestACutDuringRecoveryDoesNotHideALostSegment(t *testing.T) {
	r := openWithOther(t, wal.Options{})
	a := r.Shard("a")
	r.Fill(a, 10)
	fillDirectly(r, a, 100)
	dir := copyFolder(r)
	paths, _ := filepath.Glob(filepath.Join(dir, "wal/a/*.seg"))
	r.Must(os.Truncate(paths[len(paths)-1], 0))
	disk := shardtest.NewDisk(t, dir)
	var cuts []string
	disk.OnSync(func(string) error {
		cuts = append(cuts, t.TempDir())
		disk.Cut(rand.New(rand.NewPCG(1, 2)), cuts[len(cuts)-1])
		return nil
	})
	shardtest.OpenOn(t, disk, wal.NewEngine, wal.VolumeOptions{}, wal.Options{Unclean: true})
	disk.OnSync(nil)
	for i, cut := range cuts {
		after := shardtest.Open(t, cut, wal.NewEngine, wal.Options{Unclean: true})
		if b := after.Shard("a").Bounds(); b.Next < 810 {
			t.Errorf("cut %d of %d: ends at %d of 810, repairs %+v", i, len(cuts), b.Next, after.Repairs())
		}
	}
}

func TestDamageToJournaledRecordsThatSegmentsHaveIsNoGap(t *testing.T) {
	r := openWithOther(t, wal.Options{})
	a, idle := r.Shard("a"), r.Shard("idle")
	r.Fill(a, 10)
	fillDirectly(r, a, 100)
	fillDirectly(r, idle, 200)
	r = crashWith(r, flipIn(shardtest.Data(5)))
	if len(r.Repairs()) > 0 {
		t.Errorf("every record is in a segment, but: %+v", r.Repairs())
	}
}

func TestAGapInTheJournalHasItsRecordsEpoch(t *testing.T) {
	r := openWithOther(t, wal.Options{})
	r.Fill(r.Shard("a"), 10)
	r = r.Reopen()
	r.Fill(r.Shard("a"), 30)
	before, _ := r.ReadAll(r.Shard("a"))
	r = crashWith(r, flipIn(shardtest.Data(12)))
	_, damage := r.ReadAll(r.Shard("a"))
	if len(damage) != 1 || damage[0].Epoch != before[12].Epoch {
		t.Errorf("the gap is %+v; the records had epoch %v (the run before: %v)", damage, before[12].Epoch, before[0].Epoch)
	}
}

func TestAMovedShardGetsNoneOfADeletedNamesakesRecords(t *testing.T) {
	r := openWithOther(t, wal.Options{})
	kept, err := r.Log("other", "a")
	r.Must(err)
	old := r.Shard("a")
	r.Fill(kept, 3)
	r.Fill(old, 20)
	r.Must(old.Delete())
	r.Must(kept.Move(t.Context(), "wal", func(uint64, error) {}))
	r.Put(kept, 50, []byte("acknowledged"))
	r = r.AfterPowerCut(wal.Options{})
	records, _ := r.ReadAll(r.Shard("a"))
	if len(records) != 4 || string(records[3].Data) != "acknowledged" {
		t.Errorf("%d records, want 4; offset 3 is %.12q", len(records), records[3].Data)
	}
}

func TestAReplayFitsInTheReserve(t *testing.T) {
	r := openWithOther(t, wal.Options{})
	const n = 150
	fill := func(size int) {
		for i := 0; i < n; i += 25 {
			var logs []*wal.Log
			for k := range 25 {
				logs = append(logs, r.Shard(strconv.Itoa(i+k)))
			}
			r.Must(try(r, write(shardtest.Noise(uint64(i), size), logs...)))
		}
	}
	fill(100)
	r = r.Reopen()
	r = r.Reopen()
	fill(100)
	r = r.AfterPowerCut(wal.Options{})
	r.Must(r.Stop())
	r = shardtest.Open(t, r.Dir, wal.NewEngine, wal.Options{})
	fill(100)
	r.Disk.SetSize(shardtest.Usage(r.Dir) + 4<<20)
	r.Volume().FreeNow()
	r.Fill(r.Shard("busy"), 10)
	sum := func() (b int64) {
		_ = filepath.Walk(filepath.Join(r.Dir, "wal"), func(_ string, i os.FileInfo, err error) error {
			if err == nil && !i.IsDir() {
				b += (i.Size() + 4095) / 4096 * 4096
			}
			return nil
		})
		return b
	}
	before := sum()
	dir := copyFolder(r)
	disk := shardtest.NewDisk(t, dir)
	disk.SetSize(1) // so that nothing is preallocated
	r = shardtest.OpenOn(t, disk, wal.NewEngine, wal.VolumeOptions{}, wal.Options{Unclean: true})
	if grew := sum() - before; grew > 1<<20 {
		t.Errorf("replay of 25 KB needed %d KiB", grew>>10)
	}
}

func TestAShardThatCannotBeReplayedForLackOfRoomCanBeDeleted(t *testing.T) {
	for _, off := range []bool{true, false} {
		r := openWithOther(t, wal.Options{NoJournal: off})
		fillDirectly(r, r.Shard("a"), 0)
		r.Fill(r.Shard("a"), 10)
		disk := shardtest.NewDisk(t, copyFolder(r))
		disk.OnSync(func(p string) error { // no new segment fits
			if strings.HasSuffix(p, "/~") {
				return &fs.PathError{Op: "write", Path: p, Err: syscall.ENOSPC}
			}
			return nil
		})
		r = shardtest.OpenOn(t, disk, wal.NewEngine, wal.VolumeOptions{}, wal.Options{Unclean: true, NoJournal: off})
		if err := r.Shard("a").Delete(); err != nil {
			t.Errorf("NoJournal=%v: Delete: %v", off, err)
		}
	}
}

func TestThePeerOfAFailedRoundKeepsItsParity(t *testing.T) {
	r := openWithOther(t, wal.Options{})
	a, b := r.Shard("a"), r.Shard("b")
	fillDirectly(r, a, 0)
	r.Fill(a, 1)
	r.Must(r.Checkpoint())
	fillDirectly(r, a, 0)
	next := a.Bounds().Next
	failOneSync(r, "/wal/b/")
	r.Fill(a, 1)
	r.Fill(b, 1)
	if r.Checkpoint() == nil {
		t.Fatal("no failure")
	}
	r.PrepareToStop()
	paths, _ := filepath.Glob(filepath.Join(r.Dir, "wal/a/*.seg"))
	for _, p := range paths[:len(paths)-1] {
		if data, _ := os.ReadFile(p); !bytes.Contains(data, []byte("SLUICPAR")) {
			t.Errorf("%s (%d bytes, log ends %d) has no parity", filepath.Base(p), len(data), next)
		}
	}
}

func TestAShardThatIsBackAfterAFailedDeleteHasAllItsOffsets(t *testing.T) {
	r := openWithOther(t, wal.Options{})
	a, b := r.Shard("x/a"), r.Shard("b")
	r.Fill(a, 10)
	r.Must(r.Checkpoint())
	r.Fill(a, 10)
	r.Fill(b, 1)
	var cut string
	var once atomic.Bool
	r.Disk.OnSync(func(p string) error {
		if strings.HasSuffix(p, "/wal/x") && once.CompareAndSwap(false, true) {
			return syscall.EIO
		}
		return nil
	})
	if a.Delete() == nil {
		t.Fatal("the delete succeeded")
	}
	r.Must(r.Checkpoint())
	for seed := range uint64(8) {
		cut = t.TempDir()
		r.Disk.Cut(rand.New(rand.NewPCG(seed, 2)), cut)
		after := shardtest.Open(t, cut, wal.NewEngine, wal.Options{Unclean: true})
		if b := after.Shard("x/a").Bounds(); b.Len() != 0 && b.Len() != 20 {
			t.Fatalf("back with %+v, repairs %v", b, after.Repairs())
		}
	}
}

func TestTrimmedRecordsThatAreYetToBeWrittenCountAgainstTheCap(t *testing.T) {
	for _, c := range []struct {
		max  int64
		logs int
	}{{256 << 10, 1}, {1 << 20, 1}, {1 << 20, 4}, {4 << 20, 4}} {
		r := openWithOther(t, wal.Options{})
		var logs []*wal.Log
		for i := range c.logs {
			logs = append(logs, r.Shard(strconv.Itoa(i)))
		}
		q := r.NewQuota(wal.QuotaOptions{Name: "q", MaxBytes: c.max}, logs...)
		// All but the first hold a piece that is then trimmed but for one record.
		for _, l := range logs[1:] {
			for range q.PieceBytes()/1025 - 1 {
				r.Put(l, 0, shardtest.Noise(l.Bounds().Next, 1000))
			}
			r.Must(l.Trim(l.Bounds().Next - 1))
		}
		for _, size := range []int{int(q.PieceBytes()) + 1, 1000} {
			for try(r, write(shardtest.Noise(logs[0].Bounds().Next, size), logs[0])) == nil {
				r.Must(t.Context().Err())
			}
		}
		r.Must(r.Checkpoint())
		if q.Stored() > c.max {
			t.Errorf("%+v: stored %d", c, q.Stored())
		}
	}
}

func TestWritesMayJoinACheckpoint(t *testing.T) {
	r := openWithOther(t, wal.Options{})
	a := r.Shard("a")
	var done atomic.Bool
	var checkpoints sync.WaitGroup
	checkpoints.Go(func() {
		for !done.Load() {
			if err := r.Checkpoint(); err != nil {
				t.Error(err)
			}
		}
	})
	for range 300 {
		putEach(r, a)
	}
	done.Store(true)
	checkpoints.Wait()
	r.Expect(a, 0, 300)
}

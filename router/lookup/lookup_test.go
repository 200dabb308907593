package lookup_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/lookup"
	"github.com/sluice-mq/sluice/router/lookup/lookuptest"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/bolt"
	"github.com/sluice-mq/sluice/wal/file"
	"github.com/sluice-mq/sluice/wal/memory"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestOnEachEngine(t *testing.T) {
	for name, engine := range map[string]shardtest.NewEngine{
		"wal": wal.NewEngine, "file": file.New, "bolt": bolt.New, "memory": func(*wal.Volume) wal.Engine { return memory.New() },
	} {
		t.Run(name, func(t *testing.T) { lookuptest.Run(t, engine) })
	}
}

func open(t *testing.T, dir string) *lookuptest.Rig {
	return lookuptest.Open(shardtest.Open(t, dir, wal.NewEngine, wal.Options{}), 1)
}

// idle lets a bubble's Index finish all that it has to do.
func idle() {
	time.Sleep(10 * time.Second)
	synctest.Wait()
}

// filled runs a test, in a bubble, on one Shard with several runs.
func filled(t *testing.T, records int, test func(*testing.T, *lookuptest.Rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := open(t, t.TempDir())
		r.Add(records)
		idle()
		test(t, r)
	})
}

func files(r *lookuptest.Rig) []string {
	paths, _ := filepath.Glob(filepath.Join(r.Dir, "index/s/0/*"))
	return paths
}

func indexOnly(hook func() error) func(string) error {
	return func(path string) error {
		if strings.Contains(path, "/index/") {
			return hook()
		}
		return nil
	}
}

func TestDamageIsMendedUnaided(t *testing.T) {
	edit := func(change func([]byte)) func(string) error {
		return func(path string) error {
			data, _ := os.ReadFile(path)
			change(data)
			return os.WriteFile(path, data, 0o600)
		}
	}
	filled(t, 750, func(t *testing.T, r *lookuptest.Rig) {
		for i, harm := range []func(path string) error{
			os.Remove,
			func(path string) error { return os.Truncate(path, 5000) },
			func(path string) error { return errors.Join(os.Remove(path), os.Mkdir(path, 0o700)) },
			edit(func(data []byte) { clear(data) }),
			edit(func(data []byte) {
				for at := 7; at < len(data); at += wal.BlockBytes {
					data[at] ^= 1
				}
			}),
			edit(func(data []byte) { copy(data, data[wal.BlockBytes:len(data)/wal.BlockBytes*wal.BlockBytes]) }), // sound blocks, misplaced
		} {
			for _, restart := range []bool{false, true} {
				t.Log("harm", i, "restart", restart)
				r.Must(harm(files(r)[1]))
				if restart {
					r.CloseIndex()
					r.OpenIndex(lookup.Fields{Keys: true, Tags: true})
				}
				r.Check()
				idle()
			}
		}
	})
}

func TestPowerCutAtAnySyncLosesNoAnswer(t *testing.T) {
	var cuts []string
	filled(t, 1750, func(_ *testing.T, r *lookuptest.Rig) {
		var mu sync.Mutex
		r.Disk.OnSync(indexOnly(func() error {
			mu.Lock()
			defer mu.Unlock()
			cuts = append(cuts, t.TempDir())
			r.Disk.Cut(rand.New(rand.NewPCG(uint64(len(cuts)), 0)), cuts[len(cuts)-1])
			return nil
		}))
		r.Add(500)
		idle()
	})
	if len(cuts) < 3 {
		t.Fatalf("only %d syncs", len(cuts))
	}
	for _, dir := range cuts {
		r := open(t, dir)
		r.Add(10)
		r.Check()
	}
}

func TestRestartKeepsTheRunsAndClearsWhatAMergeLeft(t *testing.T) {
	filled(t, 750, func(t *testing.T, r *lookuptest.Rig) {
		// Which runs are merged depends on how far new ones get ahead of the merges.
		// So all are copied at each sync, when a merge's inputs are still there.
		var mu sync.Mutex
		inputs := map[string][]byte{}
		r.Disk.OnSync(indexOnly(func() error {
			mu.Lock()
			defer mu.Unlock()
			for _, path := range files(r) {
				if data, err := os.ReadFile(path); err == nil && !strings.HasSuffix(path, "~") {
					inputs[path] = data
				}
			}
			return nil
		}))
		r.Add(3000)
		idle()
		r.CloseIndex()
		merged := files(r)
		for _, path := range merged {
			delete(inputs, path)
		}
		if len(inputs) == 0 {
			t.Fatal("nothing was merged")
		}
		inputs[merged[0]+"~"] = []byte("half")
		for path, data := range inputs {
			r.Must(os.WriteFile(path, data, 0o600))
		}
		r = r.Restart()
		r.Disk.OnSync(indexOnly(func() error { t.Error("a run was written again"); return nil }))
		r.Check()
		idle()
		if !slices.Equal(files(r), merged) {
			t.Errorf("the files are %q, want %q", files(r), merged)
		}
	})
}

func TestIndexOfAnotherHistoryIsNotBelieved(t *testing.T) {
	filled(t, 500, func(t *testing.T, old *lookuptest.Rig) {
		r := open(t, t.TempDir())
		r.CloseIndex()
		r.Add(1) // so that the same offsets get other keys
		r.Add(625)
		r.Must(os.CopyFS(filepath.Join(r.Dir, "index"), os.DirFS(filepath.Join(old.Dir, "index"))))
		r.Restart().Check()
	})
}

func TestTagsAreIndexedOnceAskedFor(t *testing.T) {
	filled(t, 1125, func(t *testing.T, r *lookuptest.Rig) {
		r.CloseIndex()
		r.OpenIndex(lookup.Fields{Keys: true})
		idle()
		if len(files(r)) != 1 {
			t.Errorf("keys alone take %q", files(r))
		}
		if r.Index.Find(t.Context(), lookup.Query{Tag: new("all")}, nil) == nil {
			t.Error("a tag was looked up with no index")
		}
		r.Restart().Check()
	})
}

func TestEntriesFollowExpiryAndCountAgainstTheQuota(t *testing.T) {
	filled(t, 2500, func(t *testing.T, r *lookuptest.Rig) {
		l := r.Logs[0]
		last := int64(1 << 60)
		for _, keep := range []uint64{2500, 1250, 375, 0} {
			r.Must(l.Trim(l.Bounds().Next - keep))
			r.Index.Trimmed()
			idle()
			r.Check()
			var onDisk int64
			for _, path := range files(r) {
				info, _ := os.Stat(path)
				onDisk += info.Size()
			}
			if counted := r.Quota.Used() - l.Bounds().Bytes; counted < onDisk || counted != r.Index.Status().Bytes || onDisk >= last || keep == 0 && onDisk > 0 {
				t.Errorf("with %d records, the files went from %d to %d bytes, and count as %d", keep, last, onDisk, counted)
			}
			last = onDisk
		}
		r.CloseIndex()
		if r.Quota.Used() != l.Bounds().Bytes {
			t.Errorf("a closed Index still counts as %d bytes", r.Quota.Used()-l.Bounds().Bytes)
		}
	})
}

func TestHiddenRecordsThatComeBackAreFound(t *testing.T) {
	r := open(t, t.TempDir())
	r.CloseIndex()
	r.Add(750)
	r.Must(r.Logs[0].Trim(375))
	r.OpenIndex(lookup.Fields{Keys: true, Tags: true})
	r.Check()
	if r = r.Restart(); r.Logs[0].Bounds().First != 0 {
		t.Fatal("they did not come back")
	}
	r.Check()
}

func TestDamagedRecordIsPassedOver(t *testing.T) {
	filled(t, 500, func(_ *testing.T, r *lookuptest.Rig) {
		segments, _ := filepath.Glob(filepath.Join(r.Dir, "wal/s/0/*.seg"))
		data, _ := os.ReadFile(segments[0])
		middle := bytes.LastIndex(data, []byte("all")) / 2
		clear(data[middle : middle+2000])
		r.Must(os.WriteFile(segments[0], data, 0o600))
		r.Check()
		r.Index.Rebuild()
		r.Check()
	})
}

func TestStuckIndexHoldsUpNoWriteAndGivesNoShortAnswer(t *testing.T) {
	filled(t, 10, func(t *testing.T, r *lookuptest.Rig) {
		var failing atomic.Bool
		release := make(chan struct{})
		r.Disk.OnSync(indexOnly(func() error {
			<-release
			if failing.Load() {
				return syscall.EIO
			}
			return nil
		}))
		refused := func(why string) {
			t.Helper()
			err := r.Index.Find(t.Context(), lookup.Query{Tag: new("all")}, func(*router.Message, int, uint64) error { return errors.New("an answer") })
			if !errors.Is(err, lookup.ErrBehind) || !strings.Contains(err.Error(), why) {
				t.Errorf("got %v, want %q", err, why)
			}
		}
		r.Add(375)
		idle()
		r.Add(625)
		refused("records still to read")
		failing.Store(true)
		close(release)
		refused("input/output error")
		failing.Store(false)
		idle()
		if r.Index.Status().Err != nil || r.Index.Status().Behind > 0 {
			t.Errorf("it has not recovered: %+v", r.Index.Status())
		}
		r.Check()
	})
}

func TestFullDiskIsLeftItsFloorAndStillAnswers(t *testing.T) {
	filled(t, 125, func(t *testing.T, r *lookuptest.Rig) {
		r.CloseIndex()
		r.Add(187)
		r.Disk.SetSize(shardtest.Usage(r.Dir) + 1<<20)
		r.OpenIndex(lookup.Fields{Keys: true, Tags: true})
		r.Check()
		idle()
		if len(files(r)) > 0 || r.Index.Status().Err == nil {
			t.Errorf("it wrote %q, and reports %v", files(r), r.Index.Status().Err)
		}
	})
}

func TestLookupsKeepUpWithWritesMergesAndTrims(t *testing.T) {
	r := open(t, t.TempDir())
	l := r.Logs[0]
	for round := range 40 {
		r.Add(125)
		if round%10 == 9 {
			r.Must(l.Trim(l.Bounds().Next / 3))
			r.Index.Trimmed()
		}
		if round == 25 {
			r.Index.Rebuild()
		}
		b := l.Bounds()
		for _, at := range []uint64{b.First, (b.First + b.Next) / 2, b.Next - 3} {
			got := lookuptest.Find(t, r.Index, lookup.Query{Tag: new("all"), Within: []wal.Span{{First: at, Next: at + 3}}})
			if want := []lookuptest.Hit{{Offset: at + 2}, {Offset: at + 1}, {Offset: at}}; !slices.Equal(got, want) {
				t.Fatalf("found %v, want %v", got, want)
			}
		}
	}
	r.Check()
}

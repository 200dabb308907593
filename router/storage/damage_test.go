package storage_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

// A repair is what an event of that name says was lost.
type repair struct {
	Shard       string
	First, Next uint64
}

// A segment is a file of a Shard, and the event that its loss should cause.
type segment struct {
	path string
	loss repair
}

var segmentLosses = map[string]func(path string) error{
	"removed": os.Remove,
	"zeroed": func(path string) error {
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		return os.WriteFile(path, make([]byte, info.Size()), 0)
	},
}

// A dataFolder has two Shards, a and b, with the same records in several segments.
type dataFolder struct {
	*shardtest.Rig
	segments map[string][]segment
}

func newDataFolder(t *testing.T) *dataFolder {
	const records = 400
	f := &dataFolder{&shardtest.Rig{T: t, Dir: t.TempDir(), Engine: "wal"}, map[string][]segment{}}
	f.run(wal.VolumeOptions{}, func() {
		for _, name := range []string{"a", "b"} {
			f.Fill(f.Small(name), records)
		}
	})
	for _, name := range []string{"a", "b"} {
		next := uint64(0)
		for _, path := range shardtest.Files(filepath.Join(f.Dir, f.Engine, name)) {
			data, err := os.ReadFile(path)
			f.Must(err)
			first := next
			for next < records && bytes.Contains(data, shardtest.Data(next)) {
				next++
			}
			f.segments[name] = append(f.segments[name], segment{path, repair{name, first, next}})
		}
		if len(f.segments[name]) < 4 || next != records {
			t.Fatalf("want %d records in four segments or more; got %+v", records, f.segments[name])
		}
	}
	return f
}

// run opens the folder, calls use, closes it, and returns the repair events that were logged.
func (f *dataFolder) run(o wal.VolumeOptions, use func()) (repairs []repair) {
	f.T.Helper()
	o.Disk = shardtest.NewDisk(f.T, f.Dir)
	v, err := wal.OpenVolume(f.Dir, o)
	f.Must(err)
	var log bytes.Buffer
	st, err := storage.Open(v, storage.Options{
		Store:  wal.Options{Engines: []wal.Engine{wal.NewEngine(v)}},
		Logger: slog.New(slog.NewJSONHandler(&log, nil)),
	})
	f.Must(err)
	f.Store = st.Store
	use()
	f.Must(errors.Join(st.Close(), v.Close()))
	for line := range bytes.Lines(log.Bytes()) {
		var logged struct {
			Event string
			repair
		}
		f.Must(json.Unmarshal(line, &logged))
		if logged.Event != "repair" {
			f.T.Errorf("logged %s", line)
		}
		repairs = append(repairs, logged.repair)
	}
	return repairs
}

// wantRepairs runs for a minute of the bubble's time, by when the search is long over.
func (f *dataFolder) wantRepairs(o wal.VolumeOptions, want ...repair) {
	f.T.Helper()
	if got := f.run(o, func() { time.Sleep(time.Minute) }); !slices.Equal(got, want) {
		f.T.Errorf("the repair events are %+v, want %+v", got, want)
	}
}

func forEachLoss(t *testing.T, test func(f *dataFolder, lose func(segment))) {
	for how, lose := range segmentLosses {
		t.Run(how, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newDataFolder(t)
				test(f, func(s segment) { f.Must(lose(s.path)) })
			})
		})
	}
}

func TestLostMiddleSegmentIsOneRepairEvent(t *testing.T) {
	forEachLoss(t, func(f *dataFolder, lose func(segment)) {
		middle := f.segments["b"][1]
		lose(middle)
		f.wantRepairs(wal.VolumeOptions{}, middle.loss)
	})
}

// Recovery starts a new segment after a lost last one, so the search comes upon that too.
func TestSearchLeavesOutOnlyTheLossThatRecoveryReported(t *testing.T) {
	forEachLoss(t, func(f *dataFolder, lose func(segment)) {
		a := f.segments["a"]
		middle, last := a[1], a[len(a)-1]
		lose(middle)
		lose(last)
		f.wantRepairs(wal.VolumeOptions{}, last.loss, middle.loss)
	})
}

func TestReadOnlyVolumeIsNotSearchedForDamage(t *testing.T) {
	forEachLoss(t, func(f *dataFolder, lose func(segment)) {
		lose(f.segments["a"][1])
		f.wantRepairs(wal.VolumeOptions{ReadOnly: true})
	})
}

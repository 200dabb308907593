package wal_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

// putEach appends the next Data to each Log, in one round.
func putEach(r *shardtest.Rig, logs ...*wal.Log) {
	w := &wal.Write{}
	for _, l := range logs {
		w.Entries = append(w.Entries, wal.Entry{Log: l, Body: shardtest.Data(l.Bounds().Next)})
	}
	r.Must(try(r, w))
}

// crashWith opens a copy of the running Rig's folder, whose journal has been edited.
func crashWith(r *shardtest.Rig, edit func(journal []byte)) *shardtest.Rig {
	dir := copyFolder(r)
	paths, _ := filepath.Glob(filepath.Join(dir, "journal/0/*.seg")) // the pattern is valid
	if len(paths) != 1 {
		r.T.Fatalf("the journal's segments are %q", paths)
	}
	data, err := os.ReadFile(paths[0])
	edit(data)
	r.Must(errors.Join(err, os.WriteFile(paths[0], data, 0)))
	return shardtest.Open(r.T, dir, wal.NewEngine, wal.Options{Unclean: true})
}

func flipIn(text []byte) func([]byte) {
	return func(data []byte) {
		_, after, _ := bytes.Cut(data, text[:len(text)-1])
		shardtest.Flip(after)
	}
}

func TestASmallRoundCostsOnePageAndOneSyncHoweverManyShardsItHas(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	logs := []*wal.Log{r.Shard("stream"), r.Shard("retained"), r.Shard("sessions")}
	putEach(r, logs...)
	var syncs atomic.Int64
	r.Disk.OnSync(func(string) error { syncs.Add(1); return nil })
	const rounds = 100
	before := r.Volume().Wear().Total
	for range rounds {
		putEach(r, logs...)
	}
	if written := r.Volume().Wear().Total - before; syncs.Load() != rounds || written > rounds*wal.BlockBytes*13/10 {
		t.Errorf("%d rounds took %d syncs and %d bytes", rounds, syncs.Load(), written)
	}
}

func TestJournaledRecordsKeepTheirIDsThroughAPowerCut(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	r.Fill(r.Shard("a"), 100)
	want, _ := r.ReadAll(r.Shard("a"))
	for range 2 {
		r = r.AfterPowerCut(wal.Options{})
		got, _ := r.ReadAll(r.Shard("a"))
		same := func(a, b wal.Record) bool {
			return a.Epoch == b.Epoch && a.Time == b.Time && bytes.Equal(a.Data, b.Data)
		}
		if !slices.EqualFunc(got, want, same) || len(r.Repairs()) > 0 {
			t.Fatalf("%d of %d records are back, or they differ; the repairs are %v", len(got), len(want), r.Repairs())
		}
	}
	r.Fill(r.Shard("a"), 1)
	if spans := r.Shard("a").Spans(); len(spans) != 2 || spans[0].Next != 100 {
		t.Errorf("the spans are %v", spans)
	}
}

func TestJournaledRecordsAreReadFromADiskThatCannotBeWritten(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	r.Fill(r.Shard("a"), 100)
	for _, vo := range []wal.VolumeOptions{{ReadOnly: true}, {}} {
		disk := shardtest.NewDisk(t, copyFolder(r))
		disk.FailSyncs("")
		after := shardtest.OpenOn(t, disk, wal.NewEngine, vo, wal.Options{Unclean: true})
		after.Expect(after.Shard("a"), 0, 100)
		if !vo.ReadOnly {
			disk.OnSync(nil)
			after.PrepareToStop()
			after.Fill(after.Shard("a"), 10)
			after = after.AfterPowerCut(wal.Options{})
			after.Expect(after.Shard("a"), 0, 110)
		}
	}
}

func TestTheJournalStaysTwoFilesAndItsShardsHoldLittle(t *testing.T) {
	const journalBytes = 64 << 10
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{JournalBytes: journalBytes})
	quiet, busy := r.Shard("quiet"), r.Shard("busy")
	putEach(r, quiet)
	for range 1000 {
		putEach(r, busy)
	}
	awaitIdle(r)
	if used := shardtest.Usage(filepath.Join(r.Dir, "journal")); used != 2*journalBytes {
		t.Errorf("the journal takes %d bytes", used)
	}
	r = r.AfterPowerCut(wal.Options{})
	r.Expect(r.Shard("quiet"), 0, 1)
	r.Expect(r.Shard("busy"), 0, 1000)
}

func TestManyShardsShareTheJournal(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	const shards = 120
	for i := range 2 * shards {
		putEach(r, r.Shard(strconv.Itoa(i%shards)))
	}
	r = r.AfterPowerCut(wal.Options{})
	for i := range shards {
		r.Expect(r.Shard(strconv.Itoa(i)), 0, 2)
	}
}

func TestDamageInTheJournalIsAGapOfJustItsRecords(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	busy, quiet := r.Shard("busy"), r.Shard("quiet")
	for offset := range 20 {
		if putEach(r, busy); offset == 10 {
			putEach(r, quiet, busy) // which is the quiet Shard's last record
		}
	}
	r = crashWith(r, flipIn(shardtest.Data(11)))
	want := []wal.Repair{{Log: "busy", Next: 12, Missing: 1}, {Log: "quiet", Next: 1, Missing: 1}}
	if !slices.Equal(r.Repairs(), want) {
		t.Errorf("the repairs are %+v", r.Repairs())
	}
	for range 2 {
		r.Expect(r.Shard("busy"), 0, 21, 11)
		r.Expect(r.Shard("quiet"), 0, 1, 0)
		r = r.Reopen()
	}
}

func TestNoDamageToTheJournalLosesARecordSilently(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{JournalBytes: 64 << 10})
	logs := []*wal.Log{r.Shard("a"), r.Shard("b"), r.Shard("c")}
	for i := range 40 {
		putEach(r, logs[i%2], logs[2])
	}
	putEach(r, logs[0])
	r.Put(r.Shard("last"), 0, []byte("the last round"))
	shardtest.Check(t, func(t *rapid.T) {
		after := crashWith(r, func(journal []byte) {
			// Damage to the last round cannot be told from a power cut.
			journal = journal[:bytes.LastIndex(journal, shardtest.Data(20))+10]
			at := rapid.IntRange(0, len(journal)-1).Draw(t, "at")
			copy(journal[at:], shardtest.Noise(0, rapid.IntRange(1, 5000).Draw(t, "length")))
		})
		defer after.Disk.Close()
		defer after.Stop() //nolint:errcheck // the copy is done with
		for _, l := range logs {
			_, spans := after.ReadAll(after.Shard(l.Name()))
			var damaged []uint64
			for _, span := range spans {
				for offset := span.First; offset < span.Next; offset++ {
					damaged = append(damaged, offset)
				}
			}
			after.Expect(after.Shard(l.Name()), 0, l.Bounds().Next, damaged...)
		}
	})
}

func TestALostJournalIsAGapOfUnknownLengthInEveryShard(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	a := r.Shard("a")
	r.Fill(a, 10)
	r.Must(r.Checkpoint())
	r.Fill(a, 10)
	r = crashWith(r, func(journal []byte) { clear(journal) })
	got := r.Repairs()
	if len(got) != 1 || !got[0].AtMost || got[0].Next-got[0].Missing != 10 || got[0].Next < 20 {
		t.Fatalf("the repairs are %+v", got)
	}
	r.Fill(r.Shard("a"), 1)
	if r = r.AfterPowerCut(wal.Options{}); len(r.Repairs()) > 0 || r.Shard("a").Bounds().Next != got[0].Next+1 {
		t.Errorf("at the next start the repairs are %+v, and the bounds %+v", r.Repairs(), r.Shard("a").Bounds())
	}
}

func TestAJournalWhoseFolderIsGoneIsLost(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	ends := r.Ends() // as saved at the start
	r.Fill(r.Shard("a"), 10)
	for _, readOnly := range []bool{true, false} {
		dir := copyFolder(r)
		r.Must(os.RemoveAll(filepath.Join(dir, "journal")))
		after := shardtest.OpenOn(t, shardtest.NewDisk(t, dir), wal.NewEngine, wal.VolumeOptions{ReadOnly: readOnly}, wal.Options{Ends: ends, Unclean: true})
		if got := after.Repairs(); len(got) != 1 || !got[0].AtMost || got[0].Missing < 10 || after.Err() != nil && !readOnly {
			t.Errorf("the repairs are %+v, and the Store says %v", got, after.Err())
		}
	}
}

func TestTheJournalOutlivesALostSegment(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	r.Fill(r.Shard("a"), 10)
	r.Must(r.Checkpoint())
	r.Fill(r.Shard("a"), 10)
	r.Must(os.Truncate(shardtest.Files(r.Dir)[0], 0))
	r = crashWith(r, func([]byte) {})
	records, damage := r.ReadAll(r.Shard("a"))
	if len(records) != 10 || records[0].Offset != 10 || len(damage) != 2 || damage[0].Len() != 10 {
		t.Errorf("%d records are left, with the damage %v", len(records), damage)
	}
}

// Once the journal is emptied, the checkpoint has the only copy of records that were acknowledged long before.
func TestDamageToACheckpointCostsItsPeersNothing(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	r.Fill(r.Shard("a"), 10)
	r.Fill(r.Shard("b"), 10)
	r.Must(r.Checkpoint())
	shardtest.Spoil(t, filepath.Join(r.Dir, "wal/b"), shardtest.Data(5), shardtest.Flip)
	r = crashWith(r, func([]byte) {})
	r.Expect(r.Shard("a"), 0, 10)
	r.Expect(r.Shard("b"), 0, 10, 5)
}

func TestANamesakeGetsNoneOfADeletedShardsRecords(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	r.Fill(r.Shard("a"), 10)
	r.Must(r.Shard("a").Delete())
	r.ForgetEnds(func(string) bool { return false })
	r.Shard("a")
	r = r.AfterPowerCut(wal.Options{})
	if b := r.Shard("a").Bounds(); b.Len() > 0 {
		t.Errorf("the namesake has %+v", b)
	}
}

func TestANearlyFullDiskIsWrittenWithoutTheJournal(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	a := r.Shard("a")
	r.Fill(a, 10)
	r.Disk.SetSize(shardtest.Usage(r.Dir) + 4<<20)
	r.Volume().FreeNow()
	r.Fill(a, 10) // which is a checkpoint
	awaitIdle(r)
	r.Disk.OnSync(func(path string) error {
		if strings.Contains(path, "/journal/") {
			t.Errorf("%s was synced", path)
		}
		return nil
	})
	r.Fill(a, 10)
	r.Disk.OnSync(nil)
	shardtest.Spoil(t, r.Dir, shardtest.Data(3), shardtest.Flip)
	r.Expect(a, 0, 30, 3)
}

package shardtest

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-mq/sluice/wal"
)

// Damage tests an engine that keeps records in files against flash that goes bad where parity does not help.
func Damage(t *testing.T, newEngine NewEngine) {
	runEach(t, newEngine, wal.Options{NoJournal: true}, map[string]func(*testing.T, *Rig){
		"BadByteLosesOneRecord":             badByteLosesOneRecord,
		"BadByteInLastRoundAfterCleanStop":  badByteInLastRound,
		"BadByteInAnEarlierRoundsFrame":     badByteInAnEarlierRoundsFrame,
		"ZeroedTailKeepsWhatIsIntact":       zeroedTailKeepsWhatIsIntact,
		"KnownEndTurnsLostTailIntoGap":      knownEndTurnsLostTailIntoGap,
		"RecordsPastAHoleNeverComeBack":     recordsPastAHoleNeverComeBack,
		"RemovedFileIsAGap":                 removedFileIsAGap,
		"FileThatWillNotOpenIsAGap":         fileThatWillNotOpenIsAGap,
		"FileCutUnderAMappingIsAGap":        fileCutUnderAMapping,
		"PayloadCannotPassForARecord":       payloadCannotPassForARecord,
		"AnyDamageSparesAllThatItDidNotHit": anyDamageSparesTheRest,
	})
}

// Files lists the segment files of a data folder's Shards, oldest first within each.
func Files(dir string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() && strings.Contains(path, ".seg") && !strings.Contains(path, "/journal/0/") {
			paths = append(paths, path)
		}
		return err
	})
	return paths
}

// Spoil edits the segment that holds some bytes, from where they start. It spoils
// the parity too, so that the damage is beyond repair.
func Spoil(t testing.TB, dir string, find []byte, edit func(rest []byte)) (path string) {
	t.Helper()
	for _, path := range Files(dir) {
		data, _ := os.ReadFile(path) // unread is not found
		if at := bytes.Index(data, find); at >= 0 {
			edit(data[at:])
			spoilParity(data)
			if err := os.WriteFile(path, data, 0); err != nil {
				t.Fatal(err)
			}
			return path
		}
	}
	t.Fatalf("no segment holds %q", find)
	return ""
}

// spoilParity leaves a sealed segment as if it had none.
func spoilParity(segment []byte) {
	if at := bytes.LastIndex(segment, []byte("SLUICPAR")); at >= 0 {
		Flip(segment[at:])
	}
}

// Flip is an edit for Spoil.
func Flip(rest []byte) { rest[0] ^= 1 }

func zero(rest []byte) { clear(rest) }

// killed returns a copy of the data folder without the marks of a clean stop.
func (r *Rig) killed() string {
	dir := r.T.TempDir()
	r.Disk.Cut(rand.New(rand.NewPCG(0, 0)), dir)
	return dir
}

// AfterPowerCut opens what a power cut would now leave. The Rig itself goes on.
func (r *Rig) AfterPowerCut(o wal.Options) *Rig {
	r.T.Helper()
	o.Unclean = true
	return r.openLike(r.T, r.killed(), o)
}

func span(first, next uint64) (offsets []uint64) {
	for ; first < next; first++ {
		offsets = append(offsets, first)
	}
	return offsets
}

func badByteLosesOneRecord(t *testing.T, r *Rig) {
	l := r.Small("a")
	r.Fill(l, 500)
	Spoil(t, r.Dir, Data(123), Flip)
	r.Expect(l, 0, 500, 123)
	r = r.Reopen()
	l = r.Small("a")
	r.Fill(l, 10)
	r.Expect(l, 0, 510, 123)
	if got, err := l.FindTime(context.Background(), 121); got != 130 || err != nil {
		t.Errorf("time 121 is at offset %d (%v), want 130", got, err)
	}
}

func badByteInLastRound(t *testing.T, r *Rig) {
	r.Fill(r.Shard("a"), 20)
	r.Must(r.Stop())
	Spoil(t, r.Dir, Data(13), Flip)
	r = r.Reopen()
	r.Expect(r.Shard("a"), 0, 20, 13)
}

// Records with no round before them are unfinished only if nothing came after them.
func badByteInAnEarlierRoundsFrame(_ *testing.T, r *Rig) {
	for name, c := range map[string]struct {
		otherTime int64
		want      uint64
	}{"last": {0, 0}, "earlier": {20, 2}} {
		r := r.openLike(r.T, r.T.TempDir(), wal.Options{})
		r.Put(r.Shard("other"), 0, nil)
		r.Put(r.Shard(name), 10, Data(0), Data(1))
		if c.otherTime > 0 {
			r.Put(r.Shard("other"), c.otherTime, nil)
		}
		dir := r.killed()
		Spoil(r.T, filepath.Join(dir, r.Engine, name), []byte("SLUICLOG"), func(rest []byte) { Flip(rest[50:]) })
		for range 2 {
			r = r.openLike(r.T, dir, wal.Options{})
			r.Expect(r.Shard(name), 0, c.want)
			dir = r.killed()
		}
	}
}

func zeroedTailKeepsWhatIsIntact(t *testing.T, r *Rig) {
	l := r.Shard("a")
	for offset := range uint64(30) { // one round of thirty publishes
		_, err := r.Append(t.Context(), &wal.Write{Entries: []wal.Entry{{Log: l, Body: Data(offset)}}, Lazy: true})
		r.Must(err)
	}
	r.Must(r.Flush())
	reader := l.Position(30)
	dir := r.killed()
	Spoil(t, dir, Data(25), zero)

	r = r.openLike(t, dir, wal.Options{})
	l = r.Shard("a")
	r.Expect(l, 0, 25)
	if got := r.Repairs(); len(got) != 1 || got[0].Next != 25 || got[0].Dropped == 0 {
		t.Errorf("repairs are %+v", got)
	}
	r.Fill(l, 20)
	r = r.Reopen()
	l = r.Shard("a")
	r.Expect(l, 0, 45)
	if l.Position(30).Epoch == reader.Epoch || l.Resolve(reader) != 25 {
		t.Errorf("offsets were reused, and a reader at %v resumes at %d", reader, l.Resolve(reader))
	}
}

func knownEndTurnsLostTailIntoGap(t *testing.T, r *Rig) {
	r.Fill(r.Shard("a"), 50)
	dir := r.killed()
	Spoil(t, dir, Data(25), zero)
	r = r.openLike(t, dir, wal.Options{Ends: r.Ends()})
	if got, want := r.Repairs(), []wal.Repair{{Log: "a", Next: 50, Missing: 25}}; !slices.Equal(got, want) {
		t.Errorf("repairs are %+v, want %+v", got, want)
	}
	r.Fill(r.Shard("a"), 10)
	r = r.Reopen()
	r.Expect(r.Shard("a"), 0, 60, span(25, 50)...)
}

func recordsPastAHoleNeverComeBack(t *testing.T, r *Rig) {
	l := r.Shard("a")
	r.Fill(l, 10)
	r.Put(l, 10, Data(10), []byte("stale"), []byte("stale"))
	dir := r.killed()
	Spoil(t, dir, Data(10), Flip)

	// The same record again would mend the hole, if it were written in place.
	r = r.openLike(t, dir, wal.Options{})
	r.Fill(r.Shard("a"), 1)
	r = r.openLike(t, r.killed(), wal.Options{})
	r.Expect(r.Shard("a"), 0, 11)
}

// held returns the offsets whose Data is in a file.
func held(r *Rig, path string, next uint64) []uint64 {
	data, err := os.ReadFile(path)
	r.Must(err)
	return slices.DeleteFunc(span(0, next), func(offset uint64) bool { return !bytes.Contains(data, Data(offset)) })
}

func removedFileIsAGap(_ *testing.T, r *Rig) {
	r.Fill(r.Small("a"), 300)
	path := Files(r.Dir)[2]
	lost := held(r, path, 300)
	r.Must(os.Remove(path))
	r.Expect(r.Shard("a"), 0, 300, lost...)
	r = r.Reopen()
	r.Expect(r.Shard("a"), 0, 300, lost...)
}

// A link to itself stands for a bad inode: it is listed, and will neither stat nor open.
func fileThatWillNotOpenIsAGap(_ *testing.T, r *Rig) {
	r.Fill(r.Small("a"), 300)
	files, ends := Files(r.Dir), r.Ends()
	dir := r.killed()
	var lost []uint64
	for _, i := range []int{0, len(files) - 1} {
		lost = append(lost, held(r, files[i], 300)...)
		path := Files(dir)[i]
		r.Must(errors.Join(os.Remove(path), os.Symlink(path, path)))
	}
	r = r.openLike(r.T, dir, wal.Options{Ends: ends})
	l := r.Shard("a")
	r.Fill(l, 10)
	r.Expect(l, 0, 310, lost...)
	r.Must(l.Trim(310))
	if b := l.Bounds(); b.Cut != 0 {
		r.T.Errorf("a trimmed Log has bounds %+v", b)
	}
}

// Reading a mapping past the file's end raises SIGBUS, as a bad block does.
func fileCutUnderAMapping(_ *testing.T, r *Rig) {
	l := r.Small("a")
	r.Fill(l, 300)
	path := Files(r.Dir)[1]
	had := held(r, path, 300)
	r.Must(os.Truncate(path, wal.BlockBytes))
	r.Expect(l, 0, 300, had[len(held(r, path, 300)):]...)
}

func payloadCannotPassForARecord(t *testing.T, r *Rig) {
	l := r.Shard("a")
	r.Fill(l, 10)
	own, err := os.ReadFile(Files(r.Dir)[0])
	r.Must(err)
	r.Put(l, 10, append([]byte("carrier"), bytes.TrimRight(own, "\x00")...))
	r.Fill(l, 10)
	// With the first ten and the carrier's header gone, a reader must search through the copy.
	Spoil(t, r.Dir, []byte("SLUICLOG"), func(rest []byte) {
		before, _, _ := bytes.Cut(rest, []byte("carrier"))
		clear(before)
	})
	r.Expect(l, 0, 21, span(0, 11)...)
}

func anyDamageSparesTheRest(t *testing.T, r *Rig) {
	const total, frameHeader = 200, 25
	r.Fill(r.Small("a"), total)
	ends := r.Ends()
	r.Must(r.Stop())
	files, pristine := Files(r.Dir), map[string][]byte{}
	for _, path := range files {
		pristine[path], _ = os.ReadFile(path) // the test fails below if it is empty
	}
	Check(t, func(t *rapid.T) {
		path := rapid.SampledFrom(files).Draw(t, "file")
		good := pristine[path]
		bad := bytes.Clone(good)
		at := rapid.IntRange(0, len(bad)-1).Draw(t, "at")
		copy(bad[at:], rapid.OneOf(
			rapid.SliceOfN(rapid.Byte(), 1, 100),
			rapid.Map(rapid.IntRange(1, 9000), func(n int) []byte { return make([]byte, n) }),
			rapid.Map(rapid.SampledFrom(files), func(other string) []byte { return pristine[other][100:1100] }),
		).Draw(t, "junk"))
		spoilParity(bad)
		r.Must(os.WriteFile(path, bad, 0))
		defer func() { r.Must(os.WriteFile(path, good, 0)) }()

		hit := slices.DeleteFunc(span(0, total), func(offset uint64) bool {
			start := bytes.Index(good, Data(offset))
			end := start + len(Data(offset))
			return start < 0 || bytes.Equal(good[start-frameHeader:end], bad[start-frameHeader:end])
		})
		after := OpenOn(r.T, r.Disk, r.newEngine, wal.VolumeOptions{ReadOnly: true}, wal.Options{Ends: ends})
		defer after.Stop() //nolint:errcheck // nothing was written
		after.Expect(after.Shard("a"), 0, total, hit...)
	})
}

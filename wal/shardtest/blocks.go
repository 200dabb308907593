package shardtest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-mq/sluice/wal"
)

// Blocks tests an engine that compresses records and seals its segments with parity.
func Blocks(t *testing.T, newEngine NewEngine) {
	runEach(t, newEngine, wal.Options{}, map[string]func(*testing.T, *Rig){
		"LoneRecordsCompressAsWellAsMany":    loneRecordsCompressAsWellAsMany,
		"AnyMixOfRecordsIsReadFromAnyOffset": anyMixIsReadFromAnyOffset,
		"OneBadPageOfASealedSegmentIsMended": oneBadPageIsMended,
		"MoreDamageCostsOnlyItsBlocks":       moreDamageCostsOnlyItsBlocks,
	})
}

// reading is a record that compresses about fivefold.
func reading(offset uint64) []byte {
	return fmt.Appendf(nil, `plant/line-%d/oven {"unit":"celsius","quality":"good","sequence":%d,"value":%x}`, offset%7, offset, Noise(offset, 4))
}

// fillWith appends readings in Writes of so many.
func (r *Rig) fillWith(l *wal.Log, count, each uint64) {
	for next, end := l.Bounds().Next, l.Bounds().Next+count; next < end; next = l.Bounds().Next {
		var records [][]byte
		for offset := next; offset < min(next+each, end); offset++ {
			records = append(records, reading(offset))
		}
		r.Put(l, int64(next), records...)
	}
}

// missingReadings checks those that can be read, and returns the spans that cannot.
func (r *Rig) missingReadings(l *wal.Log) []wal.Span {
	r.T.Helper()
	records, damage := r.ReadAll(l)
	count := uint64(len(records))
	for _, span := range damage {
		count += span.Len()
	}
	wrong := slices.ContainsFunc(records, func(got wal.Record) bool { return !bytes.Equal(got.Data, reading(got.Offset)) })
	if wrong || count != l.Bounds().Len() {
		r.T.Fatalf("%d of %d offsets are accounted for, and some record is wrong: %v", count, l.Bounds().Len(), wrong)
	}
	return damage
}

func loneRecordsCompressAsWellAsMany(t *testing.T, r *Rig) {
	const total = 3000
	r.fillWith(r.Shard("lone"), total, 1)
	r.fillWith(r.Shard("many"), total, 500)
	r.Must(r.Stop())
	for _, path := range Files(r.Dir) {
		data, err := os.ReadFile(path)
		r.Must(err)
		if size := len(bytes.TrimRight(data, "\x00")); size > total*len(reading(total))/4 {
			t.Errorf("%s takes %d bytes", path, size)
		}
	}
	r = r.Reopen()
	if damage := slices.Concat(r.missingReadings(r.Shard("lone")), r.missingReadings(r.Shard("many"))); len(damage) > 0 {
		t.Errorf("the damage is %v", damage)
	}
}

func anyMixIsReadFromAnyOffset(t *testing.T, r *Rig) {
	rng, l := rand.New(rand.NewPCG(2, 2)), r.Shard("a")
	var want []wal.Record
	for time := range int64(60) {
		var records [][]byte
		for range []int{1, 3, 400}[rng.IntN(3)] {
			size := rng.IntN(100)
			if rng.IntN(150) == 0 {
				size = []int{5 << 10, 40 << 10, 300 << 10}[rng.IntN(3)]
			}
			data := bytes.Repeat([]byte{byte(size)}, size)
			if time%4 == 0 || rng.IntN(8) == 0 {
				data = Noise(rng.Uint64(), size)
			}
			records, want = append(records, data), append(want, wal.Record{Time: time * time, Data: data})
		}
		r.Put(l, time*time, records...)
	}
	for _, r := range []*Rig{r, r.AfterPowerCut(wal.Options{})} {
		var page wal.Page
		for range 300 {
			from := rng.IntN(len(want))
			page.MaxRecords, page.MaxBytes = rng.IntN(3), rng.IntN(100<<10)
			if rng.IntN(2) == 0 {
				page.Hint = rng.Uint32N(300_000)
			}
			r.Must(r.Shard("a").Read(uint64(from), &page))
			same := func(a, b wal.Record) bool { return a.Time == b.Time && bytes.Equal(a.Data, b.Data) }
			if n := len(page.Records); n == 0 || page.Next != uint64(from+n) || !slices.EqualFunc(page.Records, want[from:from+n], same) {
				t.Fatalf("a read from %d gave %d records, up to %d, or a wrong one", from, n, page.Next)
			}
		}
	}
}

// sealedReadings leaves a stopped Rig with a Log of several segments, and lists the sealed ones.
func sealedReadings(r *Rig) []string {
	l := r.Shard("a")
	r.NewQuota(wal.QuotaOptions{MaxBytes: 1 << 20}, l)
	r.fillWith(l, 20_000, 400)
	r.Must(r.Stop())
	files := Files(r.Dir)
	if len(files) < 3 {
		r.T.Fatalf("the segments are %q", files)
	}
	return files[:len(files)-1]
}

func oneBadPageIsMended(t *testing.T, r *Rig) {
	sealed := sealedReadings(r)
	Check(t, func(t *rapid.T) {
		path := rapid.SampledFrom(sealed).Draw(t, "file")
		good, err := os.ReadFile(path)
		r.Must(err)
		defer func() { r.Must(os.WriteFile(path, good, 0)) }()
		bad, at := bytes.Clone(good), rapid.IntRange(0, len(good)-1).Draw(t, "at")
		page := bad[at/wal.BlockBytes*wal.BlockBytes:]
		switch rapid.IntRange(0, 2).Draw(t, "how") {
		case 0:
			Flip(bad[at:])
		case 1:
			copy(page, make([]byte, wal.BlockBytes))
		default:
			copy(page, Noise(uint64(at), wal.BlockBytes))
		}
		r.Must(os.WriteFile(path, bad, 0))

		var repairs []wal.PageRepair
		readOnly := rapid.Bool().Draw(t, "read only")
		after := OpenOn(r.T, r.Disk, r.newEngine, wal.VolumeOptions{ReadOnly: readOnly},
			wal.Options{OnPageRepair: func(p wal.PageRepair) { repairs = append(repairs, p) }})
		defer after.Stop() //nolint:errcheck // nothing was appended
		if damage := after.missingReadings(after.Shard("a")); len(damage) > 0 {
			t.Fatalf("the damage is %v", damage)
		}
		r.Must(after.Shard("a").CheckParity(r.T.Context(), nil, nil))
		// The last two pages may hold the checksums, without which there is nothing to repair with.
		if at/wal.BlockBytes >= (len(good)-1)/wal.BlockBytes-1 && len(repairs) == 0 {
			return
		}
		now, err := os.ReadFile(path)
		r.Must(err)
		if len(repairs) != 1 || repairs[0].Log != "a" || (repairs[0].Unwritten != nil) != readOnly || bytes.Equal(now, good) == readOnly {
			t.Fatalf("the repairs are %+v, and the file is as it was: %v", repairs, bytes.Equal(now, good))
		}
	})
}

func moreDamageCostsOnlyItsBlocks(t *testing.T, r *Rig) {
	sealed := sealedReadings(r)
	path := sealed[0]
	data, err := os.ReadFile(path)
	r.Must(err)
	Flip(data[1000:])
	Flip(data[len(data)*2/3:])
	r.Must(os.WriteFile(path, data, 0))
	r = r.Reopen()
	damage := r.missingReadings(r.Shard("a"))
	if len(damage) != 2 || max(damage[0].Len(), damage[1].Len()) > 400 {
		t.Errorf("two bad bytes cost %v", damage)
	}
}

package shardtest

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

// Run tests the Shard contract, and for a durable engine what it keeps across restarts.
func Run(t *testing.T, newEngine NewEngine) {
	tests := map[string]func(*testing.T, *Rig){
		"RecordsComeBackInOrder":         recordsComeBackInOrder,
		"ReadStartsAtAnyOffset":          readStartsAtAnyOffset,
		"PageKeepsToItsLimits":           pageKeepsToItsLimits,
		"OffsetIsFoundByTime":            offsetIsFoundByTime,
		"TrimHidesAndFrees":              trimHidesAndFrees,
		"OffsetsPassTwoToThe32":          offsetsPassTwoToThe32,
		"ReadersKeepUpWithWriteAndTrim":  readersKeepUpWithWriteAndTrim,
		"MovesInAndOutWithItsIDs":        movesInAndOut,
		"MovesUnderItsWritersAndReaders": movesUnderLoad,
		"DeletedShardIsGone":             deletedShardIsGone,
	}
	v, err := wal.OpenVolume(t.TempDir(), wal.VolumeOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer v.Close()
	if newEngine(v).Traits().Durable {
		tests["RecordsKeepTheirIDsAcrossRestarts"] = recordsKeepTheirIDs
		tests["EmptiedShardKeepsItsEnd"] = emptiedShardKeepsItsEnd
	}
	runEach(t, newEngine, wal.Options{}, tests)
}

// runEach gives each test a fresh Rig.
func runEach(t *testing.T, newEngine NewEngine, o wal.Options, tests map[string]func(*testing.T, *Rig)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) { test(t, Open(t, t.TempDir(), newEngine, o)) })
	}
}

// Data returns the record that tests put at an offset. It does not compress, so it can be found in its file.
func Data(offset uint64) []byte {
	return append(fmt.Appendf(nil, "<%d>", offset), Noise(offset, int(offset*37%400))...)
}

// Noise returns bytes that do not compress, and are the same for the same seed.
func Noise(seed uint64, size int) []byte {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], seed)
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(key).Read(data) // which never fails
	return data
}

// Small returns a Log whose pieces are 16 KiB, so that a test crosses many. It
// holds about 3 MiB.
func (r *Rig) Small(name string) *wal.Log {
	r.T.Helper()
	logs := []*wal.Log{r.Shard(name)}
	// A Quota's pieces shrink with its number of Logs.
	r.NewQuota(wal.QuotaOptions{Name: name, MaxBytes: 4 << 20}, slices.Repeat(logs, 16)...)
	return logs[0]
}

// Fill appends Data in Writes of ten, each at the time of its first offset.
func (r *Rig) Fill(l *wal.Log, count uint64) {
	r.T.Helper()
	for next, end := l.Bounds().Next, l.Bounds().Next+count; next < end; {
		var records [][]byte
		for offset := next; offset < min(next+10, end); offset++ {
			records = append(records, Data(offset))
		}
		r.Put(l, int64(next), records...)
		next += uint64(len(records))
	}
}

// Expect checks that a Log holds Data from first to next, but for the given damage.
func (r *Rig) Expect(l *wal.Log, first, next uint64, damaged ...uint64) {
	r.T.Helper()
	if b := l.Bounds(); b.First != first || b.Next != next {
		r.T.Fatalf("bounds are %d to %d, want %d to %d", b.First, b.Next, first, next)
	}
	records, spans := r.ReadAll(l)
	var declared []uint64
	for _, s := range spans {
		declared = append(declared, span(s.First, s.Next)...)
	}
	if !slices.Equal(declared, damaged) {
		r.T.Fatalf("damaged offsets are %v, want %v", declared, damaged)
	}
	for offset := first; offset < next; offset++ {
		if _, isDamaged := slices.BinarySearch(damaged, offset); isDamaged {
			continue
		}
		if len(records) == 0 || records[0].Offset != offset || !bytes.Equal(records[0].Data, Data(offset)) {
			r.T.Fatalf("offset %d is missing or wrong", offset)
		}
		records = records[1:]
	}
}

func recordsComeBackInOrder(t *testing.T, r *Rig) {
	l := r.Small("a/0")
	r.Expect(l, 0, 0)
	r.Fill(l, 500)
	r.Expect(l, 0, 500)

	sizes := [][]byte{{}, bytes.Repeat([]byte("large"), 200_000), make([]byte, 5000)}
	r.Put(l, 0, sizes...)
	records, _ := r.ReadAll(l)
	for i, want := range sizes {
		if got := records[500+i].Data; !bytes.Equal(got, want) {
			t.Errorf("a record of %d bytes came back as %d", len(want), len(got))
		}
	}
}

func readStartsAtAnyOffset(t *testing.T, r *Rig) {
	l := r.Shard("a")
	r.Fill(l, 3000)
	rng := rand.New(rand.NewPCG(1, 1))
	page := wal.Page{MaxRecords: 2}
	for range 500 {
		from := rng.Uint64N(3000)
		if rng.IntN(2) == 0 {
			page.Hint = rng.Uint32N(300_000)
		}
		r.Must(l.Read(from, &page))
		if got := page.Records[0]; got.Offset != from || !bytes.Equal(got.Data, Data(from)) || page.Damaged.Len() > 0 {
			t.Fatalf("a read from %d gave offset %d and damage %v", from, got.Offset, page.Damaged)
		}
	}
	r.Must(l.Read(3000, &page))
	if len(page.Records) != 0 || page.Next != 3000 {
		t.Errorf("a read at the end gave %d records and Next %d", len(page.Records), page.Next)
	}
}

func pageKeepsToItsLimits(t *testing.T, r *Rig) {
	l := r.Shard("a")
	r.Put(l, 0, slices.Repeat([][]byte{make([]byte, 1000)}, 10)...)
	for _, c := range []struct{ bytes, records, want int }{{3500, 0, 3}, {10, 0, 1}, {0, 4, 4}, {0, 0, 10}} {
		page := wal.Page{MaxBytes: c.bytes, MaxRecords: c.records}
		r.Must(l.Read(0, &page))
		if len(page.Records) != c.want || page.Next != uint64(c.want) {
			t.Errorf("%+v: got %d records and Next %d", c, len(page.Records), page.Next)
		}
	}
}

func offsetIsFoundByTime(t *testing.T, r *Rig) {
	l := r.Small("a")
	r.Fill(l, 500)
	r.Put(l, 5, Data(500)) // an earlier time is raised to 490
	r.Must(l.Trim(20))
	for time, want := range map[int64]uint64{-1: 20, 20: 20, 21: 30, 250: 250, 490: 490, 491: 501} {
		if got, err := l.FindTime(context.Background(), time); got != want || err != nil {
			t.Errorf("time %d is at offset %d (%v), want %d", time, got, err, want)
		}
	}
}

func trimHidesAndFrees(t *testing.T, r *Rig) {
	l := r.Small("a")
	fresh := l.Bounds().Bytes
	r.Fill(l, 1000)
	full := l.Bounds()
	r.Must(l.Trim(full.Cut))
	if got := l.Bounds().Bytes; got >= full.Bytes {
		t.Errorf("a trim to Cut left %d of %d bytes", got, full.Bytes)
	}
	r.Must(l.Trim(503))
	r.Must(l.Trim(100))
	r.Expect(l, 503, 1000)
	r.Must(l.Trim(5000))
	r.Expect(l, 1000, 1000)
	emptyBytes := int64(2 * wal.BlockBytes)
	if r.Engine == "bolt" || r.Engine == "mysql" {
		emptyBytes = 8 * wal.BlockBytes // bbolt's own pages, or the buffer's files
	}
	if b := l.Bounds(); b.Bytes > fresh || fresh > emptyBytes || b.Cut != 0 {
		t.Errorf("an emptied Shard has bounds %+v", b)
	}
	r.Fill(l, 5)
	r.Expect(l, 1000, 1005)
}

func offsetsPassTwoToThe32(t *testing.T, r *Rig) {
	const start = 1<<32 - 100
	r = r.openLike(t, t.TempDir(), wal.Options{Ends: map[string]uint64{r.Engine + "/a": start}})
	l := r.Small("a")
	r.Fill(l, 300)
	r.Expect(l, start, start+300)
}

func readersKeepUpWithWriteAndTrim(t *testing.T, r *Rig) {
	const total = 2000
	l := r.Small("a")
	var readers sync.WaitGroup
	for range 3 {
		grew := worker.NewSignal()
		defer l.Watch(grew.Send)()
		readers.Go(func() {
			var page wal.Page
			for from := uint64(0); from < total; from = page.Next {
				if err := l.Read(from, &page); err != nil || page.Damaged.Len() > 0 {
					t.Errorf("a read from %d gave %v and damage %v", from, err, page.Damaged)
					return
				}
				for _, record := range page.Records {
					if !bytes.Equal(record.Data, Data(record.Offset)) {
						t.Errorf("offset %d is wrong", record.Offset)
					}
				}
				if err := l.Trim(page.Next); err != nil {
					t.Error(err)
				}
				if page.Next == from {
					<-grew
				}
			}
		})
	}
	r.Fill(l, total)
	readers.Wait()
}

func deletedShardIsGone(t *testing.T, r *Rig) {
	l := r.Shard("a/0")
	r.Fill(l, 10)
	r.Must(l.Delete())
	if _, err := r.Append(t.Context(), &wal.Write{Entries: []wal.Entry{{Log: l}}}); err == nil {
		t.Error("a deleted Log took a record")
	}
	if logs := r.Reopen().Logs(); len(logs) != 0 {
		t.Errorf("%s is back", logs[0].Name())
	}
}

func recordsKeepTheirIDs(t *testing.T, r *Rig) {
	r.Fill(r.Small("a/0"), 200)
	before := r.Shard("a/0").Spans()
	r = r.Reopen()
	l := r.Small("a/0")
	r.Fill(l, 200)
	r.Expect(l, 0, 400)
	after := l.Spans()
	records, _ := r.ReadAll(l)
	if len(after) != 2 || after[0] != before[0] || after[1].Epoch == before[0].Epoch ||
		records[199].Epoch != after[0].Epoch || records[200].Epoch != after[1].Epoch {
		t.Errorf("spans were %v and are %v", before, after)
	}
	if len(r.Repairs()) > 0 || r.Time() != 390 {
		t.Errorf("after a clean stop, repairs are %v and the time is %d", r.Repairs(), r.Time())
	}
}

func emptiedShardKeepsItsEnd(_ *testing.T, r *Rig) {
	r.Fill(r.Shard("a"), 50)
	r.Must(r.Shard("a").Trim(50))
	r = r.Reopen()
	r.Expect(r.Shard("a"), 50, 50)
}

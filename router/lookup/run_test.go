package lookup

import (
	"encoding/hex"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice-mq/sluice/wal"
)

func saved(t *testing.T, b batch) *run {
	t.Helper()
	v, err := wal.OpenVolume(t.TempDir(), wal.VolumeOptions{})
	if err != nil {
		t.Fatal(err)
	}
	defer v.Close()
	s := &shard{index: &Index{options: Options{Volume: v, Fields: Fields{Keys: true, Tags: true}}}, dir: v.Dir()}
	r, err := s.save(t.Context(), b)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestGoldenRun(t *testing.T) {
	const first = 5 << 32
	r := saved(t, batch{
		Span:    wal.Span{Epoch: 0xe1, First: first, Next: first + 300},
		entries: []entry{{hashOf(kindKey, "SN-1"), first + 1}, {hashOf(kindTag, "scrap"), first + 258}},
	})
	data, _ := os.ReadFile(r.path)
	const want = "00000000021474836480-00000000021474836780-00000000000000e1-2.1kt " +
		"f15302663157" + "010000000000" + "6cea50b0b5e4" + "020100000000" + "64c06c0b"
	if got := filepath.Base(r.path) + " " + hex.EncodeToString(data); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestSeekAgreesWithASearchOfTheEntries(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, count := range []int{1, blockEntries, blockEntries + 1, writeBlocks * blockEntries, 20_000} {
		b := batch{Span: wal.Span{First: 1 << 33, Next: 1<<33 + uint64(count)}}
		for offset := b.First; offset < b.Next; offset++ {
			b.entries = append(b.entries, entry{[]uint64{0, 12345, hashRange - 1, rng.Uint64N(hashRange)}[rng.IntN(4)], offset})
		}
		var r reader
		if err := r.open(saved(t, b)); err != nil {
			t.Fatal(err)
		}
		for range 300 {
			target := b.entries[rng.IntN(count)]
			target.offset += rng.Uint64N(2)
			if rng.IntN(4) == 0 {
				target.hash = rng.Uint64N(hashRange)
			}
			want, _ := slices.BinarySearchFunc(b.entries, target, compare)
			if got, err := r.seek(target); got != int64(want) || err != nil {
				t.Fatalf("among %d, %v is at %d (%v), want %d", count, target, got, err, want)
			}
		}
		r.close()
	}
}

// A lookup's cost is the number of runs, and the flash's the number of copies.
func TestRunsStayFewAndAreSeldomCopied(t *testing.T) {
	const saves = 12_000 // a hundred million entries
	for _, held := range []uint64{40, 1200, saves} {
		var runs []*run
		var copied int64
		longest := 0
		for i := range uint64(saves) {
			first := max(i+1, held) - held
			runs = append(runs, &run{Span: wal.Span{First: i, Next: i + 1}, count: tailEntries + int64(i*37%300)})
			runs = slices.DeleteFunc(runs, func(r *run) bool { return r.Next <= first })
			for inputs := nextMerge(runs, first); inputs != nil; inputs = nextMerge(runs, first) {
				merged := &run{Span: wal.Span{First: max(first, inputs[0].First), Next: inputs[len(inputs)-1].Next}}
				merged.count = int64(merged.Len()) * (tailEntries + 150)
				copied += merged.count
				at := slices.Index(runs, inputs[0])
				runs = slices.Replace(runs, at, at+len(inputs), merged)
			}
			longest = max(longest, len(runs))
		}
		copies := float64(copied) / (saves * tailEntries)
		t.Log(held, longest, copies)
		if longest > 20 || copies > 8 {
			t.Errorf("holding %d saves, there were up to %d runs, and an entry was copied %.1f times", held, longest, copies)
		}
	}
}

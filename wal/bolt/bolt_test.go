package bolt_test

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/bolt"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestContract(t *testing.T) { shardtest.Run(t, bolt.New) }

func TestLostSegments(t *testing.T) { shardtest.LostSegments(t, bolt.New) }

// bbolt's syncs are real ones, so the full count is left to a soak.
func TestPowerCuts(t *testing.T) {
	if shardtest.Soak() {
		shardtest.PowerCuts(t, bolt.New)
	}
	for seed := range uint64(8) {
		if err := shardtest.CutChain(t, bolt.New, seed, nil); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func TestMoveCuts(t *testing.T) { shardtest.MoveCuts(t, bolt.New) }

// damaged stores 600 records in one segment, spoils its file and starts again.
func damaged(t *testing.T, spoil func(data []byte, at int) []byte) (*shardtest.Rig, *wal.Log) {
	t.Helper()
	r := shardtest.Open(t, t.TempDir(), bolt.New, wal.Options{})
	var records [][]byte
	for offset := range uint64(600) {
		records = append(records, shardtest.Data(offset))
	}
	r.Put(r.Shard("a"), 0, records...)
	ends := r.Ends()
	r.Must(r.Stop())
	files, _ := filepath.Glob(filepath.Join(r.Dir, "bolt/a/*.seg/frames.db"))
	data, err := os.ReadFile(files[0])
	r.Must(err)
	r.Must(os.WriteFile(files[0], spoil(data, bytes.Index(data, []byte("<300>"))), 0))
	r = shardtest.Open(t, r.Dir, bolt.New, wal.Options{Ends: ends})
	r.Fill(r.Shard("a"), 10)
	return r, r.Shard("a")
}

func TestFlippedBitLosesOneRecord(t *testing.T) {
	r, l := damaged(t, func(data []byte, at int) []byte { data[at+1] ^= 1; return data })
	r.Expect(l, 0, 610, 300)
}

func TestZeroedPageLosesItsOwnRecords(t *testing.T) {
	var lost []uint64
	r, l := damaged(t, func(data []byte, at int) []byte {
		page := data[at/wal.BlockBytes*wal.BlockBytes:][:wal.BlockBytes]
		for offset := range uint64(600) {
			if bytes.Contains(page, shardtest.Data(offset)) {
				lost = append(lost, offset)
			}
		}
		clear(page)
		return data
	})
	r.Expect(l, 0, 610, lost...)
}

func TestRuinedFileLosesItsOwnRecords(t *testing.T) {
	all := make([]uint64, 600)
	for i := range all {
		all[i] = uint64(i)
	}
	for _, spoil := range []func([]byte, int) []byte{
		func([]byte, int) []byte { return nil },
		func(data []byte, _ int) []byte { return make([]byte, len(data)) },
		func(data []byte, _ int) []byte { return slices.Clip(data[:2*wal.BlockBytes]) },
	} {
		r, l := damaged(t, spoil)
		r.Expect(l, 0, 610, all...)
	}
}

// bbolt would follow such a pointer until the stack or the memory ran out, at every start.
func TestPageThatPointsToItselfLosesOnlyWhatItPointedTo(t *testing.T) {
	for _, child := range []int{1, 3} {
		var lost []uint64
		r, l := damaged(t, func(data []byte, _ int) []byte {
			for id := range len(data) / wal.BlockBytes {
				page := data[id*wal.BlockBytes:]
				if binary.NativeEndian.Uint16(page[8:]) != 1 { // a branch
					continue
				}
				pointer := page[16+16*child+8:]
				leaf := data[binary.NativeEndian.Uint64(pointer)*wal.BlockBytes:][:wal.BlockBytes]
				for offset := range uint64(600) {
					if bytes.Contains(leaf, shardtest.Data(offset)) {
						lost = append(lost, offset)
					}
				}
				binary.NativeEndian.PutUint64(pointer, uint64(id))
			}
			return data
		})
		if len(lost) == 0 {
			t.Fatal("no page was spoilt")
		}
		slices.Sort(lost) // an earlier copy of the branch may be among the free pages
		r.Expect(l, 0, 610, slices.Compact(lost)...)
	}
}

func TestNoDamageToPagesStopsAStartOrAltersARecord(t *testing.T) {
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		r, l := damaged(t, func(data []byte, _ int) []byte {
			for at := 2 * wal.BlockBytes; at < len(data); at += wal.BlockBytes {
				data[at+8+random.IntN(120)] = byte(random.Uint32())
			}
			return data
		})
		records, _ := r.ReadAll(l)
		for _, record := range records {
			if !bytes.Equal(record.Data, shardtest.Data(record.Offset)) {
				t.Fatalf("seed %d: offset %d has %q", seed, record.Offset, record.Data)
			}
		}
		if len(records) < 10 {
			t.Fatalf("seed %d: the later records are lost too", seed)
		}
	}
}

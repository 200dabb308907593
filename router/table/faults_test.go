package table_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

// fill stores more rows than the index holds in memory.
func (r *rig) fill() map[string]string {
	rows := map[string]string{}
	var batch []*router.Message
	for i := range 5000 {
		name, payload := fmt.Sprint("t/", i), fmt.Sprintf("<%d>", i)
		rows[name], batch = payload, append(batch, value(name, payload))
	}
	r.put(batch...)
	r.bothHold(rows)
	return rows
}

func TestIndexAndStateCanBeLostOrDamaged(t *testing.T) {
	t.Parallel()
	r := start(t, "")
	rows := r.fill()
	rng := rand.New(rand.NewPCG(1, 2))
	for _, harm := range []func([]byte) []byte{
		func(b []byte) []byte { return b },
		func([]byte) []byte { return nil },
		func(b []byte) []byte { return b[:len(b)/4] },
		func(b []byte) []byte { clear(b[5*4096 : 9*4096]); return b },
		func(b []byte) []byte {
			for range 200 {
				b[8192+rng.IntN(len(b)/4)] ^= 1 << rng.IntN(8)
			}
			return b
		},
	} {
		r.Stop()
		for _, name := range []string{"retained.db", "tables/state.db"} {
			path := filepath.Join(r.Dir, "index/default", name)
			b, err := os.ReadFile(path)
			if err == nil {
				err = os.WriteFile(path, harm(b), 0)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		if err := os.Remove(filepath.Join(r.Dir, "state.db")); err != nil {
			t.Fatal(err)
		}
		r = r.restart()
		r.bothHold(rows)
	}
}

func TestDamageCostsOneRowAndIsReported(t *testing.T) {
	t.Parallel()
	for _, keepIndex := range []bool{true, false} {
		r := start(t, "")
		rows := r.fill()
		r.put(value("t/plain", accesstest.Padded("<plain>", 16<<10)))
		r.put(value("t/77", rows["t/77"])) // so that the damage is not at the end
		r.Stop()
		shardtest.Spoil(t, filepath.Join(r.Dir, "wal/default/retained"), []byte("<plain>"), shardtest.Flip)
		if !keepIndex {
			if err := os.RemoveAll(filepath.Join(r.Dir, "index")); err != nil {
				t.Fatal(err)
			}
		}
		r = r.restart()
		got := r.retainedRows("#")
		if s := r.retained.Stats(); !maps.Equal(got, rows) || s.Damaged != 1 || s.Rows != 5000 || !strings.Contains(r.Log(), "event=gap") {
			t.Errorf("%d rows, %+v\n%s", len(got), s, r.Log())
		}
	}
}

func TestDamageToCompressedRowsCostsTheirBlockAndIsCounted(t *testing.T) {
	t.Parallel()
	r := start(t, "")
	rows := r.fill()
	r.Stop()
	const zstdMagic = "\x28\xb5\x2f\xfd"
	shardtest.Spoil(t, filepath.Join(r.Dir, "wal/default/retained"), []byte(zstdMagic), shardtest.Flip)
	r = r.restart()
	got := r.retainedRows("#")
	for name, payload := range got {
		if rows[name] != payload {
			t.Fatalf("%s is %q", name, payload)
		}
	}
	// No record takes under 25 bytes of a block's 4 KiB.
	if lost, s := len(rows)-len(got), r.retained.Stats(); lost == 0 || lost > 4096/25 || s.Damaged != uint64(lost) || !strings.Contains(r.Log(), "event=gap") {
		t.Errorf("%d rows are lost; %+v\n%s", lost, s, r.Log())
	}
}

// A moment is what a power cut must leave: the acked rows, with or without the one publish under way.
type moment struct {
	acked   map[string]string
	pending []*router.Message
}

func (m moment) settled() map[string]string {
	rows := maps.Clone(m.acked)
	for _, p := range m.pending {
		rows[p.Topic] = string(p.Payload)
		if len(p.Payload) == 0 {
			delete(rows, p.Topic)
		}
	}
	return rows
}

func (m moment) check(r *rig) {
	got := r.retainedRows("#")
	if !maps.Equal(got, m.acked) && !maps.Equal(got, m.settled()) {
		r.t.Fatalf("the rows are neither those before the last publish nor those after:\n%.8q\n%.8q", got, m.acked)
	}
	r.bothHold(got)
	r.Stop()
}

func TestPowerCutsKeepEachRowsLastValue(t *testing.T) {
	t.Parallel()
	for seed := range uint64(2) {
		rng, odds := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
		var mu sync.Mutex
		now, dir := moment{acked: map[string]string{}}, ""
		for life := range uint64(3) {
			r, cuts := start(t, dir), map[string]moment{}
			r.Disk.OnSync(func(path string) error {
				mu.Lock()
				defer mu.Unlock()
				if odds.IntN(60) == 0 || !strings.Contains(path, ".seg") && odds.IntN(15) == 0 {
					cuts[r.Cut(odds.Uint64())] = now
				}
				return nil
			})
			for step := range 60 {
				var batch []*router.Message
				for i := range 1 + rng.IntN(30) {
					size := rng.IntN(4000) // some of which compresses
					payload := accesstest.Padded(fmt.Sprintf("%-*d", size/4, (int(life)*100+step)*100+i), size)
					batch = append(batch, value(fmt.Sprint("t/", rng.IntN(1+rng.IntN(200))), []string{payload, payload, payload, ""}[rng.IntN(4)]))
				}
				mu.Lock()
				now.pending = slices.Clone(batch)
				mu.Unlock()
				r.put(batch...)
				mu.Lock()
				now = moment{acked: now.settled()}
				mu.Unlock()
			}
			r.Disk.OnSync(nil)
			// A clean stop seals the index, so later cuts also find one that is out of date.
			mu.Lock()
			dir = r.Dir
			if life == 1 {
				dir = r.Cut(seed)
			}
			mu.Unlock()
			r.Stop()
			for cut, then := range cuts {
				then.check(start(t, cut))
			}
		}
		now.check(start(t, dir))
	}
}

// wantIndexFault waits for the index's next seal, and checks whether the Table "state" has a fault then.
func (r *rig) wantIndexFault(want bool) {
	r.t.Helper()
	time.Sleep(30 * time.Second)
	synctest.Wait()
	faults := r.Storage().Store.Volume().Faults()
	if got := faults["the index of default/tables/state cannot be kept up to date"] != nil; got != want {
		r.t.Fatalf("the faults are %v", faults)
	}
}

func TestIndexThatCannotBeWrittenIsAFaultUntilItCan(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := start(t, "")
		folder := filepath.Join(r.Dir, "index/default/tables")
		if err := errors.Join(os.MkdirAll(filepath.Dir(folder), 0o750), os.WriteFile(folder, nil, 0o600)); err != nil {
			t.Fatal(err)
		}
		last := r.churn()
		r.wantIndexFault(true)
		if err := os.Remove(folder); err != nil {
			t.Fatal(err)
		}
		r.wantIndexFault(false)
		r.bothHold(map[string]string{"t/hot": last})
	})
}

func TestFaultOfAnIndexEndsOnceItIsRebuilt(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := start(t, "")
		r.churn()
		r.wantIndexFault(false)
		r.churn()
		if err := os.Remove(filepath.Join(r.Dir, "index/default/tables/state.db")); err != nil {
			t.Fatal(err)
		}
		r.wantIndexFault(true)
		r.wantIndexFault(false)
	})
}

package shardtest

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/wal"
)

// other names a second engine, which is the default one but for its name.
const other = "other"

func newOther(v *wal.Volume) wal.Engine { return wal.NewSegmentEngine(v, wal.Preallocated(v, other)) }

// openPair opens a Store with the engine under test and the other one.
func openPair(t testing.TB, dir string, newEngine NewEngine) *Rig {
	t.Helper()
	return OpenOn(t, NewDisk(t, dir), newEngine, wal.VolumeOptions{}, wal.Options{}, newOther)
}

// smallOn is Small on a named engine.
func (r *Rig) smallOn(engine, name string) *wal.Log {
	r.T.Helper()
	on := *r
	on.Engine = engine
	return on.Small(name)
}

func (r *Rig) move(l *wal.Log, engine string) error {
	return l.Move(r.T.Context(), engine, func(uint64, error) {})
}

// contents is all that readers can learn of a Log.
type contents struct {
	records       []wal.Record
	damage, spans []wal.Span
}

func (r *Rig) contents(l *wal.Log) contents {
	c := contents{spans: l.Spans()}
	c.records, c.damage = r.ReadAll(l)
	for i := range c.records {
		c.records[i].Hint = 0
	}
	return c
}

func movesInAndOut(t *testing.T, r *Rig) {
	dir, newEngine := t.TempDir(), r.newEngine
	for range 3 {
		r = openPair(t, dir, newEngine)
		r.Fill(r.smallOn(other, "a"), 200)
		r.Must(r.Stop())
	}
	// The damage is the first record of an epoch, so that it cannot pass for the last of another.
	for _, path := range Files(dir) {
		data, err := os.ReadFile(path)
		r.Must(err)
		spoilParity(data)
		r.Must(os.WriteFile(path, bytes.Replace(data, []byte("<200>"), []byte("<???>"), 1), 0))
	}
	r = openPair(t, dir, newEngine)
	l := r.smallOn(other, "a")
	r.Must(l.Trim(33))
	for _, engine := range []string{r.Engine, other} {
		before := r.contents(l)
		r.Must(r.move(l, engine))
		if after := r.contents(l); l.Engine() != engine || len(before.spans) < 3 || !reflect.DeepEqual(before, after) {
			t.Fatalf("on %s, spans %v and damage %v became %v and %v, or a record changed", l.Engine(), before.spans, before.damage, after.spans, after.damage)
		}
		r.Fill(l, 100)
		if spans := l.Spans(); len(spans) != len(before.spans)+1 {
			t.Errorf("new records share an epoch with copied ones: %v", spans)
		}
	}
	r.Must(r.Stop())
	r = openPair(t, dir, newEngine)
	if logs := r.Logs(); len(logs) != 1 || logs[0].Engine() != other {
		t.Fatalf("after the moves there are %d Logs", len(logs))
	}
	r.Expect(r.Logs()[0], 33, 800, 200)
}

func movesUnderLoad(t *testing.T, r *Rig) {
	const total = 1500
	r = openPair(t, t.TempDir(), r.newEngine)
	l := r.smallOn(other, "a")
	r.Fill(l, 300)
	var users sync.WaitGroup
	users.Go(func() { r.Fill(l, total-300) })
	users.Go(func() {
		page := wal.Page{MaxRecords: 7}
		for from := uint64(0); from < total; from = page.Next {
			if err := l.Read(from, &page); err != nil || page.Damaged.Len() > 0 || page.Next-uint64(len(page.Records)) != from {
				t.Errorf("a read from %d gave %v, damage %v and Next %d", from, err, page.Damaged, page.Next)
				return
			}
			if err := l.Trim(page.Next / 2); err != nil {
				t.Error(err)
			}
		}
	})
	for _, engine := range []string{r.Engine, other, r.Engine} {
		if err := r.move(l, engine); err != nil {
			t.Error(err)
		}
	}
	users.Wait()
	r.Expect(l, total/2, total)
}

// MoveCuts moves a Log to a durable engine and back, with writes between that it
// shares with a peer. It cuts the power at each sync of that, and fails each in turn.
func MoveCuts(t *testing.T, newEngine NewEngine) {
	syncs := moveThrough(t, newEngine, -1)
	for failing := 1; failing <= syncs; failing++ {
		if Soak() || failing%9 == 0 || failing == syncs {
			moveThrough(t, newEngine, failing)
		}
	}
}

// moveThrough counts the syncs. If one is to fail, the cuts are at the few after it.
func moveThrough(t *testing.T, newEngine NewEngine, failing int) int {
	r := openPair(t, t.TempDir(), newEngine)
	l, peer := r.smallOn(other, "a"), r.smallOn(other, "peer")
	r.Fill(l, 90)
	r.Fill(peer, 90)

	type cut struct {
		dir   string
		acked uint64
	}
	var (
		mu    sync.Mutex
		cuts  []cut
		syncs int
	)
	root, rng, acked := t.TempDir(), rand.New(rand.NewPCG(uint64(failing), 0)), uint64(90)
	r.Disk.OnSync(func(string) error {
		mu.Lock()
		defer mu.Unlock()
		if syncs++; failing < 0 || syncs > failing && syncs <= failing+4 {
			c := cut{filepath.Join(root, fmt.Sprint(syncs)), acked}
			if err := os.Mkdir(c.dir, 0o750); err != nil {
				t.Error(err)
			}
			r.Disk.Cut(rng, c.dir)
			cuts = append(cuts, c)
		}
		if syncs == failing {
			return syscall.EIO
		}
		return nil
	})
	publish := func() error {
		next := l.Bounds().Next
		ticket, err := r.Append(t.Context(), &wal.Write{Entries: []wal.Entry{{Log: l, Body: Data(next)}, {Log: peer, Body: Data(next)}}})
		if err = errors.Join(err, ticket.Wait()); err == nil {
			mu.Lock()
			defer mu.Unlock()
			acked = next + 1
		}
		return err
	}
	there, back := func() error { return r.move(l, r.Engine) }, func() error { return r.move(l, other) }
	for _, step := range []func() error{publish, there, back, publish, there, publish} {
		for err := step(); err != nil; err = step() {
			if !errors.Is(err, syscall.EIO) {
				t.Fatalf("with sync %d failing: %v", failing, err)
			}
			for r.Err() != nil {
				time.Sleep(time.Millisecond)
			}
		}
	}
	r.Disk.OnSync(nil)
	r.Expect(l, 0, 93)
	r.Must(r.Stop())
	r.Disk.Close()

	for _, c := range append(cuts, cut{r.Dir, acked}) {
		after := openPair(t, c.dir, newEngine)
		logs := after.Logs()
		if len(logs) != 2 || logs[0].Name() == logs[1].Name() || logs[0].Bounds().Next < c.acked {
			t.Fatalf("with sync %d failing, the cut in %s left %d Logs, or lost an acknowledged record", failing, c.dir, len(logs))
		}
		after.Expect(logs[0], 0, logs[1].Bounds().Next)
		after.Expect(logs[1], 0, logs[0].Bounds().Next)
		after.Must(after.Stop())
		after.Disk.Close()
	}
	return syncs
}

package control

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

// open keeps on disk the facts whose keys start with 1, which is about half of those in these tests.
func open(r *shardtest.Rig) *Map {
	m, err := Open(r.Store, r.Shard("control"), Options{OnDisk: "1"})
	r.Must(err)
	r.T.Cleanup(m.Close)
	return m
}

func expect(t *testing.T, m *Map, want map[string][]byte) {
	t.Helper()
	if got, err := m.Scan(""); err != nil || !maps.EqualFunc(got, want, bytes.Equal) {
		t.Fatalf("it has %d keys (%v), want %d, or the values differ", len(got), err, len(want))
	}
}

func TestFactsSurviveCompactionAndPowerCuts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
		m, model, rng := open(r), map[string][]byte{"old": []byte("written once")}, rand.New(rand.NewPCG(1, 1))
		r.Must(m.Commit(t.Context(), Change{"old", model["old"]}))
		for i := range 1000 {
			c := Change{Key: fmt.Sprint(rng.IntN(20))}
			delete(model, c.Key)
			if rng.IntN(3) > 0 {
				c.Value = shardtest.Noise(uint64(i), 6000)
				model[c.Key] = c.Value
			}
			r.Must(m.Commit(t.Context(), c))
			time.Sleep(10 * time.Millisecond)
			if i%50 == 0 {
				dir := t.TempDir()
				r.Disk.Cut(rng, dir)
				expect(t, open(shardtest.Open(t, dir, wal.NewEngine, wal.Options{})), model)
			}
		}
		expect(t, m, model)
		if b := r.Shard("control").Bounds(); b.First == 0 || b.Bytes > 2<<20 {
			t.Errorf("it was not compacted: %+v", b)
		}
	})
}

func TestSnapshotNeverBeatsALaterChange(t *testing.T) {
	for _, p := range []string{"in memory ", "1 on disk "} {
		r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
		one, two := []byte("1"), []byte("2")
		r.Put(r.Shard("control"), 0,
			record{kindSnapshot, 0, []Change{{p + "deleted before the trim", one}}}.encode(),
			encodeChanges([]Change{{p + "changed", two}, {p + "deleted", nil}}),
			record{kindSnapshot, 1, []Change{{p + "changed", one}, {p + "deleted", one}, {p + "kept", one}}}.encode(),
			record{kind: kindSnapshotEnd, asOf: 1}.encode(),
		)
		expect(t, open(r), map[string][]byte{p + "changed": two, p + "kept": one})
	}
}

func TestOnlyFactsInMemoryCountInTheBudget(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	m, value := open(r), make([]byte, 1000)
	for _, step := range []struct {
		change Change
		want   int64
	}{{Change{"1", value}, 0}, {Change{"2", value}, factOverhead + 1001}, {Change{Key: "2"}, 0}} {
		r.Must(m.Commit(t.Context(), step.change))
		got, err := m.Get(step.change.Key)
		if used := m.memory.Used(budget.Stored); err != nil || !bytes.Equal(got, step.change.Value) || used != step.want {
			t.Errorf("key %s has %d bytes (%v), and %d are counted", step.change.Key, len(got), err, used)
		}
	}
}

func TestDamageLosesOnlyItsFactAndIsCounted(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	r.Put(r.Shard("control"), 0, encodeChanges([]Change{{"unlucky", []byte("1")}}), encodeChanges([]Change{{"b", []byte("2")}}))
	r.Must(r.Checkpoint())
	shardtest.Spoil(t, r.Dir, []byte("unlucky"), shardtest.Flip)
	m := open(r)
	expect(t, m, map[string][]byte{"b": []byte("2")})
	if m.Damaged() != 1 {
		t.Errorf("%d are counted", m.Damaged())
	}
}

func FuzzDecode(f *testing.F) {
	const golden = "\x02\x07\x01k\x02vv\x01d\x00"
	if got := (record{kindSnapshot, 7, []Change{{"k", []byte("vv")}, {"d", nil}}}).encode(); string(got) != golden {
		f.Fatalf("the format has changed: %q", got)
	}
	f.Add([]byte(golden))
	f.Fuzz(func(t *testing.T, data []byte) {
		if r, ok := decode(&wal.Record{Data: data}); ok {
			if again, ok := decode(&wal.Record{Data: r.encode()}); !ok || !bytes.Equal(again.encode(), r.encode()) {
				t.Fatalf("%+v came back as %+v", r, again)
			}
		}
	})
}

// A watchedContext calls a function each time that a Scan looks at it, which is once a page.
type watchedContext struct {
	context.Context
	watch func()
}

func (c watchedContext) Err() error {
	c.watch()
	return c.Context.Err()
}

func TestACompactionAfterOneThatFailedLosesNothing(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
	m, model := open(r), map[string][]byte{}
	m.compactor.Stop()
	set := func(key string, bytes int) {
		model[key] = make([]byte, bytes)
		r.Must(m.Commit(t.Context(), Change{key, model[key]}))
	}
	for i := range 300 {
		set(fmt.Sprint("1/", i), 200)
	}
	for range 300 {
		set("changing", 6000)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	pages := 0
	if m.compact(watchedContext{ctx, func() {
		if pages++; pages == 1 {
			set("during the first", 1)
		} else if pages == 10 {
			cancel() // which stands for a failed read
		}
	}}, false) == nil {
		t.Fatal("the first compaction did not fail")
	}
	r.Must(m.compact(watchedContext{t.Context(), sync.OnceFunc(func() {
		set("during the second", 1)
		if has, err := m.Has("1/0"); !has || err != nil {
			t.Errorf("has: %v, %v", has, err)
		}
	})}, false))
	expect(t, open(r.Reopen()), model)
}

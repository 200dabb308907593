package namespace_test

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/topic"
)

func streamOptions(name, filter string, shards int) stream.Options {
	return stream.Options{
		Namespace: namespace.Default, Name: name, Filters: []string{filter}, Shards: shards, Engine: "wal", MaxBytes: 16 << 20,
		Readers: []stream.Reader{{Name: "up"}},
	}
}

var someStreams = namespace.Allowance[stream.Options]{
	Template: stream.Options{Namespace: namespace.Default, Shards: 1, Engine: "wal", MaxBytes: 16 << 20}, MaxCount: 2, MaxShards: 2,
}

// traces lists the folders, the facts and the cursors.
func traces(t *testing.T, g *accesstest.Gateway) (all []string) {
	t.Helper()
	facts, err := g.Storage().Control.Scan("")
	err = errors.Join(err, filepath.WalkDir(g.Dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			all = append(all, path)
		}
		return err
	}))
	if err != nil {
		t.Fatal(err)
	}
	return slices.Concat(all, slices.Sorted(maps.Keys(facts)), slices.Sorted(maps.Keys(g.Storage().State.Scan("cursor/"))))
}

func TestAChangeThatIsAbandonedOrRefusedLeavesNoTrace(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	running := g.AddStream(streamOptions("running", "a", 1))
	before := traces(t, g)
	wanted := []stream.Options{streamOptions("running", "b", 3), streamOptions("new", "a", 2)}
	change, err := g.Streams().Prepare(wanted, someStreams)
	if err != nil || !change.Alters {
		t.Fatalf("%+v, %v", change, err)
	}
	g.Send("a", "")
	change.Abandon()
	if _, err := g.Streams().Prepare(append(wanted, streamOptions("bad", "a#", 1)), someStreams); !errors.Is(err, topic.ErrInvalid) {
		t.Errorf("got %v", err)
	}
	g.Send("a", "")
	g.Send("b", "")
	if after := traces(t, g); !slices.Equal(before, after) {
		t.Errorf("before:\n%q\nafter:\n%q", before, after)
	}
	if n := len(g.Stored(running)); n != 2 || g.Stream("running") != running || g.Stream("new") != nil {
		t.Errorf("the running Stream has %d records, among %v", n, g.Streams().List())
	}
}

func TestTheSameConfigAltersNothing(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	o := g.AddStream(streamOptions("s", "a", 1)).Options()
	if change, err := g.Streams().Prepare([]stream.Options{o}, someStreams); err != nil || change.Alters {
		t.Errorf("%+v, %v", change, err)
	}
}

func TestClientsAndAPreparedChangeDoNotClash(t *testing.T) {
	g, ctx := accesstest.Start(t, accesstest.Options{}), t.Context()
	create := func(name string) error {
		_, err := stream.Create(ctx, g.Handle(""), name, stream.Definition{Topic: name}, false)
		return err
	}
	if err := cmp.Or(g.SetStreams(nil, someStreams), create("taken")); err != nil {
		t.Fatal(err)
	}
	g.Send("taken", "kept")
	smaller := someStreams
	smaller.Template.MaxBytes = 8 << 20
	change, err := g.Streams().Prepare([]stream.Options{streamOptions("taken", "a", 1), streamOptions("new", "a", 1)}, smaller)
	if err != nil {
		t.Fatal(err)
	}
	_, deleting := stream.Delete(ctx, g.Handle(""), "taken")
	for _, err := range []error{deleting, create("new"), create("NEW")} {
		if !errors.Is(err, feed.ErrConflict) {
			t.Errorf("got %v", err)
		}
	}
	if err := create("late"); err != nil {
		t.Fatal(err)
	}
	change.Commit()
	if taken, late := g.Stream("taken"), g.Stream("late").Options(); taken.Options().Created || len(g.Stored(taken)) != 1 || late.MaxBytes != 8<<20 {
		t.Errorf("%+v\n%+v", taken.Options(), late)
	}
}

func TestNoMessageFallsBetweenTwoDestinationsThatSwapAFilter(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{})
	swap := func(i int) {
		filters := []string{"a", "b"}
		if err := g.SetStreams([]stream.Options{streamOptions("x", filters[i%2], 1+i/2%2), streamOptions("y", filters[1-i%2], 1)}, someStreams); err != nil {
			t.Fatal(err)
		}
	}
	swap(0)
	const count = 100
	var sent atomic.Int32
	var sending sync.WaitGroup
	sending.Go(func() {
		for ; sent.Load() < count; sent.Add(1) {
			if err := g.Try(&router.Message{Topic: "a"}); err != nil {
				t.Error(err)
			}
		}
	})
	for i := 1; sent.Load() < count; i++ {
		swap(i)
		at := sent.Load()
		g.Until("one more is sent", func() bool { return sent.Load() > at || at == count })
	}
	sending.Wait()
	if n := len(g.Stored(g.Stream("x"))) + len(g.Stored(g.Stream("y"))); n != count {
		t.Errorf("%d of %d are stored", n, count)
	}
}

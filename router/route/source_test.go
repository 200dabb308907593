package route

import (
	"cmp"
	"runtime"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
	ram "github.com/sluice-mq/sluice/wal/memory"
)

// A slowEngine pauses before it shows a round in each Shard, as a committer that is not scheduled would.
type slowEngine struct{ wal.Engine }

type slowShard struct{ wal.Shard }

func (slowEngine) Name() string { return "slow" }

func (e slowEngine) Open(name string) (wal.Shard, wal.Tail, error) {
	shard, tail, err := e.Engine.Open(name)
	return slowShard{shard}, tail, err
}

func (s slowShard) Commit() {
	time.Sleep(50 * time.Millisecond)
	s.Shard.Commit()
}

func TestShardsAreMergedByTimeWhileARoundShowsInOnlySome(t *testing.T) {
	g := accesstest.Start(t, accesstest.Options{Engines: []wal.Engine{slowEngine{ram.New()}}})
	shards := g.AddStream(stream.Options{Name: "s", Engine: "slow", Shards: 2, Readers: []stream.Reader{{Name: Reader("r"), Local: true}}}).Shards()
	r, err := Open(g.Namespace, g.Namespace, Options{Name: "r", FromStream: "s"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	source, err := r.openSource(func() {})
	w := wal.Write{Later: true}
	for i, name := range []string{"a", "b", "c"} {
		w.Entries = append(w.Entries, wal.Entry{Log: shards[i%2], Head: (&router.Message{Topic: name}).AppendHead(nil)})
	}
	if _, appendErr := g.Storage().Store.Append(t.Context(), &w); cmp.Or(err, appendErr) != nil {
		t.Fatal(err, appendErr)
	}
	defer source.close()
	var got string
	for ; len(got) < 3; runtime.Gosched() {
		if it, err := source.next(t.Context()); err != nil {
			t.Fatal(err)
		} else if it != nil {
			got += it.Topic
		}
	}
	if got != "abc" {
		t.Errorf("they came as %s", got)
	}
}

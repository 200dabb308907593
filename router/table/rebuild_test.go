package table_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/table"
)

// manyRows is more than a rebuild sorts in memory.
const manyRows = 12_000

// startLarge is start with Tables that take manyRows.
func startLarge(t *testing.T, dir string) *rig {
	g := accesstest.Start(t, accesstest.Options{Dir: dir})
	retained, err := g.OpenRetained("wal", 8*maxBytes)
	if err != nil {
		t.Fatal(err)
	}
	return &rig{g, t, g.AddTable(table.Options{Name: "state", Filters: []string{"t/#"}, MaxBytes: 8 * maxBytes}), retained}
}

// withoutIndex gives a data folder whose rows were stored, changed and deleted in no order, and that has no index.
func withoutIndex(t *testing.T) (dir string, rows map[string]string) {
	r, rng, rows := startLarge(t, ""), rand.New(rand.NewPCG(1, 1)), map[string]string{}
	for range 10 {
		var batch []*router.Message
		for range manyRows / 5 {
			name, payload := fmt.Sprint("t/", rng.IntN(manyRows)), fmt.Sprint(rng.Int())
			rows[name] = payload
			if rng.IntN(10) == 0 {
				payload = ""
				delete(rows, name)
			}
			batch = append(batch, value(name, payload))
		}
		r.put(batch...)
	}
	r.Stop()
	if err := os.RemoveAll(filepath.Join(r.Dir, "index")); err != nil {
		t.Fatal(err)
	}
	return r.Dir, rows
}

func TestRebuiltIndexHasEachRowsLastValue(t *testing.T) {
	t.Parallel()
	dir, rows := withoutIndex(t)
	r := startLarge(t, dir)
	if m, err := r.state.Get(t.Context(), "t/7"); err != nil || m != nil && string(m.Payload) != rows["t/7"] || m == nil && rows["t/7"] != "" {
		t.Errorf("Get gave %v, %v", m, err)
	}
	rows["t/1"] = "changed"
	r.put(value("t/1", "changed"))
	r.bothHold(rows)
	if got := r.retained.Stats().Rows; got != int64(len(rows)) {
		t.Errorf("it counts %d rows of %d", got, len(rows))
	}
}

func TestRetainedMessagesAreReadWhenNoIndexCanBeWritten(t *testing.T) {
	t.Parallel()
	dir, rows := withoutIndex(t)
	if err := os.WriteFile(filepath.Join(dir, "index"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	r := startLarge(t, dir)
	if got := r.retainedRows("t/+"); !maps.Equal(got, rows) {
		t.Errorf("got %d rows of %d", len(got), len(rows))
	}
	for name, payload := range rows {
		if got := r.retainedRows(name); len(got) != 1 || got[name] != payload {
			t.Errorf("%s gave %v", name, got)
		}
		break
	}
	if faults := r.Storage().Store.Volume().Faults(); faults["the index of default/retained cannot be kept up to date"] == nil {
		t.Errorf("the faults are %v", faults)
	}
	c := r.Consume(0, func(o feed.Options) (feed.Feed, error) { return r.state.Rows("", o), nil })
	if _, err := c.Await(); err == nil || errors.Is(err, feed.ErrEnded) || !strings.Contains(err.Error(), "Table state cannot be read") {
		t.Errorf("a Table's reader is told %v", err)
	}
}

func TestRebuildWaitsForRoomOnTheDisk(t *testing.T) {
	t.Parallel()
	dir, rows := withoutIndex(t)
	g := accesstest.Start(t, accesstest.Options{Dir: dir})
	g.Disk.SetSize(1)
	retained, err := g.OpenRetained("wal", 8*maxBytes)
	if err != nil {
		t.Fatal(err)
	}
	g.Until("the fault names the cause", func() bool {
		return strings.Contains(fmt.Sprint(g.Storage().Store.Volume().Faults()), "no room to rebuild")
	})
	g.Disk.SetSize(1 << 30)
	g.Until("it is rebuilt", func() bool {
		return retained.Stats().Rows == int64(len(rows)) && len(g.Storage().Store.Volume().Faults()) == 0
	})
}

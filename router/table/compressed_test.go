package table_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestDeadRecordsDoNotPileUpForBeingCompressed(t *testing.T) {
	t.Parallel()
	const rows, rewrites = 400, 16
	r, want := start(t, ""), map[string]string{}
	for pass := range rewrites {
		if pass == rewrites/2 {
			r = r.restart() // after which the dead records are known only by their count
			r.bothHold(want)
		}
		for from := 0; from < rows; from += 25 {
			var batch []*router.Message
			for row := from; row < from+25; row++ {
				name := fmt.Sprint("t/", row)
				want[name] = accesstest.Noise(pass*rows+row, 400) + strings.Repeat(" ", 3600)
				batch = append(batch, value(name, want[name]))
			}
			r.put(batch...)
		}
	}
	r.bothHold(want)
	r.Until("a rebuild would read few records", func() bool { return r.state.Shards()[0].Bounds().Len() < 4*rows })
}

func TestCompactionEndsAfterDamage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := accesstest.Start(t, accesstest.Options{})
		tb := g.AddTable(table.Options{Name: "state", Filters: []string{"t/#"}, MaxBytes: maxBytes})
		l := tb.Shards()[0]
		put := func(m ...*router.Message) {
			if err := g.Try(m...); err != nil {
				t.Fatal(err)
			}
		}
		// Rows that compress tenfold, and then some that do not.
		for from := 0; from < 300; from += 25 {
			var batch []*router.Message
			for row := from; row < from+25; row++ {
				batch = append(batch, value(fmt.Sprint("t/a", row), accesstest.Noise(row, 400)+strings.Repeat(" ", 3600)))
			}
			put(batch...)
		}
		if err := g.Storage().Store.Checkpoint(); err != nil {
			t.Fatal(err)
		}
		files := shardtest.Files(filepath.Join(g.Dir, "wal", l.Name()))
		for row := range 100 {
			put(value(fmt.Sprint("t/b", row), accesstest.Noise(1000+row, 4000)))
		}
		time.Sleep(300 * time.Millisecond)
		for _, path := range files {
			if b, _ := os.ReadFile(path); len(b) > 8192 && strings.HasSuffix(path, ".seg") {
				clear(b[4096:min(len(b), 128<<10)])
				if err := os.WriteFile(path, b, 0); err != nil {
					t.Fatal(err)
				}
			}
		}
		for row := range 300 {
			put(value(fmt.Sprint("t/a", row), ""))
		}
		time.Sleep(1500 * time.Millisecond)
		next := l.Bounds().Next
		time.Sleep(time.Second)
		if copied := l.Bounds().Next - next; copied > 0 || tb.Stats().Damaged == 0 {
			t.Errorf("idle for a second, it copied %d rows; %+v", copied, tb.Stats())
		}
	})
}

package stream_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-mq/sluice/router/access/accesstest"
)

func removeFolder(t *testing.T, g *accesstest.Gateway) {
	t.Helper()
	g.Stop()
	if err := os.RemoveAll(filepath.Join(g.Dir, "wal/default/streams/s")); err != nil {
		t.Fatal(err)
	}
}

func TestAnOnlyCopyThatVanishedCountsOnceUnlessItWasInMemory(t *testing.T) {
	for _, engine := range []string{"wal", "memory"} {
		g, o := accesstest.Start(t, accesstest.Options{}), options()
		o.Engine = engine
		s := g.AddStream(o)
		if err := flood(g, 2, func() {}); err != nil {
			t.Fatal(err)
		}
		var want string
		if engine == "wal" {
			want = fmt.Sprint("stream s lost missing ", s.Shards()[0].Bounds().Len())
		}
		removeFolder(t, g)
		for range 2 {
			g = g.Restart()
			if g.AddStream(o); g.Losses() != want {
				t.Errorf("%s: the losses are %q, want %q", engine, g.Losses(), want)
			}
		}
	}
}

func TestUnsentRecordsThatVanishedCountOnceAndBeforeAnyRead(t *testing.T) {
	for _, engine := range []string{"wal", "memory"} {
		g, o := behind(t, engine)
		removeFolder(t, g)
		for range 2 {
			g = g.Restart()
			c := g.AddStream(o).Cursor("up")
			atStart := g.Losses()
			drain(t, c)
			if want := "stream s, for up lost missing 6"; atStart != want || g.Losses() != want {
				t.Errorf("%s: the losses are %q, and after a read %q", engine, atStart, g.Losses())
			}
		}
	}
}

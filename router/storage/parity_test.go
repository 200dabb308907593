package storage_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestBadPagesThatNobodyReadsAreRepairedBeforeTheyAddUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := accesstest.Start(t, accesstest.Options{})
		g.AddStream(stream.Options{Name: "s", Filters: []string{"t"}})
		for seed := range 3 {
			g.Send("t", accesstest.Noise(seed, 200<<10))
		}
		path := shardtest.Files(filepath.Join(g.Dir, "wal/default/streams/s"))[0]
		good, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for i := range 2 {
			bad := bytes.Clone(good)
			clear(bad[(i+3)*4096:][:4096])
			if err := os.WriteFile(path, bad, 0); err != nil {
				t.Fatal(err)
			}
			time.Sleep(61 * time.Minute)
			if now, _ := os.ReadFile(path); !bytes.Equal(now, good) || strings.Count(g.Log(), "repaired from parity") != 1 || g.Losses() != "" {
				t.Fatalf("the losses are %q, and the log is\n%s", g.Losses(), g.Log())
			}
			g = g.Restart()
		}
	})
}

func TestDamageBeyondParityThatNobodyReadsIsReportedOnce(t *testing.T) {
	for name, spoil := range map[string]func([]byte){
		"two pages":          func(b []byte) { clear(b[3*4096:][:2*4096]) },
		"the parity as well": func(b []byte) { clear(b[len(b)-5*4096:]) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := accesstest.Start(t, accesstest.Options{})
				s := g.AddStream(stream.Options{Name: "s", Filters: []string{"t"}})
				g.Storage().OnDamage(func(d storage.Damage) { s.CountDamage(d.Log, d.Span) })
				for seed := range 3 {
					g.Send("t", accesstest.Noise(seed, 200<<10))
				}
				path := shardtest.Files(filepath.Join(g.Dir, "wal/default/streams/s"))[0]
				b, err := os.ReadFile(path)
				if err != nil {
					t.Fatal(err)
				}
				spoil(b)
				if err := os.WriteFile(path, b, 0); err != nil {
					t.Fatal(err)
				}
				time.Sleep(61 * time.Minute)
				if strings.Count(g.Log(), "its records cannot be read") != 1 || g.Losses() != "stream s lost damaged 1" {
					t.Errorf("the losses are %q, and the log is\n%s", g.Losses(), g.Log())
				}
			})
		})
	}
}

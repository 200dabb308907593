package storage_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/state"
)

func TestLossesOutlastARestartAndTheStateFile(t *testing.T) {
	for name, spoil := range map[string]func(string) error{
		"removed": os.Remove,
		"zeroed":  func(path string) error { return os.WriteFile(path, make([]byte, 32<<10), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			g := accesstest.Start(t, accesstest.Options{})
			g.Storage().Losses.Counter("queue jobs", loss.Lost, loss.Expired).Add(7)
			g = g.Restart()
			if r := g.Storage().Losses.Report(); len(r.Totals) != 1 || r.Totals[0].Count != 7 || len(r.Incomplete) > 0 {
				t.Fatalf("after a restart: %+v", r)
			}
			g.Stop()
			if err := spoil(filepath.Join(g.Dir, state.FileName)); err != nil {
				t.Fatal(err)
			}
			r := g.Restart().Restart().Storage().Losses.Report()
			if len(r.Totals) != 1 || r.Totals[0].Unacknowledged != 7 || len(r.Incomplete) != 1 || r.Incomplete[0].Reason != loss.StateLost {
				t.Errorf("without the state file: %+v", r)
			}
		})
	}
}

package storage_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/state"
)

func TestLossesOutlastARestartAndALostStateFileIsNotTakenForNone(t *testing.T) {
	for name, spoil := range map[string]func(string) error{
		"removed": os.Remove,
		"zeroed":  func(path string) error { return os.WriteFile(path, make([]byte, 32<<10), 0o600) },
	} {
		t.Run(name, func(t *testing.T) {
			g := accesstest.Start(t, accesstest.Options{})
			g.Storage().Losses.Counter("queue jobs", loss.Lost, loss.Expired).Add(7)
			g = g.Restart()
			if r := g.Storage().Losses.Report(); len(r.Totals) != 1 || r.Totals[0].Count != 7 || len(r.Incomplete) > 0 || g.Storage().Losses.Reset() {
				t.Fatalf("after a restart: %+v", r)
			}
			g.Stop()
			if err := spoil(filepath.Join(g.Dir, state.FileName)); err != nil {
				t.Fatal(err)
			}
			losses := &g.Restart().Restart().Storage().Losses
			if got := losses.Incomplete(); len(got) != 1 || got[0].Reason != loss.StateLost || !losses.Reset() {
				t.Errorf("the stretches are %+v, and Reset is %v", got, losses.Reset())
			}
		})
	}
}

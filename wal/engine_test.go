package wal_test

import (
	"os"
	"testing"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestContract(t *testing.T) { shardtest.Run(t, wal.NewEngine) }

func TestLostSegments(t *testing.T) { shardtest.LostSegments(t, wal.NewEngine) }

func TestDamage(t *testing.T) { shardtest.Damage(t, wal.NewEngine) }

func TestBlocks(t *testing.T) { shardtest.Blocks(t, wal.NewEngine) }

func TestPowerCuts(t *testing.T) { shardtest.PowerCuts(t, wal.NewEngine) }

func TestMoveCuts(t *testing.T) { shardtest.MoveCuts(t, wal.NewEngine) }

type noSync struct{ wal.Disk }

func (noSync) Sync(*os.File) error { return nil }

type noDirSync struct{ wal.Disk }

func (noDirSync) SyncDir(string) error { return nil }

func TestPowerCutsCatchAMissingSync(t *testing.T) {
	for name, wrap := range map[string]func(wal.Disk) wal.Disk{
		"file":   func(d wal.Disk) wal.Disk { return noSync{d} },
		"folder": func(d wal.Disk) wal.Disk { return noDirSync{d} },
	} {
		var err error
		for seed := uint64(0); seed < 20 && err == nil; seed++ {
			err = shardtest.CutChain(t, wal.NewEngine, seed, wrap)
		}
		if err == nil {
			t.Errorf("nothing was lost without the %s sync", name)
		}
	}
}

package file_test

import (
	"bytes"
	"path/filepath"
	"testing"

	tidwall "github.com/tidwall/wal"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/file"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestContract(t *testing.T) { shardtest.Run(t, file.New) }

func TestLostSegments(t *testing.T) { shardtest.LostSegments(t, file.New) }

func TestDamage(t *testing.T) { shardtest.Damage(t, file.New) }

func TestBlocks(t *testing.T) { shardtest.Blocks(t, file.New) }

func TestPowerCuts(t *testing.T) { shardtest.PowerCuts(t, file.New) }

func TestMoveCuts(t *testing.T) { shardtest.MoveCuts(t, file.New) }

func TestSegmentIsATidwallLog(t *testing.T) {
	r := shardtest.Open(t, t.TempDir(), file.New, wal.Options{NoJournal: true})
	r.Put(r.Shard("a"), 0, []byte("first"))
	r.Put(r.Shard("a"), 0, []byte("second"))
	r.Must(r.Stop())

	segments, _ := filepath.Glob(filepath.Join(r.Dir, "file/a/*.seg"))
	log, err := tidwall.Open(segments[0], nil)
	r.Must(err)
	defer log.Close()
	for index, want := range map[uint64]string{1: "SLUICLOG", 2: "first", 3: "second"} {
		if entry, err := log.Read(index); err != nil || !bytes.Contains(entry, []byte(want)) {
			t.Errorf("entry %d is %q (%v), want %q in it", index, entry, err, want)
		}
	}
}

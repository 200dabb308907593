package control

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestChangesDoNotPileUpForBeingCompressed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 32 << 10
		r := shardtest.Open(t, t.TempDir(), wal.NewEngine, wal.Options{})
		m, snapshots := open(r), map[uint64]bool{}
		for i := range 8 * slackBytes / size {
			r.Must(m.Commit(t.Context(), Change{fmt.Sprint(i), make([]byte, size)}, Change{Key: fmt.Sprint(i - 1)}))
			time.Sleep(compactEvery)
			b := r.Shard("control").Bounds()
			if b.Len()*size > 3*slackBytes/2 {
				t.Fatalf("after %d changes, a start would remember the keys of %d records", i, b.Len())
			}
			snapshots[b.First] = true
		}
		if len(snapshots) > 12 {
			t.Errorf("it was compacted %d times", len(snapshots)-1)
		}
	})
}

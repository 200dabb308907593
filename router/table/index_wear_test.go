package table_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestFewRowsThatKeepChangingSeldomWriteTheirIndex(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, rows, versions := start(t, ""), map[string]string{}, map[string]bool{}
		for second := range 300 {
			var batch []*router.Message
			for device := range 50 {
				name := fmt.Sprint("t/", device)
				rows[name] = string(shardtest.Noise(uint64(second*50+device), 200))
				batch = append(batch, value(name, rows[name]))
			}
			r.put(batch...)
			time.Sleep(time.Second)
			synctest.Wait()
			if file, err := os.ReadFile(filepath.Join(r.Dir, "index/default/retained.db")); err == nil {
				versions[string(file)] = true
			}
		}
		if r.retained.Shards()[0].Bounds().First == 0 {
			t.Fatal("nothing was compacted")
		}
		if len(versions) > 4 {
			t.Errorf("the index was written %d times", len(versions))
		}
		start(t, r.Cut(1)).bothHold(rows)
	})
}

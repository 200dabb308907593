package table_test

import (
	"os"
	"path/filepath"
	"testing"
)

func TestRowsThatVanishedWithTheirFolderCountOnce(t *testing.T) {
	r := start(t, "")
	r.put(value("t/a", "1"), value("t/a", "2"), value("t/b", "1"))
	r.Until("the rows are indexed", func() bool { return r.state.Stats().Rows == 2 })
	r.Stop()
	if err := os.RemoveAll(filepath.Join(r.Dir, "wal/default/tables/state")); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if r = r.restart(); r.Losses() != "table state lost missing 2" {
			t.Fatalf("the losses are %q", r.Losses())
		}
	}
}

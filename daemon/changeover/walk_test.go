package changeover

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/daemon/changeover/mosquittodb/dbtest"
)

func TestAWalkStopsBeforeItsClientsOutgrowTheMemory(t *testing.T) {
	var f dbtest.File
	for i := range 2000 {
		f.Clients = append(f.Clients, dbtest.Client{ID: fmt.Sprint(i)})
	}
	path := filepath.Join(t.TempDir(), "mosquitto.db")
	if err := os.WriteFile(path, f.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	db, err := Open(Source{Path: path}, "")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	w := &walk{Database: db, budget: 1 << 20}
	if _, err := w.run(); err == nil || !strings.Contains(err.Error(), "MemoryMax") || len(w.clients) > 1000 {
		t.Fatalf("it held %d clients, and gave %v", len(w.clients), err)
	}
	if r, err := (&walk{Database: db, budget: 4 << 20}).run(); err != nil || r.Sessions != len(f.Clients) {
		t.Fatalf("with enough memory it gave %+v, %v", r, err)
	}
}

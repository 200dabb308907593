//go:build !core

package daemon

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/adapters/uplink"
	"github.com/sluice-mq/sluice/daemon/config"
)

func TestDoctorSaysThatTheDatabaseIsOutOfReach(t *testing.T) {
	c := new(config.Config)
	c.Gateway.DataDir = config.Path(t.TempDir())
	if links := Diagnose(t.Context(), c).Links; len(links) > 0 {
		t.Errorf("with no database: %+v", links)
	}
	c.Storage.MySQL = &config.MySQL{Address: filepath.Join(t.TempDir(), "absent.sock"), Database: "sluice", Timeout: time.Second}
	links := Diagnose(t.Context(), c).Links
	if len(links) != 1 || links[0].Steps[0].Outcome != uplink.Failed || !strings.Contains(links[0].Steps[0].Detail, "cannot reach the database") {
		t.Errorf("it found %+v", links)
	}
}

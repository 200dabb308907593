package config

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/sluice-mq/sluice/router/topic"
)

// Gateway is [gateway].
type Gateway struct {
	ID        string `toml:"id"`
	DataDir   Path   `toml:"data_dir" default:"/var/lib/sluice"`
	DataInRAM bool   `toml:"data_in_ram"`
}

func (g *Gateway) check(c *Config, at place) {
	if id := at.child("id"); id.isSet() {
		if err := topic.CheckName(g.ID); err != nil {
			id.refuse(err)
		}
	} else if g.ID, _ = os.Hostname(); topic.CheckName(g.ID) != nil {
		id.fail("the host name %q cannot name a gateway; set id under [gateway] in a config file", g.ID)
	}
	if c.File == "" {
		dir, err := stateDir()
		if err != nil {
			at.child("data_dir").fail("%v", err)
		}
		g.DataDir = Path(dir)
	}
}

// stateDir follows the XDG rules, by which a relative XDG_STATE_HOME is ignored.
func stateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "sluice"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("there is no folder for the data (%w); set HOME, or give a config file with data_dir", err)
	}
	return filepath.Abs(filepath.Join(home, ".local", "state", "sluice"))
}

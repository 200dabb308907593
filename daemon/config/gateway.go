package config

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice-mq/sluice/hw/ram"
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
		id.refuse(topic.CheckName(g.ID))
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

// fillGateway puts the gateway's id in place of {gateway}, so that one file can serve a fleet.
func (c *Config) fillGateway(texts ...*string) {
	for _, text := range texts {
		*text = strings.ReplaceAll(*text, "{gateway}", cmp.Or(c.Gateway.ID, "g")) // a missing id is reported where it belongs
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

// RAMBacking is [ram.Backing]. Tests that start a daemon in a temporary folder replace it.
var RAMBacking = ram.Backing

// CheckDataDir names what keeps the data folder in RAM, if anything does. That is an error
// unless the config allows it. Load does not ask, since a config is also read far from its gateway.
func (c *Config) CheckDataDir() (inRAM string, err error) {
	dir := string(c.Gateway.DataDir)
	inRAM = RAMBacking(dir)
	if inRAM == "" || c.Gateway.DataInRAM && c.stillAllowsRAM() {
		return inRAM, nil
	}
	return inRAM, fmt.Errorf("the data folder %s is in RAM (%s), so a power cut would lose acknowledged messages; "+
		"mount its partition, or set data_dir under [gateway] to a folder on flash, or set data_in_ram = true there if RAM is meant", dir, inRAM)
}

// stillAllowsRAM asks the file as it now is, or a last good copy would keep a key that was taken out.
func (c *Config) stillAllowsRAM() bool {
	root, err := open(c.File)
	if err != nil {
		return true
	}
	allowed, _ := root.child("gateway").child("data_in_ram").value.(bool)
	return allowed
}

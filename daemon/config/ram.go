package config

import (
	"fmt"

	"github.com/sluice-mq/sluice/hw/ram"
)

// RAMBacking is [ram.Backing]. Tests that start a daemon in a temporary folder replace it.
var RAMBacking = ram.Backing

// CheckDataDir names what keeps the data folder in RAM, if anything does. That is an error
// unless the config allows it. Load does not ask, since a config is also read far from its gateway.
func (c *Config) CheckDataDir() (inRAM string, err error) {
	dir := string(c.Gateway.DataDir)
	inRAM = RAMBacking(dir)
	if inRAM == "" || c.allowsRAM() {
		return inRAM, nil
	}
	return inRAM, fmt.Errorf("the data folder %s is in RAM (%s), so a power cut would lose acknowledged messages; "+
		"mount its partition, or set data_dir under [gateway] to a folder on flash, or set data_in_ram = true there if RAM is meant", dir, inRAM)
}

// allowsRAM also asks the file as it now is, or a last good copy would keep a key that was taken out.
func (c *Config) allowsRAM() bool {
	if !c.Gateway.DataInRAM {
		return false
	}
	root, err := open(c.File)
	if err != nil {
		return true
	}
	allowed, _ := root.child("gateway").child("data_in_ram").value.(bool)
	return allowed
}

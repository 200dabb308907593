package daemon

import "github.com/sluice-mq/sluice/daemon/config"

// These tests start daemons in the temporary folder, which on many machines is in RAM.
func init() { config.RAMBacking = func(string) string { return "" } }

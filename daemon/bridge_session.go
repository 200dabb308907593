//go:build !core

package daemon

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/control"
)

// bridgeNamePrefix keys, in the control Shard, the name in each bridge's default client id.
const bridgeNamePrefix = "bridge-name/"

// bridgeClientID keeps a renamed bridge's default id, as the remote holds messages for that one.
func (d *Daemon) bridgeClientID(c *config.Config, b config.Bridge) (string, error) {
	if b.ClientID != c.BridgeClientID(b.Name) {
		return b.ClientID, nil
	}
	names, err := d.storage.Control.Scan(bridgeNamePrefix)
	if err != nil {
		return "", err
	}
	adopted := string(names[b.RenamedFrom])
	name := cmp.Or(adopted, string(names[b.Name]), b.Name)
	// A new bridge may be given the name that another has given up.
	for slices.ContainsFunc(c.Bridges, func(other config.Bridge) bool { return other.Name != b.Name && string(names[other.Name]) == name }) {
		name += "-2"
	}
	var changes []control.Change
	if adopted != "" {
		changes = append(changes, control.Change{Key: bridgeNamePrefix + b.RenamedFrom})
	}
	if adopted != "" || name != string(names[b.Name]) {
		changes = append(changes, control.Change{Key: bridgeNamePrefix + b.Name, Value: []byte(name)})
		_ = d.storage.Control.Commit(context.Background(), changes...) // on a failing disk, the next start comes to the same
	}
	return c.BridgeClientID(name), nil
}

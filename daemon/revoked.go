package daemon

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/control"
)

// trustKey, with a protocol's name, has the access.Trust that was last in force.
const trustKey = "trust/"

// policy is a config's, but one that stands in for a refused file also keeps
// every revocation that was in force. It may be older than those.
func (d *Daemon) policy(c *config.Config) *access.Policy {
	p := c.Policy()
	for protocol, trust := range p.Trusts {
		if trust == nil {
			continue
		}
		var earlier access.Trust
		stored, _ := d.storage.Control.Get(trustKey + protocol) // without it the files alone count
		if c.IsFallback() && json.Unmarshal(stored, &earlier) == nil {
			p.Trusts[protocol] = trust.Narrowed(&earlier)
		}
	}
	return p
}

// storeTrusts writes only what has changed.
func (d *Daemon) storeTrusts(p *access.Policy) {
	var changes []control.Change
	for protocol, trust := range p.Trusts {
		change := control.Change{Key: trustKey + protocol}
		if trust != nil {
			change.Value, _ = json.Marshal(trust) // strings and flags always marshal
		}
		stored, _ := d.storage.Control.Get(change.Key)
		if !bytes.Equal(stored, change.Value) {
			changes = append(changes, change)
		}
	}
	if len(changes) == 0 {
		return
	}
	if err := d.storage.Control.Commit(context.Background(), changes...); err != nil {
		d.log.Warn("cannot store which certificates are revoked", "cause", err)
	}
}

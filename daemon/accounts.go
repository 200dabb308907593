package daemon

import (
	"bytes"
	"context"
	"encoding/json"

	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/control"
)

// An AccessStatus counts what was refused for want of an account or a right.
type AccessStatus struct {
	FailedLogins    uint64 `json:"failed_logins"`
	DeniedPublishes uint64 `json:"denied_publishes"`
}

// accounts puts a config's accounts and rights in force.
type accounts struct{ base }

func (a *accounts) prepare(r *reload) (change, error) {
	return change{commit: func() { a.d.admit(r.config) }}, nil
}

func (a *accounts) report(s *Status) {
	s.Access.FailedLogins, s.Access.DeniedPublishes = a.d.gate.Refusals()
}

func (*accounts) metrics(s *Status, p *metrics.Page) {
	p.About().Add("failed_logins_total", float64(s.Access.FailedLogins), "Logins refused, on any listener.")
	p.About().Add("denied_publishes_total", float64(s.Access.DeniedPublishes), "Publishes that the account had no right to.")
}

// A rechecker is a component with clients, which it disconnects if they have lost the right to be there.
type rechecker interface{ recheck() }

func (d *Daemon) admit(c *config.Config) {
	p := d.policy(c)
	d.gate.SetPolicy(p)
	for r := range each[rechecker](d) {
		r.recheck()
	}
	d.storeTrusts(p)
}

// trustKey, with a protocol's name, has the access.Trust that was last in force.
const trustKey = "trust/"

// policy is a config's, but one that stands in for a refused file also keeps
// every revocation that was in force. It may be older than those.
func (d *Daemon) policy(c *config.Config) *access.Policy {
	p := c.Policy()
	for protocol, trust := range p.Trusts {
		var earlier access.Trust
		stored, _ := d.storage.Control.Get(trustKey + protocol) // without it the files alone count
		if trust != nil && c.IsFallback() && json.Unmarshal(stored, &earlier) == nil {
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
	if err := d.storage.Control.Commit(context.Background(), changes...); err != nil {
		d.log.Warn("cannot store which certificates are revoked", "cause", err)
	}
}

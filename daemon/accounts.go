package daemon

import (
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
)

// An AccessStatus counts what was refused for want of an account or a right.
type AccessStatus struct {
	FailedLogins    uint64 `json:"failed_logins"`
	DeniedPublishes uint64 `json:"denied_publishes"`
}

// accounts puts a config's accounts and rights in force.
type accounts struct{ base }

func newAccounts(d *Daemon) component {
	admin.Handle(d.api, "GET "+ClientsPath, d.listClients)
	return &accounts{base{d: d}}
}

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

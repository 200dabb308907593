package daemon

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/sorted"
)

// An AccessStatus counts what was refused for want of an account or a right.
type AccessStatus struct {
	FailedLogins    uint64 `json:"failed_logins"`
	DeniedPublishes uint64 `json:"denied_publishes"`
}

// accounts puts a config's accounts and rights in force.
type accounts struct {
	base
	// replacedLists are the revocation lists whose place in the files an older one has taken.
	replacedLists atomic.Pointer[[]access.ListVersion]
}

func (a *accounts) prepare(r *reload) (change, error) {
	return change{commit: func() { a.d.admit(r.config) }}, nil
}

func (a *accounts) report(s *Status) {
	s.Access.FailedLogins, s.Access.DeniedPublishes = a.d.gate.Refusals()
	if lists := a.replacedLists.Load(); lists != nil {
		for _, l := range *lists {
			s.addProblem("the revocation list of %q is older than the one of %s that it replaced, whose revocations still apply; put that back, or issue a new one",
				l.Issuer, time.Unix(l.Issued, 0).UTC().Format(time.DateTime+" MST"))
		}
	}
}

func (*accounts) metrics(s *Status, p *metrics.Page) {
	p.About().Add("failed_logins_total", float64(s.Access.FailedLogins), "Logins refused, on any listener.")
	p.About().Add("denied_publishes_total", float64(s.Access.DeniedPublishes), "Publishes that the account had no right to.")
}

// A rechecker is a component with clients, which it disconnects if they have lost the right to be there.
type rechecker interface{ recheck() }

func (d *Daemon) admit(c *config.Config) {
	p, replaced := d.policyAndReplacedLists(c)
	for a := range each[*accounts](d) {
		a.replacedLists.Store(&replaced)
	}
	d.gate.SetPolicy(p)
	for r := range each[rechecker](d) {
		r.recheck()
	}
	d.storeTrusts(p)
}

// trustKey, with an access.TrustName, has the access.Trust that was last in force.
const trustKey = "trust/"

const trustFault = "the revoked certificates cannot be stored, so a restart could let one back in"

func (d *Daemon) policy(c *config.Config) *access.Policy {
	p, _ := d.policyAndReplacedLists(c)
	return p
}

// policyAndReplacedLists gives a config's Policy, in which no older revocation list undoes a newer one.
// A config that stands in for a refused file keeps every revocation that was in force, as it may be older than those.
func (d *Daemon) policyAndReplacedLists(c *config.Config) (p *access.Policy, replaced []access.ListVersion) {
	p = c.Policy()
	stored := d.storedTrusts()
	for name, trust := range p.Trusts {
		if trust == nil {
			continue
		}
		for _, earlier := range stored { // a listener may be new or renamed, and have another's authority
			replaced = append(replaced, trust.KeepNewerLists(earlier)...)
		}
		if earlier := stored[name]; earlier != nil && c.IsFallback() {
			p.Trusts[name] = trust.Narrowed(earlier)
		}
	}
	sorted.InPlace(replaced, func(a, b access.ListVersion) int { return strings.Compare(a.Issuer, b.Issuer) })
	return p, slices.CompactFunc(replaced, func(a, b access.ListVersion) bool { return a.Issuer == b.Issuer })
}

// storedTrusts leaves out what cannot be read, for which the files alone count.
func (d *Daemon) storedTrusts() map[string]*access.Trust {
	trusts := map[string]*access.Trust{}
	_ = d.storage.Control.Each(trustKey, func(name string, value []byte) {
		if trust := new(access.Trust); json.Unmarshal(value, trust) == nil {
			trusts[strings.Clone(name)] = trust
		}
	})
	return trusts
}

// storeTrusts writes only what has changed.
func (d *Daemon) storeTrusts(p *access.Policy) {
	var changes []control.Change
	for name := range d.storedTrusts() {
		if _, kept := p.Trusts[name]; !kept && !d.reloader.live.Load().IsFallback() {
			changes = append(changes, control.Change{Key: trustKey + name})
		}
	}
	for name, trust := range p.Trusts {
		change := control.Change{Key: trustKey + name}
		if trust != nil {
			change.Value, _ = json.Marshal(trust) // strings and flags always marshal
		}
		stored, _ := d.storage.Control.Get(change.Key)
		if !bytes.Equal(stored, change.Value) {
			changes = append(changes, change)
		}
	}
	d.storage.Store.Volume().NoteOutcome(trustFault, d.storage.Control.Commit(context.Background(), changes...))
}

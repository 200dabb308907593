package daemon

import (
	"context"
	"slices"
	"sync"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/daemon/operate"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/replay"
	"github.com/sluice-mq/sluice/router/route"
	"github.com/sluice-mq/sluice/router/stream"
)

// destinations has the Namespaces, their Destinations of every kind, and the filters of the Routes.
// A Namespace that is removed from the config stays open, but no account then reaches it.
type destinations struct {
	base
	routes routeSet
	space  stream.Space
	// committing keeps the disk from being divided among Streams that are being changed.
	committing sync.Mutex
	// altering says that the prepared change touches a Destination or a Route.
	altering bool
}

func newDestinations(d *Daemon) component {
	admin.Handle(d.api, "GET "+EnginePath, func(_ context.Context, e EngineChoice) (EngineVerdict, error) { return e.Check(d.storage), nil })
	admin.Handle(d.api, "POST "+ReleasePath, d.release)
	operate.Register(d.api, d.namespaces, &d.reloader.mu, d.routesTaking)
	return &destinations{base: base{d: d}}
}

// namespaces lists the open ones by name.
func (d *Daemon) namespaces() []*namespace.Namespace {
	if d.gate == nil { // the start has not come so far
		return nil
	}
	return d.gate.Namespaces()
}

// system is the gateway's own Handle in an open Namespace.
func (d *Daemon) system(name string) *access.Handle { return access.System(d.gate.Namespace(name)) }

// inForce gives a config the settings that only a restart changes, as they were at the start.
func (d *Daemon) inForce(c *config.Config) *config.Config {
	now := *c
	now.Ledger, now.Retained, now.MQTT.Sessions, now.Transactions = d.config.Ledger, d.config.Retained, d.config.MQTT.Sessions, d.config.Transactions
	return &now
}

func (ds *destinations) prepare(r *reload) (change, error) {
	d, c := ds.d, ds.d.inForce(r.config)
	ds.prepareNamespaces(r)
	var changes []namespace.Change
	abandon := func() {
		for _, change := range slices.Backward(changes) {
			change.Abandon()
		}
	}
	for _, k := range kinds() {
		for _, n := range r.namespaces {
			prepared, err := k.prepare(c, n)
			if err != nil {
				abandon()
				return change{}, err
			}
			changes = append(changes, prepared)
		}
	}
	routes, err := ds.routes.prepare(c, r.namespaces)
	if err != nil {
		abandon()
		return change{}, err
	}
	ds.altering = !ds.routes.same(routes) || slices.ContainsFunc(changes, func(c namespace.Change) bool { return c.Alters })
	return change{abandon: abandon, commit: func() {
		ds.commit(c, r.namespaces, changes, routes)
		// The next edit is compared with these limits and shares of the disk. A failure is tried again in the background.
		_ = ds.d.storage.State.Save()
		if ds.altering {
			d.warnOfDestinations()
		}
		if r.isStart() {
			ds.run(ds.followDisk)
		}
	}}, nil
}

// prepareNamespaces makes the new ones, which nothing reaches until the commit.
func (ds *destinations) prepareNamespaces(r *reload) {
	d := ds.d
	if r.isStart() {
		d.gate = access.NewGate(d.policy(r.config)) // stored sessions need their rights as they open
		for _, k := range kinds() {
			if slices.ContainsFunc(k.leftovers(d.storage), func(l namespace.Leftover) bool { return l.Namespace != namespace.Default }) {
				d.gate.HideReports()
			}
		}
	}
	r.namespaces = d.namespaces()
	for _, name := range r.config.NamespaceNames() {
		if d.gate.Namespace(name) != nil {
			continue
		}
		n := namespace.New(d.storage, name, d.config.Limits.Topic())
		d.gate.Govern(n)
		r.namespaces = append(r.namespaces, n)
	}
}

// commit holds publishers back while anything changes, so that each Message meets all of the old or all of the new.
func (ds *destinations) commit(c *config.Config, namespaces []*namespace.Namespace, changes []namespace.Change, routes []*route.Route) {
	if ds.altering {
		var routers []*router.Router
		for _, n := range namespaces {
			routers = append(routers, n.Router())
		}
		defer routers[0].Hold(routers[1:]...)()
		ds.routes.replace(routes)
	}
	ds.committing.Lock()
	defer ds.committing.Unlock()
	for _, change := range changes {
		change.Commit()
	}
	for _, n := range namespaces {
		replay.In(n).SetLimit(c.Limits.MaxGroups)
		ds.d.gate.Add(n)
	}
	ds.divideDisk()
}

func (d *Daemon) warnOfDestinations() {
	d.warnOfCaps()
	for _, k := range kinds() {
		if k.warn != nil {
			k.warn(d)
		}
	}
}

func (ds *destinations) report(s *Status) {
	for _, k := range kinds() {
		k.report(ds.d, s)
	}
}

func (*destinations) metrics(s *Status, p *metrics.Page) {
	for _, k := range kinds() {
		k.metrics(s, p)
	}
}

func (ds *destinations) close() error {
	_ = ds.base.close() // which cannot fail
	ds.routes.replace(nil)
	for _, n := range ds.d.namespaces() {
		n.Close()
	}
	return nil
}

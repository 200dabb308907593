package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/daemon/operate"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

// The API's routes that start a migration.
const (
	StreamMigratePath = "/api/v1/streams/migrate"
	QueueMigratePath  = "/api/v1/queues/migrate"
)

// maxMigrationToMemory keeps a max_size that was meant for flash from filling the RAM.
const maxMigrationToMemory = 64 << 20

// A Migrate asks that a Stream or Queue change engine.
type Migrate struct {
	operate.Target
	To string `json:"to"`
	// Policy is "copy", or "switch" to start empty.
	Policy string `json:"policy"`
}

// A MigrationStatus is a change of engine that is under way, or that the config has yet to follow.
type MigrationStatus struct {
	storage.Owner
	To   string `json:"to"`
	Done bool   `json:"done"`
	// Copied counts up to Total, in records.
	Copied uint64 `json:"copied"`
	Total  uint64 `json:"total"`
	Error  string `json:"error"`
	// Configured is the engine that the config names, if that is another.
	Configured string `json:"configured,omitempty"`
}

// A discarder is a Destination that can give up all its records, to change engine without them.
type discarder interface{ Discard(context.Context) error }

// migrations moves Destinations to other engines.
type migrations struct{ base }

func newMigrations(d *Daemon) component {
	for _, k := range kinds() {
		if k.migrates {
			admin.Handle(d.api, "POST /api/v1/"+k.name+"s/migrate", func(ctx context.Context, in Migrate) (MigrationStatus, error) { return d.migrate(ctx, k.name, in) })
		}
	}
	return &migrations{base{d: d}}
}

// describe lists the open Destinations that match.
func (d *Daemon) describe(match func(storage.Owner) bool) (found []namespace.Description) {
	for _, n := range d.namespaces() {
		found = append(found, slices.DeleteFunc(n.Destinations(), func(o namespace.Description) bool { return !match(o.Owner) })...)
	}
	return found
}

// specOf gives the zero Spec for a Destination that is not open.
func (d *Daemon) specOf(id storage.Owner) namespace.Spec {
	if found := d.describe(func(o storage.Owner) bool { return o == id }); len(found) > 0 {
		return found[0].Spec
	}
	return namespace.Spec{}
}

func (m *migrations) prepare(r *reload) (change, error) { return r.atStart(m.start) }

func (m *migrations) start() {
	d := m.d
	d.storage.ResumeMigrations()
	m.run(func(ctx context.Context) {
		for worker.Wait(ctx, d.storage.MigrationEnded()) {
			// The file may have been refused for the very edit that is now in order.
			if d.reloader.status.Load().Error != "" {
				_ = d.Reload() // it reports for itself
			}
			d.reloader.mu.Lock()
			if only[*configCopies](d).lastGood {
				d.forgetMigrations()
			}
			d.reloader.mu.Unlock()
		}
	})
}

// forgetMigrations is for when the config in force is also the last good copy,
// which could not start without a migration from the engine that it names.
func (d *Daemon) forgetMigrations() {
	d.storage.ForgetMigrations(func(id storage.Owner) string { return d.specOf(id).Engine })
}

func (m *migrations) report(status *Status) {
	d := m.d
	status.Migrations = []MigrationStatus{}
	for _, one := range d.storage.Migrations() {
		s := MigrationStatus{Owner: one.Owner, To: one.To, Done: one.Done, Copied: one.Copied, Total: one.Total, Error: errorText(one.Err)}
		if o := d.specOf(one.Owner); !o.Created && o.Engine != one.To {
			s.Configured = o.Engine
		}
		if !s.Done || s.Configured != "" {
			status.Migrations = append(status.Migrations, s)
			status.addProblemIf(s.Error != "", "the migration of the %s %s to %s is held up: %s", s.Kind, s.Name, s.To, s.Error)
			status.addProblemIf(s.Done, "the %s %s was migrated, and the config still says %s; set engine = %q", s.Kind, s.Name, s.Configured, s.To)
		}
	}
}

func (*migrations) metrics(s *Status, p *metrics.Page) {
	for _, move := range s.Migrations {
		m := p.About("namespace", move.Namespace, "kind", move.Kind, "name", move.Name, "to", move.To)
		m.Add("migration_copied_records", float64(move.Copied), "Records that are on the new engine.")
		m.Add("migration_records", float64(move.Total), "Records that the migration has to copy in all.")
	}
}

func (d *Daemon) migrate(ctx context.Context, kind string, in Migrate) (MigrationStatus, error) {
	d.reloader.mu.Lock() // a reload may close the Destination
	defer d.reloader.mu.Unlock()
	found := d.describe(func(o storage.Owner) bool {
		return o.Kind == kind && o.Name == in.Name && (in.Namespace == "" || o.Namespace == in.Namespace)
	})
	switch {
	case len(found) == 0:
		return MigrationStatus{}, fmt.Errorf("%w: there is no %s %q", feed.ErrNotFound, kind, in.Name)
	case len(found) > 1:
		return MigrationStatus{}, fmt.Errorf("both %s and %s have a %s %s; give the namespace", found[0].Owner.Namespace, found[1].Owner.Namespace, kind, in.Name)
	}
	o := found[0]
	status := MigrationStatus{Owner: o.Owner, To: in.To}
	underWay := slices.DeleteFunc(d.storage.Migrations(), func(m storage.Migration) bool { return m.Owner != o.Owner || m.Done }) // one at most
	there := !slices.ContainsFunc(o.Logs, func(l *wal.Log) bool { return l.Engine() != in.To })
	switch {
	case in.Policy != "copy" && in.Policy != "switch":
		return status, errors.New(`give the policy: "copy" keeps the records, and "switch" gives them up`)
	case in.Policy == "copy" && len(underWay) > 0 && underWay[0].To == in.To:
		return status, nil
	case there && (in.Policy == "switch" || len(underWay) == 0):
		return status, fmt.Errorf("the %s %s is on the %s engine already", kind, o.Name, in.To)
	}
	if err := d.mayMigrate(ctx, o, in); err != nil {
		return status, err
	}
	if in.Policy == "switch" {
		d.log.Warn("an operator is giving up all records, to change engine", "event", "operator", "namespace", o.Owner.Namespace, kind, o.Name)
		if err := o.Destination.(discarder).Discard(ctx); err != nil {
			return status, err
		}
	}
	return status, d.storage.Migrate(ctx, o.Owner, o.Logs, o.Engine, in.To)
}

func (d *Daemon) mayMigrate(ctx context.Context, o namespace.Description, in Migrate) error {
	store := d.storage.Store
	switch to := store.Traits(in.To); {
	case !slices.Contains(store.Engines(), in.To):
		return fmt.Errorf("there is no engine %q; use one of %s", in.To, strings.Join(store.Engines(), ", "))
	case o.Owner.Kind == "stream" && o.Name == config.LedgerStream && to.Remote:
		return errors.New("the ledger reports on the database, so it cannot be kept there; choose another engine")
	case o.Owner.Kind == "stream" && in.To != o.Engine && isRoutesOwn(d.reloader.live.Load(), o.Name):
		return fmt.Errorf("routes keep %s on the %s engine, and it has no engine to set; for another, fill a Stream of your own with to_stream, or a Queue with dead_letter", o.Name, o.Engine)
	case to.Remote:
		if err := store.Check(ctx, in.To); err != nil {
			return err
		}
	case !to.Durable && o.MaxBytes > maxMigrationToMemory:
		return fmt.Errorf("its max_size of %s would be taken from RAM; lower that to 64MiB or less first", humanize.IBytes(uint64(o.MaxBytes)))
	}
	if in.Policy == "copy" {
		if err := d.checkRoomToCopy(ctx, o, in.To); err != nil {
			return err
		}
	}
	return config.CheckShardSize(in.To, o.MaxBytes, len(o.Logs))
}

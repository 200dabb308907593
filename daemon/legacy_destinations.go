package daemon

import (
	"maps"
	"slices"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/operate"
)

type legacyDestinations struct {
	routes    routeSet
	confirmed []Removal
}

type legacyDest struct{ *legacy }

func newDestinations(d *Daemon) component {
	return legacyDest{newLegacy(d, (*Daemon).openDestinations)}
}
func newTransactions(d *Daemon) component { return newLegacy(d, (*Daemon).openTransactions) }
func newRoutes(d *Daemon) component       { return newLegacy(d, (*Daemon).startRoutes) }
func newMigrations(d *Daemon) component {
	return newLegacy(d, (*Daemon).startMigrations, func(d *Daemon) error {
		admin.Handle(d.api, "GET "+EnginePath, d.judgeEngine)
		operate.Register(d.api, d.gate, &d.reloader.mu, d.routesTaking)
		d.onStatus(func(s *Status) {
			for _, m := range s.Migrations {
				s.addProblemIf(m.Error != "", "the migration of the %s %s to %s is held up: %s", m.Kind, m.Name, m.To, m.Error)
				s.addProblemIf(m.Done, "the %s %s was migrated, and the config still says %s; set engine = %q", m.Kind, m.Name, m.Configured, m.To)
			}
			for _, r := range s.Routes {
				s.addProblemIf(r.Error != "", "route %s is held up: %s", r.Name, r.Error)
			}
			for _, q := range s.Queues {
				s.addProblemIf(q.Error != "", "the Queue %s is held up: %s", q.Name, q.Error)
				s.addProblemIf(q.Unconfigured, "the Queue %s is not in the config, and still has %s; put it back, or delete them with: sluice queues delete %s%s",
					q.Name, some(q.Messages, "message"), qualified(q.Namespace, q.Name), configFlag(s.Config.File))
			}
			for _, stream := range s.Streams {
				if x := stream.Index; x != nil {
					s.addProblemIf(x.Error != "", "the index of the Stream %s is held up: %s", stream.Name, x.Error)
				}
				s.addProblemIf(stream.Unconfigured, "the Stream %s is not in the config, and still has %s, which nothing sends; put it back, or delete them with: sluice streams delete %s%s",
					stream.Name, some(stream.Records, "record"), qualified(stream.Namespace, stream.Name), configFlag(s.Config.File))
				for _, reader := range slices.Sorted(maps.Keys(stream.Held)) {
					s.addProblem("%s", stream.holdProblem(reader)+configFlag(s.Config.File))
				}
			}
			for _, t := range s.Transactions {
				s.addProblemIf(t.Open > 0 && t.Open >= t.MaxOpen, "namespace %s has %s and takes no more; see to the producers", t.Namespace, some(t.Open, "undecided transaction"))
			}
		})
		return nil
	})
}

func (l legacyDest) report(s *Status) {
	l.d.reportStreams(s)
	l.legacy.report(s)
}

func (legacyDest) metrics(s *Status, p *metrics.Page) {
	s.streamMetrics(p)
	s.transactionMetrics(p)
	s.migrationMetrics(p)
	s.queueMetrics(p)
	s.tableMetrics(p)
	s.routeMetrics(p)
}

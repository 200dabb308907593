//go:build !core

package daemon

import (
	"context"

	"github.com/sluice-mq/sluice/adapters/source"
	"github.com/sluice-mq/sluice/adapters/uplink"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access"
)

// A SourceStatus is the condition of a source that reads a machine.
type SourceStatus = source.Status

// A sourceDef is one source as a config defines it.
type sourceDef struct {
	name   string
	keys   config.SourceKeys
	points []*config.PointKeys
	// changesOnly is as in [source.Options].
	changesOnly bool
	// config is all that the source depends on. A reload that changes it restarts the source.
	config any
	// start reads the machine in the background, until stop returns.
	start    func(*source.Source) (stop func())
	diagnose func(context.Context) []source.Step
}

// newSources makes the component for one kind of source. As with links, define opens nothing.
func newSources(d *Daemon, kind string, define func(*Daemon, *config.Config) []sourceDef) component {
	return &links{
		base: base{d: d}, kind: kind, addMetrics: func(s *Status, p *metrics.Page) { sourceMetrics(kind, s, p) },
		define: func(d *Daemon, c *config.Config) (defs []linkDef) {
			for _, def := range define(d, c) {
				defs = append(defs, linkDef{
					name: def.name, config: def.config, diagnose: def.steps,
					start: func() (runningLink, error) { return d.startSource(kind, def), nil },
				})
			}
			return defs
		},
	}
}

func (def sourceDef) steps(ctx context.Context, _ DoctorRequest) (steps []uplink.Step) {
	for _, s := range def.diagnose(ctx) {
		steps = append(steps, uplink.Step{Name: s.Name, Subject: s.Subject, Outcome: uplink.Outcome(s.Outcome), Detail: s.Detail, Remedy: s.Remedy})
	}
	return steps
}

func (d *Daemon) startSource(kind string, def sourceDef) runningSource {
	o := source.Options{
		Kind: kind, Name: def.name, Handle: access.Trusted(d.gate.Namespace(def.keys.Namespace)), Points: make([]source.Point, len(def.points)),
		Retain: def.keys.Retain, MaxSilence: def.keys.MaxSilence, ChangesOnly: def.changesOnly,
	}
	for i, p := range def.points {
		o.Points[i] = source.Point{Name: p.Name, Topic: def.keys.TopicOf(p.Name), OnChange: p.OnChange, Deadband: p.Deadband}
	}
	s := source.New(o)
	return runningSource{s, def.start(s)}
}

type runningSource struct {
	source *source.Source
	stop   func()
}

func (r runningSource) Close() {
	r.stop()
	r.source.Close()
}

// report adds nothing to the Links, whose LED and outlook are about the way to the cloud.
func (r runningSource) report(s *Status) {
	one := r.source.Status()
	s.Sources = append(s.Sources, one)
	name := one.Kind + " " + one.Name
	if one.Error != "" {
		s.addProblem("%s is down: %s", name, one.Error)
		return
	}
	s.addProblemIf(one.BadPoints == 1, "%s has a bad point, %s", name, one.FirstBad)
	s.addProblemIf(one.BadPoints > 1, "%s has %d bad points, such as %s", name, one.BadPoints, one.FirstBad)
	s.addProblemIf(one.Warning != "", "%s: %s", name, one.Warning)
}

// noteWorking gives a source no part in proving a config good, since its machine may simply be switched off.
func (runningSource) noteWorking(map[string]bool) {}

func sourceMetrics(kind string, s *Status, p *metrics.Page) {
	for _, one := range s.Sources {
		if one.Kind != kind {
			continue
		}
		m := p.About("kind", one.Kind, "source", one.Name)
		m.Flag("source_up", one.State == linkUp, "1 while the machine answers.")
		m.Add("source_points", float64(one.Points), "Points in the config.")
		m.Add("source_bad_points", float64(one.BadPoints), "Points whose last reading was bad.")
		m.Add("source_readings_total", float64(one.Published), "Readings that were published.")
		m.Add("source_not_stored_readings_total", float64(one.NotStored), "Those of them that found no room.")
	}
}

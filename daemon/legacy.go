package daemon

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/sluice-mq/sluice/daemon/config"
)

// A legacy runs the start functions of parts that are not yet components.
type legacy struct {
	d       *Daemon
	starts  []func(*Daemon) error
	stops   []func() error
	mu      sync.Mutex
	reports []func(*Status)
	last    []func(*config.Config) error
}

type legacyState struct {
	current         *legacy
	steps, closings []func(*config.Config) error
	err             error
}

func newLegacy(d *Daemon, starts ...func(*Daemon) error) *legacy {
	return &legacy{d: d, starts: starts}
}

func (l *legacy) prepare(r *reload) (change, error) {
	return change{commit: func() {
		s := &l.d.legacy
		if !r.isStart() {
			for _, step := range l.last {
				s.err = errors.Join(s.err, step(r.config))
			}
			return
		}
		s.current = l
		for _, start := range l.starts {
			if s.err == nil {
				s.err = start(l.d)
			}
		}
	}}, nil
}

func (l *legacy) report(s *Status) {
	l.mu.Lock()
	reports := l.reports
	l.mu.Unlock()
	for _, report := range reports {
		report(s)
	}
}

func (l *legacy) close() (err error) {
	for _, stop := range slices.Backward(l.stops) {
		err = errors.Join(err, stop())
	}
	return err
}

func runSteps(steps []func(*config.Config) error, c *config.Config) error {
	for _, step := range steps {
		if err := step(c); err != nil {
			return err
		}
	}
	return nil
}

func (d *Daemon) follow(step func(*config.Config) error) error {
	d.legacy.steps = append(d.legacy.steps, step)
	return step(d.config)
}

func (d *Daemon) followLast(step func(*config.Config) error) error {
	d.legacy.current.last = append(d.legacy.current.last, step)
	return step(d.config)
}

func (d *Daemon) onStop(stop func() error) {
	d.legacy.current.stops = append(d.legacy.current.stops, stop)
}

func (d *Daemon) onStatus(report func(*Status)) {
	l := d.legacy.current
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reports = append(l.reports, report)
}

func (d *Daemon) run(f func(context.Context)) {
	b := new(base)
	b.run(f)
	d.onStop(b.close)
}

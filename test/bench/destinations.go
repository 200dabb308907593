package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

const queueConfig = "[queues.jobs]\nfilters = ['jobs/#']\nmax_size = '1GiB'\n"

// A crowdedGateway holds a long Queue, many retained Topics and many offline sessions, all at once.
type crowdedGateway struct {
	*sluice.Daemon
	jobs, states, orders *load.Fleet
	sessions             int
}

// measureDestinations shows that memory does not depend on how much the Destinations hold.
// It runs once, since a peak hardly varies and each run is long.
func measureDestinations(ctx context.Context, b *bench) error {
	daemon, err := sluice.New(b.dir, sluice.Options{Command: []string{b.binary}, TOML: queueConfig})
	if err != nil {
		return err
	}
	defer daemon.Close()
	g := &crowdedGateway{
		Daemon: daemon, sessions: scaled(b, 500),
		jobs: load.NewFleet("jobs", pipelined.clients), states: load.NewFleet("state", pipelined.clients), orders: load.NewFleet("orders", pipelined.clients),
	}

	table := [][]string{{"Stage", "Seconds", "Peak RSS since the start, MiB"}}
	var worst float64
	for _, stage := range []struct {
		name string
		do   func() error
	}{
		{"Start and fill", func() error { return g.fill(b) }},
		{"SIGKILL and restart", g.restart},
		{"Read the retained Topics", g.readRetained},
		{"Resume each session", g.readSessions},
		{"Empty the Queue", g.readQueue},
	} {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		began := time.Now()
		if err := stage.do(); err != nil {
			return fmt.Errorf("%s: %w", stage.name, err)
		}
		b.lower(stage.name+", ms", time.Since(began).Seconds()*1000)
		peak, err := inMiB(g.PeakRSS())
		if err != nil {
			return err
		}
		table = append(table, []string{stage.name, fmt.Sprintf("%.1f", time.Since(began).Seconds()), fmt.Sprintf("%.1f", peak)})
		b.lower(stage.name+", peak RSS in MiB", peak)
		worst = max(worst, peak)
	}
	fmt.Fprintf(output, "\nA Queue of %d messages, %d retained Topics, and %d offline sessions with %d messages each.\n",
		g.jobs.Acked(), g.states.Acked(), g.sessions, g.orders.Acked())
	printTable(table)
	wantAtMost("peak RSS in MiB", worst, maxRSSInMiB)
	return nil
}

func sessionID(i int) string { return fmt.Sprint("terminal-", i) }

func (g *crowdedGateway) fill(b *bench) error {
	if err := g.Start(); err != nil {
		return err
	}
	for i := range g.sessions {
		if err := load.LeaveSession(g.Addr, sessionID(i), "orders/#"); err != nil {
			return err
		}
	}
	if err := g.orders.Publish(g.Addr, pipelined.options(scaled(b, 1000))); err != nil {
		return err
	}
	retained := pipelined.options(scaled(b, 100_000))
	retained.Retained = true
	if err := g.states.Publish(g.Addr, retained); err != nil {
		return err
	}
	return g.jobs.Publish(g.Addr, pipelined.options(scaled(b, 1_000_000)))
}

// restart leaves nothing of the old process, so what is read afterwards was on disk.
func (g *crowdedGateway) restart() error {
	g.Kill()
	if err := evict(g.DataDir); err != nil {
		return err
	}
	return g.Start()
}

func (g *crowdedGateway) readRetained() error {
	counts, err := g.subscribe("state/#", g.states)
	counts.Reordered = 0 // each is on a Topic of its own
	return cmp.Or(err, counts.ExactlyOnce())
}

func (g *crowdedGateway) readQueue() error {
	counts, err := g.subscribe("$queue/jobs", g.jobs)
	return cmp.Or(err, counts.ExactlyOnce())
}

func (g *crowdedGateway) subscribe(filter string, from *load.Fleet) (load.Counts, error) {
	tally := from.Tally()
	err := load.Take(g.Addr, "reader", filter, from.Acked(), tally.Add)
	return tally.Counts(), err
}

func (g *crowdedGateway) readSessions() error {
	for i := range g.sessions {
		tally := g.orders.Tally()
		err := load.ResumeSession(g.Addr, sessionID(i), g.orders.Acked(), tally.Add)
		if err := cmp.Or(err, tally.Counts().ExactlyOnce()); err != nil {
			return fmt.Errorf("%s: %w", sessionID(i), err)
		}
	}
	return nil
}

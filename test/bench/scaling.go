package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// A size is how much a gateway already has when its cost for a message is taken.
type size struct{ backlog, topics, subscriptions int }

// measureScaling multiplies the backlog, the Topics or the subscriptions by ten.
func measureScaling(ctx context.Context, b *bench) error {
	cases := []struct {
		name      string
		size      size
		cost, rss samples
	}{
		{name: "100,000 waiting, 10,000 Topics, 1,000 subscriptions", size: size{100_000, 10_000, 1000}},
		{name: "ten times the backlog", size: size{1_000_000, 10_000, 1000}},
		{name: "ten times the Topics", size: size{100_000, 100_000, 1000}},
		{name: "ten times the subscriptions", size: size{100_000, 10_000, 10_000}},
	}
	if err := b.alternate(ctx, len(cases), func(i int) error {
		return b.withDaemon(streamConfig, func(daemon *sluice.Daemon) error {
			return costAt(b, daemon, cases[i].size, &cases[i].cost, &cases[i].rss)
		})
	}); err != nil {
		return err
	}
	table := [][]string{{"", "CPU a message at 8×64, µs", "Peak RSS, MiB"}}
	for _, c := range cases {
		table = append(table, []string{c.name, c.cost.text(2), c.rss.text(1)})
		b.lower("CPU a message, µs: "+c.name, c.cost...)
		b.lower("Peak RSS, MiB: "+c.name, c.rss...)
	}
	printTable(table)
	base := cases[0]
	for _, c := range cases[1:] {
		wantAtMost("the growth in cost with "+c.name, c.cost.median()/base.cost.median(), 1.2)
		if c.size.subscriptions == base.size.subscriptions {
			wantAtMost("the growth in RSS with "+c.name, c.rss.median()/base.rss.median(), 1.1)
		}
	}
	return nil
}

func costAt(b *bench, daemon *sluice.Daemon, s size, cost, rss *samples) error {
	// The filters lie along the Topics' own paths, so they are searched, but none matches.
	screen, err := load.Subscribe(daemon.Addr, "screen", "factory/+/+/alarm", 1)
	if err != nil {
		return err
	}
	defer screen.Close()
	for i := range scaled(b, s.subscriptions) - 1 {
		if err := screen.Add(fmt.Sprintf("factory/%d/%06d/alarm", i%pipelined.clients, i/pipelined.clients)); err != nil {
			return err
		}
	}
	fleet := pipelined.fleet()
	send := func(messages int) (sluice.Status, error) {
		options := pipelined.options(scaled(b, messages))
		options.Topics = s.topics / pipelined.clients
		err := fleet.Publish(daemon.Addr, options)
		status, statusErr := daemon.Status()
		return status, errors.Join(err, statusErr)
	}
	before, err := send(s.backlog)
	if err != nil {
		return err
	}
	waiting := fleet.Acked()
	after, err := send(300_000)
	if err := errors.Join(err, rss.addPeak(daemon.Process)); err != nil {
		return err
	}
	if stored := after.Stream("telemetry").Records; stored != int64(fleet.Acked()) {
		return fmt.Errorf("%d records are stored, but %d were acknowledged", stored, fleet.Acked())
	}
	cost.add((after.Process.CPUSeconds - before.Process.CPUSeconds) * 1e6 / float64(fleet.Acked()-waiting))
	return nil
}

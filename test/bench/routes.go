package main

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// A routing is a route beside the plain Stream, which passes one message in so many.
type routing struct {
	name, stages string
	oneIn        int
}

var routings = []routing{
	{"no route", "", 0},
	{"a filter that passes a tenth", `where = "json.seq % 10 == 0"`, 10},
	{"a filter that passes all", `where = "json.seq >= 0"`, 1},
	{"deduplicate, with its state full", `stage = [{deduplicate = {by = "[json.device, json.seq]", window = "1h"}}]` + "\nmax_size = '64GiB'", 1},
}

// measureRoutes counts acknowledgements a second with and without a route.
func measureRoutes(ctx context.Context, b *bench) error {
	rates, rss := make([]samples, len(routings)), make([]samples, len(routings))
	if err := b.alternate(ctx, len(routings), func(i int) error {
		r := routings[i]
		return named(r.name, b.withDaemon(r.config(), func(daemon *sluice.Daemon) error {
			return timeRouting(b, daemon, r, &rates[i], &rss[i])
		}))
	}); err != nil {
		return err
	}
	share := func(i int) float64 { return 100 * rates[i].median() / rates[0].median() }
	table := [][]string{{"At " + pipelined.String(), "Messages a second", "Of the plain rate", "Peak RSS, MiB"}}
	for i, r := range routings {
		table = append(table, []string{r.name, rates[i].text(0), fmt.Sprintf("%.0f%%", share(i)), rss[i].text(1)})
		b.higher("Messages a second: "+r.name, rates[i]...)
		b.lower("Peak RSS, MiB: "+r.name, rss[i]...)
	}
	printTable(table)
	wantAtLeast("the percentage of the plain rate with "+routings[1].name, share(1), 60)
	return nil
}

func (r routing) config() string {
	if r.oneIn == 0 {
		return streamConfig
	}
	return streamConfig + "[streams.routed]\nfilters = ['routed/#']\nmax_size = '64GiB'\n" +
		"[routes.r]\nfrom = ['factory/#']\nto = 'routed/{topic}'\n" + r.stages
}

// timeRouting stops the clock only once the route has caught up.
func timeRouting(b *bench, daemon *sluice.Daemon, r routing, rates, rss *samples) error {
	fleet, options := pipelined.fleet(), pipelined.options(scaled(b, 300_000))
	began := time.Now()
	if err := fleet.Publish(daemon.Addr, options); err != nil {
		return err
	}
	acked := time.Now()
	if status, err := daemon.Status(); err != nil {
		return err
	} else if !status.Routed() {
		if _, err := daemon.AwaitStatus("the route", sluice.Status.Routed); err != nil {
			return err
		}
		acked = time.Now()
	}
	rates.add(float64(fleet.Acked()) / acked.Sub(began).Seconds())
	if err := rss.addPeak(daemon.Process); err != nil || r.oneIn == 0 {
		return err
	}

	daemon.Kill()
	tally, unwanted := fleet.Tally(), 0
	err := daemon.Export("routed", func(record sluice.Record) {
		if _, seq, _ := load.Identify(record.Bytes()); seq%r.oneIn != 0 {
			unwanted++
		}
		tally.Add(record.Bytes())
	})
	counts, want := tally.Counts(), pipelined.clients*((options.Each+r.oneIn-1)/r.oneIn)
	if err == nil && (counts.Delivered != want || unwanted+counts.Duplicated+counts.Reordered+counts.Foreign > 0) {
		err = fmt.Errorf("the route should have sent %d; got %+v, and %d unwanted", want, counts, unwanted)
	}
	return err
}

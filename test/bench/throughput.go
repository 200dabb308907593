package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-mq/sluice/test/rig/load"
)

// A shape is a number of clients and of messages that each keeps in flight.
type shape struct{ clients, inFlight int }

func (s shape) String() string { return fmt.Sprintf("%d×%d", s.clients, s.inFlight) }

func (s shape) fleet() *load.Fleet { return load.NewFleet("factory", s.clients) }

// options has the clients share about total messages; with 0 they go on until stopped.
func (s shape) options(total int) load.Options {
	return load.Options{Each: (total + s.clients - 1) / s.clients, InFlight: s.inFlight, Size: payloadBytes}
}

var (
	lone      = shape{1, 1}
	crowd     = shape{100, 1}
	pipelined = shape{8, 64}
	shapes    = []shape{lone, crowd, pipelined}
)

const (
	runTime     = 2 * time.Second
	maxRSSInMiB = 32
)

// measureThroughput counts acknowledgements a second, on a fresh broker for every run.
func measureThroughput(ctx context.Context, b *bench) error {
	heading := func(first string) [][]string {
		row := []string{first}
		for _, c := range contenders {
			row = append(row, c.name)
		}
		return [][]string{row}
	}
	rateTable, rssTable := heading("Messages a second"), heading("Peak RSS, MiB")
	var worstRSS float64
	medians := map[shape][]float64{}

	for _, shape := range shapes {
		rates, rss := make([]samples, len(contenders)), make([]samples, len(contenders))
		if err := b.onFresh(ctx, contenders, func(i int, broker *broker) error {
			return timeLoad(broker, shape, scaled(b, runTime), &rates[i], &rss[i])
		}); err != nil {
			return fmt.Errorf("at %v: %w", shape, err)
		}

		b.higher("Messages a second at "+shape.String(), rates[ours]...)
		b.lower("Peak RSS at "+shape.String()+", MiB", rss[ours]...)

		rateRow, rssRow := []string{shape.String()}, []string{shape.String()}
		for i := range contenders {
			rateRow, rssRow = append(rateRow, rates[i].text(0)), append(rssRow, rss[i].text(1))
			medians[shape] = append(medians[shape], rates[i].median())
		}
		rateTable, rssTable = append(rateTable, rateRow), append(rssTable, rssRow)
		worstRSS = max(worstRSS, rss[ours].median())
	}

	printTable(rateTable)
	printTable(rssTable)
	for _, target := range []struct {
		shape
		peer  int
		times float64
	}{{pipelined, mosquitto, 1.5}, {pipelined, nats, 30}, {crowd, mosquitto, 0.7}, {crowd, nats, 10}, {lone, nats, 1}} {
		rates := medians[target.shape]
		wantAtLeast(fmt.Sprintf("the rate at %v over that of %s,", target.shape, contenders[target.peer].name), rates[ours]/rates[target.peer], target.times)
	}
	wantAtMost("peak RSS in MiB", worstRSS, maxRSSInMiB)
	return b.drawRates(medians)
}

func timeLoad(broker *broker, shape shape, duration time.Duration, rates, rss *samples) error {
	fleet := shape.fleet()
	run, err := fleet.Start(broker.addr, shape.options(0))
	if err != nil {
		return err
	}
	began, before := time.Now(), fleet.Acked()
	time.Sleep(duration)
	if err := run.Finish(); err != nil {
		return err
	}
	rates.add(float64(fleet.Acked()-before) / time.Since(began).Seconds())
	return errors.Join(rss.addPeak(broker.Process), broker.checkStored(fleet))
}

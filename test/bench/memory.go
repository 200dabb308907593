package main

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-mq/sluice/test/rig/load"
)

// measureMemory weighs each broker when idle, and with 1,000 devices that each send once a second.
func measureMemory(ctx context.Context, b *bench) error {
	idle, busy := make([]samples, len(contenders)), make([]samples, len(contenders))
	if err := b.onFresh(ctx, contenders, func(i int, broker *broker) error {
		time.Sleep(scaled(b, time.Second))
		rss, err := inMiB(broker.RSS())
		if err != nil {
			return err
		}
		idle[i].add(rss)
		fleet := load.NewFleet("factory", scaled(b, 1000))
		if err := fleet.Publish(broker.addr, load.Options{Each: 3, Size: payloadBytes, Every: scaled(b, time.Second)}); err != nil {
			return err
		}
		return errors.Join(busy[i].addPeak(broker.Process), broker.checkStored(fleet))
	}); err != nil {
		return err
	}
	b.lower("Idle RSS, MiB", idle[ours]...)
	b.lower("Peak RSS with 1,000 connections, MiB", busy[ours]...)
	table := [][]string{{"", "Idle RSS, MiB", "Peak RSS with 1,000 connections, MiB"}}
	for i, c := range contenders {
		table = append(table, []string{c.name, idle[i].text(1), busy[i].text(1)})
	}
	printTable(table)
	wantAtMost("idle RSS in MiB", idle[ours].median(), 18)
	wantAtMost("peak RSS in MiB with 1,000 connections", busy[ours].median(), 48)
	return nil
}

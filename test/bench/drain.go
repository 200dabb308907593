package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// measureDrain times a backlog's way into real Kafka while devices go on publishing. It runs once.
func measureDrain(ctx context.Context, b *bench) error {
	cloud, err := kafka.New(b.dir)
	if err != nil {
		return err
	}
	defer cloud.Close()
	if err := cloud.Start(); err != nil {
		return err
	}

	table := [][]string{{"Delivery", "Records a second", "Peak RSS, MiB"}}
	var worst float64
	for _, delivery := range []string{"at_least_once", "exactly_once"} {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		cloud.Link.Cut()
		uplink := fmt.Sprintf("[uplinks.cloud]\nbrokers = [%q]\ndelivery = %q\n[[uplinks.cloud.forward]]\nstream = 'telemetry'\n", cloud.Link.Addr(), delivery)
		err := b.withDaemon(streamConfig+uplink, func(daemon *sluice.Daemon) error {
			rate, rss, err := timeDrain(b, daemon, cloud)
			b.higher("Records a second, "+delivery, rate)
			b.lower("Peak RSS in MiB, "+delivery, rss)
			table, worst = append(table, []string{delivery, fmt.Sprintf("%.0f", rate), fmt.Sprintf("%.1f", rss)}), max(worst, rss)
			return err
		})
		if err := errors.Join(err, cloud.Wipe()); err != nil {
			return fmt.Errorf("%s: %w", delivery, err)
		}
	}
	printTable(table)
	wantAtMost("peak RSS in MiB", worst, maxRSSInMiB)
	return nil
}

func timeDrain(b *bench, daemon *sluice.Daemon, cloud *kafka.Broker) (rate, rss float64, err error) {
	fleet := crowd.fleet()
	if err := fleet.Publish(daemon.Addr, shape{crowd.clients, 8}.options(scaled(b, 500_000))); err != nil {
		return 0, 0, err
	}
	backlog := fleet.Acked()

	run, err := fleet.Start(daemon.Addr, load.Options{Size: payloadBytes, Pause: 100 * time.Millisecond})
	if err != nil {
		return 0, 0, err
	}
	cloud.Link.Restore()
	rate, err = timeSending(daemon, backlog)
	if err := errors.Join(err, run.Finish(), daemon.AwaitDrained()); err != nil {
		return 0, 0, err
	}
	rss, err = inMiB(daemon.PeakRSS())
	return rate, rss, errors.Join(err, checkSent(cloud, fleet))
}

// checkSent fails unless Kafka has exactly what was acknowledged to the fleet.
func checkSent(cloud *kafka.Broker, fleet *load.Fleet) error {
	tally := fleet.Tally()
	err := kafka.Read(cloud.Addr, "telemetry", func(record *kgo.Record) { tally.Add(record.Value) })
	return cmp.Or(err, tally.Counts().ExactlyOnce())
}

// timeSending returns records a second, from when the link is up until that many have been sent.
func timeSending(daemon *sluice.Daemon, records int) (float64, error) {
	up, err := daemon.AwaitStatus("the link", func(s sluice.Status) bool { return s.Uplinks[0].State == "up" })
	if err != nil {
		return 0, err
	}
	began := time.Now()
	done, err := daemon.AwaitStatus("the backlog to drain", func(s sluice.Status) bool { return s.Uplinks[0].Forwards[0].Sent >= records })
	if err != nil {
		return 0, err
	}
	return float64(done.Uplinks[0].Forwards[0].Sent-up.Uplinks[0].Forwards[0].Sent) / time.Since(began).Seconds(), nil
}

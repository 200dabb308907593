package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/test/rig/cgroup"
	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

const enduranceConfig = `
[kafka]
listen = ["tcp://%s"]
[amqp]
listen = ["tcp://%s"]
[streams.telemetry]
filters = ["factory/#"]
max_size = "64MiB"
[streams.churn]
filters = ["churn/#"]
max_size = "4MiB"
[queues.jobs]
filters = ["jobs/#"]
[uplinks.cloud]
brokers = [%q]
delivery = "exactly_once"
forward = [{ stream = "telemetry" }]
`

// measureEndurance looks for leaks. Each cycle has churn and an outage, and ends with a reading.
func measureEndurance(ctx context.Context, b *bench) error {
	capped, err := cgroup.New(64 * mib)
	if err != nil {
		return err
	}
	defer func() { _ = capped.Remove() }() // an empty one that stays does no harm
	cloud, err := kafka.New(b.dir)
	if err != nil {
		return err
	}
	defer cloud.Close()
	kafkaAddr, kafkaErr := loopback.Addr()
	amqpAddr, amqpErr := loopback.Addr()
	daemon, err := sluice.New(b.dir, sluice.Options{
		Command: capped.Command(b.binary, b.dir), TOML: fmt.Sprintf(enduranceConfig, kafkaAddr, amqpAddr, cloud.Link.Addr()),
	})
	if err := errors.Join(err, kafkaErr, amqpErr, cloud.Start()); err != nil {
		return err
	}
	defer daemon.Close()
	if err := daemon.Start(); err != nil {
		return err
	}
	return endure(ctx, cloud, churn{daemon, kafkaAddr, amqpAddr}, scaled(b, 30*time.Minute))
}

func endure(ctx context.Context, cloud *kafka.Broker, c churn, duration time.Duration) error {
	const outage = 10 * time.Second
	fleet := crowd.fleet()
	run, err := fleet.Start(c.Addr, load.Options{Size: payloadBytes, Every: 200 * time.Millisecond})
	if err != nil {
		return err
	}
	var readings [4]samples
	for cycle, began := 0, time.Now(); err == nil && (time.Since(began) < duration || cycle < 3); cycle++ {
		if cycle%4 == 3 {
			cloud.Link.Silence()
		} else {
			cloud.Link.Cut()
		}
		err = c.run(ctx, cycle)
		time.Sleep(min(outage, duration/30))
		cloud.Link.Restore()
		if err = errors.Join(err, context.Cause(ctx)); err == nil {
			err = takeReadings(c.Daemon, &readings)
		}
	}
	if err := errors.Join(err, run.Finish()); err != nil {
		return err
	}
	if err := c.AwaitDrained(); err != nil {
		return err
	}
	_, auditErr := c.Audit()
	sentErr := checkSent(cloud, fleet)
	peak, peakErr := inMiB(c.PeakRSS())
	if err := errors.Join(sentErr, auditErr, peakErr); err != nil {
		return err
	}
	fmt.Printf("\n%d outages, and %d messages in Kafka once each. Peak RSS was %.1f MiB.\n", len(readings[0]), fleet.Acked(), peak)
	printDrift(readings)
	return nil
}

// takeReadings waits until the uplink has caught up, so that all readings are of the same state.
func takeReadings(daemon *sluice.Daemon, into *[4]samples) error {
	status, err := daemon.AwaitStatus("the uplink to catch up", func(s sluice.Status) bool {
		return s.Uplinks[0].State == "up" && s.Backlog() < 500
	})
	rss, rssErr := inMiB(daemon.RSS())
	descriptors, descriptorErr := daemon.Descriptors()
	mappings, mappingErr := daemon.Mappings()
	for i, value := range []float64{rss, float64(status.Process.Goroutines), float64(descriptors), float64(mappings)} {
		into[i].add(value)
	}
	return errors.Join(err, rssErr, descriptorErr, mappingErr)
}

func printDrift(readings [4]samples) {
	names := []string{"RSS, MiB", "Goroutines", "Descriptors", "Mappings"}
	table := [][]string{{"", "First third", "Second third", "Last third"}}
	var growth []float64
	for i, all := range readings {
		n := len(all) / 3
		first, second, last := all[:n], all[n:2*n], all[2*n:]
		table = append(table, []string{names[i], first.text(1), second.text(1), last.text(1)})
		growth = append(growth, last.median()/second.median())
	}
	printTable(table)
	wantAtMost("the largest growth from the second third to the last", slices.Max(growth), 1.05)
}

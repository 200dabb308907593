package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/readings"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

const (
	pacedPayloadBytes = 100
	// pacedWindow spans several laps of the journal, each of which ends in larger writes.
	pacedWindow = 5 * time.Minute
)

// A pacedCase is 50 devices that each send once a second, and the figures taken from them.
type pacedCase struct {
	name       string
	fleet      *load.Fleet
	options    load.Options
	subscribed bool
	maxGB      float64

	deviceGB, estimatedGB float64 // a day
	rate, commits         float64 // a second
	longestAck, p99       float64 // in milliseconds
	rss                   float64
}

// measurePacing counts what a light load writes to the card in a day. Its cases run once, all at the same time.
func measurePacing(ctx context.Context, b *bench, cloud *kafka.Broker) error {
	if err := cloud.Wipe(); err != nil {
		return err
	}
	var cases []*pacedCase
	for _, c := range []pacedCase{
		{name: "QoS 1", maxGB: 1.7},
		{name: "retained and subscribed", options: load.Options{RetainLast: true}, subscribed: true, maxGB: 3},
		{name: "QoS 2", options: load.Options{QoS2: true, Persistent: true}, maxGB: 3},
	} {
		text, json := c, c
		text.name, text.fleet = c.name+", random text", load.NewFleet("factory", readings.Devices)
		json.name, json.fleet = c.name+", JSON readings", load.NewPlant(readings.Three, readings.Devices)
		cases = append(cases, &text, &json)
	}
	group, ctx := errgroup.WithContext(ctx)
	for i, c := range cases {
		group.Go(func() error { return named(c.name, c.run(ctx, b, cloud, fmt.Sprint("line-", i))) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	reportPacing(b, cases)
	return nil
}

func reportPacing(b *bench, cases []*pacedCase) {
	table := [][]string{{"", "GB a day, by the device", "By Sluice's estimate", "Messages a second", "Commits a second", "Longest ack, ms", "Subscriber's p99, ms", "Peak RSS, MiB"}}
	var longestAck, rss float64
	for _, c := range cases {
		p99 := ""
		if c.subscribed {
			p99 = fmt.Sprintf("%.1f", c.p99)
			b.lower(c.name+": the subscriber's p99, ms", c.p99)
		}
		b.lower(c.name+": GB a day", c.deviceGB)
		b.lower(c.name+": commits a second", c.commits)
		table = append(table, []string{
			c.name, fmt.Sprintf("%.2f", c.deviceGB), fmt.Sprintf("%.2f", c.estimatedGB), fmt.Sprintf("%.1f", c.rate),
			fmt.Sprintf("%.2f", c.commits), fmt.Sprintf("%.0f", c.longestAck), p99, fmt.Sprintf("%.1f", c.rss),
		})
		longestAck, rss = max(longestAck, c.longestAck), max(rss, c.rss)
	}
	fmt.Fprintf(output, "\nThe payloads here are about %d bytes.\n", pacedPayloadBytes)
	printTable(table)
	for _, c := range cases {
		wantAtMost("GB a day with "+c.name+",", c.deviceGB, c.maxGB)
		if c.subscribed {
			wantAtMost("the subscriber's p99 in ms with "+c.name+",", c.p99, 20)
		}
	}
	wantAtMost("the longest ack in ms", longestAck, 1000)
	wantAtMost("peak RSS in MiB", rss, maxRSSInMiB)
}

// run gives the case a gateway and a Kafka topic of that id.
func (c *pacedCase) run(ctx context.Context, b *bench, cloud *kafka.Broker, id string) error {
	config := fmt.Sprintf("[streams.telemetry]\nfilters = ['factory/#']\n"+
		"[uplinks.cloud]\nbrokers = [%q]\nforward = [{ stream = 'telemetry', topic = %q }]\n", cloud.Addr, id)
	return b.onCard(sluice.Options{ID: id, TOML: config}, func(g cardGateway) (err error) {
		if err := c.publish(ctx, g, scaled(b, warmUp), scaled(b, pacedWindow)); err != nil {
			return err
		}
		if err := g.AwaitDrained(); err != nil {
			return err
		}
		if c.rss, err = inMiB(g.PeakRSS()); err != nil {
			return err
		}
		tally := c.fleet.Tally()
		if err := kafka.Read(cloud.Addr, id, func(record *kgo.Record) { tally.Add(record.Value) }); err != nil {
			return err
		}
		return named("in Kafka", tally.Counts().ExactlyOnce())
	})
}

// The times of one message's way.
type messageTimes struct{ written, acked, delivered time.Time }

func (c *pacedCase) publish(ctx context.Context, g cardGateway, skipped, window time.Duration) error {
	options := c.options
	options.Size, options.Every, options.RandomPhases = pacedPayloadBytes, time.Second, true
	options.Each = int((skipped+window)/time.Second) + 2 // so that all still send when the window ends
	times := make([]messageTimes, readings.Devices*options.Each)
	options.Timed = func(device, seq int, written time.Time) {
		t := &times[device*options.Each+seq]
		t.written, t.acked = written, time.Now()
	}

	var receiving errgroup.Group
	var delivered [][]byte
	if c.subscribed {
		subscriber, err := load.SubscribePersistent(g.Addr, "screen", "factory/#")
		if err != nil {
			return err
		}
		defer subscriber.Close()
		receiving.Go(func() error {
			return subscriber.Receive(len(times), func(payload []byte) {
				now := time.Now()
				if device, seq, ok := c.fleet.Identify(payload); ok {
					times[device*options.Each+seq].delivered = now
				}
				delivered = append(delivered, slices.Clone(payload))
			})
		})
	}

	var from, to wearCounts
	if err := runToEnd(ctx, c.fleet, g.Addr, options, func() error {
		return errors.Join(sleep(ctx, skipped), from.read(g, c.fleet), sleep(ctx, window), to.read(g, c.fleet))
	}); err != nil {
		return err
	}
	if err := receiving.Wait(); err != nil {
		return named("the subscriber", err)
	}
	if c.subscribed {
		tally := c.fleet.Tally()
		for _, payload := range delivered {
			tally.Add(payload)
		}
		if err := tally.Counts().ExactlyOnce(); err != nil {
			return named("the subscriber", err)
		}
	}
	return c.workOut(from, to, times)
}

// workOut sets the case's figures from the counts at both ends of the window, and from the messages written in it.
func (c *pacedCase) workOut(from, to wearCounts, times []messageTimes) error {
	seconds := to.at.Sub(from.at).Seconds()
	gbADay := func(bytes int64) float64 { return float64(bytes) / 1e9 * (24 * time.Hour).Seconds() / seconds }
	c.deviceGB, c.estimatedGB = gbADay(to.device-from.device), gbADay(to.estimated-from.estimated)
	c.rate, c.commits = float64(to.acked-from.acked)/seconds, float64(to.commits-from.commits)/seconds

	var acks, deliveries samples
	for _, t := range times {
		if t.written.After(from.at) && t.written.Before(to.at) {
			acks.add(microseconds(t.acked.Sub(t.written)) / 1000)
			deliveries.add(microseconds(t.delivered.Sub(t.written)) / 1000)
		}
	}
	if len(acks) == 0 {
		return errors.New("no message was sent in so short a time; raise -scale")
	}
	c.longestAck = slices.Max(acks)
	if c.subscribed {
		c.p99 = deliveries.quantile(0.99)
	}
	return nil
}

// wearCounts are a gateway's totals at one moment.
type wearCounts struct {
	at                         time.Time
	device, estimated, commits int64
	acked                      int
}

func (w *wearCounts) read(g cardGateway, fleet *load.Fleet) error {
	status, statusErr := g.Status()
	written, err := g.volume.Written()
	*w = wearCounts{time.Now(), written, status.Storage.WrittenBytes, status.Storage.Commits, fleet.Acked()}
	return errors.Join(statusErr, err)
}

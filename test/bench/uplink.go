package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// measureProducer sets an exactly-once drain beside the library alone, with its
// defaults, no transactions, and the same records ready in memory.
func measureProducer(ctx context.Context, b *bench, cloud *kafka.Broker) error {
	var rates [2]samples
	var records []*kgo.Record
	if err := b.alternate(ctx, b.withPeers(2), func(contender int) error {
		if contender != ours {
			f, err := produceBare(ctx, cloud, records)
			rates[contender].add(f.rate())
			return err
		}
		records = nil
		return b.afterOutage(cloud, paced, scaled(b, 500_000), func(o *outage) error {
			f, err := o.drain(ctx)
			rates[contender].add(f.rate())
			return err
		}, func(r *kgo.Record) { records = append(records, r) })
	}); err != nil {
		return err
	}
	b.higher("Records a second, exactly once", rates[ours]...)
	printTable([][]string{{"", "Records a second"}, {"Sluice, exactly once", rates[0].text(0)}, {"franz-go alone", rates[1].text(0)}})
	wantAtLeast("the drain's share of the bare rate", rates[0].median()/rates[1].median(), 0.7)
	return nil
}

func produceBare(ctx context.Context, cloud *kafka.Broker, records []*kgo.Record) (flow, error) {
	// They were read a partition at a time. Ids differ only in their offsets, so the shorter is the earlier.
	slices.SortFunc(records, func(x, y *kgo.Record) int {
		a, b := x.Headers[1].Value, y.Headers[1].Value
		return cmp.Or(cmp.Compare(len(a), len(b)), slices.Compare(a, b))
	})
	fresh := make([]kgo.Record, len(records))
	for i, r := range records {
		fresh[i] = kgo.Record{Topic: r.Topic, Key: r.Key, Value: r.Value, Headers: r.Headers}
	}
	if err := freshTopic(cloud); err != nil {
		return flow{}, err
	}
	// The broker may not have heard of the new topic yet.
	client, err := kgo.NewClient(kgo.SeedBrokers(cloud.Link.Addr()), kgo.MetadataMinAge(100*time.Millisecond), kgo.UnknownTopicRetries(-1))
	if err != nil {
		return flow{}, err
	}
	defer client.Close()
	var producing sync.WaitGroup
	outcome := kgo.AbortingFirstErrPromise(client)
	f, err := timeFlow(ctx, cloud, len(fresh), func() {
		producing.Go(func() {
			for i := range fresh {
				client.Produce(ctx, &fresh[i], outcome.Promise())
			}
		})
	})
	producing.Wait()
	return f, errors.Join(err, outcome.Err())
}

const farBytesPerSecond = 20_000_000 / 8

// makeFar gives the link 20 Mbit/s and a round trip of 100 ms.
func makeFar(cloud *kafka.Broker) {
	cloud.Link.Throttle(farBytesPerSecond)
	cloud.Link.Delay(100 * time.Millisecond)
}

// measureFarLink shows how much of such a link an exactly-once drain fills.
func measureFarLink(ctx context.Context, b *bench, cloud *kafka.Broker) error {
	var rates, sizes, shares samples
	if err := b.alternate(ctx, 1, func(int) error {
		return b.afterOutage(cloud, paced, scaled(b, 120_000), func(o *outage) error {
			makeFar(cloud)
			f, err := o.drain(ctx)
			rates.add(f.rate())
			sizes.add(float64(f.bytes) / float64(f.records))
			shares.add(float64(f.bytes) / f.ended.Sub(f.began).Seconds() / farBytesPerSecond)
			return err
		}, nil)
	}); err != nil {
		return err
	}
	b.higher("Records a second", rates...)
	b.lower("Bytes a record", sizes...)
	b.higher("Share of the link", shares...)
	printTable([][]string{{"Records a second", "Bytes a record", "Share of the link"}, {rates.text(0), sizes.text(0), shares.text(2)}})
	wantAtLeast("the share of the link", shares.median(), 0.8)
	return nil
}

// measureDrainAcks has 50 devices send 1,000 messages a second, in an outage and then through the drain.
// Pacing is off, as the delays that it adds on purpose would hide those of the drain.
func measureDrainAcks(ctx context.Context, b *bench, cloud *kafka.Broker) error {
	links := []struct {
		name    string
		backlog int
		shape   func(*kafka.Broker)
	}{{"a 20 Mbit/s link", 60_000, makeFar}, {"loopback", 600_000, func(*kafka.Broker) {}}}
	calm, draining, rates := make([]samples, len(links)), make([]samples, len(links)), make([]samples, len(links))
	if err := b.alternate(ctx, len(links), func(i int) error {
		return b.afterOutage(cloud, unpaced, scaled(b, links[i].backlog), func(o *outage) error {
			links[i].shape(cloud)
			return o.timeAcks(ctx, scaled(b, 3*time.Second), &calm[i], &draining[i], &rates[i])
		}, nil)
	}); err != nil {
		return err
	}
	table := [][]string{{"Over", "Ack p99 with no drain, µs", "In the drain", "Records drained a second"}}
	for i, link := range links {
		table = append(table, []string{link.name, calm[i].text(0), draining[i].text(0), rates[i].text(0)})
		b.lower("Ack p99 with no drain, µs: "+link.name, calm[i]...)
		b.lower("Ack p99 in the drain, µs: "+link.name, draining[i]...)
		b.higher("Records drained a second: "+link.name, rates[i]...)
	}
	printTable(table)
	for i, link := range links {
		wantAtMost("ack p99 in a drain over "+link.name+", over that with none,", draining[i].median()/calm[i].median(), 3)
	}
	return nil
}

func (o *outage) timeAcks(ctx context.Context, calmTime time.Duration, calm, draining, rates *samples) error {
	syscall.Sync() // or what the fill left to be written would slow the calm acks, and flatter the drain
	acks := make([][][2]time.Time, 50)
	run, err := load.NewFleet("live", len(acks)).Start(o.daemon.Addr, load.Options{
		Size: payloadBytes, Every: 50 * time.Millisecond,
		Timed: func(device, _ int, written time.Time) {
			acks[device] = append(acks[device], [2]time.Time{written, time.Now()})
		},
	})
	if err != nil {
		return err
	}
	began := time.Now()
	time.Sleep(calmTime)
	ended := time.Now()
	f, err := o.drain(ctx)
	if err := errors.Join(err, run.Finish()); err != nil {
		return err
	}
	before, during := ackTimes(acks, began, ended), ackTimes(acks, f.began, f.ended)
	if len(before) == 0 || len(during) == 0 {
		return errors.New("no message was sent in so short a time; raise -scale")
	}
	calm.add(before.quantile(0.99))
	draining.add(during.quantile(0.99))
	rates.add(f.rate())
	return nil
}

// ackTimes gives the waits, in microseconds, of the messages that were written in a span of time.
func ackTimes(acks [][][2]time.Time, from, to time.Time) (times samples) {
	for _, ack := range slices.Concat(acks...) {
		if !ack[0].Before(from) && ack[0].Before(to) {
			times.add(microseconds(ack[1].Sub(ack[0])))
		}
	}
	return times
}

// A distantKafka stands for a broker far away, as far as one machine allows: it keeps its data
// in memory and gives way to every other process.
type distantKafka struct {
	dir    string
	broker *kafka.Broker // nil until a section needs it
}

func (k *distantKafka) close() {
	if k.broker != nil {
		k.broker.Close()
	}
	os.RemoveAll(k.dir)
}

// withKafka gives a section the distant Kafka, which the first to need it starts.
func withKafka(measure func(context.Context, *bench, *kafka.Broker) error) func(context.Context, *bench) error {
	return func(ctx context.Context, b *bench) error {
		if b.cloud.broker == nil {
			if err := b.cloud.start(ctx, b); err != nil {
				return err
			}
		}
		return measure(ctx, b, b.cloud.broker)
	}
}

// start also warms the JVM with a drain.
func (k *distantKafka) start(ctx context.Context, b *bench) (err error) {
	if k.dir, err = os.MkdirTemp("/dev/shm", "sluice-bench"); err != nil {
		return err
	}
	if k.broker, err = kafka.New(k.dir); err != nil {
		return err
	}
	if _, err := k.broker.StartAtFullSpeed("chrt", "--idle", "0"); err != nil {
		return err
	}
	return b.afterOutage(k.broker, paced, scaled(b, 1_000_000), func(o *outage) error {
		_, err := o.drain(ctx)
		return err
	}, nil)
}

func freshTopic(cloud *kafka.Broker) error {
	if err := cloud.Wipe(); err != nil {
		return err
	}
	return cloud.Admin(func(ctx context.Context, admin *kadm.Client) error {
		_, err := admin.CreateTopic(ctx, kafka.Partitions, 1, nil, "telemetry")
		return err
	})
}

// An outage is a gateway with a backlog, whose link is cut.
type outage struct {
	cloud   *kafka.Broker
	daemon  *sluice.Daemon
	backlog int
}

// afterOutage calls use, and then checks that Kafka has the backlog exactly once. visit may be nil.
func (b *bench) afterOutage(cloud *kafka.Broker, budget, backlog int, use func(*outage) error, visit func(*kgo.Record)) error {
	if err := freshTopic(cloud); err != nil {
		return err
	}
	cloud.Link.Cut()
	config := fmt.Sprintf("[streams.telemetry]\nfilters = ['factory/#', 'live/#']\nmax_size = '64GiB'\n"+
		"[uplinks.cloud]\nbrokers = [%q]\ndelivery = 'exactly_once'\nforward = [{ stream = 'telemetry' }]\n", cloud.Link.Addr())
	return b.withDaemon(budgets[budget]+config, func(daemon *sluice.Daemon) error {
		fleet := crowd.fleet()
		if err := fleet.Publish(daemon.Addr, shape{crowd.clients, 16}.options(backlog)); err != nil {
			return err
		}
		if err := use(&outage{cloud, daemon, fleet.Acked()}); err != nil {
			return err
		}
		if err := daemon.AwaitDrained(); err != nil {
			return err
		}
		tally := fleet.Tally()
		if err := kafka.Read(cloud.Addr, "telemetry", func(r *kgo.Record) {
			if strings.HasPrefix(string(r.Key), "factory/") {
				tally.Add(r.Value)
			}
			if visit != nil {
				visit(r)
			}
		}); err != nil {
			return err
		}
		return tally.Counts().ExactlyOnce()
	})
}

func (o *outage) drain(ctx context.Context) (flow, error) {
	return timeFlow(ctx, o.cloud, o.backlog, o.cloud.Link.Restore)
}

// A flow is records on their way through the link.
type flow struct {
	began, ended time.Time
	records      int
	bytes        int64
}

func (f flow) rate() float64 { return float64(f.records) / f.ended.Sub(f.began).Seconds() }

// timeFlow times records from their first bytes until a read_committed consumer
// could have the last. It asks only the link and Kafka, so it costs no contender anything.
func timeFlow(ctx context.Context, cloud *kafka.Broker, records int, start func()) (f flow, err error) {
	const greetingBytes = 8 << 10
	f.records = records
	err = cloud.Admin(func(adminCtx context.Context, admin *kadm.Client) error {
		before := cloud.Link.Sent()
		start()
		for ctx.Err() == nil && adminCtx.Err() == nil && cloud.Link.Sent()-before < greetingBytes {
			time.Sleep(time.Millisecond)
		}
		f.began = time.Now()
		for committed := 0; committed < records; time.Sleep(20 * time.Millisecond) {
			ends, err := admin.ListCommittedOffsets(adminCtx, "telemetry")
			if ctx.Err() == nil && hasNoLeaderYet(err) {
				continue
			}
			if err := cmp.Or(ctx.Err(), err); err != nil {
				return err
			}
			f.ended, f.bytes, committed = time.Now(), cloud.Link.Sent()-before, 0
			ends.Each(func(end kadm.ListedOffset) { committed += int(max(end.Offset, 0)) })
		}
		return nil
	})
	return f, err
}

// hasNoLeaderYet reports whether a request failed because its topic is new.
func hasNoLeaderYet(err error) bool {
	failed, ok := errors.AsType[*kadm.ShardErrors](err)
	return ok && len(failed.Errs) > 0 && errors.Is(failed.Errs[0].Err, kerr.LeaderNotAvailable)
}

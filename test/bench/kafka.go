package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

const (
	kafkaBatchBytes  = 16 << 10
	kafkaRecords     = 300_000
	maxKafkaRSSInMiB = 40
)

// measureKafka produces to a fresh topic of one partition and fetches it back. Both brokers run
// throughout and have a round first that does not count, so that the JVM is warm.
func measureKafka(ctx context.Context, b *bench) error {
	addr, err := loopback.Addr()
	if err != nil {
		return err
	}
	gateway, err := b.startDaemon(b.dir, sluice.Options{
		DataDir: filepath.Join(b.dir, "sluice"), // "data" is Kafka's
		TOML:    fmt.Sprintf("[kafka]\nlisten = ['tcp://%s']\n[runtime_streams]\nmax_size = '64GiB'\n", addr),
	})
	if err != nil {
		return err
	}
	defer gateway.Kill()
	if b.comparison != nil {
		return compareKafka(ctx, b, []string{addr}, []*process.Process{gateway.Process})
	}
	apache, err := kafka.New(b.dir, "log.flush.interval.messages=1", "num.network.threads=3", "num.io.threads=8")
	if err != nil {
		return err
	}
	defer apache.Close()
	jvm, err := apache.StartAtFullSpeed()
	if err != nil {
		return err
	}
	return compareKafka(ctx, b, []string{addr, apache.Addr}, []*process.Process{gateway.Process, jvm})
}

func compareKafka(ctx context.Context, b *bench, addrs []string, brokers []*process.Process) error {
	names := []string{"Sluice", "Apache Kafka, flush.messages=1"}[:len(addrs)]
	var produced, fetched [2]samples
	topics := 0
	turn := func(i int, produced, fetched *samples) error {
		topics++
		return named(names[i], timeKafka(ctx, addrs[i], fmt.Sprint("bench", topics), scaled(b, kafkaRecords), produced, fetched))
	}
	for i := range names {
		if err := turn(i, new(samples), new(samples)); err != nil {
			return err
		}
	}
	if err := b.alternate(ctx, len(names), func(i int) error { return turn(i, &produced[i], &fetched[i]) }); err != nil {
		return err
	}

	table := [][]string{{"In 16 KiB batches", "Produced a second", "Fetched a second", "Peak RSS, MiB"}}
	rss := make([]float64, len(names))
	for i, name := range names {
		peak, err := inMiB(brokers[i].PeakRSS())
		if err != nil {
			return err
		}
		rss[i] = peak
		table = append(table, []string{name, produced[i].text(0), fetched[i].text(0), fmt.Sprintf("%.1f", rss[i])})
	}
	b.higher("Produced a second", produced[ours]...)
	b.higher("Fetched a second", fetched[ours]...)
	b.lower("Peak RSS, MiB", rss[ours])
	printTable(table)
	wantAtLeast("the produce rate over Apache Kafka's", produced[ours].median()/produced[1].median(), 0.7)
	wantAtMost("peak RSS in MiB", rss[ours], maxKafkaRSSInMiB)
	return nil
}

// timeKafka has an idempotent producer with acks=all and no compression, and checks every record that comes back.
func timeKafka(ctx context.Context, addr, topic string, count int, produced, fetched *samples) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.DefaultProduceTopic(topic), kgo.MetadataMinAge(50*time.Millisecond),
		kgo.ProducerBatchMaxBytes(kafkaBatchBytes), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return err
	}
	defer client.Close()
	admin := kadm.NewClient(client)
	if _, err := admin.CreateTopic(ctx, 1, 1, map[string]*string{"flush.messages": new("1")}, topic); err != nil {
		return err
	}
	// Each record has noise of its own, or Sluice, which compresses, would have far less to write than Kafka.
	noise := rand.NewChaCha8([32]byte{})
	record := func(n int) *kgo.Record {
		value := make([]byte, payloadBytes)
		binary.BigEndian.PutUint64(value, uint64(n))
		_, _ = noise.Read(value[8:]) // it never fails
		return &kgo.Record{Value: value}
	}
	// The first one waits for the topic and the producer's id, and is not timed.
	if err := client.ProduceSync(ctx, record(0)).FirstErr(); err != nil {
		return err
	}

	var failure atomic.Pointer[error]
	began := time.Now()
	for n := range count {
		client.Produce(ctx, record(n+1), func(_ *kgo.Record, err error) {
			if err != nil {
				failure.Store(new(err))
			}
		})
	}
	if err := client.Flush(ctx); err != nil {
		return err
	} else if err := failure.Load(); err != nil {
		return *err
	}
	produced.add(float64(count) / time.Since(began).Seconds())

	client.AddConsumeTopics(topic)
	for next := 0; next <= count; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		if next == 0 { // nor is the finding of the partition
			began = time.Now()
		}
		for r := range fetches.RecordsAll() {
			if len(r.Value) != payloadBytes || binary.BigEndian.Uint64(r.Value) != uint64(next) {
				return fmt.Errorf("offset %d holds another record than number %d", r.Offset, next)
			}
			next++
		}
	}
	fetched.add(float64(count) / time.Since(began).Seconds())
	_, err = admin.DeleteTopic(ctx, topic)
	return err
}

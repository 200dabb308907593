package main

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-mq/sluice/test/rig/load"
)

// measureLatency times a lone message's ack, and the way to a live subscriber under a steady load.
func measureLatency(ctx context.Context, b *bench) error {
	acks, err := b.compareTimes(ctx, "Median ack at 1×1, µs", bare, func(broker *broker) (float64, error) {
		return medianAck(broker, scaled(b, 3000))
	})
	if err != nil {
		return err
	}
	live, err := b.compareTimes(ctx, "p99 to a live subscriber at 5,000 a second, µs", contenders[mosquitto], func(broker *broker) (float64, error) {
		return liveP99(broker, scaled(b, 400))
	})
	if err != nil {
		return err
	}
	wantAtMost("the median ack over the bare one", acks, 1.3)
	wantAtMost("p99 to a live subscriber over Mosquitto's", live, 2)
	return nil
}

// compareTimes prints a figure for Sluice and for a peer, and returns ours over theirs.
func (b *bench) compareTimes(ctx context.Context, heading string, peer contender, measure func(*broker) (float64, error)) (float64, error) {
	both := []contender{contenders[ours], peer}
	var times [2]samples
	if err := b.onFresh(ctx, both, func(i int, broker *broker) error {
		figure, err := measure(broker)
		times[i].add(figure)
		return err
	}); err != nil {
		return 0, err
	}
	b.lower(heading, times[ours]...)
	printTable([][]string{{"", heading}, {both[0].name, times[0].text(0)}, {both[1].name, times[1].text(0)}})
	return times[0].median() / times[1].median(), nil
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func medianAck(broker *broker, messages int) (float64, error) {
	var times samples
	fleet, options := lone.fleet(), lone.options(messages)
	options.Timed = func(_, _ int, written time.Time) { times.add(microseconds(time.Since(written))) }
	if err := fleet.Publish(broker.addr, options); err != nil {
		return 0, err
	}
	if broker.readBack == nil {
		return times.median(), nil
	}
	return times.median(), broker.checkStored(fleet)
}

// liveP99 has 50 devices each send a message every 10 ms.
func liveP99(broker *broker, each int) (float64, error) {
	const devices = 50
	subscriber, err := load.Subscribe(broker.addr, "screen", "factory/#", 1)
	if err != nil {
		return 0, err
	}
	defer subscriber.Close()
	sent, arrived := make([]time.Time, devices*each), make([]time.Time, devices*each)
	fleet, received := load.NewFleet("factory", devices), make(chan error, 1)
	go func() {
		received <- subscriber.Receive(len(arrived), func(payload []byte) {
			now := time.Now()
			if device, seq, ok := load.Identify(payload); ok {
				arrived[device*each+seq] = now
			}
		})
	}()
	if err := fleet.Publish(broker.addr, load.Options{
		Each: each, Size: payloadBytes, Every: 10 * time.Millisecond,
		Timed: func(device, seq int, written time.Time) { sent[device*each+seq] = written },
	}); err != nil {
		return 0, err
	}
	if err := <-received; err != nil {
		return 0, err
	}
	var times samples
	for i := range sent {
		if arrived[i].IsZero() {
			return 0, errors.New("a message did not reach the subscriber")
		}
		times.add(microseconds(arrived[i].Sub(sent[i])))
	}
	return times.quantile(0.99), broker.checkStored(fleet)
}

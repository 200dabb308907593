package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/sluice-mq/sluice/test/rig/load"
)

const (
	listeners = 50
	// maxLead is how far the publisher may be ahead of the slowest subscriber. A broker may drop
	// messages for one that lags, and what is dropped has not been fanned out.
	maxLead = 256
)

// measureFanOut counts deliveries a second from one publisher to many live subscribers.
func measureFanOut(ctx context.Context, b *bench) error {
	// Mosquitto writes each packet by itself, so it may do better where the kernel joins them up.
	const joining = 2
	rivals := []contender{contenders[ours], contenders[mosquitto], joining: {"Mosquitto, Nagle", func(_ *bench, dir string) (*broker, error) {
		return startMosquittoWith(dir, "set_tcp_nodelay false\nmax_inflight_messages 0")
	}}}
	table := [][]string{{"Deliveries a second", "Sluice", "Mosquitto", rivals[joining].name, "Sluice's peak RSS, MiB"}}
	var leads [2]float64
	for qos := range byte(len(leads)) {
		rates, rss := make([]samples, len(rivals)), make([]samples, len(rivals))
		if err := b.onFresh(ctx, rivals, func(i int, broker *broker) error {
			rate, err := timeFanOut(broker, qos, scaled(b, runTime))
			rates[i].add(rate)
			return errors.Join(err, rss[i].addPeak(broker.Process))
		}); err != nil {
			return fmt.Errorf("at QoS %d: %w", qos, err)
		}
		table = append(table, []string{
			fmt.Sprintf("1 to %d at QoS %d", listeners, qos), rates[ours].text(0), rates[mosquitto].text(0), rates[joining].text(0), rss[ours].text(1),
		})
		b.higher(fmt.Sprint("Deliveries a second at QoS ", qos), rates[ours]...)
		b.lower(fmt.Sprintf("Peak RSS at QoS %d, MiB", qos), rss[ours]...)
		leads[qos] = rates[ours].median() / max(rates[mosquitto].median(), rates[joining].median())
	}
	printTable(table)
	for qos, lead := range leads {
		wantAtLeast(fmt.Sprintf("the rate at QoS %d over Mosquitto's best", qos), lead, 1)
	}
	return nil
}

func timeFanOut(broker *broker, qos byte, duration time.Duration) (float64, error) {
	var all subscriberGroup
	all.failed, all.fail = context.WithCancelCause(context.Background())
	defer all.close()
	for range listeners {
		if err := all.join(broker.addr, qos); err != nil {
			return 0, err
		}
	}
	fleet := load.NewFleet("live", 1)
	began := time.Now()
	run, err := fleet.Start(broker.addr, load.Options{InFlight: 64, Size: payloadBytes, Hold: func(sent int) { all.await(sent - maxLead) }})
	if err != nil {
		return 0, err
	}
	time.Sleep(duration)
	err = run.Finish()
	all.await(fleet.Acked())
	return float64(fleet.Acked()*listeners) / time.Since(began).Seconds(), errors.Join(err, context.Cause(all.failed))
}

// A subscriberGroup is subscribers that must each get every message, intact and in order.
type subscriberGroup struct {
	members   []*load.Subscriber
	receiving sync.WaitGroup
	failed    context.Context
	fail      context.CancelCauseFunc
}

func (g *subscriberGroup) join(addr string, qos byte) error {
	member, err := load.Subscribe(addr, fmt.Sprint("screen-", len(g.members)), "live/#", qos)
	if err != nil {
		return err
	}
	g.members = append(g.members, member)
	g.receiving.Go(func() {
		g.fail(member.Receive(math.MaxInt, func(payload []byte) {
			if _, seq, intact := load.Identify(payload); !intact || seq != member.Received() {
				g.fail(fmt.Errorf("a subscriber got %.40q when message %d was due", payload, member.Received()))
			}
		}))
	})
	return nil
}

// await returns once every member has count messages, or one has failed.
func (g *subscriberGroup) await(count int) {
	for g.failed.Err() == nil && slices.ContainsFunc(g.members, func(s *load.Subscriber) bool { return s.Received() < count }) {
		time.Sleep(100 * time.Microsecond)
	}
}

func (g *subscriberGroup) close() {
	for _, member := range g.members {
		member.Close()
	}
	g.receiving.Wait()
}

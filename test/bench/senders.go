package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// The two settings that are compared: the default, and no pacing.
const paced, unpaced = 0, 1

var budgets = [2]string{unpaced: "[storage]\nwrite_budget = 'off'\n"}

// steadyWindow is how long the senders that rest between messages are timed.
const steadyWindow = 30 * time.Second

// A senderKind is a way of publishing, and its rates with each of the budgets.
type senderKind struct {
	name    string
	stream  string // also the first level of its Topics
	clients int
	send    sendFunc
	share   float64 // of its unpaced rate, which it must keep
	minRate float64 // if set, it must keep this rate instead

	rates [2]samples
}

// A sendFunc publishes to the Stream until timer returns.
type sendFunc func(ctx context.Context, g senderGateway, stream string, fleet *load.Fleet, timer func() error) error

// A senderGateway has a Stream for each of its senders, and listens for all three protocols.
type senderGateway struct {
	cardGateway
	kafkaAddr, amqpAddr string
	fleets              map[string]*load.Fleet // by Stream
}

// measureSenders shows how much of its rate each kind of sender keeps under the default write budget.
func measureSenders(ctx context.Context, b *bench) error {
	tenASecond := load.Options{Every: 100 * time.Millisecond, RandomPhases: true, NoCatchUp: true}
	steady := []*senderKind{
		{name: "50 that block, at ten a second", stream: "clocked", clients: 50, send: overMQTT(tenASecond), minRate: 495},
		{name: "50 that wait, then sleep 1 s", stream: "slow", clients: 50, send: overMQTT(sleeping(time.Second)), share: 0.8},
		{name: "50 that wait, then sleep 100 ms", stream: "quick", clients: 50, send: overMQTT(sleeping(100 * time.Millisecond)), share: 0.8},
		{name: "one that waits, then sleeps 50 ms", stream: "alone", clients: 1, send: overMQTT(sleeping(50 * time.Millisecond)), share: 0.8},
	}
	var flatOut []*senderKind
	for _, s := range shapes {
		flatOut = append(flatOut, &senderKind{name: s.String(), stream: fmt.Sprint("clients", s.clients), clients: s.clients, send: overMQTT(s.options(0)), share: 0.9})
	}
	flatOut = append(flatOut,
		&senderKind{name: "a connection for each message", stream: "script", clients: 1, send: reconnecting, share: 0.9},
		&senderKind{name: "a Kafka producer that waits for each ack", stream: "kafka", clients: 1, send: overKafka, share: 0.9},
		&senderKind{name: "an AMQP publisher that waits for each confirm", stream: "amqp", clients: 1, send: overAMQP, share: 0.9},
	)
	if err := timeSteady(ctx, b, steady); err != nil {
		return err
	}
	if err := timeFlatOut(ctx, b, flatOut); err != nil {
		return err
	}

	all := slices.Concat(steady, flatOut)
	table := [][]string{{"Messages a second", "Default", `write_budget = "off"`}}
	for _, s := range all {
		table = append(table, []string{s.name, s.rates[paced].text(1), s.rates[unpaced].text(1)})
		b.higher("Messages a second: "+s.name, s.rates[paced]...)
	}
	printTable(table)
	for _, s := range all {
		if s.minRate > 0 {
			wantAtLeast("the rate of "+s.name+",", s.rates[paced].median(), s.minRate)
		} else {
			wantAtLeast("the share of its rate kept by "+s.name+",", s.rates[paced].median()/s.rates[unpaced].median(), s.share)
		}
	}
	return nil
}

// sleeping starts its devices over the first pause, and has each rest that long after every ack.
func sleeping(pause time.Duration) load.Options {
	return load.Options{Pause: pause, Every: pause, RandomPhases: true}
}

// timeSteady runs each sender once with each budget. They leave the machine idle, so all run at the same time, each on its own gateway.
func timeSteady(ctx context.Context, b *bench, senders []*senderKind) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, s := range senders {
		for budget := range budgets {
			group.Go(func() error {
				return b.withSenderGateway(budget, []*senderKind{s}, func(g senderGateway) error {
					return s.time(ctx, g, scaled(b, warmUp), scaled(b, steadyWindow), &s.rates[budget])
				})
			})
		}
	}
	return group.Wait()
}

// timeFlatOut gives each sender its turns on two gateways, one for each budget.
func timeFlatOut(ctx context.Context, b *bench, senders []*senderKind) error {
	return b.withSenderGateway(paced, senders, func(first senderGateway) error {
		return b.withSenderGateway(unpaced, senders, func(second senderGateway) error {
			gateways := [2]senderGateway{paced: first, unpaced: second}
			// This overspends the budget, so that pacing is in force from each turn's first message.
			if err := senders[0].time(ctx, first, 0, scaled(b, warmUp), new(samples)); err != nil {
				return err
			}
			if err := senders[0].time(ctx, second, 0, scaled(b, runTime), new(samples)); err != nil {
				return err
			}
			for _, s := range senders {
				if err := b.alternate(ctx, len(gateways), func(budget int) error {
					return s.time(ctx, gateways[budget], 0, scaled(b, runTime), &s.rates[budget])
				}); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// withSenderGateway calls use, and then reads each sender's Stream back.
func (b *bench) withSenderGateway(budget int, senders []*senderKind, use func(senderGateway) error) error {
	kafkaAddr, kafkaErr := loopback.Addr()
	amqpAddr, amqpErr := loopback.Addr()
	if err := errors.Join(kafkaErr, amqpErr); err != nil {
		return err
	}
	var config strings.Builder
	fmt.Fprintf(&config, "%s[kafka]\nlisten = ['tcp://%s']\n[amqp]\nlisten = ['tcp://%s']\n", budgets[budget], kafkaAddr, amqpAddr)
	fleets := map[string]*load.Fleet{}
	for _, s := range senders {
		fmt.Fprintf(&config, "[streams.%[1]s]\nfilters = ['%[1]s/#']\nmax_size = '64GiB'\n", s.stream)
		fleets[s.stream] = load.NewFleet(s.stream, s.clients)
	}
	return b.onCard(sluice.Options{TOML: config.String()}, func(g cardGateway) error {
		if err := use(senderGateway{g, kafkaAddr, amqpAddr, fleets}); err != nil {
			return err
		}
		for _, s := range senders {
			if err := g.checkStream(s.stream, fleets[s.stream]); err != nil {
				return named(s.name, err)
			}
		}
		return nil
	})
}

// time adds the sender's rate over a window that follows the skipped time.
func (s *senderKind) time(ctx context.Context, g senderGateway, skipped, window time.Duration, rates *samples) error {
	fleet := g.fleets[s.stream]
	return named(s.name, s.send(ctx, g, s.stream, fleet, func() error {
		if err := sleep(ctx, skipped); err != nil {
			return err
		}
		began, before := time.Now(), fleet.Acked()
		err := sleep(ctx, window)
		rates.add(float64(fleet.Acked()-before) / time.Since(began).Seconds())
		return err
	}))
}

func overMQTT(options load.Options) sendFunc {
	options.Size = payloadBytes
	return func(_ context.Context, g senderGateway, _ string, fleet *load.Fleet, timer func() error) error {
		run, err := fleet.Start(g.Addr, options)
		if err != nil {
			return err
		}
		return errors.Join(timer(), run.Finish())
	}
}

// reconnecting is a script that runs mosquitto_pub in a loop, without the time that a program takes to start.
func reconnecting(_ context.Context, g senderGateway, _ string, fleet *load.Fleet, timer func() error) error {
	return repeatDuring(timer, func() error { return fleet.Publish(g.Addr, lone.options(1)) })
}

func overKafka(ctx context.Context, g senderGateway, stream string, fleet *load.Fleet, timer func() error) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(g.kafkaAddr), kgo.DefaultProduceTopic(stream), kgo.ProducerLinger(0))
	if err != nil {
		return err
	}
	defer client.Close()
	produce := func(payload []byte) error { return client.ProduceSync(ctx, kgo.SliceRecord(payload)).FirstErr() }
	// The first one waits for the topic and the producer's id, and is not timed.
	if err := fleet.Send(0, payloadBytes, produce); err != nil {
		return err
	}
	return repeatDuring(timer, func() error { return fleet.Send(0, payloadBytes, produce) })
}

func overAMQP(ctx context.Context, g senderGateway, stream string, fleet *load.Fleet, timer func() error) error {
	conn, err := amqp.Dial("amqp://" + g.amqpAddr)
	if err != nil {
		return err
	}
	defer conn.Close()
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	if err := channel.Confirm(false); err != nil {
		return err
	}
	publish := func(payload []byte) error {
		message := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: payload}
		confirm, err := channel.PublishWithDeferredConfirmWithContext(ctx, "amq.topic", stream+".0", false, false, message)
		if err != nil {
			return err
		}
		if acked, err := confirm.WaitContext(ctx); !acked {
			return errors.Join(errors.New("the message was not confirmed"), err)
		}
		return nil
	}
	return repeatDuring(timer, func() error { return fleet.Send(0, payloadBytes, publish) })
}

// repeatDuring calls send again and again while timer runs, and at least once.
func repeatDuring(timer, send func() error) error {
	ended := make(chan error, 1)
	go func() { ended <- timer() }()
	for {
		if err := send(); err != nil {
			return errors.Join(err, <-ended)
		}
		select {
		case err := <-ended:
			return err
		default:
		}
	}
}

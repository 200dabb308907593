package main

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// churn is the endurance section's clients that come, work and go.
type churn struct {
	*sluice.Daemon
	kafkaAddr, amqpAddr string
}

const messagesEachCycle = 500

func (c churn) run(ctx context.Context, cycle int) error {
	return errors.Join(c.overMQTT(cycle), c.throughQueue(), c.overKafka(ctx), c.overAMQP(ctx))
}

// overMQTT uses new client ids and Topics each time, with a live subscriber and an offline one.
func (c churn) overMQTT(cycle int) error {
	prefix := fmt.Sprint("churn/", cycle)
	live, err := load.Subscribe(c.Addr, fmt.Sprint("screen-", cycle), prefix+"/#", 1)
	if err != nil {
		return err
	}
	defer live.Close()
	fleet := load.NewFleet(prefix, 50)
	if err := load.LeaveSession(c.Addr, "terminal", "churn/+/+"); err != nil {
		return err
	}
	if err := fleet.Publish(c.Addr, shape{50, 1}.options(messagesEachCycle)); err != nil {
		return err
	}
	seen, queued := fleet.Tally(), fleet.Tally()
	err = errors.Join(live.Receive(fleet.Acked(), seen.Add), load.ResumeSession(c.Addr, "terminal", fleet.Acked(), queued.Add))
	return errors.Join(err, seen.Counts().ExactlyOnce(), queued.Counts().ExactlyOnce())
}

func (c churn) throughQueue() error {
	jobs, states := load.NewFleet("jobs", 1), load.NewFleet("state", 5)
	if err := errors.Join(jobs.Publish(c.Addr, shape{1, 64}.options(messagesEachCycle)), states.Publish(c.Addr, load.Options{Each: 100, InFlight: 8, Retained: true})); err != nil {
		return err
	}
	return load.Take(c.Addr, "worker", "$queue/jobs", jobs.Acked(), func([]byte) {})
}

func (c churn) overKafka(ctx context.Context) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(c.kafkaAddr), kgo.DefaultProduceTopic("churn"))
	if err != nil {
		return err
	}
	defer client.Close()
	records := make([]*kgo.Record, messagesEachCycle)
	for i := range records {
		records[i] = kgo.SliceRecord(make([]byte, payloadBytes))
	}
	return client.ProduceSync(ctx, records...).FirstErr()
}

func (c churn) overAMQP(ctx context.Context) error {
	conn, err := amqp.Dial("amqp://" + c.amqpAddr)
	if err != nil {
		return err
	}
	defer conn.Close()
	channel, err := conn.Channel()
	for i := 0; err == nil && i < messagesEachCycle; i++ {
		err = channel.PublishWithContext(ctx, "amq.topic", "churn.mes", false, false, amqp.Publishing{Body: make([]byte, payloadBytes)})
	}
	return err
}

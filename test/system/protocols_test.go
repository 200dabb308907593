//go:build system

package system

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// A crossing is what must be the same whichever protocols a message goes in and out by.
type crossing struct{ topic, payload, header, key, contentType string }

// A protocolClient subscribes to factory/#, and returns its way of publishing, which waits for the ack.
type protocolClient func(t *testing.T, addr string, arrived chan<- crossing) (publish func(crossing))

func pahoClient(t *testing.T, addr string, onPublish func(*paho.Publish), filter string) *paho.Client {
	t.Helper()
	socket, err := net.Dial("tcp", addr)
	must(t, err)
	c := paho.NewClient(paho.ClientConfig{Conn: socket, OnPublishReceived: []func(paho.PublishReceived) (bool, error){
		func(r paho.PublishReceived) (bool, error) { onPublish(r.Packet); return true, nil },
	}})
	_, err = c.Connect(t.Context(), &paho.Connect{CleanStart: true})
	must(t, err)
	t.Cleanup(func() { _ = c.Disconnect(&paho.Disconnect{}) })
	_, err = c.Subscribe(t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: filter, QoS: 1}}})
	must(t, err)
	return c
}

func crossByMQTT(t *testing.T, addr string, arrived chan<- crossing) func(crossing) {
	c := pahoClient(t, addr, func(p *paho.Publish) {
		arrived <- crossing{p.Topic, string(p.Payload), p.Properties.User.Get("batch"), p.Properties.User.Get("sluice-key"), p.Properties.ContentType}
	}, "factory/#")
	return func(m crossing) {
		_, err := c.Publish(t.Context(), &paho.Publish{Topic: m.topic, QoS: 1, Payload: []byte(m.payload), Properties: &paho.PublishProperties{
			ContentType: m.contentType, User: paho.UserProperties{{Key: "batch", Value: m.header}, {Key: "sluice-key", Value: m.key}},
		}})
		must(t, err)
	}
}

func crossByAMQP(t *testing.T, addr string, arrived chan<- crossing) func(crossing) {
	ch := amqpChannel(t, addr)
	q, err := ch.QueueDeclare("", false, false, true, false, nil)
	must(t, err)
	must(t, ch.QueueBind(q.Name, "factory.#", "amq.topic", false, nil))
	deliveries, err := ch.Consume(q.Name, "", true, false, false, false, nil)
	must(t, err)
	go func() {
		for d := range deliveries {
			arrived <- crossing{strings.ReplaceAll(d.RoutingKey, ".", "/"), string(d.Body), fmt.Sprint(d.Headers["batch"]), fmt.Sprint(d.Headers["sluice-key"]), d.ContentType}
		}
	}()
	return func(m crossing) {
		confirmed, err := ch.PublishWithDeferredConfirm("amq.topic", strings.ReplaceAll(m.topic, "/", "."), true, false, amqp.Publishing{
			Body: []byte(m.payload), ContentType: m.contentType, Headers: amqp.Table{"batch": m.header, "sluice-key": m.key},
		})
		must(t, err)
		if !confirmed.Wait() {
			t.Fatal("the publish was not confirmed")
		}
	}
}

func crossByKafka(t *testing.T, addr string, arrived chan<- crossing) func(crossing) {
	c, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.ConsumeTopics("plant"), kgo.AllowAutoTopicCreation())
	must(t, err)
	t.Cleanup(c.Close)
	go func() {
		for t.Context().Err() == nil {
			c.PollFetches(t.Context()).EachRecord(func(r *kgo.Record) {
				headers := map[string]string{}
				for _, h := range r.Headers {
					headers[h.Key] = string(h.Value)
				}
				arrived <- crossing{headers["sluice-topic"], string(r.Value), headers["batch"], string(r.Key), headers["sluice-content-type"]}
			})
		}
	}()
	return func(m crossing) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		must(t, c.ProduceSync(ctx, &kgo.Record{
			Topic: strings.ReplaceAll(m.topic, "/", "."), Key: []byte(m.key), Value: []byte(m.payload),
			Headers: []kgo.RecordHeader{{Key: "batch", Value: []byte(m.header)}, {Key: "sluice-content-type", Value: []byte(m.contentType)}},
		}).FirstErr())
	}
}

func nextOf[T any](t *testing.T, from <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-from:
	case <-time.After(time.Minute):
		t.Fatal("no message came")
	}
	return v
}

func TestEveryProtocolReachesEveryProtocol(t *testing.T) {
	t.Parallel()
	clients := map[string]protocolClient{"mqtt": crossByMQTT, "amqp": crossByAMQP, "kafka": crossByKafka}
	amqpAddr, amqpTable := listenerTable(t, "amqp")
	kafkaAddr, kafkaTable := listenerTable(t, "kafka")
	daemon := startDaemon(t, sluice.Options{TOML: amqpTable + kafkaTable + "[streams.plant]\nfilters = [\"factory/#\"]\n"})
	addrs := map[string]string{"mqtt": daemon.Addr, "amqp": amqpAddr, "kafka": kafkaAddr}

	producers, consumers := map[string]func(crossing){}, map[string]chan crossing{}
	for name, connect := range clients {
		consumers[name] = make(chan crossing, 16)
		producers[name] = connect(t, addrs[name], consumers[name])
	}
	for from, publish := range producers {
		sent := crossing{"factory/line-1/" + from, "\x00\xff by " + from, "é-17", "press-" + from, "application/x-" + from}
		publish(sent)
		for to, arrived := range consumers {
			t.Run(from+" to "+to, func(t *testing.T) {
				if got := nextOf(t, arrived); got != sent {
					t.Errorf("got %q, want %q", got, sent)
				}
			})
		}
	}
}

func TestRequestsAndRepliesCrossBetweenMQTTAndAMQP(t *testing.T) {
	t.Parallel()
	addr, toml := listenerTable(t, "amqp")
	daemon := startDaemon(t, sluice.Options{TOML: toml})
	toDevice := make(chan *paho.Publish, 4)
	device := pahoClient(t, daemon.Addr, func(p *paho.Publish) { toDevice <- p }, "device/#")
	ch := amqpChannel(t, addr)
	q, err := ch.QueueDeclare("", false, false, true, false, nil)
	must(t, err)
	toMES, err := ch.Consume(q.Name, "", true, false, false, false, nil)
	must(t, err)

	must(t, ch.Publish("amq.topic", "device.ask", false, false, amqp.Publishing{ReplyTo: q.Name, CorrelationId: "1", Headers: amqp.Table{"n": 7}}))
	asked := nextOf(t, toDevice).Properties
	_, err = device.Publish(t.Context(), &paho.Publish{Topic: asked.ResponseTopic, QoS: 1, Payload: []byte(asked.User.Get("n")),
		Properties: &paho.PublishProperties{CorrelationData: asked.CorrelationData, ResponseTopic: "device/thanks"}})
	must(t, err)
	answer := nextOf(t, toMES)
	must(t, ch.Publish("", answer.ReplyTo, false, false, amqp.Publishing{Body: answer.Body, CorrelationId: answer.CorrelationId}))
	if last := nextOf(t, toDevice); last.Topic+string(last.Payload)+string(last.Properties.CorrelationData) != "device/thanks71" {
		t.Errorf("the device got %v", last)
	}
}

package client_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sluice-mq/sluice/client"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// wantAnswers makes requests all at once, of a responder that puts "re " before each payload.
func wantAnswers(t *testing.T, c *client.Client, topic string) {
	t.Helper()
	ctx := longContext(t)
	var asking sync.WaitGroup
	for n := range 20 {
		asking.Go(func() {
			if reply, err := c.Request(ctx, numbered(topic, n)); err != nil || string(reply.Payload) != fmt.Sprint("re ", n) {
				t.Errorf("request %d gave %+v, %v", n, reply, err)
			}
		})
	}
	asking.Wait()
}

func TestAnOrdinaryMQTTClientAnswers(t *testing.T) {
	g, ctx := startGateway(t, ""), longContext(t)
	socket, err := net.Dial("tcp", g.addr)
	must(t, err)
	responder := paho.NewClient(paho.ClientConfig{Conn: packets.NewThreadSafeConn(socket)})
	responder.AddOnPublishReceived(func(r paho.PublishReceived) (bool, error) {
		_, err := r.Client.Publish(ctx, &paho.Publish{
			Topic: r.Packet.Properties.ResponseTopic, Payload: append([]byte("re "), r.Packet.Payload...),
			Properties: &paho.PublishProperties{CorrelationData: r.Packet.Properties.CorrelationData},
		})
		return true, err
	})
	_, err = responder.Connect(ctx, &paho.Connect{ClientID: "responder"})
	must(t, err)
	_, err = responder.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "ask", QoS: 1}}})
	must(t, err)
	wantAnswers(t, open(t, g.url(), nil), "ask")
	must(t, responder.Disconnect(&paho.Disconnect{}))
}

func TestAnOrdinaryAMQPClientAnswers(t *testing.T) {
	addr, err := loopback.Addr()
	must(t, err)
	g := startGateway(t, fmt.Sprintf("[amqp]\nlisten = ['tcp://%s']\n", addr))
	conn, err := amqp.Dial("amqp://" + addr)
	must(t, err)
	defer conn.Close()
	channel, err := conn.Channel()
	must(t, err)
	_, err = channel.QueueDeclare("recipes", true, false, false, false, nil)
	must(t, err)
	must(t, channel.QueueBind("recipes", "recipes.get", "amq.topic", false, nil))
	requests, err := channel.Consume("recipes", "", true, false, false, false, nil)
	must(t, err)
	go func() {
		for d := range requests {
			reply := amqp.Publishing{CorrelationId: d.CorrelationId, Type: "recipe", Body: append([]byte("re "), d.Body...)}
			if len(d.Body) == 0 {
				reply.Headers = amqp.Table{"reply-error": "which part?"}
			}
			_ = channel.Publish("", d.ReplyTo, false, false, reply) // the requester notices
		}
	}()

	c := open(t, g.url(), nil)
	wantAnswers(t, c, "recipes/get")
	wantAnswers(t, c, client.Queue("recipes"))
	if reply, err := c.Request(longContext(t), numbered("recipes/get", 1)); err != nil || reply.Type != "recipe" {
		t.Errorf("got %+v, %v", reply, err)
	}
	if _, err := c.Request(longContext(t), client.Message{Topic: "recipes/get"}); fmt.Sprint(err) != "the responder failed: which part?" {
		t.Errorf("got %v", err)
	}
}

func TestRequestsThroughAQueueOutlastARestart(t *testing.T) {
	g := startGateway(t, plant)
	c := open(t, g.url(), nil)
	_, err := c.Push(longContext(t), map[string]client.Handler{
		client.Queue("jobs"): c.Responder(func(_ context.Context, d *client.Delivery) (client.Message, error) {
			return client.Message{Payload: append([]byte("re "), d.Payload...)}, nil
		}),
	}, &client.PushOptions{Concurrency: 4})
	must(t, err)
	wantAnswers(t, c, client.Queue("jobs"))
	g.stop()
	g.start()
	wantAnswers(t, c, client.Queue("jobs"))
}

func TestEveryFailureOfAResponderIsAnAnswer(t *testing.T) {
	g := startGateway(t, plant)
	ctx, c := longContext(t), open(t, g.url(), nil)
	_, err := c.Push(ctx, map[string]client.Handler{
		client.Queue("jobs"): c.Responder(func(_ context.Context, d *client.Delivery) (client.Message, error) {
			switch d.Key {
			case "panicked":
				panic("stuck")
			case "max_packet_size":
				return client.Message{Payload: make([]byte, 2<<20)}, nil
			}
			return client.Message{}, errors.New("\x00\xff odd " + strings.Repeat("é", 1<<16))
		}),
	}, nil)
	must(t, err)
	for _, words := range []string{"panicked", "max_packet_size", "odd"} {
		_, err := c.Request(ctx, client.Message{Topic: "jobs/a", Key: words})
		if failed, ok := errors.AsType[*client.ResponderError](err); !ok || !strings.Contains(failed.Reason, words) {
			t.Errorf("got %v, want a failure with %q", err, words)
		}
	}
	awaitQueue(t, g, 0)
}

func TestATimeoutIsToldFromARequestThatDidNotLeave(t *testing.T) {
	t.Parallel() // it waits out the default timeout
	l, url := newLink(t, startGateway(t, plant))
	ctx, c := longContext(t), open(t, url, nil)
	_, err := c.Request(ctx, client.Message{Topic: "$SYS/a"})
	wantError(t, err, client.ErrDenied, "")

	began := time.Now()
	_, err = c.Request(t.Context(), client.Message{Topic: "nobody"})
	wantError(t, err, client.ErrTimeout, "")
	if time.Since(began) < 2*time.Second {
		t.Errorf("it gave up after %v", time.Since(began))
	}

	l.Cut()
	must(t, wait.Until("the outage to be noticed", func() error {
		if _, err := c.Request(shortContext(t), client.Message{Topic: "nobody"}); !errors.Is(err, client.ErrNotSent) || errors.Is(err, client.ErrTimeout) {
			return fmt.Errorf("a request gave %w", err)
		}
		return nil
	}))
	l.Restore()
}

func TestARequestEndsWithItsClientAndKeepsItsCorrelationUntilThen(t *testing.T) {
	ctx, c := longContext(t), open(t, startGateway(t, "").url(), nil)
	m, asked, ended := client.Message{Topic: "ask", Correlation: []byte("1")}, pull(t, c, "ask"), make(chan error)
	go func() {
		_, err := c.Request(ctx, m)
		ended <- err
	}()
	if d := receive(t, asked); d.Expiry <= 0 || d.Expiry > wait.Timeout {
		t.Errorf("the request expires in %v", d.Expiry)
	}
	_, err := c.Request(ctx, m)
	wantError(t, err, client.ErrInvalid, "Correlation")
	must(t, c.Close())
	wantError(t, <-ended, client.ErrClosed, "")
	_, err = c.Request(ctx, m)
	wantError(t, err, client.ErrClosed, "")
}

func TestARequesterCannotHaveAResponderGiveCommands(t *testing.T) {
	g, db := startGateway(t, transactionConfig), new(database)
	ctx, c, requester := longContext(t), open(t, g.url(), nil), open(t, g.url(), nil)
	_, err := c.Push(ctx, map[string]client.Handler{"ask": c.Responder(func(context.Context, *client.Delivery) (client.Message, error) {
		return client.Message{}, nil
	})}, nil)
	must(t, err)
	must(t, openTransactor(t, g, db.has).Send(ctx, "1", func(ctx context.Context) error {
		must(t, requester.Send(ctx, client.Message{Topic: "ask", ReplyTo: "$txn/rollback/mes/1"}))
		_, err := requester.Request(ctx, client.Message{Topic: "ask"}) // which is answered after that one
		return errors.Join(err, db.insert("1")(ctx))
	}, aJob))
}

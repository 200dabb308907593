package amqp

import (
	"strings"
	"sync"
	"testing"
	"time"

	client "github.com/rabbitmq/amqp091-go"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/stream"
)

func TestPrefetchAckNackAndReject(t *testing.T) {
	r := start(t)
	r.AddQueue(queue.Options{Name: "dead"})
	r.AddQueue(queue.Options{Name: "q", DeadLetter: "dead"})
	p := r.connect()
	p.send("", p.declare("q"), "1", "2", "3", "4", "5")
	from := p.consume("q", 2)
	d := p.expect(from, "1", "2")
	want(t, "waiting", p.waiting("q"), 3)
	must(t, d.Ack(true))
	must(t, p.expect(from, "3", "4").Nack(false, true))
	d = p.expect(from, "4")
	want(t, "redelivered", d.Redelivered, true)
	must(t, d.Reject(false))
	p.expect(from, "5")
	want(t, "reason", p.expect(p.consume("dead", 1), "4").Headers[queue.ReasonHeader], any("rejected"))
	must(t, p.Close())
	want(t, "given back", r.connect().drain("q"), "3 5")
}

func TestSharedPrefetchSpansConsumers(t *testing.T) {
	p := start(t).connect()
	p.send("", p.declare("a"), "1")
	p.send("", p.declare("b"), "2")
	must(t, p.Qos(1, 0, true))
	d := p.expect(p.consume("a", 0), "1")
	from := p.consume("b", 0)
	want(t, "held back", p.waiting("b"), 1)
	must(t, d.Ack(false))
	p.expect(from, "2")
}

func TestConsumersTakeTurnsAtASharedPrefetch(t *testing.T) {
	p := start(t).connect()
	p.send("", p.declare("a"), "a1", "a2", "a3")
	p.send("", p.declare("b"), "b1", "b2")
	must(t, p.Qos(1, 0, true))
	a := p.consume("a", 0)
	d := p.expect(a, "a1")
	b := p.consume("b", 0)
	// Either may be next, as b has joined behind a.
	must(t, d.Ack(false))
	var order string
	for range 4 {
		select {
		case d = <-a:
		case d = <-b:
		case <-time.After(time.Minute):
			t.Fatalf("nothing came after%s", order)
		}
		order += " " + string(d.Body)
		must(t, d.Ack(false))
	}
	if order != " a2 b1 a3 b2" && order != " b1 a2 b2 a3" {
		t.Errorf("the order is%s", order)
	}
}

func TestDeliveriesCanBeSettledAfterCancel(t *testing.T) {
	p := start(t).connect()
	p.send("", p.declare("q"), "1", "2", "3")
	d := p.expect(p.consume("q", 2), "1", "2")
	must(t, p.Cancel("q", false))
	must(t, d.Ack(false))
	want(t, "not given back", p.drain("q"), "3")
	must(t, p.Nack(0, true, true))
	want(t, "given back", p.drain("q"), "1")
}

func TestTemporaryQueuesAndExchangesGo(t *testing.T) {
	r := start(t)
	owner, other := r.connect(), r.connect()
	private, err := owner.QueueDeclare("", false, false, true, false, nil)
	must(t, err)
	other.refused(codeLocked, func(p *peer) { _, _, _ = p.Get(private.Name, true) })
	other.refused(codeLocked, func(p *peer) { _, _ = p.QueueDelete(private.Name, false, false, false) })
	if _, err := queue.Consume(t.Context(), r.Handle(""), private.Name, "", feed.Options{}); err == nil {
		t.Error("another protocol may consume an exclusive queue")
	}
	other.send("", private.Name, "by AMQP")
	r.Send(private.Name, "by its Topic")
	want(t, "replies", owner.drain(private.Name), "by AMQP by its Topic")

	must(t, owner.ExchangeDeclare("x", kindFanout, true, true, false, false, nil))
	_, err = owner.QueueDeclare("auto", true, true, false, false, nil)
	must(t, err)
	must(t, owner.QueueBind("auto", "", "x", false, nil))
	want(t, "a get is no consumer", owner.drain("auto"), "")
	owner.consume("auto", 1)
	other.consume("auto", 1)
	must(t, owner.conn.Close())
	want(t, "queues", len(r.Queues().List()), 1)
	must(t, other.Cancel("auto", false))
	want(t, "queues", len(r.Queues().List()), 0)
	other.refused(codeNotFound, func(p *peer) { _ = p.ExchangeDeclarePassive("x", kindFanout, true, true, false, false, nil) })
}

func TestDirectReplyTo(t *testing.T) {
	r := start(t)
	caller, server := r.connect(), r.connect()
	replies, err := caller.Consume(directReplyTo, "", true, false, false, false, nil)
	must(t, err)
	caller.post("", server.declare("rpc"), client.Publishing{ReplyTo: directReplyTo}).Wait()
	server.send("", server.get("rpc").ReplyTo, "answer")
	caller.expect(replies, "answer")
}

func TestPurgeAndDelete(t *testing.T) {
	r := start(t)
	p, consumer := r.connect(), r.connect()
	p.send("", p.declare("q", "amq.topic", "#"), "1", "2", "3")
	cancels := consumer.NotifyCancel(make(chan string, 1))
	consumer.expect(consumer.consume("q", 1), "1")
	p.refused(codePrecondition, func(p *peer) { _, _ = p.QueueDelete("q", true, false, false) })
	p.refused(codePrecondition, func(p *peer) { _, _ = p.QueueDelete("q", false, true, false) })
	purged, err := p.QueuePurge("q", false)
	must(t, err)
	want(t, "purged", purged, 2)
	for range 2 {
		_, err = p.QueueDelete("q", false, false, false)
		must(t, err)
	}
	want(t, "cancelled", receive(t, cancels), "q")
	p.declare("q")
	p.send("amq.topic", "a", "unbound")
	want(t, "a namesake", p.drain("q"), "")
}

func TestDeletingAQueueRefusesNoPublish(t *testing.T) {
	r := start(t)
	r.AddStream(stream.Options{Name: "all", Filters: []string{"#"}})
	p, done := r.connect(), make(chan struct{})
	var publishers sync.WaitGroup
	defer publishers.Wait()
	defer close(done)
	publishers.Go(func() {
		for range 20000 {
			select {
			case <-done:
				return
			default:
			}
			if _, err := r.Handle("").Publish(t.Context(), &router.Publish{Messages: []*router.Message{{Topic: "a"}}}); err != nil {
				t.Error(err)
				return
			}
		}
	})
	for range 10 {
		_, err := p.QueueDelete(p.declare("", "amq.topic", "#"), false, false, false)
		must(t, err)
	}
}

func TestConsumerAndBindingsFollowAReload(t *testing.T) {
	for name, o := range map[string]queue.Options{"in place": {Name: "q", MaxDeliveries: 9}, "reopened": {Name: "q", OrderByKey: true}} {
		t.Run(name, func(t *testing.T) {
			r := start(t)
			was := r.AddQueue(queue.Options{Name: "q"}).Options()
			o.Engine, o.MaxBytes, o.MaxInFlight = was.Engine, was.MaxBytes, was.MaxInFlight
			p := r.connect()
			from := p.consume(p.declare("q", "amq.direct", "k"), 0)
			change, err := r.Queues().Prepare([]queue.Options{o}, namespace.Allowance[queue.Options]{})
			must(t, err)
			release := r.Router().Hold()
			confirmed := p.post("", "q", client.Publishing{Body: []byte("during")})
			change.Commit()
			release()
			confirmed.Wait()
			p.send("amq.direct", "k", "after")
			p.expect(from, "during", "after")
		})
	}
}

func TestRefusalsCloseOnlyTheChannel(t *testing.T) {
	r := start(t, func(o *Options) { o.MaxMessageBytes, o.MaxExchanges, o.MaxBindings, o.MaxConsumers = 1000, 1, 1, 2 })
	r.AddQueue(queue.Options{Name: "configured"})
	p := r.connect()
	must(t, p.ExchangeDeclare("x", kindTopic, true, false, false, false, nil))
	p.consume(p.declare("q", "x", "k"), 0)
	exchange := func(name, kind string) func(*peer) {
		return func(p *peer) { _ = p.ExchangeDeclare(name, kind, true, false, false, false, nil) }
	}
	declare := func(name string, durable bool, arguments client.Table) func(*peer) {
		return func(p *peer) { _, _ = p.QueueDeclare(name, durable, false, false, false, arguments) }
	}
	publish := func(exchange, key string, m client.Publishing) func(*peer) {
		return func(p *peer) { _ = p.Publish(exchange, key, false, false, m) }
	}
	for wanted, cases := range map[code][]func(*peer){
		codeNotImplemented: {
			exchange("h", "headers"), declare("n", true, client.Table{"x-max-priority": 5}),
			func(p *peer) { _ = p.Tx() }, func(p *peer) { _ = p.ExchangeBind("x", "", "amq.topic", false, nil) },
			func(p *peer) { _ = p.Publish("", "q", false, true, client.Publishing{}) },
		},
		codePrecondition: {
			exchange("x", kindFanout), declare("q", false, nil), publish("", "q", client.Publishing{Body: make([]byte, 1001)}),
			publish("", "q", client.Publishing{Expiration: "soon"}), publish("", "q", client.Publishing{UserId: "boss"}),
			publish("amq.topic", "", client.Publishing{}), func(p *peer) { _ = p.Ack(7, false) },
			func(p *peer) { _ = p.ExchangeDelete("x", true, false) }, func(p *peer) { _, _ = p.QueueDelete("configured", false, false, false) },
		},
		codeAccess: {
			exchange("amq.mine", kindTopic), declare("amq.mine", true, nil), publish("amq.topic", "$SYS.x", client.Publishing{}),
			func(p *peer) { _, _ = p.Consume("q", "", false, true, false, false, nil) }, func(p *peer) { _ = p.QueueBind("q", "k", "", false, nil) },
		},
		codeNotFound: {publish("none", "k", client.Publishing{Body: []byte("x")}), func(p *peer) { _, _, _ = p.Get("none", true) }},
		codeResource: {
			exchange("y", kindTopic), func(p *peer) { _ = p.QueueBind("q", "other", "x", false, nil) },
			func(p *peer) { p.consume("q", 0); _, _ = p.Consume("q", "", false, false, false, false, nil) },
		},
	} {
		for _, do := range cases {
			p.refused(wanted, do)
		}
	}
	p.send("", "nobody", "x")
	// Of the seven publishes that were refused, two got as far as the router.
	want(t, "lost", r.lost(), "amqp publishers invalid 5")
}

func TestLargeMessagesOnManyChannelsOfOneConnection(t *testing.T) {
	r := start(t)
	p, body := r.connect(), strings.Repeat("x", 1<<20)
	from := p.consume(p.declare("q"), 0)
	var senders sync.WaitGroup
	for range 6 {
		other := open(t, p.conn)
		senders.Go(func() { _ = other.Publish("", "q", false, false, client.Publishing{Body: []byte(body)}) })
	}
	senders.Wait()
	for range 6 {
		want(t, "whole", string(receive(t, from).Body) == body, true)
	}
	r.server.Close()
	want(t, "all room is given back", r.server.arriving.Try(largeBytes) && r.server.spare.Try(largeBytes) && r.server.leaving.Load() == 0, true)
}

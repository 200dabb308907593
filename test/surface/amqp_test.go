package surface

import (
	"strings"
	"time"

	"github.com/eclipse/paho.golang/paho"
	amqp "github.com/rabbitmq/amqp091-go"
)

func useAMQP(g *gateway) {
	conn, err := amqp.DialConfig("amqp://"+g.addr["AMQP"], amqp.Config{FrameSize: 4096, SASL: []amqp.Authentication{&amqp.PlainAuth{}}})
	must(g.T, err)
	defer conn.Close()
	ch, err := conn.Channel()
	must(g.T, err)
	must(g.T, ch.Confirm(false))
	must(g.T, ch.ExchangeDeclare("plant", "topic", true, false, false, false, nil))
	must(g.T, ch.ExchangeDeclare("inner", "fanout", true, true, true, false, nil))
	_, err = ch.QueueDeclare("inbox", true, false, false, false, amqp.Table{"x-message-ttl": int64(365 * 24 * 3600 * 1000)})
	must(g.T, err)
	must(g.T, ch.QueueBind("inbox", "a.#.z", "plant", false, nil))
	must(g.T, ch.QueueBind("inbox", "long.#", "amq.topic", false, nil))
	_, err = ch.QueueDeclare("brief", false, true, true, false, nil)
	must(g.T, err)
	must(g.T, ch.QueueBind("brief", "b", "plant", false, nil))

	d := g.connect("").mustSubscribe("$amqp/plant/#")
	confirm, err := ch.PublishWithDeferredConfirm("plant", "a.b.z", false, false, amqp.Publishing{
		ContentEncoding: "identity", Priority: 4, MessageId: "m", Timestamp: time.Unix(1, 0), Type: "reading", AppId: "press",
		Headers: amqp.Table{"sluice-key": "k", "sluice-tag": "t"},
	})
	must(g.T, err)
	confirm.Wait()
	for _, p := range d.next("$amqp/EXCHANGE/#").Properties.User {
		g.protocols.add("an AMQP message: property %s", p.Key)
	}

	long := strings.Repeat("long/", 60) + "end"
	d.send(&paho.Publish{Topic: long, Properties: &paho.PublishProperties{ContentType: long, ResponseTopic: long, CorrelationData: []byte(long)}})
	d.publish("long/headers", "", "large", strings.Repeat(long, 20))
	for range 3 {
		m, _, err := ch.Get("inbox", true)
		must(g.T, err)
		for name := range m.Headers {
			g.protocols.addIf(strings.HasPrefix(name, "sluice-"), "an AMQP delivery: header %s", name)
		}
	}

	named, err := ch.QueueDeclare("", false, true, true, false, nil)
	must(g.T, err)
	d.mustSubscribe("$reply/#")
	confirm, err = ch.PublishWithDeferredConfirm("", named.Name, false, false, amqp.Publishing{})
	must(g.T, err)
	confirm.Wait()
	d.next("$reply/#")
}

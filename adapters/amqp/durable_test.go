package amqp

import (
	"errors"
	"strings"
	"sync"
	"testing"

	client "github.com/rabbitmq/amqp091-go"

	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/wal/shardtest"
	"github.com/sluice-mq/sluice/wal/worker"
)

func TestConfirmsWaitForTheSyncAndKeepTheirOrder(t *testing.T) {
	// A small message is synced in the journal, and a large one in its Queue.
	for folder, body := range map[string][]byte{"/journal/": nil, "/queues/": shardtest.Noise(0, 256<<10)} {
		t.Run(strings.Trim(folder, "/"), func(t *testing.T) {
			r := start(t)
			p := r.connect()
			p.declare("q")
			syncing, proceed := worker.NewSignal(), make(chan struct{})
			release := sync.OnceFunc(func() { close(proceed) })
			defer release()
			r.Disk.OnSync(func(path string) error {
				if strings.Contains(path, folder) {
					syncing.Send()
					<-proceed
				}
				return nil
			})
			stored, unroutable := p.post("", "q", client.Publishing{Body: body}), p.post("", "nobody", client.Publishing{})
			receive(t, syncing)
			must(t, p.Qos(0, 0, false)) // a round trip, which any confirm would have come before
			want(t, "confirmed early", stored.Acked() || unroutable.Acked(), false)
			release()
			want(t, "confirmed", stored.Wait() && unroutable.Wait(), true)
		})
	}
}

func TestWhatIsNotStoredIsNacked(t *testing.T) {
	r := start(t)
	r.AddQueue(queue.Options{Name: "small", MaxBytes: 1 << 20})
	p := r.connect()
	tooBig := client.Publishing{Body: make([]byte, 1<<20)}
	want(t, "a full Queue", p.post("", "small", tooBig).Wait(), false)
	p.send("", "small", "fits")

	unconfirmed, err := p.conn.Channel()
	must(t, err)
	closed := unconfirmed.NotifyClose(make(chan *client.Error, 1))
	must(t, unconfirmed.Publish("", "small", false, false, tooBig))
	wantCode(t, receive(t, closed), codeResource)

	r.Disk.OnSync(func(string) error { return errors.New("I/O error") })
	want(t, "a failed sync", p.post("", "small", client.Publishing{}).Wait(), false)
}

func TestAPowerCutKeepsWhatIsDurableAndOnlyThat(t *testing.T) {
	before := start(t)
	p := before.connect()
	for _, name := range []string{"kept", "deleted", "transient"} {
		must(t, p.ExchangeDeclare(name, kindTopic, name != "transient", false, false, false, nil))
	}
	p.declare("q", "kept", "#.z", "kept", "unbound", "deleted", "#", "transient", "#")
	must(t, p.QueueUnbind("q", "unbound", "kept", nil))
	_, err := p.QueueDeclare("transient", false, false, false, false, nil)
	must(t, err)
	_, err = p.QueueDeclare("exclusive", true, false, true, false, nil)
	must(t, err)
	p.send("", "transient", "doomed")
	p.send("kept", "a.z", "before")
	must(t, p.ExchangeDelete("deleted", false, false))

	r := startIn(t, before.Cut(1))
	want(t, "queues", len(r.Queues().List())+len(queue.Kind.Leftovers(r.Storage(), r.Namespace)), 1)
	want(t, "the loss is told", strings.Contains(r.Log(), "queue=transient dropped=1"), true)
	p = r.connect()
	for _, name := range []string{"deleted", "transient"} {
		must(t, p.ExchangeDeclare(name, kindFanout, true, false, false, false, nil))
		p.send(name, "k", name)
	}
	p.send("kept", "unbound", "unbound")
	p.send("kept", "b.z", "after")
	want(t, "queue", p.drain("q"), "before after")
}

package amqp

import (
	"errors"
	"testing"

	client "github.com/rabbitmq/amqp091-go"

	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestOnlyAQueueThatNeedsNoRightGivesWayWhenFull(t *testing.T) {
	r := start(t)
	r.AllowQueues(queue.Options{MaxBytes: 1 << 20, MaxInFlight: 10}, 2)
	p := r.connect()
	for name, confirmsAll := range map[string]bool{p.declare("named"): false, p.declare(""): true} {
		confirmed := 0
		for i := range uint64(16) {
			if p.post("", name, client.Publishing{Body: shardtest.Noise(i, 100<<10)}).Wait() {
				confirmed++
			}
		}
		want(t, name+" confirmed all", confirmed == 16, confirmsAll)
		want(t, name+" kept what it confirmed", p.waiting(name) == confirmed, !confirmsAll)
	}
}

func TestACloseIsNotConfirmedAfterAFailedSync(t *testing.T) {
	for name, finish := range map[string]func(*client.Connection, *client.Channel) error{
		"channel.close":    func(_ *client.Connection, ch *client.Channel) error { return ch.Close() },
		"connection.close": func(c *client.Connection, _ *client.Channel) error { return c.Close() },
		"confirm.select":   func(_ *client.Connection, ch *client.Channel) error { return ch.Confirm(false) },
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t)
			r.AddQueue(queue.Options{Name: "q"})
			r.connect().send("", "q", "stored")
			c := r.dial("guest:guest")
			ch, err := c.Channel()
			must(t, err)
			r.Disk.OnSync(func(string) error { return errors.New("I/O error") })
			must(t, ch.Publish("", "q", false, false, client.Publishing{}))
			wantCode(t, finish(c, ch), codeInternal)
		})
	}
}

func TestOnlyLargeMessagesWaitForThoseThatAreLeaving(t *testing.T) {
	r := start(t)
	p, large := r.connect(), string(make([]byte, 4*batchBytes))
	p.declare("pushed")
	p.declare("pulled")
	from := p.consume("pushed", 0)
	p.send("", "pushed", "first")
	p.expect(from, "first")

	r.server.leaving.Add(largeBytes) // as by clients that do not read
	p.send("", "pushed", large)
	p.send("", "pulled", "got", "consumed", large)
	other := r.connect()
	want(t, "a small get", string(other.get("pulled").Body), "got")
	other.expect(other.consume("pulled", 1), "consumed")
	want(t, "large messages that wait", p.waiting("pushed"), 1)
	got := make(chan int)
	go func() {
		d, _, _ := other.Get("pulled", true)
		got <- len(d.Body)
	}()

	r.server.leaving.Add(-largeBytes)
	p.expect(from, large)
	want(t, "a large get", receive(t, got), len(large))
	r.Until("all has left", func() bool { return r.server.leaving.Load() == 0 })
}

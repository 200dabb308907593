package accesstest

import (
	"errors"
	"io"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/wal/worker"
)

// timeout is how long a Consumer waits for a Wake that must come.
const timeout = 30 * time.Second

// A Consumer reads a Feed as an adapter would, asking again only when it is
// woken. Its methods fail the test on any error.
type Consumer struct {
	feed.Feed
	t    testing.TB
	wake worker.Signal
}

// Consume opens a Feed, which is closed when the test ends.
func (g *Gateway) Consume(prefetch int, open func(feed.Options) (feed.Feed, error)) *Consumer {
	g.t.Helper()
	c := &Consumer{t: g.t, wake: worker.NewSignal()}
	var err error
	c.Feed, err = open(feed.Options{Prefetch: prefetch, Wake: c.wake.Send})
	must(g.t, err)
	g.t.Cleanup(c.Close)
	return c
}

// Await waits for a Delivery, or for the Feed's end.
func (c *Consumer) Await() (*feed.Delivery, error) {
	c.t.Helper()
	for d := new(feed.Delivery); ; {
		if ok, err := c.Next(d); ok || err != nil {
			return d, err
		}
		select {
		case <-c.wake:
		case <-time.After(timeout):
			c.t.Fatal("the Feed gave nothing")
		}
	}
}

// Take waits for a Delivery.
func (c *Consumer) Take() *feed.Delivery {
	c.t.Helper()
	d, err := c.Await()
	must(c.t, err)
	return d
}

// Expect takes a Delivery for each payload, and returns the last.
func (c *Consumer) Expect(payloads ...string) (d *feed.Delivery) {
	c.t.Helper()
	for _, want := range payloads {
		if d = c.Take(); string(d.Message.Payload) != want {
			c.t.Fatalf("got %.40q on %s, want %.40q", d.Message.Payload, d.Message.Topic, want)
		}
	}
	return d
}

// ExpectNothing checks that there is no Delivery for now.
func (c *Consumer) ExpectNothing() {
	c.t.Helper()
	var d feed.Delivery
	if ok, err := c.Next(&d); ok || err != nil {
		c.t.Fatalf("got %.40q, %v; want nothing", d.Message.Payload, err)
	}
}

// Rows reads a finite Feed to its end, and gives the payloads by Topic.
func (c *Consumer) Rows() map[string]string {
	c.t.Helper()
	for rows := map[string]string{}; ; {
		d, err := c.Await()
		if errors.Is(err, io.EOF) {
			return rows
		} else if _, twice := rows[d.Message.Topic]; err != nil || twice {
			c.t.Fatalf("%s came twice, or: %v", d.Message.Topic, err)
		}
		rows[string([]byte(d.Message.Topic))] = string(d.Message.Payload)
	}
}

// Answer settles a Delivery.
func (c *Consumer) Answer(d *feed.Delivery, o feed.Outcome) {
	c.t.Helper()
	must(c.t, c.Settle(d.Receipt, o))
}

// Until waits for a condition that comes about in the background.
func (g *Gateway) Until(what string, holds func() bool) {
	g.t.Helper()
	for start := time.Now(); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > timeout {
			g.t.Fatalf("waited in vain until %s", what)
		}
	}
}

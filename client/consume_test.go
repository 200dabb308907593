package client_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/sluice-mq/sluice/client"
	"github.com/sluice-mq/sluice/test/rig/wait"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func pull(t *testing.T, c *client.Client, source string) *client.PullConsumer {
	t.Helper()
	p, err := c.Pull(longContext(t), source, nil)
	must(t, err)
	return p
}

func receive(t *testing.T, p *client.PullConsumer) *client.Delivery {
	t.Helper()
	d, err := p.Receive(longContext(t))
	must(t, err)
	return d
}

func number(t *testing.T, d *client.Delivery) int {
	t.Helper()
	n, err := strconv.Atoi(string(d.Payload))
	must(t, err)
	return n
}

// awaitQueue waits until the only Queue has so many messages left.
func awaitQueue(t *testing.T, g *testGateway, want int) {
	t.Helper()
	must(t, wait.Until("the Queue", func() error {
		if left := int(g.Status().Queues[0].Messages); left != want {
			return fmt.Errorf("it has %d messages, want %d", left, want)
		}
		return nil
	}))
}

func TestWhatWasNotAckedComesAgainAfterARestart(t *testing.T) {
	g := startGateway(t, plant)
	ctx, c := longContext(t), open(t, g.url(), nil)
	jobs := pull(t, c, client.Queue("jobs"))
	sendNumbers(t, c, "jobs/a", 0, 2)
	first, second := receive(t, jobs), receive(t, jobs)
	must(t, jobs.Ack(ctx, second.Receipt))
	g.stop()
	g.start()

	wantError(t, jobs.Ack(ctx, first.Receipt), client.ErrReceipt, "")
	again := receive(t, jobs)
	if number(t, again) != 0 {
		t.Fatalf("got %+v", again)
	}
	must(t, jobs.Ack(ctx, again.Receipt))
	awaitQueue(t, g, 0)
}

func TestAConsumerThatDoesNotReceiveHoldsUpNothingAndCloses(t *testing.T) {
	ctx, c := longContext(t), open(t, startGateway(t, plant).url(), nil)
	idle, jobs := pull(t, c, "#"), pull(t, c, client.Queue("jobs"))
	for range 500 {
		must(t, c.SendOneWay(ctx, client.Message{Topic: "noise"}))
	}
	sendNumbers(t, c, "jobs/a", 0, 100)
	for want := range 100 {
		d := receive(t, jobs)
		must(t, jobs.Ack(ctx, d.Receipt))
		if number(t, d) != want {
			t.Fatalf("got %s, want %d", d.Payload, want)
		}
	}
	must(t, idle.Close())
	_, err := idle.Receive(ctx)
	wantError(t, err, client.ErrClosed, "")
}

func TestSourcesThatCannotBeHad(t *testing.T) {
	g := startGateway(t, plant)
	ctx, c := longContext(t), open(t, g.url(), nil)
	ignore := func(context.Context, *client.Delivery) error { return nil }
	_, err := c.Pull(ctx, "a/#/b", nil)
	wantError(t, err, client.ErrInvalid, "last level")
	_, err = c.Pull(ctx, "", nil)
	wantError(t, err, client.ErrInvalid, "empty")
	_, err = c.Push(ctx, map[string]client.Handler{"a": ignore, client.Queue("jbos"): ignore}, nil)
	wantError(t, err, client.ErrInvalid, "no Queue jbos")
	_, err = c.Pull(ctx, "$stream/all", nil)
	wantError(t, err, client.ErrInvalid, "use Read")
	_, err = c.Read(ctx, "none", nil)
	wantError(t, err, client.ErrInvalid, "no Stream none")
	_, err = c.Read(ctx, "all", &client.ReadOptions{Shard: new(1)})
	wantError(t, err, client.ErrInvalid, "Shards 0 to 0")

	workers, err := c.Push(ctx, map[string]client.Handler{"a": ignore, client.Queue("jobs"): ignore}, nil)
	must(t, err)
	g.stop()
	g.configure("")
	g.start()
	wantError(t, workers.Wait(), client.ErrInvalid, "jobs")
}

func TestPushBoundsConcurrencyOverAllSources(t *testing.T) {
	const limit, each = 3, 20
	g := startGateway(t, plant)
	ctx, c := longContext(t), open(t, g.url(), nil)
	var running, finished atomic.Int32
	full := make(chan struct{})
	handle := func(context.Context, *client.Delivery) error {
		if n := running.Add(1); n > limit {
			t.Errorf("%d handlers run at once", n)
		}
		<-full
		running.Add(-1)
		finished.Add(1)
		return nil
	}
	_, err := c.Push(ctx, map[string]client.Handler{client.Queue("jobs"): handle, "live": handle}, &client.PushOptions{Concurrency: limit})
	must(t, err)
	sendNumbers(t, c, "jobs/a", 0, each)
	sendNumbers(t, c, "live", 0, each)
	awaitCount(t, &running, limit)
	close(full)
	awaitCount(t, &finished, 2*each)
	awaitQueue(t, g, 0)
}

func awaitCount(t *testing.T, count *atomic.Int32, want int32) {
	t.Helper()
	must(t, wait.Until("the handlers", func() error {
		if got := count.Load(); got != want {
			return fmt.Errorf("the count is %d, want %d", got, want)
		}
		return nil
	}))
}

func TestAHandlerThatFailsInAnyWayNacks(t *testing.T) {
	g := startGateway(t, plant+"ack_timeout = '1h'\n")
	ctx, c := longContext(t), open(t, g.url(), nil)
	var attempts atomic.Int32
	_, err := c.Push(ctx, map[string]client.Handler{client.Queue("jobs"): func(_ context.Context, d *client.Delivery) error {
		*d = (client.Delivery{})
		switch attempts.Add(1) {
		case 1:
			return errors.New("not now")
		case 2:
			panic("never")
		case 3:
			runtime.Goexit()
		}
		return nil
	}}, nil)
	must(t, err)
	sendNumbers(t, c, "jobs/a", 0, 1)
	awaitQueue(t, g, 0)
	if n := attempts.Load(); n != 4 {
		t.Errorf("it took %d attempts", n)
	}
}

func TestCloseLetsAHandlerFinishSendAndAck(t *testing.T) {
	g := startGateway(t, plant)
	ctx, c := longContext(t), open(t, g.url(), nil)
	other, began := pull(t, c, "a"), make(chan struct{})
	_, err := c.Push(ctx, map[string]client.Handler{client.Queue("jobs"): func(ctx context.Context, d *client.Delivery) error {
		close(began)
		_, _ = other.Receive(ctx) // returns once the Client is closing
		return c.Send(ctx, numbered("factory/a", 0))
	}}, nil)
	must(t, err)
	sendNumbers(t, c, "jobs/a", 0, 1)
	<-began
	must(t, c.Close())
	awaitQueue(t, g, 0)
	wantNumbers(t, read(t, open(t, g.url(), nil), &client.ReadOptions{Start: client.Earliest()}), 0, 1)
}

func TestDispatchCountsFailuresAndGoesOn(t *testing.T) {
	var dispatcher client.Dispatcher
	ctx, d, stuck := t.Context(), &client.Delivery{Message: client.Message{Type: "a", Payload: []byte("{")}}, errors.New("stuck")
	wantError(t, dispatcher.Dispatch(ctx, d), client.ErrUnhandled, `"a"`)

	var once client.HandlerID
	failed, handled := client.Counts{Failed: 2}, client.Counts{Handled: 2}
	once = dispatcher.AddType("a", func(context.Context, *client.Delivery) error { dispatcher.Remove(once); return nil })
	want := map[client.HandlerID]client.Counts{
		dispatcher.AddType("a", func(context.Context, *client.Delivery) error { return stuck }):                                failed,
		dispatcher.AddType("a", func(context.Context, *client.Delivery) error { panic("handler") }):                            failed,
		dispatcher.Add(func(*client.Delivery) bool { panic("test") }, nil):                                                     failed,
		dispatcher.AddType("a", client.JSON[int]().Handler(func(context.Context, int, *client.Delivery) error { return nil })): failed,
		dispatcher.AddType("b", nil): {},
		dispatcher.AddType("a", func(context.Context, *client.Delivery) error { return nil }): handled,
	}
	wantError(t, dispatcher.Dispatch(ctx, d), stuck, "panicked: handler")
	wantError(t, dispatcher.Dispatch(ctx, d), stuck, "decoding int")
	if got := dispatcher.Counts(); fmt.Sprint(got) != fmt.Sprint(want) || dispatcher.Remove(once) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAcksMakeRoomForASenderOfTheSameClient(t *testing.T) {
	const total = 100 // three times what the Queue holds
	ctx, c := longContext(t), open(t, startGateway(t, plant+"max_size = '4MiB'\n").url(), nil)
	var handled atomic.Int32
	_, err := c.Push(ctx, map[string]client.Handler{client.Queue("jobs"): func(context.Context, *client.Delivery) error {
		handled.Add(1)
		return nil
	}}, nil)
	must(t, err)
	m := client.Message{Topic: "jobs/a", Payload: shardtest.Noise(0, 128<<10)}
	var sent []*client.Pending
	for range total {
		sent = append(sent, c.SendAsync(ctx, m))
	}
	for _, p := range sent {
		for err = p.Wait(ctx); errors.Is(err, client.ErrFull); { // the gateway gives up early on a starved machine
			err = c.Send(ctx, m)
		}
		must(t, err)
	}
	awaitCount(t, &handled, total)
}

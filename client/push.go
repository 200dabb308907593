package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// ErrReject is for a [Handler] to return or wrap when a message can never succeed. Its Queue then
// treats it as a dead letter, and does not deliver it again.
var ErrReject = errors.New("rejected")

// A Handler handles one delivery. Returning nil acks it, and [ErrReject] rejects it.
// Any other error, or a panic, nacks it.
type Handler func(ctx context.Context, d *Delivery) error

// guarded calls the user's code, and turns a panic into an error.
func guarded(call func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &panicError{value, debug.Stack()}
		}
	}()
	return call()
}

type panicError struct {
	value any
	stack []byte
}

func (p *panicError) Error() string { return fmt.Sprintf("the handler panicked: %v", p.value) }

// PushOptions are a [PushConsumer]'s settings.
type PushOptions struct {
	// Concurrency caps the handlers that run at once, over all sources.
	// It is at most 1,000, and 1 by default.
	Concurrency int
}

// A PushConsumer calls handlers as messages come.
type PushConsumer struct {
	client *Client
	stop   context.CancelCauseFunc
	done   chan struct{}
	err    error
}

// Push subscribes to each source, as [Client.Pull] does, and gives its messages to its handler.
// A handler's error is logged, and a Queue delivers that message again.
func (c *Client) Push(ctx context.Context, handlers map[string]Handler, options *PushOptions) (*PushConsumer, error) {
	concurrency := cmp.Or(orZero(options).Concurrency, 1)
	switch {
	case concurrency < 1 || concurrency > maxPrefetch:
		return nil, invalid("Concurrency must be from 1 to 1,000")
	case len(handlers) == 0:
		return nil, invalid("there are no handlers")
	}
	sources := map[*PullConsumer]Handler{}
	for source, handler := range handlers {
		var from *PullConsumer
		err := invalid(fmt.Sprintf("the handler of %.200q is nil", source))
		if handler != nil {
			from, err = c.pull(ctx, source, concurrency)
		}
		if err != nil {
			closeAll(maps.Keys(sources))
			return nil, err
		}
		sources[from] = handler
	}
	receiving, stop := context.WithCancelCause(context.Background())
	p := &PushConsumer{client: c, stop: stop, done: make(chan struct{})}
	go p.run(receiving, sources, semaphore.NewWeighted(int64(concurrency)))
	return addChild(c, p)
}

func (p *PushConsumer) run(receiving context.Context, sources map[*PullConsumer]Handler, slots *semaphore.Weighted) {
	defer close(p.done)
	handling, cancelHandlers := context.WithCancel(context.Background())
	defer cancelHandlers()
	var running sync.WaitGroup
	for from, handler := range sources {
		running.Go(func() {
			for {
				d, err := from.Receive(receiving)
				if err = cmp.Or(err, receiving.Err()); err == nil {
					err = slots.Acquire(receiving, 1)
				}
				if err != nil {
					p.stop(err)
					return
				}
				running.Go(func() {
					defer slots.Release(1)
					p.handle(handling, from, handler, d)
				})
			}
		})
	}
	<-receiving.Done()
	defer time.AfterFunc(closeGrace, cancelHandlers).Stop()
	running.Wait()
	closeAll(maps.Keys(sources))
	if why := context.Cause(receiving); !errors.Is(why, ErrClosed) {
		p.err = why
		p.client.options.Logger.Error("a push consumer has stopped", "cause", why)
	}
	p.client.removeChild(p)
}

func (p *PushConsumer) handle(ctx context.Context, from *PullConsumer, h Handler, d *Delivery) {
	// The handler may change the Delivery, or leave by runtime.Goexit.
	topic, receipt, outcome := d.Topic, d.Receipt, nackPrefix
	defer func() { from.link.settleOneWay(outcome, receipt) }()
	err := guarded(func() error { return h(ctx, d) })
	if err == nil {
		outcome = ackPrefix
		return
	}
	p.client.logFailure(topic, err)
	if rejects(err) {
		outcome = rejectPrefix
	}
}

// rejects gives a message another try while any of a Dispatcher's handlers wants one.
func rejects(err error) bool {
	if failed, ok := errors.AsType[failuresError](err); ok {
		return !slices.ContainsFunc(failed.each, func(err error) bool { return err != nil && !rejects(err) })
	}
	return errors.Is(err, ErrReject)
}

// A failuresError has the outcomes of the handlers that one message went to.
type failuresError struct{ each []error }

func (f failuresError) Error() string { return f.Unwrap().Error() }
func (f failuresError) Unwrap() error { return errors.Join(f.each...) }

func (c *Client) logFailure(topic string, err error) {
	if panicked, ok := errors.AsType[*panicError](err); ok {
		c.options.Logger.Error("a handler panicked", "topic", topic, "cause", err, "stack", string(panicked.stack))
	} else {
		c.options.Logger.Warn("a handler failed", "topic", topic, "cause", err)
	}
}

// Wait blocks until the consumer has stopped. It returns nil if it was closed, and otherwise why
// one of its sources can no longer be had.
func (p *PushConsumer) Wait() error {
	<-p.done
	return p.err
}

// Close takes no more messages, and waits for the handlers that are running, whose context ends
// after 5 s. A handler must therefore not call it, nor [Client.Close]. It returns as Wait does.
func (p *PushConsumer) Close() error {
	p.stop(ErrClosed)
	return p.Wait()
}

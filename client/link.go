package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/semaphore"
)

const (
	// closeGrace is how long closing waits for work that is under way.
	closeGrace = 5 * time.Second
	firstRetry = 50 * time.Millisecond
	lastRetry  = 2 * time.Second
)

// A link is a connection that comes back. Its one goroutine is run.
type link struct {
	// Its user sets client, and for a consumer subscribe and receive, and then calls open.
	client *Client
	// subscribe runs on each new connection. If it is refused for good, the link ends.
	subscribe func(context.Context, *conn) error
	// receive gets each delivery in order, and never while subscribe runs. It may block until ctx ends.
	receive func(ctx context.Context, d *Delivery)

	id        string
	maxPacket atomic.Uint32
	// account is who the gateway took the first connection for, which a certificate may decide.
	account string

	ctx    context.Context // its cause is why the link ended
	cancel context.CancelCauseFunc
	done   chan struct{}
	close  func() error

	// A publish takes queueSpace before it joins the queue, which therefore never blocks.
	queueSpace *semaphore.Weighted
	queue      chan *Pending
	// resend has the publishes that go before the queue, and unacked counts those that were left at
	// the end. Only run's goroutine changes them.
	resend  []*Pending
	unacked int

	mu        sync.Mutex
	closedErr error     // why the queue takes no more
	outage    error     // why there is no connection
	deadline  time.Time // of closing
}

// open makes one attempt to connect.
func (l *link) open(ctx context.Context) error {
	c := l.client
	c.mu.Lock()
	closed := c.children == nil
	c.mu.Unlock()
	if closed {
		return ErrClosed
	}
	l.id, l.done = c.options.Name+"-"+rand.Text()[:12], make(chan struct{})
	l.queueSpace, l.queue = semaphore.NewWeighted(maxQueuedBytes), make(chan *Pending, maxQueuedBytes/minCostBytes)
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	l.close = sync.OnceValue(l.shutDown)
	first, err := l.dial(ctx)
	if err != nil {
		l.cancel(err)
		return err
	}
	l.account = first.account
	go l.run(first)
	return nil
}

func (l *link) run(c *conn) {
	defer close(l.done)
	defer l.failUnsent()
	retry := &backoff.ExponentialBackOff{InitialInterval: firstRetry, MaxInterval: lastRetry, Multiplier: 2, RandomizationFactor: 0.5}
	for {
		began := time.Now()
		err := l.serve(c)
		if time.Since(began) > lastRetry {
			retry.Reset()
		}
		for c = nil; c == nil; {
			if l.ctx.Err() != nil {
				return
			}
			l.report(err)
			select {
			case <-l.ctx.Done():
				return
			case <-time.After(retry.NextBackOff()):
			}
			c, err = l.dial(l.ctx)
			if _, ok := errors.AsType[finalError](err); ok {
				l.cancel(err)
			}
		}
		l.report(nil)
	}
}

// A finalError is one that reconnecting will not cure.
type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// report notes why there is no connection, or nil. It logs an outage's start and end, and a refused login.
func (l *link) report(outage error) {
	l.mu.Lock()
	before := l.outage
	l.outage = outage
	l.mu.Unlock()
	log := l.client.options.Logger
	switch {
	case outage == nil:
		log.Info("connected again", "client", l.id)
	case before == nil, errors.Is(outage, ErrDenied) && !errors.Is(before, ErrDenied):
		log.Warn("no connection; trying again", "client", l.id, "cause", outage)
	}
}

// explain adds the present outage to the error of a wait, as words only.
func (l *link) explain(err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.outage == nil {
		return err
	}
	return fmt.Errorf("%w (no connection to %s: %s)", err, l.client.address.host, l.outage.Error())
}

func (l *link) shutDown() error {
	deadline := time.Now().Add(closeGrace)
	l.mu.Lock()
	l.closedErr, l.deadline = ErrClosed, deadline
	l.mu.Unlock()
	ctx, cancel := context.WithDeadline(l.ctx, deadline)
	defer cancel()
	if l.queueSpace.Acquire(ctx, maxQueuedBytes) == nil {
		l.queueSpace.Release(maxQueuedBytes)
	}
	l.cancel(ErrClosed)
	<-l.done
	if l.unacked > 0 {
		return l.explain(fmt.Errorf("closed before the gateway had acknowledged %d of the messages", l.unacked))
	}
	return nil
}

// failUnsent fails all that is left at the end.
func (l *link) failUnsent() {
	why := context.Cause(l.ctx)
	l.mu.Lock()
	l.closedErr = why
	l.mu.Unlock()
	for len(l.queue) > 0 {
		l.resend = append(l.resend, <-l.queue)
	}
	for _, p := range l.resend {
		if !p.canceled.Load() {
			l.unacked++
		}
		l.finish(p, p.failure(why))
	}
	l.resend = nil
}

// Close lets the link be one of a Client's children.
func (l *link) Close() error { return l.close() }

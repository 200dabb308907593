package worker

import (
	"context"
	"sync"
	"time"
)

// A Signal wakes the goroutine that receives from it. Those that it has yet to receive count as one.
type Signal chan struct{}

// NewSignal returns one that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait receives from a channel, and reports false if the context ends first.
func Wait[T any](ctx context.Context, c <-chan T) bool {
	select {
	case <-c:
		return true
	case <-ctx.Done():
		return false
	}
}

// Sleep is Wait for some time to pass.
func Sleep(ctx context.Context, d time.Duration) bool { return Wait(ctx, time.After(d)) }

// Go runs a job on a goroutine of its own. stop ends its context, and waits for it.
func Go(job func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { job(ctx) })
	return func() { cancel(); running.Wait() }
}

// Package worker owns the loop that runs a part's upkeep in the background:
// when it is woken, on a tick, and again after a failure. It also has the
// waits and the goroutine from which other loops are built.
package worker

import (
	"context"
	"sync"
	"time"
)

// Options say when a Worker takes its step. Each is off if it is 0.
type Options struct {
	// Every is the time between ticks.
	Every time.Duration
	// Retry is the pause after a step that failed. Another step follows it, woken or not.
	Retry time.Duration
	// Rest is the pause after any other step.
	Rest time.Duration
}

// A Step does some upkeep. It is told whether a tick set it off. Its context ends at Stop.
type Step func(ctx context.Context, tick bool) error

// A Worker takes a Step, one at a time, on a goroutine of its own.
type Worker struct {
	options Options
	step    Step
	ticker  *time.Ticker
	wake    Signal

	ctx      context.Context
	cancel   context.CancelFunc
	starting sync.Once
	running  sync.WaitGroup
}

// New returns a Worker that does nothing until it is started.
func New(o Options, step Step) *Worker {
	w := &Worker{options: o, step: step, wake: NewSignal()}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	return w
}

// Start does nothing the second time, or after Stop.
func (w *Worker) Start() { w.starting.Do(func() { w.running.Go(w.run) }) }

// Wake asks for a step, also before Start or during a step. It never blocks.
func (w *Worker) Wake() { w.wake.Send() }

// SetEvery changes the time between ticks, for a Worker that has them. Only its Step may call it.
func (w *Worker) SetEvery(d time.Duration) {
	if d != w.options.Every {
		w.options.Every = d
		w.ticker.Reset(d)
	}
}

// Meanwhile calls part at each wake and tick until done is closed, so that a Step that
// has to wait can go on with part of its work. Only that Step may call it, in a Worker that has ticks.
func (w *Worker) Meanwhile(done <-chan struct{}, part func(tick bool)) {
	for {
		select {
		case <-w.wake:
			part(false)
		case <-w.ticker.C:
			part(true)
		case <-done:
			return
		case <-w.ctx.Done():
			return
		}
	}
}

// Stop ends the step that is under way, and waits for it.
func (w *Worker) Stop() {
	w.cancel()
	w.starting.Do(func() {})
	w.running.Wait()
}

func (w *Worker) run() {
	var ticks <-chan time.Time
	if w.options.Every > 0 {
		w.ticker = time.NewTicker(w.options.Every)
		defer w.ticker.Stop()
		ticks = w.ticker.C
	}
	for w.ctx.Err() == nil {
		tick := false
		select {
		case <-w.wake:
		case <-ticks:
			tick = true
		case <-w.ctx.Done():
			return
		}
		pause := w.options.Rest
		if w.step(w.ctx, tick) != nil && w.options.Retry > 0 {
			pause = w.options.Retry
			w.Wake()
		}
		if pause > 0 {
			Sleep(w.ctx, pause)
		}
	}
}

package router

import (
	"context"
	"sync"
)

// A gate lets publishes through together, unless it is held.
type gate struct {
	mu       sync.RWMutex // read-locked by each publish that is under way
	released chan struct{}
}

// enter is undone by leave. It waits on the context and not on the lock, so that
// whoever holds the gate can stop a publisher that is waiting at it.
func (g *gate) enter(ctx context.Context) error {
	for {
		g.mu.RLock()
		released := g.released
		if released == nil {
			return nil
		}
		g.mu.RUnlock()
		select {
		case <-released:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (g *gate) leave() { g.mu.RUnlock() }

// Drain waits for the publishes under way. Afterwards a Destination whose
// Bindings were removed is called no more.
func (r *Router) Drain() {
	r.gate.mu.Lock()
	defer r.gate.mu.Unlock()
}

// Hold waits for the publishes under way, and holds back others until release.
// Meanwhile a Destination can be replaced, with no Message falling between the
// old one and the new. There is one holder at a time.
func (r *Router) Hold() (release func()) {
	g, released := &r.gate, make(chan struct{})
	g.mu.Lock()
	defer g.mu.Unlock()
	g.released = released
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.released = nil
		close(released)
	}
}

// AwaitRelease returns once the Router is not held.
func (r *Router) AwaitRelease(ctx context.Context) error {
	err := r.gate.enter(ctx)
	if err == nil {
		r.gate.leave()
	}
	return err
}

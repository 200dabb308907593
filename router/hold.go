package router

import (
	"context"
	"sync"

	"github.com/sluice-mq/sluice/wal/worker"
)

// A gate lets publishes through together, unless it is held.
type gate struct {
	mu       sync.RWMutex // read-locked by each publish that is under way
	released chan struct{}

	draining sync.Mutex // lets one Drain at a time wait for crossings
	crossMu  sync.Mutex // guards crossings; nothing is taken under it
	// crossings are the Hops under way from other Routers' publishes. They do not take mu: two
	// publishes that crossed in opposite directions would deadlock with a Drain of each Router.
	crossings *sync.WaitGroup
}

// cross is undone by Done on what it returns.
func (g *gate) cross() *sync.WaitGroup {
	g.crossMu.Lock()
	defer g.crossMu.Unlock()
	if g.crossings == nil {
		g.crossings = new(sync.WaitGroup)
	}
	g.crossings.Add(1)
	return g.crossings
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
		if !worker.Wait(ctx, released) {
			return ctx.Err()
		}
	}
}

func (g *gate) leave() { g.mu.RUnlock() }

// Drain waits for the publishes under way, also those that a route has brought in from
// another Router. Afterwards a Destination whose Bindings were removed is called no more.
func (r *Router) Drain() {
	g := &r.gate
	g.draining.Lock()
	defer g.draining.Unlock()
	g.mu.Lock()
	g.crossMu.Lock()
	earlier := g.crossings
	g.crossings = nil
	g.crossMu.Unlock()
	g.mu.Unlock()
	if earlier != nil {
		earlier.Wait()
	}
}

// Hold waits for the publishes under way, and holds back others until release.
// Meanwhile a Destination can be replaced, with no Message falling between the
// old one and the new. Hops pass it, so the holder holds every Router. There is one holder at a time.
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

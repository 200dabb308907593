package router

import (
	"context"
	"sync"
	"time"

	"github.com/sluice-mq/sluice/wal/worker"
)

// firstHoldTimeout is how long Hold at first keeps publishers waiting for those that are under way.
const firstHoldTimeout = 20 * time.Millisecond

// A gate lets publishes through together, unless it is held.
type gate struct {
	draining sync.Mutex // lets one Drain at a time wait

	mu       sync.RWMutex // guards the rest; nothing is taken or waited for under it
	released chan struct{}
	// entered has the publishes that have begun since the last Drain did.
	entered *sync.WaitGroup
}

// enter is undone by Done on what it returns. It waits on the context,
// so that whoever holds the gate can stop a publisher that is waiting at it.
func (g *gate) enter(ctx context.Context) (*sync.WaitGroup, error) {
	for {
		g.mu.RLock()
		entered, released := g.entered, g.released
		if released == nil {
			entered.Add(1)
			g.mu.RUnlock()
			return entered, nil
		}
		g.mu.RUnlock()
		if !worker.Wait(ctx, released) {
			return nil, ctx.Err()
		}
	}
}

// cross is enter for a Hop from another Router's publish, which passes a gate that is held.
func (g *gate) cross() *sync.WaitGroup {
	g.mu.RLock()
	defer g.mu.RUnlock()
	g.entered.Add(1)
	return g.entered
}

func (g *gate) setReleased(released chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.released = released
}

// Drain waits for the publishes under way, also those that a route has brought in from another Router,
// and holds up no other. Afterwards a Destination whose Bindings were removed is called no more.
func (r *Router) Drain() {
	g := &r.gate
	g.draining.Lock()
	defer g.draining.Unlock()
	g.mu.Lock()
	earlier := g.entered
	g.entered = new(sync.WaitGroup)
	g.mu.Unlock()
	earlier.Wait()
}

// Hold waits for the publishes under way, and holds back others until release. Meanwhile a Destination
// can be replaced, with no Message falling between the old one and the new. Hops pass it, so the
// holder also names every other Router. There is one holder at a time.
//
// A publish under way may be waiting for room, for as long as full_wait. The others do not wait with it:
// Hold lets them go on, and tries again once it has ended. Each try is longer, so that one succeeds.
func (r *Router) Hold(others ...*Router) (release func()) {
	routers := append([]*Router{r}, others...)
	for timeout := firstHoldTimeout; ; timeout *= 2 {
		release = closeGates(routers)
		drained := make(chan struct{})
		go func() {
			defer close(drained)
			for _, r := range routers {
				r.Drain()
			}
		}()
		select {
		case <-drained:
			return release
		case <-time.After(timeout):
			release()
			<-drained
		}
	}
}

func closeGates(routers []*Router) (open func()) {
	released := make(chan struct{})
	for _, r := range routers {
		r.gate.setReleased(released)
	}
	return func() {
		for _, r := range routers {
			r.gate.setReleased(nil)
		}
		close(released)
	}
}

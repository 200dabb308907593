package table

import (
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/wal"
)

// arrivals tracks the retained publishes that are under way. One that was routed
// before a subscriber's Binding never reaches it live, so its Feed waits for them.
type arrivals struct {
	// asked and settled count the waits.
	asked, settled atomic.Uint64

	mu    sync.Mutex
	begun int
	// routing has those begun since the last wait, which is for the earlier ones only.
	routing *sync.WaitGroup
}

// Begin implements [router.Retainer].
func (t *Table) Begin() *sync.WaitGroup {
	a := &t.arrivals
	a.mu.Lock()
	defer a.mu.Unlock()
	a.begun++
	if a.routing == nil {
		a.routing = new(sync.WaitGroup)
	}
	a.routing.Add(1)
	return a.routing
}

// End implements [router.Retainer].
func (t *Table) End(begun *sync.WaitGroup) {
	a := &t.arrivals
	defer begun.Done()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.begun--
}

// underWay reports whether one is being routed.
func (a *arrivals) underWay() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.begun > 0
}

// ask returns what settled must reach for all that is under way now to be in the Shard.
func (a *arrivals) ask() uint64 { return a.asked.Add(1) }

// settle does the waiting, if anyone has asked.
func (a *arrivals) settle(store *wal.Store) {
	asked := a.asked.Load()
	if asked == a.settled.Load() {
		return
	}
	a.mu.Lock()
	earlier := a.routing
	a.routing = nil
	a.mu.Unlock()
	if earlier != nil {
		earlier.Wait()
	}
	_ = store.Flush() // what failed is not retained
	a.settled.Store(asked)
}

package budget

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Pool is memory that is waited for. An unused Pool always has room for one taker, so
// a wait ends when the Pool's own takers are done, whatever others hold of the Budget.
type Pool struct {
	budget *Budget
	kind   Kind
	// It takes up to size bytes, or roomySize while the Budget is Roomy.
	size, roomySize int64
	wanted          atomic.Bool

	mu      sync.Mutex // guards the rest; only the Budget's is taken under it
	used    int64
	waiters []*waiter // in the order in which they came
	turn    int
}

// A Taker says who asks a Pool for memory.
type Taker struct {
	// Since is when it connected.
	Since time.Time
	// Queued is about what the kernel holds for it while it waits. With 0 it is never refused.
	Queued int64
}

type waiter struct {
	Taker
	bytes  int64
	result chan error
}

// NewPool returns a Pool that takes at most size bytes of a Kind.
func (b *Budget) NewPool(k Kind, size int64) *Pool {
	return &Pool{budget: b, kind: k, size: size, roomySize: size}
}

// NewGrowingPool is NewPool for one that takes several times as much while the Budget is Roomy.
func (b *Budget) NewGrowingPool(k Kind, size int64) *Pool {
	return &Pool{budget: b, kind: k, size: size, roomySize: 4 * size}
}

// Wanted reports whether anyone waits.
func (p *Pool) Wanted() bool { return p.wanted.Load() }

// Try takes bytes if nobody has to give any back first. Like Take, it paces the caller.
func (p *Pool) Try(bytes int64) bool {
	p.mu.Lock()
	taken := len(p.waiters) == 0 && p.take(bytes)
	p.mu.Unlock()
	if taken {
		p.pace(bytes)
	}
	return taken
}

// TrySpare is Try for bytes that the caller can do without. It leaves half the floor to those who cannot.
func (p *Pool) TrySpare(bytes int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.waiters) == 0 && p.used+bytes <= min(p.size, p.budget.percent(shares[p.kind].floor))/2 && p.take(bytes)
}

func (p *Pool) take(bytes int64) bool {
	switch {
	case p.used == 0:
		p.budget.Charge(p.kind, bytes)
	case p.used+bytes > p.roomySize, p.used+bytes > p.size && !p.budget.Roomy(), !p.budget.Reserve(p.kind, bytes):
		return false
	}
	p.used += bytes
	return true
}

// Take waits for bytes. If the whole Budget is spent, so that there is none even for waiting,
// the Taker that connected last gets ErrNoMemory.
func (p *Pool) Take(ctx context.Context, bytes int64, t Taker) error {
	err := p.wait(ctx, bytes, t)
	if err == nil {
		p.pace(bytes)
	}
	return err
}

// pace leaves out logins, whose bytes are an allowance and no buffer.
func (p *Pool) pace(bytes int64) {
	if p.kind != Logins {
		p.budget.Pace(bytes)
	}
}

func (p *Pool) wait(ctx context.Context, bytes int64, t Taker) error {
	w := p.join(bytes, t)
	if w == nil {
		return nil
	}
	select {
	case err := <-w.result:
		return err
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.waiters, w); i >= 0 {
		p.dismiss(i, ctx.Err())
		p.serve()
	}
	return <-w.result
}

// join returns nil if the bytes were there at once.
func (p *Pool) join(bytes int64, t Taker) *waiter {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.waiters) == 0 && p.take(bytes) {
		return nil
	}
	w := &waiter{t, bytes, make(chan error, 1)}
	p.waiters = append(p.waiters, w)
	p.budget.Charge(Waiting, t.Queued)
	if t.Queued > 0 && len(p.waiters) > 1 && p.budget.Short(Waiting) {
		newest := len(p.waiters) - 1
		for i, other := range p.waiters {
			if other.Queued > 0 && other.Since.After(p.waiters[newest].Since) {
				newest = i
			}
		}
		p.dismiss(newest, p.budget.Refuse("large packet"))
	}
	p.serve()
	return w
}

// Give returns bytes that were taken.
func (p *Pool) Give(bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used -= bytes
	p.budget.Release(p.kind, bytes)
	p.serve()
}

func (p *Pool) serve() {
	for len(p.waiters) > 0 {
		i := p.next()
		if !p.take(p.waiters[i].bytes) {
			break
		}
		p.dismiss(i, nil)
		p.turn = (p.turn + 1) % 3
	}
	p.wanted.Store(len(p.waiters) > 0)
}

// next takes in turn the longest waiter, the oldest connection and the latest waiter. So nobody waits
// for ever, and a crowd that stalls holds up neither those who connected before it nor those who come after.
func (p *Pool) next() (index int) {
	switch p.turn {
	case 1:
		for i, w := range p.waiters {
			if w.Since.Before(p.waiters[index].Since) {
				index = i
			}
		}
	case 2:
		index = len(p.waiters) - 1
	}
	return index
}

func (p *Pool) dismiss(i int, result error) {
	w := p.waiters[i]
	p.waiters = slices.Delete(p.waiters, i, i+1)
	p.budget.Release(Waiting, w.Queued)
	w.result <- result
}

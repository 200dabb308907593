package kafka

import (
	"context"
	"math/bits"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// budgets cap what all connections hold together. One that is spent makes
// requests wait their turn. They are taken in this order, so none waits on another.
type budgets struct {
	// wide is for what a Produce keeps about each partition, once it names many.
	wide *budget
	// incoming is for batches as they are sent, and staged for them as Messages.
	incoming, staged *budget
	// decoded is for other requests, and for the structures that answer them.
	decoded *budget
	// polling is for fetches that wait for records. It is never waited for.
	polling *budget
	// fetching and searching each let one request at a time read the disk.
	fetching, searching *budget
	// outgoing is for responses on their way out.
	outgoing *budget
}

func newBudgets(maxBatchBytes int) budgets {
	return budgets{
		wide:     newBudget(2*wideBytes, 0),
		incoming: newBudget(maxBatchBytes*3/2, 20<<10), staged: newBudget(3<<20, 0),
		decoded:  newBudget(maxRequestBytes*decodedFactor, 32<<10),
		polling:  newBudget(2<<20, 8<<10),
		fetching: newBudget(1, 0), searching: newBudget(1, 0),
		outgoing: newBudget(2<<20, 8<<10),
	}
}

type budget struct {
	*semaphore.Weighted
	// Amounts up to free are not counted, so that a stalled peer cannot hold up small
	// requests. The cap on connections bounds them.
	size, free int
	waiting    atomic.Int32
}

func newBudget(size, free int) *budget {
	return &budget{Weighted: semaphore.NewWeighted(int64(size)), size: size, free: free}
}

// wanted reports whether anyone waits for it. It may be nil.
func (b *budget) wanted() bool { return b != nil && b.waiting.Load() > 0 }

// ifCounted is nil for an amount that is free.
func (b *budget) ifCounted(amount int) *budget {
	if amount <= b.free {
		return nil
	}
	return b
}

// try takes an amount only if that needs no wait.
func (b *budget) try(amount int) (giveBack func(), ok bool) {
	if amount <= b.free {
		return func() {}, true
	}
	return func() { b.Release(int64(amount)) }, b.TryAcquire(int64(amount))
}

// Buffers from 4 KiB to 512 KiB are reused, in powers of two.
const minBufferBits, maxBufferBits = 12, 19

var buffers [maxBufferBits + 1]sync.Pool

// reservations are what a request gives back when it is done.
type reservations []func()

// take lets one that wants more than there is have it all.
func (h *reservations) take(ctx context.Context, b *budget, amount int) error {
	if amount <= b.free {
		return nil
	}
	n := int64(min(amount, b.size))
	if !b.TryAcquire(n) { // which, unlike Acquire, lets a stopping connection send what is due
		b.waiting.Add(1)
		defer b.waiting.Add(-1)
		if err := b.Acquire(ctx, n); err != nil {
			return err
		}
	}
	*h = append(*h, func() { b.Release(n) })
	return nil
}

// borrow returns a buffer of that length, with whatever it last held.
func (h *reservations) borrow(size int) []byte {
	class := max(bits.Len(uint(max(size, 1)-1)), minBufferBits)
	if class > maxBufferBits {
		return make([]byte, size)
	}
	p, _ := buffers[class].Get().(*[]byte)
	if p == nil {
		p = new(make([]byte, 1<<class))
	}
	*h = append(*h, func() { buffers[class].Put(p) })
	return (*p)[:size]
}

func (h *reservations) release() {
	for _, giveBack := range *h {
		giveBack()
	}
	clear(*h)
	*h = (*h)[:0]
}

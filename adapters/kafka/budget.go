package kafka

import (
	"context"
	"math/bits"
	"sync"

	"github.com/sluice-mq/sluice/router/budget"
)

// budgets cap what all connections hold together. One that is spent makes
// requests wait their turn. They are taken in this order, so none waits on another.
type budgets struct {
	// wide is for what a Produce keeps about each partition, once it names many.
	wide *pool
	// incoming is for batches as they are sent, and staged for them as Messages.
	incoming, staged *pool
	// decoded is for other requests, and for the structures that answer them.
	decoded *pool
	// polling is for fetches that wait for records. It is never waited for.
	polling *pool
	// fetching and searching each let one request at a time read the disk.
	fetching, searching *pool
	// outgoing is for responses on their way out.
	outgoing *pool
}

func newBudgets(memory *budget.Budget, maxBatchBytes int) budgets {
	of := func(k budget.Kind, size, free int) *pool { return &pool{memory.NewPool(k, int64(size)), size, free} }
	return budgets{
		wide:     of(budget.Input, 2*wideBytes, 0),
		incoming: of(budget.Input, maxBatchBytes*3/2, 20<<10), staged: of(budget.Input, 3<<20, 0),
		decoded:  of(budget.Input, maxRequestBytes*decodedFactor, 32<<10),
		polling:  of(budget.Output, 2<<20, 8<<10),
		fetching: of(budget.Output, 1, 0), searching: of(budget.Output, 1, 0),
		outgoing: of(budget.Output, 2<<20, 8<<10),
	}
}

// connBytes is about what a connection takes: two stacks, and the amounts that are free.
const connBytes = 80 << 10

type pool struct {
	*budget.Pool
	// Amounts up to free are not counted, so that a stalled peer cannot hold up small
	// requests. They are part of connBytes.
	size, free int
}

// wanted reports whether anyone waits for it. It may be nil.
func (b *pool) wanted() bool { return b != nil && b.Wanted() }

// ifCounted is nil for an amount that is free.
func (b *pool) ifCounted(amount int) *pool {
	if amount <= b.free {
		return nil
	}
	return b
}

// try takes an amount only if that needs no wait.
func (b *pool) try(amount int) (giveBack func(), ok bool) {
	if amount <= b.free {
		return func() {}, true
	}
	return func() { b.Give(int64(amount)) }, b.Try(int64(amount))
}

// Buffers from 4 KiB to 512 KiB are reused, in powers of two.
const minBufferBits, maxBufferBits = 12, 19

var buffers [maxBufferBits + 1]sync.Pool

// reservations are what a request gives back when it is done.
type reservations []func()

// take lets one that wants more than there is have it all.
func (h *reservations) take(ctx context.Context, b *pool, amount int) error {
	if amount <= b.free {
		return nil
	}
	n := int64(min(amount, b.size))
	if err := b.Take(ctx, n, budget.Taker{}); err != nil { // what is there at once is also given to a connection that is stopping
		return err
	}
	*h = append(*h, func() { b.Give(n) })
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

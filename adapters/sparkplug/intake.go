package sparkplug

import (
	"bytes"
	"context"
	"strings"
	"sync"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// aheadBytes is how far senders that want no ack may run ahead of the decoding.
	aheadBytes = 256 << 10
	itemBytes  = 160
)

// An item is a Message that waits to be decoded.
type item struct {
	next                   *item
	topic, account, sender string
	payload                []byte
	arrived                int64
	// acked says that its sender gets an ack.
	acked bool
	// before is what found no room since the last item.
	before missed
	// done is made by the first who waits for it. The intake's mu guards it and next.
	done chan struct{}
}

type missed struct{ data, birthOrDeath bool }

func (m *missed) note(topic string) {
	_, k, _ := parseTopic(topic)
	m.data, m.birthOrDeath = m.data || k == data, m.birthOrDeath || k != data
}

func (it *item) size() int64 {
	return int64(itemBytes + len(it.topic) + len(it.account) + len(it.sender) + len(it.payload))
}

// An intake is the Destination that takes the originals. It never refuses one, and only copies it.
type intake struct {
	memory *budget.Budget
	wake   worker.Signal
	lost   *loss.Counter

	mu sync.Mutex // guards the rest; only the Budget's is taken under it
	// first stays in the queue while it is decoded.
	first, last *item
	bytes       int64
	count       int
	missed      missed
	// written covers all that was made of the items that have left.
	written wal.Ticket
}

// Role implements [router.HasRole]. Readings do not depend on the room for their originals.
func (*intake) Role(*router.Message) router.Role { return router.Subscriber }

// Stage implements [router.Destination].
func (in *intake) Stage(p *router.Publish, _ *router.Message, _ []*router.Binding) error {
	p.WaitFor(in)
	return nil
}

// Deliver implements [router.Destination]. Senders wait in CatchUp, so the queue is full only if many leave meanwhile.
func (in *intake) Deliver(m *router.Message, _ []*router.Binding) {
	if len(m.Payload) == 0 && m.Retain { // which only clears a retained Message
		return
	}
	it := &item{
		topic: strings.Clone(m.Topic), account: strings.Clone(m.Account), sender: strings.Clone(m.Sender),
		payload: bytes.Clone(m.Payload), arrived: m.Arrived, acked: m.QoS > router.AtMostOnce,
	}
	defer in.wake.Send()
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case in.first == nil:
		in.first = it
	case in.bytes+it.size() <= in.memory.Ceiling(budget.Messages):
		in.last.next = it
	default:
		in.lost.Add(1)
		in.missed.note(m.Topic)
		return
	}
	it.before, in.missed, in.last = in.missed, missed{}, it
	in.count++
	in.bytes += it.size()
	in.memory.Charge(budget.Messages, it.size())
}

// CatchUp implements [router.Follower].
func (in *intake) CatchUp(ctx context.Context, acked bool) wal.Ticket {
	in.mu.Lock()
	defer in.mu.Unlock()
	if it := in.last; it != nil && (acked || in.bytes > aheadBytes) {
		if it.done == nil {
			it.done = make(chan struct{})
		}
		in.mu.Unlock()
		worker.Wait(ctx, it.done)
		in.mu.Lock()
	}
	return in.written
}

// oldest returns the first item, or nil, and what was missed before that.
func (in *intake) oldest() (it *item, before missed) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.first != nil {
		return in.first, in.first.before
	}
	before, in.missed = in.missed, missed{}
	return nil, before
}

// remove lets the first item's sender go on.
func (in *intake) remove(written wal.Ticket) {
	in.mu.Lock()
	defer in.mu.Unlock()
	it := in.first
	if in.first, it.next = it.next, nil; in.first == nil {
		in.last = nil
	}
	in.written = written
	in.count--
	in.bytes -= it.size()
	in.memory.Release(budget.Messages, it.size())
	if it.done != nil {
		close(it.done)
	}
}

func (in *intake) backlog() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.count
}

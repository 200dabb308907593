package subscription

import (
	"bytes"
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/budget"
)

// copyOverhead is about what a SharedCopy costs beyond the Message's own bytes.
const copyOverhead = 288

// A Budget counts the bytes in SharedCopies.
type Budget struct {
	// Memory, if set, counts them too.
	Memory *budget.Budget
	used   atomic.Int64

	mu      sync.Mutex
	adopted map[arrival]*SharedCopy
}

// An arrival all but names a stored Message.
type arrival struct {
	topic string
	time  int64
}

// Used is the bytes in SharedCopies that have not been released.
func (b *Budget) Used() int64 { return b.used.Load() }

func (b *Budget) add(bytes int64) int64 {
	if b.Memory != nil {
		b.Memory.Charge(budget.Output, bytes)
	}
	return b.used.Add(bytes)
}

// Charge counts bytes that are in no SharedCopy, unless that would pass the limit.
func (b *Budget) Charge(bytes, limit int64) bool {
	if b.add(bytes) > limit {
		b.Refund(bytes)
		return false
	}
	return true
}

// Refund undoes Charge.
func (b *Budget) Refund(bytes int64) { b.add(-bytes) }

// A SharedCopy is a copy of a Message, shared by the Sinks that could not send it at once.
type SharedCopy struct {
	router.Message
	// Bytes is what the SharedCopy counts for.
	Bytes int64

	budget  *Budget
	holders atomic.Int32
	adopted bool
}

// Size is about the memory that a SharedCopy of the Message takes.
func Size(m *router.Message) int64 {
	n := copyOverhead + len(m.Topic) + len(m.Key) + len(m.Payload) + len(m.ContentType) + len(m.ReplyTo) + len(m.Correlation)
	for _, h := range m.Headers {
		n += 32 + len(h.Name) + len(h.Value)
	}
	for _, tag := range m.Tags {
		n += 16 + len(tag)
	}
	return int64(n)
}

// Pack copies a Message into a SharedCopy, or returns nil if that would take the
// Budget past the limit. An unused Budget has room for any one Message.
func (b *Budget) Pack(m *router.Message, limit int64) *SharedCopy {
	size := Size(m)
	if used := b.add(size); used > limit && used != size {
		b.add(-size)
		return nil
	}
	p := &SharedCopy{Bytes: size, budget: b}
	p.holders.Store(1)
	_ = p.Decode(m.AppendHead(make([]byte, 0, 128))) // what was just encoded decodes
	p.Payload = bytes.Clone(m.Payload)
	return p
}

// Adopt makes a SharedCopy of a Message whose bytes the caller gives away. Those who
// read the same stored Message share a SharedCopy, of which only the Payload counts.
func (b *Budget) Adopt(m *router.Message) *SharedCopy {
	b.mu.Lock()
	defer b.mu.Unlock()
	key := arrival{m.Topic, m.Arrived}
	if p := b.adopted[key]; p != nil && bytes.Equal(p.Payload, m.Payload) {
		p.holders.Add(1)
		return p
	}
	p := &SharedCopy{Message: *m, Bytes: Size(m), budget: b, adopted: true}
	p.holders.Store(1)
	if b.adopted == nil {
		b.adopted = map[arrival]*SharedCopy{}
	}
	b.adopted[key] = p
	b.add(p.Bytes)
	return p
}

// SharedCopy is [Budget.Pack], but all Sinks of one Message get the same copy.
func (d *Delivery) SharedCopy(b *Budget, limit int64) *SharedCopy {
	if d.shared == nil {
		if d.shared = b.Pack(d.Message, limit); d.shared == nil {
			return nil
		}
	}
	d.shared.holders.Add(1)
	return d.shared
}

// Release gives up one hold on the SharedCopy.
func (p *SharedCopy) Release() {
	b := p.budget
	if p.adopted {
		b.mu.Lock()
		defer b.mu.Unlock()
	}
	if p.holders.Add(-1) > 0 {
		return
	}
	b.add(-p.Bytes)
	if key := (arrival{p.Topic, p.Arrived}); p.adopted && b.adopted[key] == p {
		delete(b.adopted, key)
	}
}

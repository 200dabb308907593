package router

import (
	"context"
	"slices"

	"github.com/sluice-mq/sluice/wal"
)

// keptScratchBytes caps what an idle publisher holds on to.
const keptScratchBytes = 4 << 10

// A Publish is one or more Messages that are stored all together or not at all.
// A publisher that reuses its Publish allocates nothing.
type Publish struct {
	Messages []*Message
	// Target, if set, gets every Message whatever its filters, in the given Shard.
	Target Destination
	Shard  int
	// Also is stored with the Messages, such as the note by which a repeat is known.
	Also []wal.Entry
	// After is as in [wal.Write].
	After wal.Ticket
	// Own marks the gateway's reports on itself, which are left out of the Stats.
	Own bool

	write      wal.Write
	heads      []byte
	matches    []*Binding
	deliveries []delivery
	hops       []plannedHop
	counts     []pendingCount
	retainers  []retaining
	reached    bool
}

// A delivery is one Message at one Destination.
type delivery struct {
	to      Destination
	message *Message
	matched []*Binding
}

// Store is for [Destination.Stage]. It adds a record that holds the prefix and
// then the Message's stored form.
func (p *Publish) Store(l *wal.Log, prefix []byte, m *Message) {
	start := len(p.heads)
	p.heads = m.AppendHead(append(p.heads, prefix...))
	p.write.Entries = append(p.write.Entries, wal.Entry{Log: l, Head: p.heads[start:], Body: m.Payload})
}

// OrderByTime is for [Destination.Stage]. It gives the publish a later time than any before
// it, even within one microsecond, for readers that merge several Shards by time.
func (p *Publish) OrderByTime() { p.write.Later = true }

type pendingCount struct {
	counter Counter
	n       uint64
}

// Count is for [Destination.Stage]. It adds to a Counter if the publish is accepted.
func (p *Publish) Count(c Counter, n uint64) {
	if n > 0 {
		p.counts = append(p.counts, pendingCount{c, n})
	}
}

// Stored gives the Log and Offset of each record of the last accepted publish.
func (p *Publish) Stored() []wal.Entry { return p.write.Entries }

// Reached reports whether the last accepted publish had any Destination.
func (p *Publish) Reached() bool { return p.reached }

// Publish routes the Messages. It keeps nothing of them, and returns without
// waiting for the sync: acknowledge only once the Ticket has succeeded. It may
// hold the caller back as [wal.Store.Append] does. After an error, nothing is stored.
func (r *Router) Publish(ctx context.Context, p *Publish) (ticket wal.Ticket, err error) {
	if err := r.gate.enter(ctx); err != nil {
		return wal.Ticket{}, err
	}
	defer r.gate.leave()
	defer func() { p.release(ticket) }()
	if r.retainer != nil && slices.ContainsFunc(p.Messages, func(m *Message) bool { return m.Retain }) {
		begun := r.retainer.Begin()
		defer func() { r.retainer.End(begun, ticket) }()
	}
	if err := r.plan(p); err != nil {
		r.count(r.options.Refused, p, err)
		return wal.Ticket{}, err
	}
	p.reached = len(p.deliveries) > 0
	ticket, err = r.storeAll(ctx, p)
	switch {
	case err == nil:
		r.count(&r.published, p, nil)
		for _, c := range p.counts {
			c.counter.Add(c.n)
		}
	case p.write.Lazy:
		r.count(r.options.NotStored, p, err)
	default:
		r.count(r.options.Refused, p, err)
		return ticket, r.conceal(p, err)
	}
	for _, v := range p.deliveries {
		v.to.Deliver(v.message, v.matched)
	}
	return ticket, r.conceal(p, err)
}

// plan stamps the Messages and works out where each goes.
func (r *Router) plan(p *Publish) error {
	steady, wall := r.options.Clock.Stamp()
	p.write = wal.Write{Entries: p.write.Entries[:0], Time: steady, Lazy: len(p.Also) == 0, After: p.After}
	for _, m := range p.Messages {
		if err := r.options.Limits.Check(m.Topic); err != nil {
			return err
		}
		m.Arrived = wall
		p.write.Lazy = p.write.Lazy && m.QoS == AtMostOnce
		if p.Target != nil {
			p.deliveries = append(p.deliveries, delivery{p.Target, m, nil})
		}
		if m.Retain && r.retainer != nil {
			p.deliveries = append(p.deliveries, delivery{r.retainer, m, nil})
		}
		r.addMatches(p, m, p.Target)
	}
	return nil
}

func (r *Router) addMatches(p *Publish, m *Message, except Destination) {
	start := len(p.matches)
	p.matches = r.match(m.Topic, p.matches)
	for rest := p.matches[start:]; len(rest) > 0; {
		o, n := rest[0].owner, 1
		for n < len(rest) && rest[n].owner == o {
			n++
		}
		if o.Destination != except {
			p.deliveries = append(p.deliveries, delivery{o.Destination, m, rest[:n]})
		}
		rest = rest[n:]
	}
}

func (r *Router) storeAll(ctx context.Context, p *Publish) (wal.Ticket, error) {
	if err := p.stage(r); err != nil {
		return wal.Ticket{}, err
	}
	p.write.Entries = append(p.write.Entries, p.Also...)
	return r.options.Store.Append(ctx, &p.write)
}

// release lets go of the Messages and Destinations, and of outsized scratch space.
func (p *Publish) release(ticket wal.Ticket) {
	for _, k := range p.retainers {
		k.End(k.begun, ticket)
	}
	p.retainers = nil
	for _, h := range p.hops {
		if h.crossing != nil {
			h.crossing.Done()
		}
	}
	p.hops = emptied(p.hops, keptScratchBytes/40)
	p.counts = emptied(p.counts, keptScratchBytes/24)
	for i := range p.write.Entries {
		p.write.Entries[i].Head, p.write.Entries[i].Body = nil, nil
	}
	p.heads = emptied(p.heads, keptScratchBytes)
	p.matches = emptied(p.matches, keptScratchBytes/8)
	p.deliveries = emptied(p.deliveries, keptScratchBytes/48)
}

func emptied[T any](s []T, keep int) []T {
	if cap(s) > keep {
		return nil
	}
	clear(s)
	return s[:0]
}

package router

import (
	"context"
	"slices"

	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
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
	// Retained, if set, is what is retained in the place of the only Message.
	Retained *Message
	// Also is stored with the Messages, such as the note by which a repeat is known.
	Also []wal.Entry
	// After, Sender and Pace are as in [wal.Write].
	After  wal.Ticket
	Sender *pace.Sender
	Pace   pace.Hint
	// Own marks the gateway's reports on itself, which are left out of the Stats.
	Own bool
	// AllOrNothing keeps a refused publish from Subscribers too. It is for a batch, and for a sender that
	// will try again with no Resend, whose tries they would each get.
	AllOrNothing bool
	// Retried says that the gateway itself tries again, so a refusal is no loss. Final says that nobody does.
	Retried, Final bool
	// NoWait refuses the publish at once when there is no room, for a sender whose later Messages would wait behind it.
	NoWait bool
	// Sequence, if set, keeps the publish behind those of its sender that were refused.
	Sequence *Sequence
	// Resend, if set, is what TakeServed gave when this publish was last refused.
	Resend *Served
	// NoteServed, if set, gives a record to store with theirs, should some get the publish ahead of the rest.
	NoteServed func(*Served) wal.Entry

	write      wal.Write
	heads      []byte
	matches    []*Binding
	deliveries []delivery
	hops       []plannedHop
	counts     []pendingCount
	retainers  []retaining
	follower   Follower
	served     *Served
	// unawaited counts the records that no ack depends on.
	unawaited int
	// short says that some Destination is known to have no room.
	short, reached bool
}

// A delivery is one Message at one Destination.
type delivery struct {
	to      Destination
	message *Message
	matched []*Binding
	// err is why the Destination has no room for it, if that is known before the write.
	err error
	// first and end enclose its records.
	first, end int32
	state      deliveryState
	targeted   bool
}

type deliveryState uint8

const (
	due deliveryState = iota
	// missed is by an Optional Destination that is full, and has yet to be counted.
	missed
	done
)

func (v *delivery) role() Role {
	if v.targeted {
		return Required
	}
	return roleOf(v.to, v.message)
}

func (v *delivery) deliver() {
	v.state = done
	v.to.Deliver(v.message, v.matched)
}

// Store is for [Destination.Stage]. It adds a record that holds the prefix and
// then the Message's stored form.
func (p *Publish) Store(l *wal.Log, prefix []byte, m *Message) {
	start := len(p.heads)
	p.heads = m.AppendHead(append(p.heads, prefix...))
	p.write.Entries = append(p.write.Entries, wal.Entry{Log: l, Head: p.heads[start:], Body: m.Payload})
}

// StoreUnawaited is Store for a record that only spares memory, so that its publisher need not
// wait for the disk. The Log must have an Overflow.
func (p *Publish) StoreUnawaited(l *wal.Log, prefix []byte, m *Message) {
	p.Store(l, prefix, m)
	p.unawaited++
}

// A Follower makes more Messages of those that it is handed, on a goroutine of its own.
type Follower interface {
	// CatchUp waits until it has published all that it makes of what it has so far, and returns a Ticket that covers
	// that. A sender that gets no ack waits only if the Follower is far behind.
	CatchUp(ctx context.Context, acked bool) wal.Ticket
}

// WaitFor is for [Destination.Stage]. It holds the sender back for a Follower, and has the ack cover what that makes.
// A publish has one at most. A sender whose context cannot end does not wait, since it may be what the Follower waits for.
func (p *Publish) WaitFor(f Follower) { p.follower = f }

// awaitFollower must be outside the gate, through which the Follower publishes.
func (r *Router) awaitFollower(ctx context.Context, p *Publish, ticket wal.Ticket, acked bool) wal.Ticket {
	f := p.follower
	if p.follower = nil; ctx.Done() == nil {
		return ticket
	}
	if made := f.CatchUp(ctx, acked); acked {
		return r.options.Store.Extend(ticket, made, p.Sender, p.Pace)
	}
	return ticket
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

// TakeServed says who got the last publish, if it found no room and anybody did. A caller that resends calls it after each.
func (p *Publish) TakeServed() (served *Served) {
	served, p.served = p.served, nil
	return served
}

// Publish routes the Messages. It keeps nothing of them, and returns without
// waiting for the sync: acknowledge only once the Ticket has succeeded. It may
// hold the caller back as [wal.Store.Append] does, or for a [Follower]. After an error no Required Destination has them.
func (r *Router) Publish(ctx context.Context, p *Publish) (wal.Ticket, error) {
	ticket, err := r.route(ctx, p)
	if p.follower != nil {
		ticket = r.awaitFollower(ctx, p, ticket, err == nil && !p.write.Lazy)
	}
	return ticket, err
}

func (r *Router) route(ctx context.Context, p *Publish) (ticket wal.Ticket, err error) {
	entered, err := r.gate.enter(ctx)
	if err != nil {
		return wal.Ticket{}, err
	}
	defer entered.Done()
	defer p.release()
	if r.retainer != nil && slices.ContainsFunc(p.Messages, func(m *Message) bool { return m.Retain }) {
		defer r.retainer.End(r.retainer.Begin())
	}
	if err := r.plan(p); err != nil {
		r.countInvalid(p, err)
		return wal.Ticket{}, err
	}
	p.reached = len(p.deliveries) > 0
	ticket, err = r.storeAll(ctx, p)
	if err != nil {
		r.noteRefusal(p, err)
		return ticket, r.conceal(p, err)
	}
	if !p.Own {
		r.published.Add(uint64(len(p.Messages)))
	}
	for _, c := range p.counts {
		c.counter.Add(c.n)
	}
	p.deliverRest()
	return ticket, nil
}

// deliverRest hands an accepted publish to those that have yet to get it.
func (p *Publish) deliverRest() {
	handed := p.Resend != nil && p.Resend.Accepted
	for i := range p.deliveries {
		if v := &p.deliveries[i]; v.state == due && !handed {
			v.deliver()
		}
	}
}

// outcome is what a refusal means for the Messages.
func (p *Publish) outcome() loss.Outcome {
	if p.Final || p.write.Lazy {
		return loss.Lost
	}
	return loss.Refused
}

// counted reports whether a refusal goes in the account of losses. One that was counted
// before does not, and the gateway's own reports are tried again unless they ask for no ack.
func (p *Publish) counted() bool { return (!p.Own || p.write.Lazy) && !p.Retried && p.Resend == nil }

// carry makes a Write the one that counts the Messages, should its round fail.
func (p *Publish) carry(w *wal.Write) {
	if p.counted() && !p.Own {
		w.Messages, w.Final = len(p.Messages), p.Final
	}
}

func (r *Router) countInvalid(p *Publish, err error) {
	if p.counted() && !p.Own {
		r.options.Losses.Counter(r.options.Place, p.outcome(), loss.Invalid).Add(uint64(len(p.Messages)))
		r.refused.Add(uint64(len(p.Messages)))
		r.lastCause.Store(new(err))
	}
}

func (r *Router) noteRefusal(p *Publish, err error) {
	count := &r.refused
	if p.outcome() == loss.Lost {
		count = &r.notStored
	}
	if p.write.Lazy {
		// Its sender cannot be told, so what stores nothing acts on it as if it had been accepted.
		for i := range p.deliveries {
			if v := &p.deliveries[i]; v.state == due && v.first == v.end && v.err == nil && !p.AllOrNothing {
				v.deliver()
			}
		}
	}
	if p.counted() && !p.Own {
		count.Add(uint64(len(p.Messages)))
		r.lastCause.Store(new(err))
	}
}

// plan stamps the Messages and works out where each goes.
func (r *Router) plan(p *Publish) error {
	steady, wall := r.options.Clock.Stamp()
	p.write = wal.Write{Entries: p.write.Entries[:0], Time: steady, Lazy: len(p.Also) == 0, After: p.After, Salvage: !p.AllOrNothing}
	p.write.Sender, p.write.Pace = p.Sender, p.Pace
	p.short, p.unawaited = false, 0
	for _, m := range p.Messages {
		if err := r.options.Limits.Check(m.Topic); err != nil {
			return err
		}
		m.Arrived = wall
		p.write.Lazy = p.write.Lazy && m.QoS == AtMostOnce
		if p.Target != nil {
			p.add(p.Target, m, nil).targeted = true
		}
		if m.Retain && r.retainer != nil {
			retained := m
			if p.Retained != nil {
				retained, p.Retained.Arrived = p.Retained, wall
			}
			p.add(r.retainer, retained, nil)
		}
		r.addMatches(p, m, p.Target)
	}
	return nil
}

func (p *Publish) add(to Destination, m *Message, matched []*Binding) *delivery {
	p.deliveries = append(p.deliveries, delivery{})
	v := &p.deliveries[len(p.deliveries)-1]
	v.to, v.message, v.matched = to, m, matched
	return v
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
			p.add(o.Destination, m, rest[:n])
		}
		rest = rest[n:]
	}
}

func (r *Router) storeAll(ctx context.Context, p *Publish) (wal.Ticket, error) {
	if err := p.stage(r); err != nil {
		return wal.Ticket{}, err
	}
	store, w := r.options.Store, &p.write
	if p.short || p.Resend != nil {
		return r.storeShort(ctx, p)
	}
	w.Entries, w.NoWait = append(w.Entries, p.Also...), true
	w.Optional = p.unawaited > 0 && p.unawaited == len(w.Entries)
	if w.Optional {
		w.After, w.Salvage = wal.Ticket{}, true
	} else {
		p.carry(w)
	}
	ticket, err := store.AppendInOrder(ctx, w)
	switch {
	case w.Optional:
		if err != nil {
			keepInMemory(w.Entries)
		}
		return wal.Ticket{}, nil
	case err != nil:
		return r.storeShort(ctx, p)
	}
	return ticket, nil
}

// stageOne has a Destination stage a Message. Its lack of room is noted, and is no error yet.
func (p *Publish) stageOne(v *delivery) error {
	if p.Resend != nil && p.Resend.has(v) {
		v.state = done
		return nil
	}
	v.first = int32(len(p.write.Entries))
	err := v.to.Stage(p, v.message, v.matched)
	v.end = int32(len(p.write.Entries))
	if err == nil && v.first < v.end {
		err = p.Sequence.blocks(v)
	}
	if err == nil || !IsShortage(err) {
		return err
	}
	v.err, p.short = err, true
	return nil
}

// release lets go of the Messages and Destinations, and of outsized scratch space.
func (p *Publish) release() {
	for _, k := range p.retainers {
		k.End(k.begun)
	}
	p.retainers, p.write.Sender = nil, nil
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
	p.deliveries = emptied(p.deliveries, keptScratchBytes/80)
}

func emptied[T any](s []T, keep int) []T {
	if cap(s) > keep {
		return nil
	}
	clear(s)
	return s[:0]
}

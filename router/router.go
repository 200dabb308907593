// Package router owns the Message, and hands each one to the Destinations whose
// filters match its Topic. It knows no protocol and no kind of Destination.
package router

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/clock"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// A Destination gets each matching Message once, with all its Bindings that
// matched. Both methods run on the publisher's goroutine, for many publishers at
// once. They must not block, and must copy what they keep of their arguments.
// They may still be called just after a Binding is removed.
type Destination interface {
	// Stage says, through [Publish.Store], what to store. It has no other effect,
	// since the publish may yet be refused. An error refuses it, though [IsShortage] only as [Role] says.
	Stage(p *Publish, m *Message, matched []*Binding) error
	// Deliver hands over a Message whose publish was accepted, without waiting for
	// the sync. It also gets a refused one if its Role says so, or if that was sent AtMostOnce and it stores nothing.
	Deliver(m *Message, matched []*Binding)
}

// A Retainer gets every Message that has Retain set, whatever its Topic. Begin is
// called before such a publish is matched, and End once it is accepted or refused,
// so that a new subscriber can wait for those that missed its Binding. Begin must not
// wait, since with routes one publish may call it many times, on several Retainers.
// End is given what it returned.
type Retainer interface {
	Destination
	Begin() *sync.WaitGroup
	End(*sync.WaitGroup)
}

// A Binding is a filter of a Destination, and any that are added to it. It is matched once for each.
type Binding struct {
	// Filter is the first.
	Filter string
	// Data is the Destination's own. It may be a [Transient].
	Data any

	router *Router
	owner  *owner
	reader Reader
}

// A Transient is the Data of a Binding that may end with a connection, so that its filters are
// not counted among what is stored. Its answer never changes.
type Transient interface{ Transient() bool }

// A Reader is whoever a Binding is for. It is asked about each Message that matches.
type Reader interface{ MayRead(topic string) bool }

// An owner is a Destination that has Bindings. Its id groups them cheaply.
type owner struct {
	Destination
	id       uint64
	bindings int
}

// Options define a Router.
type Options struct {
	Store  *wal.Store
	Clock  *clock.Clock
	Limits topic.Limits
	// Memory, if set, counts the filters.
	Memory *budget.Budget
	// Losses count a refusal at Place, unless a Destination that lacks the Message has a place of its own.
	Losses *loss.Account
	Place  string
}

// A Router routes within one namespace.
type Router struct {
	options  Options
	retainer Retainer

	gate gate

	published, refused, notStored Total
	lastCause                     atomic.Pointer[error]

	mu sync.RWMutex // guards the rest; nothing is taken under it
	// The filters are kept apart, since a level that both shared would be charged to one and given back by the other.
	lasting, transient topic.Trie[*Binding]
	owners             map[Destination]*owner
	lastID             uint64
}

// New returns a Router with no Destinations.
func New(o Options) *Router {
	o.Memory = cmp.Or(o.Memory, new(budget.Budget))
	return &Router{options: o, gate: gate{entered: new(sync.WaitGroup)}, owners: map[Destination]*owner{}}
}

// SetRetainer sets the Retainer, before any publish.
func (r *Router) SetRetainer(k Retainer) { r.retainer = k }

// Limits are those that the Router puts on Topics and filters.
func (r *Router) Limits() topic.Limits { return r.options.Limits }

// Bind sends a Destination the Messages that match a filter. It keeps the string.
func (r *Router) Bind(d Destination, filter string, data any) (*Binding, error) {
	return r.BindFor(nil, d, filter, data)
}

// BindFor is Bind for only the Messages that the Reader may read when they are published.
func (r *Router) BindFor(reader Reader, d Destination, filter string, data any) (*Binding, error) {
	if err := r.options.Limits.CheckFilter(filter); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	o := r.owners[d]
	if o == nil {
		r.lastID++
		o = &owner{Destination: d, id: r.lastID}
		r.owners[d] = o
	}
	b := &Binding{Filter: filter, Data: data, router: r, owner: o, reader: reader}
	b.file(filter)
	return b, nil
}

// Add gives a Binding that has not ended a filter which it lacks. That takes far less memory than another Binding.
func (b *Binding) Add(filter string) error {
	r := b.router
	if err := r.options.Limits.CheckFilter(filter); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	b.file(filter)
	return nil
}

// home is where the Binding's filters are kept and counted.
func (b *Binding) home() (*topic.Trie[*Binding], budget.Kind) {
	if t, ok := b.Data.(Transient); ok && t.Transient() {
		return &b.router.transient, budget.Clients
	}
	return &b.router.lasting, budget.Stored
}

// file needs the Router's mu.
func (b *Binding) file(filter string) {
	filters, kind := b.home()
	before := filters.Bytes()
	filters.Add(filter, b)
	b.router.options.Memory.Charge(kind, int64(len(filter)+filters.Bytes()-before))
	b.owner.bindings++
}

// Remove ends a Binding that has only its first filter. It is called once.
func (b *Binding) Remove() { b.RemoveFilter(b.Filter) }

// RemoveFilter takes away a filter that the Binding has. It ends with its last.
func (b *Binding) RemoveFilter(filter string) {
	r := b.router
	r.mu.Lock()
	defer r.mu.Unlock()
	filters, kind := b.home()
	before := filters.Bytes()
	filters.Remove(filter, b)
	r.options.Memory.Release(kind, int64(len(filter)+before-filters.Bytes()))
	if b.owner.bindings--; b.owner.bindings == 0 {
		delete(r.owners, b.owner.Destination)
	}
}

// match appends the Bindings for a Topic, with those of one Destination together.
func (r *Router) match(name string, into []*Binding) []*Binding {
	start := len(into)
	r.mu.RLock()
	into = r.lasting.Match(name, into)
	if r.transient.Bytes() > 0 {
		into = r.transient.Match(name, into)
	}
	r.mu.RUnlock()
	allowed := slices.DeleteFunc(into[start:], func(b *Binding) bool { return b.reader != nil && !b.reader.MayRead(name) })
	slices.SortFunc(allowed, func(a, b *Binding) int { return cmp.Compare(a.owner.id, b.owner.id) })
	return into[:start+len(allowed)]
}

// A Counter counts Messages.
type Counter interface{ Add(n uint64) }

// A Total is a Counter of what is no loss.
type Total struct{ count atomic.Uint64 }

// Add implements Counter.
func (t *Total) Add(n uint64) { t.count.Add(n) }

// Load returns the count.
func (t *Total) Load() uint64 { return t.count.Load() }

// Stats count Messages from the Router's start.
type Stats struct {
	Published uint64
	// Refused counts those that got no ack. NotStored counts those, sent
	// AtMostOnce, that would have got none.
	Refused, NotStored uint64
	// LastCause is why the last of either was not stored.
	LastCause error
}

// Stats returns the Router's counts.
func (r *Router) Stats() Stats {
	s := Stats{Published: r.published.Load(), Refused: r.refused.Load(), NotStored: r.notStored.Load()}
	if cause := r.lastCause.Load(); cause != nil {
		s.LastCause = *cause
	}
	return s
}

// Package subscription owns the Subscription: a Destination that pushes each
// Message at once to whoever is online. It merges a subscriber's overlapping
// filters into one delivery, and shares Messages out among a group.
package subscription

import (
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/router"
)

// Options define one subscription.
type Options struct {
	Filter string `json:"filter,omitempty"`
	// Group, if set, gives each Message to only one of those who name it with this Filter.
	Group string `json:"group,omitempty"`
	// QoS is the highest with which a Message is delivered.
	QoS router.QoS `json:"assurance,omitempty"`
	// ID, unless 0, is handed back with each delivery.
	ID uint32 `json:"id,omitempty"`
	// NoLocal leaves out the subscriber's own Messages.
	NoLocal bool `json:"no_local,omitempty"`
	// KeepRetain passes on a Message's Retain flag, which is otherwise cleared.
	KeepRetain bool `json:"keep_retain,omitempty"`
}

// A Sink takes a Subscriber's Messages. Like a [router.Destination] it is called
// by many publishers at once, must not block, and copies what it keeps.
type Sink interface {
	// Deliver pushes a Message that was not stored for the Sink.
	Deliver(*Delivery)
	// Keep is asked before a Message above AtMostOnce is accepted. If it takes the
	// Message on, Deliver is not called, and what it appended to the label is stored with it.
	Keep(d *Delivery, label []byte) (longer []byte, taken bool)
	// Online reports whether anyone is there to read. A group prefers those who are.
	Online() bool
	// Persistent reports whether what it keeps must outlast a power cut, so that the ack waits for it.
	Persistent() bool
}

// A Binder binds filters with an account's rights.
type Binder interface {
	Bind(d router.Destination, filter string, data any) (*router.Binding, error)
}

// A StoreFunc stages a Message for the Sinks that its label names, and is told whether any is Persistent.
type StoreFunc func(p *router.Publish, label []byte, m *router.Message, persistent bool)

// A Hub is one Destination for many Subscribers, so that a Message is stored
// and copied once however many want it.
type Hub struct {
	store  StoreFunc
	serial atomic.Uint64

	mu     sync.Mutex
	groups map[groupKey]*group
}

type groupKey struct{ name, filter string }

type group struct {
	groupKey
	serial  uint64
	turn    atomic.Uint64
	members int // guarded by Hub.mu
}

// NewHub returns a Hub that stores the Messages that its Sinks keep through the given function.
func NewHub(store StoreFunc) *Hub {
	return &Hub{store: store, groups: map[groupKey]*group{}}
}

// A Subscriber is the owner of subscriptions.
type Subscriber struct {
	hub    *Hub
	name   string
	serial uint64
	sink   Sink
}

// NewSubscriber returns a Subscriber with the name that it has as a Message's Sender.
func (h *Hub) NewSubscriber(name string, sink Sink) *Subscriber {
	return &Subscriber{hub: h, name: name, serial: h.serial.Add(1), sink: sink}
}

// A Subscription is a filter of a Subscriber, and any that are added to it on the same terms.
type Subscription struct {
	options    terms
	subscriber *Subscriber
	group      *group
	// recipient is the serial of the group, or else of the Subscriber. Each gets one delivery.
	recipient uint64
	binding   *router.Binding
}

// terms are the Options that neither the Binding nor the group has.
type terms struct {
	ID                  uint32
	QoS                 router.QoS
	NoLocal, KeepRetain bool
}

// Subscribe starts a Subscription.
func (s *Subscriber) Subscribe(b Binder, o Options) (*Subscription, error) {
	sub := &Subscription{options: terms{o.ID, o.QoS, o.NoLocal, o.KeepRetain}, subscriber: s, recipient: s.serial}
	if o.Group != "" {
		sub.group = s.hub.join(groupKey{o.Group, o.Filter})
		sub.recipient = sub.group.serial
	}
	var err error
	if sub.binding, err = b.Bind(s.hub, o.Filter, sub); err != nil {
		sub.leaveGroup()
		return nil, err
	}
	return sub, nil
}

// Options are the terms of one of its filters. It has no Group.
func (s *Subscription) Options(filter string) Options {
	t := s.options
	return Options{Filter: filter, QoS: t.QoS, ID: t.ID, NoLocal: t.NoLocal, KeepRetain: t.KeepRetain}
}

// Transient implements [router.Transient].
func (s *Subscription) Transient() bool { return !s.subscriber.sink.Persistent() }

// StartedWith reports whether a filter is its first.
func (s *Subscription) StartedWith(filter string) bool { return s.binding.Filter == filter }

// Add gives a Subscription with no Group a filter that it lacks.
func (s *Subscription) Add(filter string) error { return s.binding.Add(filter) }

// Remove takes a filter from a Subscription with no Group. It ends with its last, and is then not closed.
func (s *Subscription) Remove(filter string) { s.binding.RemoveFilter(filter) }

// Close ends a Subscription that has only its first filter. It is called once, and a delivery may just follow it.
func (s *Subscription) Close() {
	s.binding.Remove()
	s.leaveGroup()
}

func (h *Hub) join(key groupKey) *group {
	h.mu.Lock()
	defer h.mu.Unlock()
	g := h.groups[key]
	if g == nil {
		g = &group{groupKey: key, serial: h.serial.Add(1)}
		h.groups[key] = g
	}
	g.members++
	return g
}

func (s *Subscription) leaveGroup() {
	if s.group == nil {
		return
	}
	h := s.subscriber.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if s.group.members--; s.group.members == 0 {
		delete(h.groups, s.group.groupKey)
	}
}

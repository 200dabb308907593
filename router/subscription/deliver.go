package subscription

import (
	"cmp"
	"slices"
	"sync"

	"github.com/sluice-mq/sluice/router"
)

// A Grant is the terms on which one Subscriber gets one Message.
type Grant struct {
	QoS    router.QoS
	Retain bool
	// IDs are those of the subscriptions that matched.
	IDs []uint32
}

// A Delivery is a Message on its way to a Sink. It is valid during the call.
type Delivery struct {
	Message *router.Message
	Grant

	shared *SharedCopy
	label  []byte
}

var deliveries = sync.Pool{New: func() any { return new(Delivery) }}

func newDelivery(m *router.Message) *Delivery {
	d := deliveries.Get().(*Delivery)
	d.Message = m
	return d
}

func (d *Delivery) release() {
	if d.shared != nil {
		d.shared.Release()
	}
	d.Message, d.shared = nil, nil
	deliveries.Put(d)
}

// Stage implements [router.Destination]. It sets to nil the Bindings that it has
// dealt with, so that Deliver keeps to what was decided here.
func (h *Hub) Stage(p *router.Publish, m *router.Message, matched []*router.Binding) error {
	if m.QoS == router.AtMostOnce {
		return nil
	}
	d := newDelivery(m)
	defer d.release()
	label, awaited := d.label[:0], false
	for rest := byRecipient(matched); len(rest) > 0; {
		var recipient []*router.Binding
		recipient, rest = nextRecipient(rest)
		to := d.grant(recipient)
		if to == nil || d.QoS == router.AtMostOnce {
			continue
		}
		before := len(label)
		var taken bool
		if label, taken = to.subscriber.sink.Keep(d, label); taken {
			clear(recipient)
		}
		switch {
		case len(label) == before:
		case to.group != nil: // its choice has a record of its own, so no record names a Subscriber twice
			h.store(p, label[before:], m, to.subscriber.sink.Persistent())
			label = label[:before]
		case !awaited:
			awaited = to.subscriber.sink.Persistent()
		}
	}
	d.label = label
	if len(label) > 0 {
		h.store(p, label, m, awaited)
	}
	return nil
}

// Role implements [router.HasRole].
func (*Hub) Role(*router.Message) router.Role { return router.Subscriber }

// Deliver implements [router.Destination].
func (*Hub) Deliver(m *router.Message, matched []*router.Binding) {
	d := newDelivery(m)
	defer d.release()
	matched = slices.DeleteFunc(matched, func(b *router.Binding) bool { return b == nil })
	for rest := byRecipient(matched); len(rest) > 0; {
		var recipient []*router.Binding
		recipient, rest = nextRecipient(rest)
		if to := d.grant(recipient); to != nil {
			to.subscriber.sink.Deliver(d)
		}
	}
}

func of(b *router.Binding) *Subscription { return b.Data.(*Subscription) }

func byRecipient(matched []*router.Binding) []*router.Binding {
	slices.SortFunc(matched, func(a, b *router.Binding) int {
		x, y := of(a), of(b)
		if x.recipient != y.recipient {
			return cmp.Compare(x.recipient, y.recipient)
		}
		return cmp.Or(cmp.Compare(x.subscriber.serial, y.subscriber.serial), cmp.Compare(x.options.ID, y.options.ID))
	})
	return matched
}

func nextRecipient(sorted []*router.Binding) (recipient, rest []*router.Binding) {
	n, first := 1, of(sorted[0]).recipient
	for n < len(sorted) && of(sorted[n]).recipient == first {
		n++
	}
	return sorted[:n], sorted[n:]
}

// grant sets the terms for a recipient, and returns a Subscription of whoever gets
// the Message, or nil.
func (d *Delivery) grant(recipient []*router.Binding) (to *Subscription) {
	if g := of(recipient[0]).group; g != nil && len(recipient) > 1 {
		chosen := recipient[g.choose(recipient)]
		clear(recipient)
		recipient[0], recipient = chosen, recipient[:1]
	}
	m := d.Message
	d.Grant = Grant{IDs: d.IDs[:0]}
	for _, b := range recipient {
		s := of(b)
		o := &s.options
		if o.NoLocal && m.Sender == s.subscriber.name {
			continue
		}
		to = s
		d.QoS = max(d.QoS, min(o.QoS, m.QoS))
		d.Retain = d.Retain || o.KeepRetain && m.Retain
		if o.ID != 0 {
			d.IDs = append(d.IDs, o.ID)
		}
	}
	return to
}

// choose takes the members in turn, passing over those who are away unless all are.
func (g *group) choose(members []*router.Binding) int {
	n := uint64(len(members))
	turn := g.turn.Add(1) - 1
	for skip := range n {
		i := (turn + skip) % n
		if of(members[i]).subscriber.sink.Online() {
			g.turn.Add(skip)
			return int(i)
		}
	}
	return int(turn % n)
}

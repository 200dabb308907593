package session

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/wal"
)

// A Subscription is one of a Session's.
type Subscription struct {
	// Name is what the client calls it.
	Name string `json:"-"`
	// Options has no Filter if the Client serves the Subscription, and the Session
	// only remembers it, with the Client's Detail.
	subscription.Options
	Detail []byte `json:"detail,omitempty"`
}

// isPlain reports whether the Subscription is no more than its filter's binding.
func (s *Subscription) isPlain() bool {
	return s.Name == s.Filter && s.Group == "" && len(s.Detail) == 0
}

// subscriptions are a Session's. Most are plain, and those on the same terms share one Binding.
type subscriptions struct {
	plain  []plainSubscription // by filter
	others map[string]*heldSubscription
	// binder is made for the first filter, and again for another Owner.
	binder subscription.Binder
	// unsaved says that the last save was refused, so memory may have what flash has not.
	unsaved bool
}

type plainSubscription struct {
	filter string
	bound  *subscription.Subscription
}

// A heldSubscription is not bound if it has no Filter, or one that the limits refuse.
type heldSubscription struct {
	Subscription
	bound *subscription.Subscription
}

func (all *subscriptions) len() int { return len(all.plain) + len(all.others) }

func (all *subscriptions) findPlain(name string) (int, bool) {
	return slices.BinarySearchFunc(all.plain, name, func(p plainSubscription, name string) int { return strings.Compare(p.filter, name) })
}

func (all *subscriptions) has(name string) bool {
	_, found := all.findPlain(name)
	return found || all.others[name] != nil
}

// Subscribe starts a Subscription, or replaces its namesake with no gap. Confirm
// it once the Ticket has resolved.
func (s *Session) Subscribe(sub Subscription) (replaced bool, t wal.Ticket, err error) {
	k := s.store
	if _, same := s.subscriptions.findLike(&sub); same && !s.subscriptions.unsaved { // many clients subscribe again at each connection
		return true, t, nil
	}
	switch {
	case s.subscriptions.has(sub.Name):
	case s.subscriptions.len() >= k.options.MaxSubscriptions:
		return false, t, fmt.Errorf("%w: the client has %d subscriptions; use wildcards", ErrLimit, s.subscriptions.len())
	default:
		if err := s.admitSubscription(&sub); err != nil {
			return false, t, err
		}
	}
	if replaced, err = s.bind(sub); err != nil || !s.persistent {
		return replaced, t, err
	}
	t, err = k.apply(control.SetJSON(s.key(subscriptionKey+sub.Name), sub))
	s.subscriptions.unsaved = err != nil // one that is taken carries all that were refused
	return replaced, t, unlessDiskFailed(err)
}

// Unsubscribe ends a Subscription. Confirm it once the Ticket has resolved.
func (s *Session) Unsubscribe(name string) (existed bool, t wal.Ticket, err error) {
	if s.persistent {
		if t, err = s.store.apply(control.Change{Key: s.key(subscriptionKey + name)}); unlessDiskFailed(err) != nil {
			return false, t, err
		}
	}
	return s.unbind(name), t, nil
}

// Subscriptions yields the Session's, in no set order.
func (s *Session) Subscriptions() iter.Seq[Subscription] {
	return func(yield func(Subscription) bool) {
		for _, p := range s.subscriptions.plain {
			if !yield(Subscription{Name: p.filter, Options: p.bound.Options(p.filter)}) {
				return
			}
		}
		for _, h := range s.subscriptions.others {
			if !yield(h.Subscription) {
				return
			}
		}
	}
}

func (s *Session) bind(sub Subscription) (replaced bool, err error) {
	all := &s.subscriptions
	if all.binder == nil {
		all.binder = s.store.binder(s.record.reader(), s.id)
	}
	var bound *subscription.Subscription
	switch like, same := all.findLike(&sub); {
	case same:
		return true, nil
	case like != nil:
		bound, err = like, like.Add(sub.Filter)
	case sub.Filter != "":
		bound, err = s.subscriber.Subscribe(all.binder, sub.Options)
	}
	if err != nil {
		return false, err
	}
	return s.keep(sub, bound), nil
}

// findLike looks among a plain Subscription's neighbours for one on the same terms, which may be its namesake.
func (all *subscriptions) findLike(sub *Subscription) (like *subscription.Subscription, same bool) {
	if !sub.isPlain() {
		return nil, false
	}
	i, found := all.findPlain(sub.Name)
	for _, j := range [...]int{i, i - 1} {
		if 0 <= j && j < len(all.plain) && all.plain[j].bound.Options(sub.Filter) == sub.Options {
			return all.plain[j].bound, found && j == i
		}
	}
	return nil, false
}

// rebind binds the filters again with no gap, with the rights of the Session's present Owner.
func (s *Session) rebind() {
	all := &s.subscriptions
	subs, old := slices.Collect(s.Subscriptions()), all.plain
	all.plain, all.binder = nil, nil
	for _, sub := range subs {
		_, _ = s.bind(sub) // one that the limits refuse stays as it is
	}
	for _, p := range old {
		s.endPlain(p)
	}
}

func (s *Session) endPlain(p plainSubscription) {
	p.bound.Remove(p.filter)
	s.charge(-p.bytes())
	s.store.subscriptions.Add(-1)
}

func (s *Session) keep(sub Subscription, bound *subscription.Subscription) (replaced bool) {
	all := &s.subscriptions
	replaced = s.unbind(sub.Name)
	s.store.subscriptions.Add(1)
	if bound != nil && sub.isPlain() {
		if n := len(all.plain); n == cap(all.plain) { // append would leave up to half unused
			all.plain = append(make([]plainSubscription, 0, n+n/4+2), all.plain...)
		}
		i, _ := all.findPlain(sub.Name)
		all.plain = slices.Insert(all.plain, i, plainSubscription{sub.Filter, bound})
		s.charge(all.plain[i].bytes())
		return replaced
	}
	if all.others == nil {
		all.others = map[string]*heldSubscription{}
	}
	all.others[sub.Name] = &heldSubscription{sub, bound}
	s.charge(sub.heldBytes())
	return replaced
}

func (s *Session) unbind(name string) (existed bool) {
	all := &s.subscriptions
	if i, found := all.findPlain(name); found {
		s.endPlain(all.plain[i])
		all.plain = slices.Delete(all.plain, i, i+1)
		return true
	}
	h := all.others[name]
	if h == nil {
		return false
	}
	if h.bound != nil {
		h.bound.Close()
	}
	delete(all.others, name)
	s.charge(-h.heldBytes())
	s.store.subscriptions.Add(-1)
	return true
}

func (s *Session) unbindAll() {
	all := &s.subscriptions
	for _, p := range all.plain {
		s.endPlain(p)
	}
	all.plain = nil
	for name := range all.others {
		s.unbind(name)
	}
}

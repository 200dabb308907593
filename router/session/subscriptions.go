package session

import (
	"fmt"
	"iter"
	"strings"

	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/wal"
)

// maxSubscriptionBytes caps the memory that all subscriptions take together.
const maxSubscriptionBytes = 64 << 20

// A Subscription is one of a Session's.
type Subscription struct {
	// Name is what the client calls it.
	Name string `json:"-"`
	// Options has no Filter if the Client serves the Subscription, and the Session
	// only remembers it, with the Client's Detail.
	subscription.Options
	Detail []byte `json:"detail,omitempty"`
}

// bytes is about the memory that it takes, here and in the Router.
func (s *Subscription) bytes() int64 {
	return int64(320 + 2*len(s.Name) + len(s.Detail) + 96*strings.Count(s.Filter, "/"))
}

type heldSubscription struct {
	Subscription
	bound *subscription.Subscription
}

// Subscribe starts a Subscription, or replaces its namesake with no gap. Confirm
// it once the Ticket has succeeded.
func (s *Session) Subscribe(sub Subscription) (replaced bool, t wal.Ticket, err error) {
	k := s.store
	switch {
	case s.subscriptions[sub.Name] != nil:
	case len(s.subscriptions) >= k.options.MaxSubscriptions:
		return false, t, fmt.Errorf("%w: the client has %d subscriptions; use wildcards", ErrLimit, len(s.subscriptions))
	case k.subscriptionBytes.Load() >= maxSubscriptionBytes:
		return false, t, fmt.Errorf("%w: the gateway has no memory for more subscriptions; use wildcards", ErrLimit)
	}
	if replaced, err = s.bind(sub); err != nil || !s.persistent {
		return replaced, t, err
	}
	if t, err = k.apply(control.SetJSON(s.key(subscriptionKey+sub.Name), sub)); err != nil && !replaced {
		s.unbind(sub.Name)
	}
	return replaced, t, err
}

// Unsubscribe ends a Subscription. Confirm it once the Ticket has succeeded.
func (s *Session) Unsubscribe(name string) (existed bool, t wal.Ticket, err error) {
	if s.persistent {
		// It is written even if there is none, since an earlier try may have failed.
		if t, err = s.store.apply(control.Change{Key: s.key(subscriptionKey + name)}); err != nil {
			return false, t, err
		}
	}
	return s.unbind(name), t, nil
}

// Subscriptions yields the Session's, in no set order.
func (s *Session) Subscriptions() iter.Seq[Subscription] {
	return func(yield func(Subscription) bool) {
		for _, h := range s.subscriptions {
			if !yield(h.Subscription) {
				return
			}
		}
	}
}

func (s *Session) bind(sub Subscription) (replaced bool, err error) {
	h := &heldSubscription{Subscription: sub}
	if sub.Filter != "" {
		if h.bound, err = s.subscriber.Subscribe(s.store.binder(s.record.Account, s.id), sub.Options); err != nil {
			return false, err
		}
	}
	return s.keep(h), nil
}

func (s *Session) keep(h *heldSubscription) (replaced bool) {
	replaced = s.unbind(h.Name)
	if s.subscriptions == nil {
		s.subscriptions = map[string]*heldSubscription{}
	}
	s.subscriptions[h.Name] = h
	s.store.subscriptions.Add(1)
	s.store.subscriptionBytes.Add(h.bytes())
	return replaced
}

func (s *Session) unbind(name string) (existed bool) {
	h := s.subscriptions[name]
	if h == nil {
		return false
	}
	if h.bound != nil {
		h.bound.Close()
	}
	delete(s.subscriptions, name)
	s.store.subscriptions.Add(-1)
	s.store.subscriptionBytes.Add(-h.bytes())
	return true
}

func (s *Session) unbindAll() {
	for name := range s.subscriptions {
		s.unbind(name)
	}
}

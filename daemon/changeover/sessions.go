package changeover

import (
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/daemon/changeover/mosquittodb"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/subscription"
)

const (
	maxClientIDBytes = 1024
	// sampleFilters is how many of a client's are read to tell its listener by.
	sampleFilters = 64
	// bridgePrefix starts the local client id of a Mosquitto bridge, unless that is set.
	bridgePrefix = "local."
)

// takeSessions goes backwards, since Mosquitto lists its clients in the order in which they last connected.
// If not all fit, those that are left out are then the likeliest never to return.
func (w *walk) takeSessions() error {
	for _, c := range slices.Backward(w.clients) {
		w.into.beginStep()
		if err := w.takeSession(c); err != nil {
			return err
		}
	}
	if w.into == nil {
		return nil
	}
	return w.into.syncSessions()
}

func (w *walk) takeSession(c *client) (err error) {
	var filters []string
	for _, at := range c.subscriptions[:min(len(c.subscriptions), sampleFilters)] {
		s, err := w.db.Subscription(at)
		if err != nil {
			return err
		}
		filters = append(filters, s.Filter)
	}
	if c.omitted = w.place(c, filters); c.isBridge { // it loses nothing unless it has messages
		return nil
	}
	if c.omitted == nil && w.into != nil {
		c.omitted, err = w.into.beginSession(c, w.timeLeft(c))
	}
	if c.omitted == nil && err == nil {
		err = w.takeSubscriptions(c)
	}
	if c.omitted != nil {
		o := w.omit(c.ID, c.omitted, "")
		o.session, o.subscriptions = true, len(c.subscriptions)
	}
	return err
}

// takeSubscriptions undoes a new session that has no room for all of them. Its client would be told that
// the session is present, and would never ask for the rest.
func (w *walk) takeSubscriptions(c *client) error {
	taken := 0
	for _, at := range c.subscriptions {
		s, err := w.db.Subscription(at)
		if err != nil {
			return err
		}
		sub, why := w.asSubscription(s)
		if why == nil && w.into != nil {
			why, err = w.into.subscribe(c, sub)
		}
		switch {
		case err != nil:
			return err
		case why == nil:
			taken++
		case why == noRoom && w.into.isNew(c):
			c.omitted = why
			return c.imported.Undo()
		default:
			w.omit(c.ID, why, s.Filter).subscriptions++
		}
	}
	w.Sessions++
	w.Subscriptions += taken
	w.Needs.noteSession(c.ID, int64(taken))
	return nil
}

// timeLeft is how long a session has until it expires.
func (w *walk) timeLeft(c *client) time.Duration {
	const century = 36500 * 24 * time.Hour
	switch {
	case c.Interval == 0: // it was connected, and was to end with that connection
		return 0
	case c.ExpiresAt != 0:
		return time.Unix(c.ExpiresAt, 0).Sub(w.now)
	case c.Interval == mosquittodb.Never:
		return century
	}
	return time.Duration(c.Interval)*time.Second - max(w.now.Sub(w.Saved), 0)
}

func (w *walk) place(c *client, filters []string) *reason {
	b, found := w.bridgeOf(c.ID)
	c.isBridge = found || strings.HasPrefix(c.ID, bridgePrefix) && c.likeBridge
	switch {
	case found && len(b.Forwards) > 0:
		c.namespace, c.stream = b.Namespace, b.Forwards[0].Stream
		return nil
	case c.isBridge && w.config == nil:
		return nil
	case c.isBridge:
		return noBridge
	case w.timeLeft(c) <= 0:
		return expired
	case len(c.ID) > maxClientIDBytes:
		return idTooLong
	}
	var why *reason
	c.home, why = w.owners.homeOf(c.Client, filters)
	return why
}

// asSubscription gives what a SUBSCRIBE of the filter would have made.
func (w *walk) asSubscription(s mosquittodb.Subscription) (session.Subscription, *reason) {
	sub := session.Subscription{Name: s.Filter, Options: subscription.Options{
		Filter: s.Filter, QoS: s.QoS, ID: s.ID, NoLocal: s.NoLocal, KeepRetain: s.KeepRetain,
	}}
	rest, shared := strings.CutPrefix(s.Filter, "$share/")
	if shared {
		sub.Group, sub.Filter, _ = strings.Cut(rest, "/")
		sub.NoLocal = false
	}
	w.Needs.noteTopic(sub.Filter)
	first, _, deeper := strings.Cut(sub.Filter, "/")
	switch {
	case deeper && slices.Contains([]string{"$queue", "$stream", "$table"}, first):
		return sub, otherMeaning
	case shared && sub.Group == "" || w.limits().CheckFilter(sub.Filter) != nil:
		return sub, badTopic
	}
	return sub, nil
}

package changeover

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/daemon/changeover/mosquittodb"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/router/topic"
)

const (
	maxClientIDBytes = 1024
	// sampleFilters is how many of a client's are kept to tell its listener by.
	sampleFilters = 4
	// bridgePrefix starts the local client id of a Mosquitto bridge, unless that is set.
	bridgePrefix = "local."
)

// A walk goes through a Database, and decides what becomes of each part. Its memory grows with the
// number of sessions alone, which the daemon holds anyway.
type walk struct {
	*Database
	Report
	// config is nil for one that admits everybody, and has every bridge and the highest limits.
	config *config.Config
	// into is nil in a preview.
	into   *intake
	owners owners
	now    time.Time

	clients []*client
	byID    map[string]*client
}

// A client is a session of Mosquitto's, which may be a bridge's.
type client struct {
	mosquittodb.Client
	home
	// omitted is why it does not carry over.
	omitted *reason
	// isBridge says that its messages go to the Stream, and no session is made.
	isBridge bool
	stream   string
	imported *session.Imported

	filters                []string
	subscriptions, waiting int64
	// likeBridge says that it has subscriptions, and all are as a bridge's.
	likeBridge bool
	// next is the first of its Queue that has yet to be taken.
	next mosquittodb.Delivery
}

// Preview says what an import would do in an empty data folder, under a config that may be nil.
func (d *Database) Preview(c *config.Config) (*Report, error) {
	return (&walk{Database: d, config: c}).run()
}

func (w *walk) run() (*Report, error) {
	if !w.Exists() {
		return new(Report), nil
	}
	w.owners, w.now, w.byID, w.Unowed = newOwners(w.config, w.Listeners), time.Now(), map[string]*client{}, w.db.Unowed
	// Retained messages come first, since a bridge offers its remote those that are older than its backlog.
	for _, step := range []func() error{w.readClients, w.takeRetained, w.takeSessions, w.takeSubscriptions, w.takeQueues, w.takeUnreleased} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return new(w.Report), nil
}

func (w *walk) readClients() error {
	err := w.db.Clients(func(c mosquittodb.Client) error {
		if len(w.clients) == maxCount {
			return errors.New("it has over a million sessions, which is more than Sluice can hold")
		}
		w.byID[c.ID] = &client{Client: c}
		w.clients = append(w.clients, w.byID[c.ID])
		return nil
	})
	if err != nil {
		return err
	}
	return w.db.Subscriptions(func(s mosquittodb.Subscription) error {
		if c := w.byID[s.Client]; c != nil {
			c.likeBridge = s.LikeBridge() && (c.likeBridge || len(c.filters) == 0)
			if len(c.filters) < sampleFilters {
				c.filters = append(c.filters, s.Filter)
			}
		}
		return nil
	})
}

func (w *walk) bridgeOf(clientID string) (config.Bridge, bool) {
	if w.config == nil {
		return config.Bridge{}, false
	}
	return w.config.BridgeOfMosquittoSession(clientID)
}

// senderOf also renames a sender that is a bridge, which then does not send the message back.
func (w *walk) senderOf(m *mosquittodb.Message) home {
	if b, found := w.bridgeOf(m.Sender); found {
		m.Sender = "bridge:" + b.Name
		return home{namespace: b.Namespace}
	}
	h := w.owners.senderOf(m)
	m.Account = h.Account
	return h
}

func (w *walk) hasExpired(m *mosquittodb.Message) bool {
	return m.ExpiresAt != 0 && m.ExpiresAt < w.now.Unix()
}

// isFigure reports whether a message is one of Mosquitto's about itself. Sluice has its own.
func isFigure(m *mosquittodb.Message) bool { return strings.HasPrefix(m.Topic, access.SystemPrefix) }

func sizeOf(m *mosquittodb.Message) int64 {
	return m.Bytes + int64(len(m.Topic)+len(m.Sender)+len(m.User)) + recordOverhead
}

// unfit notes what a message needs, and says why it cannot be stored, if it cannot.
func (w *walk) unfit(m *mosquittodb.Message) *reason {
	if m.Partial || m.Bytes > maxPacketBytes {
		return beyondAnyLimit
	}
	w.Needs.packetBytes = max(w.Needs.packetBytes, m.Bytes)
	w.Needs.noteTopic(m.Topic)
	switch {
	case w.config != nil && m.Bytes > int64(w.config.MQTT.MaxPacketSize):
		return tooLarge
	case w.limits().Check(m.Topic) != nil:
		return badTopic
	}
	return nil
}

func (w *walk) limits() topic.Limits {
	if w.config == nil {
		return topic.Limits{MaxLength: maxTopicBytes, MaxDepth: maxTopicDepth}
	}
	return w.config.Limits.Topic()
}

func (w *walk) takeRetained() error {
	return w.db.Retained(func(m *mosquittodb.Message) (err error) {
		w.into.beginStep()
		why := expired
		if !w.hasExpired(m) {
			why = w.unfit(m)
		}
		if why == nil && w.into != nil {
			why, err = w.into.retain(w.senderOf(m).namespace, m)
		}
		if why != nil {
			w.omit("", why, m.Topic).messages++
		} else {
			w.Retained++
			w.Needs.retainedBytes += sizeOf(m)
		}
		return err
	})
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

func (w *walk) place(c *client) *reason {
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
	c.home, why = w.owners.homeOf(c.Client, c.filters)
	return why
}

func (w *walk) takeSessions() (err error) {
	for _, c := range w.clients {
		w.into.beginStep()
		c.omitted, c.filters = w.place(c), nil
		if c.isBridge { // it loses nothing unless it has messages
			continue
		}
		if c.omitted == nil && w.into != nil {
			if c.omitted, err = w.into.beginSession(c, w.timeLeft(c)); err != nil {
				return err
			}
		}
		if c.omitted != nil {
			w.omit(c.ID, c.omitted, "").session = true
		} else {
			w.Sessions++
			w.Needs.sessions++
		}
	}
	return nil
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

func (w *walk) takeSubscriptions() error {
	err := w.db.Subscriptions(func(s mosquittodb.Subscription) (err error) {
		c := w.byID[s.Client]
		if c == nil || c.isBridge {
			return nil
		}
		sub, why := w.asSubscription(s)
		if why = cmp.Or(c.omitted, why); why == nil && w.into != nil {
			why, err = w.into.subscribe(c, sub)
		}
		if why != nil {
			w.omit(c.ID, why, s.Filter).subscriptions++
			return err
		}
		w.Subscriptions++
		c.subscriptions++
		w.Needs.subscriptionsOfOne = max(w.Needs.subscriptionsOfOne, c.subscriptions)
		return err
	})
	if err != nil || w.into == nil {
		return err
	}
	return w.into.syncSessions()
}

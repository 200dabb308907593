package changeover

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/daemon/changeover/mosquittodb"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/topic"
)

// budgetPerClient keeps a walk, which also holds the clients that get no session, to about a third of the budget.
const budgetPerClient = 1500

// A walk goes through a Database, and decides what becomes of each part. Its memory grows with the
// number of sessions and subscriptions alone, which the daemon holds anyway.
type walk struct {
	*Database
	Report
	// config is nil for one that admits everybody, and has every bridge and the highest limits.
	config *config.Config
	// into is nil in a preview.
	into *intake
	// budget is the gateway's memory for clients, or 0 in a preview.
	budget int64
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

	// subscriptions are places in the file.
	subscriptions []int64
	// waiting is the size of the messages that it is owed.
	waiting int64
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
	if w.now.Before(w.Saved) { // the clock has yet to be set, and times of expiry go by Mosquitto's
		w.now = w.Saved
	}
	// Retained messages come first, since a bridge offers its remote those that are older than its backlog.
	for _, step := range []func() error{w.readClients, w.takeRetained, w.takeSessions, w.takeQueues, w.takeUnreleased} {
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
		if w.budget > 0 && int64(len(w.clients))*budgetPerClient > w.budget {
			return fmt.Errorf("it has over %d sessions, which is too many for the gateway's memory; raise the service's MemoryMax, or limits.max_memory", len(w.clients))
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
			c.likeBridge = s.LikeBridge() && (c.likeBridge || len(c.subscriptions) == 0)
			c.subscriptions = append(c.subscriptions, s.At)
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

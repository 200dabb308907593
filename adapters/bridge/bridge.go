// Package bridge owns the exchange of Messages with another MQTT broker.
//
// A Bridge has one connection at a time, and keeps three rules:
//
//   - A Cursor moves only over records that the remote has acknowledged, that are
//     not for it, or that are in a declared Gap.
//   - What comes in is acknowledged only once it is stored, and each Destination stores it in order.
//   - No Message goes to a broker where it has been, except a retained one that the broker may have lost.
//
// refresh.go says how the retained Messages of the two ends are kept alike.
package bridge

import (
	"context"
	"crypto/tls"
	"errors"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/adapters/bridge/internal/wire"
	"github.com/sluice-mq/sluice/adapters/bridge/mark"
	"github.com/sluice-mq/sluice/adapters/dial"
	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/adapters/internal/link"
	"github.com/sluice-mq/sluice/adapters/internal/resend"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/topic"
)

// Options define a Bridge.
type Options struct {
	Gateway, Name string
	// Handle publishes what comes in.
	Handle *access.Handle

	// URL has a port, and the scheme tcp, tls, ws or wss.
	URL *url.URL
	// Fallbacks are tried in turn while URL cannot be reached.
	Fallbacks []*url.URL
	// Proxy, if set, carries every connection.
	Proxy *dial.Proxy
	// TLS is called for each tls or wss connection, so renewed certificates are used.
	TLS func() (*tls.Config, error)
	// V311 speaks MQTT 3.1.1 or, with V31 too, MQTT 3.1. The default is 5.
	V311, V31                    bool
	ClientID, Username, Password string
	KeepAlive                    time.Duration
	// SessionExpiry is how long the remote is asked to keep the Sources' Messages. With 0 it keeps no session.
	SessionExpiry time.Duration
	// MaxPacketBytes holds in both directions.
	MaxPacketBytes int
	// MaxInFlight caps the Messages that the remote has yet to acknowledge.
	MaxInFlight int

	Forwards []Forward
	Sources  []Source
	Notices  Notices

	// For tests, timeScale divides every pause, and stallAfter replaces the usual time.
	timeScale, stallAfter time.Duration
}

// A Forward sends one Stream, which has the Bridge's [Reader] among its Readers.
type Forward struct {
	Stream *stream.Stream
	// Filters, if there are any, narrow what is sent.
	Filters []string
	Remap   Remap
	// Rules come before Remap.
	Rules []Rule
	// Retain passes on a Message's Retain flag.
	Retain bool
	// SetAsideDenied gives up on a Message that the remote does not authorize,
	// where the default is to wait.
	SetAsideDenied bool
}

// RemoteTopic is what a Topic is called at the remote, or empty if the Filters leave it out.
func (f Forward) RemoteTopic(name string) string {
	if !f.passes(name) {
		return ""
	}
	return remap(f.Rules, f.Remap, name)
}

func (f Forward) passes(name string) bool { return stream.Takes(f.Filters, name) }

// A Source is one subscription at the remote.
type Source struct {
	Filter string
	Remap  Remap
	// Rules come before Remap.
	Rules []Rule
	// AtMostOnce subscribes at QoS 0, for which the remote holds nothing while the link is down.
	AtMostOnce bool
}

func (s Source) localTopic(name string) string { return remap(s.Rules, s.Remap, name) }

// A Rule is a Remap for the Topics that match its Filter.
type Rule struct {
	Filter string
	Remap  Remap
}

// remap applies the first Rule that matches, or else the Remap.
func remap(rules []Rule, otherwise Remap, name string) string {
	for _, r := range rules {
		if topic.Match(r.Filter, name) {
			return r.Remap.apply(name)
		}
	}
	return otherwise.apply(name)
}

// A Remap takes one prefix off a Topic, if it is there, and puts another on.
type Remap struct{ Strip, Add string }

func (r Remap) apply(name string) string { return r.Add + strings.TrimPrefix(name, r.Strip) }

// Reader names a bridge's Cursor in a Stream.
func Reader(name string) string { return "bridge:" + name }

// maxDelay is the longest wait between two tries of anything.
const maxDelay = 20 * time.Second

// A Bridge exchanges Messages with one remote until it is closed.
type Bridge struct {
	forward.Set[*forwarder]
	options Options
	storage *storage.Storage
	link    *link.Link
	mark    string
	sources []*source
	echoes  echoes
	mirror  mirror
	resends *resend.Set
	// conn is the present session's, or nil.
	conn atomic.Pointer[wire.Conn]
	// inwardFault is why the remote's Messages cannot be stored.
	inwardFault *link.Fault
	// Of the remote's Messages that were given up on, the invalid ones were never published.
	// The rest were refused by the router or for want of a right, and are counted as losses there.
	invalid  *loss.Counter
	refusals rate.Sometimes

	// Only the Bridge's own goroutine uses these.
	senders []*sender
	// noIdentifiers says that the last connection was closed for using them.
	noIdentifiers bool
	// redelivery paces the connections that are made to get again what could not be stored.
	redelivery *backoff.ExponentialBackOff
	dialler    dialler
	// notified is the payload of the last local notice.
	notified string
	// hangups are those that came while retained Messages were being sent again.
	hangups republishHangups
	// extraHangups counts those on a filter that no Source has.
	extraHangups int
	// asking paces refreshes, and republishing the retained Messages that are sent again.
	asking, republishing allowance

	// mu guards the count of Messages that were given up on, lastRefusal, and each source's err.
	mu          sync.Mutex
	givenUp     uint64
	lastRefusal string
}

// Start starts a Bridge. It needs no answer from the remote.
func Start(o Options) (*Bridge, error) {
	namespace := o.Handle.Namespace()
	st := namespace.Storage()
	log := st.Logger.With("bridge", o.Name)
	b := &Bridge{
		Set:     forward.Set[*forwarder]{Where: "bridge " + o.Name},
		options: o, storage: st, link: link.New(link.Options{Log: log, MaxDelay: maxDelay, Jitter: 0.5, TimeScale: o.timeScale}),
		mark: mark.Of(o.Gateway, namespace), sources: newSources(o.Sources), refusals: rate.Sometimes{Interval: time.Minute},
		inwardFault: link.NewFault(log, "inward", "cannot store the remote's messages, which are left waiting there", "taking the remote's messages again"),
	}
	b.resends = resend.NewSet(namespace, Reader(o.Name))
	b.resends.Start()
	b.invalid, b.redelivery = st.Losses.Counter(b.Where, loss.Lost, loss.Invalid), b.link.NewBackoff(maxDelay)
	b.mirror.topics, b.mirror.counted = map[uint64]topicState{}, map[uint32]uint8{}
	b.dialler = newDialler(o, b.link)
	for _, f := range o.Forwards {
		if err := b.addForward(f); err != nil {
			b.Close()
			return nil, err
		}
	}
	b.WatchStalls(forward.StallOptions{Link: b.link, After: o.stallAfter, Carried: func() uint64 { return b.conn.Load().Carried() }})
	b.link.Start(b.runSession)
	return b, nil
}

// Close lets what is in flight be acknowledged, for a few seconds at most.
func (b *Bridge) Close() {
	b.link.Close()
	b.resends.Close()
}

// runSession returns nil if this side closed the connection, as it does in order to connect again.
func (b *Bridge) runSession(context.Context) error {
	b.notifyLocally(false)
	s, err := b.connect()
	if err != nil {
		return err
	}
	began := time.Now()
	b.conn.Store(s.conn)
	defer b.conn.Store(nil)
	b.notifyLocally(true)
	err = s.run()
	b.notifyLocally(false)
	if time.Since(began) > 2*maxDelay {
		b.link.ResetBackoff()
	}
	b.link.NoteOutcome(s.delivered, s.sentLarge && errors.Is(err, wire.ErrSilent))
	return err
}

// Package bridge owns the exchange of Messages with another MQTT broker.
//
// A Bridge has one connection at a time, and keeps three rules:
//
//   - A Cursor moves only over records that the remote has acknowledged, that are
//     not for it, or that are in a declared Gap.
//   - What comes in is acknowledged, in order, only once it is stored.
//   - No Message goes to a broker where it has been.
package bridge

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/adapters/bridge/internal/wire"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
)

// Options define a Bridge.
type Options struct {
	Gateway, Name string
	// Handle publishes what comes in.
	Handle *access.Handle

	// URL has a port, and the scheme tcp, tls, ws or wss.
	URL *url.URL
	// TLS is called for each tls or wss connection, so renewed certificates are used.
	TLS func() (*tls.Config, error)
	// V311 speaks MQTT 3.1.1, where the default is 5.
	V311                         bool
	ClientID, Username, Password string
	KeepAlive                    time.Duration
	// SessionExpiry is how long the remote is asked to keep the Sources' Messages.
	SessionExpiry time.Duration
	// MaxPacketBytes holds in both directions.
	MaxPacketBytes int
	// MaxInFlight caps the Messages that the remote has yet to acknowledge.
	MaxInFlight int

	Forwards []Forward
	Sources  []Source

	// haste divides every pause, for tests.
	haste time.Duration
}

// A Forward sends one Stream, which has the Bridge's [Reader] among its Readers.
type Forward struct {
	Stream *stream.Stream
	// Filters, if there are any, narrow what is sent.
	Filters []string
	Remap   Remap
	// Retain passes on a Message's Retain flag.
	Retain bool
	// SetAsideDenied gives up on a Message that the remote does not authorize,
	// where the default is to wait.
	SetAsideDenied bool
}

// A Source is one subscription at the remote.
type Source struct {
	Filter string
	Remap  Remap
}

// A Remap takes one prefix off a Topic, if it is there, and puts another on.
type Remap struct{ Strip, Add string }

func (r Remap) apply(topic string) string { return r.Add + strings.TrimPrefix(topic, r.Strip) }

// Reader names a bridge's Cursor in a Stream.
func Reader(name string) string { return "bridge:" + name }

const (
	// stopGrace is how long a connection that is being closed waits for acks.
	stopGrace  = 3 * time.Second
	firstPause = 250 * time.Millisecond
	maxPause   = 20 * time.Second
	// maxStalls caps the doubling of patience for a Message that needs longer.
	maxStalls = 4
)

// A Bridge exchanges Messages with one remote until it is closed.
type Bridge struct {
	options  Options
	storage  *storage.Storage
	log      *slog.Logger
	mark     string
	forwards []*forward
	sources  []*source
	echoes   echoes
	refusals rate.Sometimes
	wake     chan struct{}
	stopping context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup

	// Only the Bridge's own goroutine uses these.
	lanes []*lane
	// turn is the lane that is served next.
	turn int
	// stalls counts the connections in a row that fell silent with nothing delivered.
	stalls int
	// noIdentifiers says that the last connection was closed for using them.
	noIdentifiers bool
	// redelivery paces the connections that are made to get again what could not be stored.
	redelivery *backoff.ExponentialBackOff

	// mu also guards what forwards, lanes and sources report.
	mu     sync.Mutex
	status linkStatus
}

// Start starts a Bridge. It needs no answer from the remote.
func Start(o Options) (*Bridge, error) {
	o.haste = cmp.Or(o.haste, 1)
	namespace := o.Handle.Namespace()
	b := &Bridge{
		options: o, storage: namespace.Storage(), log: namespace.Storage().Logger.With("bridge", o.Name),
		mark: Mark(o.Gateway, namespace), sources: newSources(o.Sources), wake: make(chan struct{}, 1),
		refusals: rate.Sometimes{Interval: time.Minute}, status: linkStatus{err: "not connected yet"},
	}
	b.redelivery = b.newBackoff()
	for _, f := range o.Forwards {
		if err := b.addForward(f); err != nil {
			return nil, fmt.Errorf("bridge %s: %w", o.Name, err)
		}
	}
	b.stopping, b.stop = context.WithCancel(context.Background())
	b.running.Go(func() {
		for _, l := range b.lanes {
			if !l.retries {
				defer l.log.Watch(b.nudge)()
			}
		}
		b.keepConnected()
	})
	return b, nil
}

// Close lets what is in flight be acknowledged, for a few seconds at most.
func (b *Bridge) Close() {
	b.stop()
	b.running.Wait()
}

func (b *Bridge) nudge() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// after returns when a pause will be over, and wakes the Bridge then.
func (b *Bridge) after(pause time.Duration) time.Time {
	over := time.Now().Add(pause)
	time.AfterFunc(pause, b.nudge)
	return over
}

func (b *Bridge) newBackoff() *backoff.ExponentialBackOff {
	haste := b.options.haste
	pauses := &backoff.ExponentialBackOff{InitialInterval: firstPause / haste, MaxInterval: maxPause / haste, Multiplier: 2, RandomizationFactor: 0.5}
	pauses.Reset()
	return pauses
}

func (b *Bridge) keepConnected() {
	pauses := b.newBackoff()
	for {
		s, err := b.connect()
		if err == nil {
			began := time.Now()
			err = s.run()
			if s.delivered || time.Since(began) > 2*maxPause {
				pauses.Reset()
			}
			if s.delivered {
				b.stalls = 0
			} else if s.heavy && errors.Is(err, wire.ErrSilent) {
				b.stalls = min(b.stalls+1, maxStalls)
			}
		}
		if b.stopping.Err() != nil {
			return
		}
		if err == nil {
			continue // closed in order to connect again
		}
		b.setLink(err)
		select {
		case <-time.After(pauses.NextBackOff()):
		case <-b.stopping.Done():
			return
		}
	}
}

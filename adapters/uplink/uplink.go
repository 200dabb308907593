// Package uplink owns the forwarding of Streams to a remote Kafka cluster.
//
// One goroutine does all of an Uplink's work, in sessions that each have one
// producer. It keeps three rules:
//
//   - A Cursor moves only over records that Kafka has confirmed, or committed,
//     or that are in a declared Gap, with none missing between.
//   - Once a record has failed, nothing more is written until every lane has gone
//     back to its first unconfirmed record. So no record overtakes another.
//   - Whatever goes wrong, a new session can start from the Cursors.
package uplink

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

// Options define an Uplink.
type Options struct {
	Gateway, Name string
	// RenamedFrom is an earlier Name, whose progress is adopted.
	RenamedFrom string
	Cluster     cluster.Options
	ExactlyOnce bool
	StateTopic  string
	// Compression is none, snappy, gzip, lz4 or zstd.
	Compression string
	Forwards    []Forward

	// For tests, haste divides every pause, and the others replace the usual times.
	haste, transactionTimeout, verifyAllEvery time.Duration
}

// A Forward sends one Stream, which has the Uplink's Name among its Readers.
type Forward struct {
	Stream *stream.Stream
	// Topic may hold {gateway}, {namespace}, {stream} and {topic}.
	Topic string
	// A higher Priority goes first.
	Priority int
}

const (
	// stopGrace is how long Close waits for what is in flight.
	stopGrace = 3 * time.Second
	// The longest pauses between tries. A link that is down costs nothing to try,
	// while a refusal costs a handshake, and a twin's session is ended by each try.
	maxLinkPause    = 4 * time.Second
	maxRefusalPause = 30 * time.Second
	twinPause       = 5 * time.Minute
	// maxStalls caps the doubling of timeouts for a record that needs longer.
	maxStalls = 4
)

// An Uplink forwards Streams to one cluster until it is closed.
type Uplink struct {
	options  Options
	storage  *storage.Storage
	log      *slog.Logger
	run      string
	forwards []*forward
	wake     chan struct{}
	stopping context.Context
	stop     context.CancelFunc
	abort    context.CancelFunc
	running  sync.WaitGroup
	traffic  cluster.Traffic

	// Only the Uplink's goroutine uses these.
	lanes   []*lane
	turns   uint64
	page    wal.Page
	topics  map[string]*topic
	clock   kafkaClock
	reports reporter
	claim   claim
	// stalls counts the sessions in a row that timed out with nothing delivered.
	stalls int

	mu     sync.Mutex
	status linkStatus
	// replays wait to become lanes.
	replays []*lane
}

// Start starts forwarding. It needs no answer from Kafka.
func Start(st *storage.Storage, o Options) (*Uplink, error) {
	u := &Uplink{
		options: o, storage: st, log: st.Logger.With("uplink", o.Name), run: rand.Text()[:10],
		wake: make(chan struct{}, 1), topics: map[string]*topic{}, clock: kafkaClock{local: st.Clock},
		status: linkStatus{err: "not connected yet", since: time.Now()},
	}
	u.options.Cluster.Traffic = &u.traffic
	u.reports = newReporter(u)
	for _, f := range o.Forwards {
		if err := u.addForward(f); err != nil {
			return nil, fmt.Errorf("uplink %s: %w", o.Name, err)
		}
	}
	var ctx context.Context
	ctx, u.abort = context.WithCancel(context.Background())
	u.stopping, u.stop = context.WithCancel(ctx)
	u.running.Go(func() {
		for _, l := range u.lanes {
			defer l.log.Watch(u.nudge)()
		}
		u.keepConnected(ctx)
	})
	return u, nil
}

// Close lets what is in flight finish, for a few seconds at most.
func (u *Uplink) Close() {
	u.stop()
	grace := stopGrace
	if u.whyDown() != "" {
		grace = 0
	}
	defer time.AfterFunc(grace, u.abort).Stop()
	u.running.Wait()
	u.abort()
}

// Name is the Uplink's.
func (u *Uplink) Name() string { return u.options.Name }

func (u *Uplink) nudge() {
	select {
	case u.wake <- struct{}{}:
	default:
	}
}

func (o Options) scaled(d time.Duration) time.Duration { return d / cmp.Or(o.haste, 1) }

func (u *Uplink) scaled(d time.Duration) time.Duration { return u.options.scaled(d) }

func (u *Uplink) newBackoff(longest time.Duration) *backoff.ExponentialBackOff {
	b := &backoff.ExponentialBackOff{
		InitialInterval: u.scaled(250 * time.Millisecond), MaxInterval: u.scaled(longest), Multiplier: 2, RandomizationFactor: 0.25,
	}
	b.Reset()
	return b
}

func (u *Uplink) keepConnected(ctx context.Context) {
	link, refusal := u.newBackoff(maxLinkPause), u.newBackoff(maxRefusalPause)
	for u.stopping.Err() == nil {
		s := newSession(u)
		err := s.run(ctx)
		if u.stopping.Err() != nil {
			return
		}
		if s.delivered || time.Since(s.began) > maxRefusalPause && s.up {
			link.Reset()
			refusal.Reset()
		}
		failure, isFailure := errors.AsType[*cluster.BrokerError](err)
		silence, silent := errors.AsType[*cluster.SilenceError](err)
		if s.delivered {
			u.stalls = 0
		} else if s.up && silent && !silence.Answering && s.largest > initialWindow || (isFenced(err) || errors.Is(err, errRenew)) && s.outOfTime() {
			u.stalls = min(u.stalls+1, maxStalls)
		}

		var pause time.Duration
		switch {
		case errors.Is(err, errRenew):
			continue
		case s.up && isProducerError(err) && (s.delivered || link.NextBackOff() < u.scaled(time.Second)):
			u.log.Warn("Kafka ended the producer; a new one resumes from the cursor", "event", "producer", "cause", err.Error())
			continue
		case errors.Is(err, errTwin):
			pause = u.scaled(twinPause)
		case silent || isFailure && !failure.Refused || isPassing(err):
			pause = link.NextBackOff()
		default:
			pause = refusal.NextBackOff()
		}
		u.setLink(err)
		select {
		case <-time.After(pause):
		case <-u.stopping.Done():
		}
	}
}

func (u *Uplink) forward(stream string) (*forward, error) {
	i := slices.IndexFunc(u.forwards, func(f *forward) bool { return f.name == stream })
	if i < 0 {
		return nil, fmt.Errorf("uplink %s does not forward a Stream called %q", u.options.Name, stream)
	}
	return u.forwards[i], nil
}

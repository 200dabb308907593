// Package downlink owns the consuming of a remote Kafka topic into local Topics.
//
// A partition's offset is stored in the same publish as the Messages before it,
// so it moves when they are on flash, and a power cut neither loses nor repeats
// one. No consumer group is used: every gateway gets every record, and no outage
// is too long for its offsets.
//
// Each offset goes to the state topic before the Messages in front of it are
// published, so a gateway that takes this one's place repeats none of them.
package downlink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/storage"
)

// Options define a Downlink.
type Options struct {
	Gateway, Uplink string
	// Siblings are the other uplinks that bring this Topic into this namespace.
	// Offsets under any other name are taken for this uplink's, from before a rename.
	Siblings []string
	Cluster  cluster.Options
	// StateTopic is where the position is recorded, and the time is asked.
	StateTopic string
	// Forwards holds the topic template of each of the Uplink's forwards, by Stream.
	Forwards map[string]string

	// Started is when this run of the gateway began, before it stored anything.
	Started time.Time

	Handle *access.Handle
	Topic  string
	To     Template
	Begin  Begin
	// MaxAge, unless it is 0, skips older records, and has the others expire at that age.
	MaxAge        time.Duration
	Retain        bool
	MaxBatchBytes int

	// For tests, haste divides every pause.
	haste time.Duration
}

// The longest pauses between tries. A refusal costs a handshake, and lasts until somebody acts.
const (
	maxLinkPause    = 4 * time.Second
	maxRefusalPause = 30 * time.Second
)

// A Downlink consumes one topic until it is closed.
type Downlink struct {
	options Options
	storage *storage.Storage
	log     *slog.Logger
	stop    context.CancelFunc
	running sync.WaitGroup
	traffic cluster.Traffic
	counts  [fates]atomic.Uint64
	missed  atomic.Uint64
	// worked says that all has gone well since the last failure.
	worked atomic.Bool

	// Only the Downlink's goroutine uses these.
	link, refusal *backoff.ExponentialBackOff
	// sawMissing says that the topic is newer than the Downlink, so all of it is wanted.
	sawMissing bool
	takeover   takeover
	// tookOver says that the offsets have been compared with those in the state topic.
	tookOver bool

	// storing is held while records are unpacked and stored, so one batch at most is in memory.
	storing sync.Mutex
	clock   clock
	// refusedUntil is when the state topic is next tried after a refusal. unreadable says that it could not be read.
	refusedUntil time.Time
	unreadable   bool
	// complained is when each fate was last logged.
	complained [fates]time.Time

	mu               sync.Mutex
	paused, stateErr string
	lags             map[int32]int64
}

// Start starts consuming. It needs no answer from Kafka.
func Start(o Options) *Downlink {
	st := o.Handle.Namespace().Storage()
	d := &Downlink{options: o, storage: st, log: st.Logger.With("uplink", o.Uplink, "topic", o.Topic), lags: map[int32]int64{}}
	d.options.Cluster.Traffic = &d.traffic
	d.link, d.refusal = d.newBackoff(maxLinkPause), d.newBackoff(maxRefusalPause)
	var ctx context.Context
	ctx, d.stop = context.WithCancel(context.Background())
	now := st.Clock.Now()
	d.running.Go(func() {
		d.noteStart(ctx, now)
		touchMarker(st)
		defer touchMarker(st)
		for ctx.Err() == nil {
			d.session(ctx)
		}
	})
	return d
}

// Close returns once what was being stored is on flash.
func (d *Downlink) Close() {
	d.stop()
	d.running.Wait()
}

func (d *Downlink) scaled(t time.Duration) time.Duration { return t / cmp.Or(d.options.haste, 1) }

func (d *Downlink) newBackoff(longest time.Duration) *backoff.ExponentialBackOff {
	b := &backoff.ExponentialBackOff{
		InitialInterval: d.scaled(250 * time.Millisecond), MaxInterval: d.scaled(longest), Multiplier: 2, RandomizationFactor: 0.25,
	}
	b.Reset()
	return b
}

// rest says why a session failed, and waits until the next is due.
func (d *Downlink) rest(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	worked := d.worked.Swap(false)
	if worked {
		d.link.Reset()
		d.refusal.Reset()
	}
	failure, unreached := errors.AsType[*cluster.BrokerError](err)
	_, silent := errors.AsType[*cluster.SilenceError](err)
	pause := d.refusal
	if silent || unreached && !failure.Refused || kerr.IsRetriable(err) {
		pause = d.link
	}
	// Leaders move in the ordinary way of things, so one such answer is no news.
	if !worked || !kerr.IsRetriable(err) {
		d.setPaused(explain(err))
	}
	select {
	case <-time.After(pause.NextBackOff()):
	case <-ctx.Done():
	}
}

func explain(err error) string {
	switch {
	case errors.Is(err, cluster.ErrNotCreated):
		return fmt.Sprintf("%v; create the topic, or let this account create it", err)
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return "access denied (TOPIC_AUTHORIZATION_FAILED); grant this account Read on the topic"
	case errors.Is(err, cluster.ErrBatchTooLarge):
		return fmt.Sprintf("%v; raise the downlink's max_batch_size", err)
	}
	return err.Error()
}

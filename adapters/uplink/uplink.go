// Package uplink owns the forwarding of Streams to a remote Kafka cluster.
//
// One goroutine does all of an Uplink's work, in sessions that each have one
// producer. It keeps three rules:
//
//   - A Cursor moves only over records that Kafka has confirmed, or committed,
//     that its filters leave out, or that are in a declared Gap, with none missing between.
//   - Once a record has failed, nothing more is written until every sender has gone
//     back to its first unconfirmed record. So no record overtakes another.
//   - Whatever goes wrong, a new session can start from the Cursors.
package uplink

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/adapters/internal/link"
	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/adapters/uplink/datacap"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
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
	// Meter, if set, counts the bytes and has the data cap.
	Meter *datacap.Meter
	// Probe is for Diagnose.
	Probe Probe

	// For tests, timeScale divides every pause, and the others replace the usual times.
	timeScale, transactionTimeout, verifyAllEvery, announceWait, accountEvery, stallAfter time.Duration
	// maxTopics, for tests, replaces the usual cap.
	maxTopics int
}

// A Forward sends one Stream, which has the Uplink's Name among its Readers, with any filters.
type Forward struct {
	Stream *stream.Stream
	// Topic may hold {gateway}, {namespace}, {stream} and {topic}.
	Topic string
	// A higher Priority goes first.
	Priority int
}

// duplicateIDDelay is long because each try ends the session of the other gateway that has this one's id.
const duplicateIDDelay = 5 * time.Minute

// An Uplink forwards Streams to one cluster until it is closed.
type Uplink struct {
	forward.Set[*forwarder]
	options Options
	storage *storage.Storage
	link    *link.Link
	// entry is what this run puts in each record of the state topic.
	entry     state.Entry
	traffic   cluster.Traffic
	condition cluster.Condition
	dataCap   *datacap.Link
	// stateFault is why the state topic cannot be written.
	stateFault *link.Fault
	// skew is the cluster's time less the steady time, in microseconds, or 0 if unknown.
	skew    atomic.Int64
	closing sync.Once

	// Only the Uplink's goroutine uses these.
	senders []*sender
	page    wal.Page
	topics  map[string]*topic
	// distinct holds the names that Kafka takes for those of other topics.
	distinct  map[string]bool
	reports   reporter
	losses    lossReporter
	committed committedCursors
	learned   learned
	capped    capState
	// transactionLimit caps a transaction's bytes once one has been lost.
	transactionLimit int64

	// replays wait to become senders. There is room for all, as a forward has one at a time.
	replays chan *sender
}

// Start starts forwarding. It needs no answer from Kafka.
func Start(st *storage.Storage, o Options) (*Uplink, error) {
	log := st.Logger.With("uplink", o.Name)
	u := &Uplink{
		Set:     forward.Set[*forwarder]{Where: "uplink " + o.Name},
		options: o, storage: st, link: link.New(link.Options{Log: log, TimeScale: o.timeScale}),
		entry:  state.Entry{Gateway: o.Gateway, Uplink: o.Name, RenamedFrom: o.RenamedFrom, Folder: folderID(st), Run: rand.Text()[:10]},
		topics: map[string]*topic{}, distinct: map[string]bool{}, replays: make(chan *sender, len(o.Forwards)),
		stateFault: link.NewFault(log, "state_topic",
			"cannot write the state topic; records are still delivered, and gaps wait on the gateway", "the state topic can be written again"),
	}
	u.stateFault.EachCause = true
	u.options.Cluster.Traffic, u.options.Cluster.TimeScale = &u.traffic, o.timeScale
	u.dataCap = o.Meter.Attach(&u.traffic, u.link.Wake)
	u.options.Cluster.Condition, u.condition.Log = &u.condition, log
	u.reports = reporter{pace: rate.NewLimiter(rate.Every(u.link.Scaled(reportEvery)), reportBurst), backoff: u.link.NewBackoff(maxStatePause)}
	for _, f := range o.Forwards {
		if err := u.addForward(f); err != nil {
			u.Close()
			return nil, err
		}
	}
	u.loadLimits()
	u.losses.open(st, o.Name)
	u.WatchStalls(forward.StallOptions{Link: u.link, After: o.stallAfter, Carried: u.condition.SentBulk.Load, Cause: u.condition.Trouble})
	u.link.Start(u.runSessionWithinCap)
	return u, nil
}

// Close lets what is in flight finish, for a few seconds at most.
func (u *Uplink) Close() {
	u.link.Close()
	u.dataCap.Detach()
	u.closing.Do(func() { u.noteArrivals(true) })
}

// runSession returns nil if a new producer should follow at once.
func (u *Uplink) runSession(ctx context.Context) error {
	u.pollIfDue()
	s, before := newSession(u), u.traffic.Total()
	err := s.run(ctx)
	if u.link.Stopping().Err() != nil {
		return nil
	}
	u.link.NoteWaste(u.traffic.Total() - before - s.chargedBytes)
	if s.up.Load() && time.Since(s.began) > link.MaxRefusedDelay {
		u.link.ResetBackoff()
	}
	silence, silent := errors.AsType[*cluster.SilenceError](err)
	_, resent := errors.AsType[*cluster.ResendError](err)
	slowRecord := s.up.Load() && silent && !silence.Answering && s.largest > initialWindow
	slowTransaction := (isFenced(err) || errors.Is(err, errRenew)) && s.txn.open && time.Since(s.txn.began) >= s.transactionTimeout()
	u.link.NoteOutcome(s.delivered, slowRecord || slowTransaction)

	switch {
	case s.adapt(err) || errors.Is(err, errRenew) || resent && s.up.Load() && s.chargedBytes > 0:
		return nil
	case s.up.Load() && isProducerError(err) && (s.delivered || u.link.NextDelay(err) < u.link.Scaled(time.Second)):
		u.link.Log.Warn("Kafka ended the producer; a new one resumes from the cursor", "event", "producer", "cause", err.Error())
		return nil
	case errors.Is(err, errDuplicateID):
		return &link.RefusedError{Err: err, RetryAfter: duplicateIDDelay}
	case cluster.IsUnreachable(err) || isPassing(err):
		return err
	}
	return &link.RefusedError{Err: err}
}

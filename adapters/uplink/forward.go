package uplink

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/adapters/internal/link"
	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/adapters/uplink/datacap"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

// A forwarder is a running Forward.
type forwarder struct {
	*forward.Forward
	// yields says that another forward has a higher priority.
	yields    bool
	template  record.Template
	shards    []*shard
	history   *history
	dataCap   *datacap.Link
	replaying atomic.Bool
	// filters are those of its Cursor, and checksum stands for them. leftOut counts the records that they have passed by.
	filters  []string
	checksum uint32
	leftOut  atomic.Uint64
	// freed says that an operator has just made room to set records aside.
	freed atomic.Bool
	// sampled is the last look at a backlog that was slow to read, and sampling says that one is under way.
	sampled  atomic.Pointer[[2]int64]
	sampling atomic.Bool

	// Only the Uplink's goroutine uses the rest.

	// transactionBytes is how much of the Stream one transaction may hold.
	transactionBytes int64
	// While the pause is active, one record is tried after each delay, and probing says that it is on its way.
	pause   *forward.Pause
	probing bool
	// noRoom says that it is paused for lack of room to set a record aside.
	noRoom bool
	// unchecked says that the forward's topic has yet to be looked up or created.
	unchecked bool
	// sentAtVerify is what Sent was when its target was last looked up.
	sentAtVerify uint64
	// invalid counts the records in a row that Kafka called invalid.
	invalid int
	// losses counts the waits that the same lost records have caused.
	losses int
	// toldFilters says that the state topic has them.
	toldFilters bool
	// sentAtReport is what Sent was at the last report, and lastSent when a report last found that changed.
	sentAtReport         uint64
	lastSent, quietUntil time.Time
}

func (u *Uplink) addForward(o Forward) error {
	shared, err := forward.Open(o.Stream, forward.Options{
		Link: u.link, Gateway: u.options.Gateway, Reader: u.options.Name, Where: u.Where, Losses: &u.storage.Losses,
		Priority: o.Priority, LogEachCause: true,
	})
	if err != nil {
		return err
	}
	f := &forwarder{
		Forward: shared, dataCap: u.dataCap, pause: shared.NewPause(link.MaxRefusedDelay),
		template: record.NewTemplate(o.Topic, u.options.Gateway, shared.Namespace, shared.Name),
		yields:   slices.ContainsFunc(u.options.Forwards, func(other Forward) bool { return other.Priority > o.Priority }),
	}
	f.unchecked, f.filters = f.template.Fixed(), f.Cursor.Filters()
	f.checksum = state.Checksum(f.filters)
	for _, source := range f.Shards() {
		s := &shard{Shard: source, forward: f, storedAtStart: source.Log().Bounds().Next}
		s.sender = newSender(f, s)
		s.sender.bounds = &s.bounds
		s.openTallies(u)
		s.bounds.open(u, s)
		s.arrivals = openArrivals(u.storage, u.options, s.bounds.template.Range, s.Log(), s.sender.NextOffset())
		f.shards, u.senders = append(f.shards, s), append(u.senders, s.sender)
	}
	u.Forwards = append(u.Forwards, f)
	f.history, err = u.openHistory(f)
	return err
}

// pauseFor stops the forward for a while, and at least for the given time.
func (f *forwarder) pauseFor(cause string, atLeast time.Duration) {
	f.probing = false
	f.pause.Begin(cause, atLeast)
}

func (f *forwarder) resume() {
	f.probing, f.noRoom = false, false
	f.pause.End()
}

// A shard is the source that follows a Cursor through one Shard.
type shard struct {
	*forward.Shard
	forward  *forwarder
	sender   *sender
	bounds   boundsReporter
	arrivals *arrivals
	// storedAtStart ends the records that an earlier run can have sent.
	storedAtStart uint64

	storage    *storage.Storage
	talliesKey string
	ended      []endedSeries
	// waiting says that the last passLeftOut stopped at a record that may be for sending.
	waiting bool
	// afterWanted follows the last that it found to be, so that it does not read that again.
	afterWanted uint64
}

func (s *shard) reject(ctx context.Context, r wal.Record, cause stream.Cause, detail string) error {
	if cause == stream.SetAside {
		if err := s.Keep(ctx, r, detail); err != nil {
			return err
		}
	}
	return s.Declare(ctx, r, cause, detail)
}

func (s *shard) skipDownlinked(ctx context.Context, span wal.Span) error {
	return s.forward.Cursor.Declare(ctx, stream.Gap{Shard: s.Number, Span: span, Cause: stream.Downlinked})
}

// progress is how far the Shard is done with. In a transaction, it is how far that will be.
func (s *shard) progress() wal.Position {
	p := s.sender.Confirmed()
	if s.bounds.template.ExactlyOnce {
		p = s.sender.Sent()
	}
	if dropped := s.Position(); dropped.Offset > p.Offset {
		return dropped
	}
	return p
}

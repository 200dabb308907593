// Package source owns what the sources that read machines share: the form of a Reading, which Readings
// are published, the bad ones when a machine stops answering, and the state that status shows.
package source

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/adapters/internal/link"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
	"github.com/sluice-mq/sluice/wal/worker"
)

// storeAgainEvery is how often a value that found no room, and that nothing newer will replace, is tried again.
const storeAgainEvery = time.Second

// Options define a Source.
type Options struct {
	// Kind is "modbus" or "opcua".
	Kind, Name string
	Handle     *access.Handle
	Points     []Point
	Retain     bool
	// MaxSilence is how long a Point's unchanged value goes unpublished, or 0 for ever.
	MaxSilence time.Duration
	// ChangesOnly says that the machine itself reports a value only when it changes.
	ChangesOnly bool
}

// A Source publishes one machine's Readings. It is safe for concurrent use.
type Source struct {
	// Log names the Source in its attributes. The Source itself logs when it goes down and comes up.
	Log *slog.Logger

	options Options
	began   time.Time
	stop    func()
	// unsettled wakes the goroutine that stores values again.
	unsettled worker.Signal

	down            *link.Fault
	tried           atomic.Bool
	warning         atomic.Pointer[string]
	published, lost atomic.Uint64
	bad             badPoints

	// mu guards the rest. It is held while publishing, which keeps each Point's Readings in order.
	mu     sync.Mutex
	states []pointState
	// tickets are of the rounds that have Readings, and are not yet known to be on flash.
	tickets []wal.Ticket
	message router.Message
	publish router.Publish
}

// New returns a Source that has yet to hear from its machine. The caller closes it.
func New(o Options) *Source {
	log := o.Handle.Namespace().Storage().Logger.With(o.Kind, o.Name)
	s := &Source{Log: log, options: o, began: time.Now(), unsettled: worker.NewSignal(), states: make([]pointState, len(o.Points))}
	s.down = &link.Fault{
		LogCause: func(cause string) {
			log.Warn("the source is down", "event", "source", "state", link.Down, "cause", cause)
		},
		LogEnd:    func() { log.Info("the source is up", "event", "source", "state", link.Up) },
		EachCause: true,
	}
	// To wait for room would keep the next Readings from subscribers, and leave polls out uncounted.
	s.publish = router.Publish{Messages: []*router.Message{&s.message}, NoWait: true, Final: true, Pace: pace.Patient}
	s.stop = worker.Go(func(ctx context.Context) {
		for worker.Wait(ctx, s.unsettled) && worker.Sleep(ctx, storeAgainEvery) {
			s.storeAgain()
		}
	})
	return s
}

// Close comes after the last Reading.
func (s *Source) Close() { s.stop() }

// Publish takes a Point's Reading, by its index in the Options. It does not wait for the sync.
func (s *Source) Publish(point int, r Reading) {
	e := r.encode()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.take(point, e)
}

func (s *Source) take(point int, e encoded) {
	state := &s.states[point]
	if e.quality == Bad || state.latest.quality == Bad {
		s.bad.note(point, &e)
	}
	state.latest = e
	if s.options.Points[point].isNews(&e, &state.published) || s.isSilenceOver(state) {
		s.send(point)
	}
}

func (s *Source) isSilenceOver(state *pointState) bool {
	hasValue := state.latest.quality != "" && state.latest.quality != Bad
	return hasValue && s.options.MaxSilence > 0 && time.Since(s.began)-state.publishedAt >= s.options.MaxSilence
}

// Confirm says that a machine which reports only changes has just shown that there are none.
// Values that have been silent for MaxSilence are published again, with their own time.
func (s *Source) Confirm() {
	if s.options.MaxSilence == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for point := range s.states {
		if s.isSilenceOver(&s.states[point]) {
			s.send(point)
		}
	}
}

// SetUp says that the machine answers.
func (s *Source) SetUp() {
	s.down.Set("")
	s.tried.Store(true)
}

// Fail says why the machine does not answer. The first call after it did gives each Point one Bad Reading.
func (s *Source) Fail(cause string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := s.down.Cause() == ""
	s.down.Set(cause)
	s.tried.Store(true)
	e := Reading{Quality: Bad, Reason: cause}.encode()
	for point := range s.states {
		if first || s.states[point].latest.quality != Bad {
			s.take(point, e)
		}
	}
}

// Warn sets a problem of a Source that works, such as a line too slow for its interval. Empty text ends it.
func (s *Source) Warn(text string) { s.warning.Store(&text) }

// Losses returns a Counter for values that were lost before they reached the gateway.
func (s *Source) Losses(cause loss.Cause) *loss.Counter {
	return s.options.Handle.Namespace().Storage().Losses.Counter(s.options.Kind+" "+s.options.Name, loss.Lost, cause)
}

// send publishes a Point's latest Reading. If that finds no room, the router counts the loss, and subscribers still get it.
func (s *Source) send(point int) {
	state := &s.states[point]
	state.published, state.publishedAt = state.latest, time.Since(s.began)
	s.published.Add(1)
	if !s.store(point, false) {
		s.lost.Add(1)
	}
}

// store is all or nothing when it tries again, since subscribers have the Reading and its loss is counted.
func (s *Source) store(point int, again bool) (accepted bool) {
	state := &s.states[point]
	s.message = router.Message{
		Topic: s.options.Points[point].Topic, Payload: state.published.append(s.message.Payload[:0]), ContentType: ContentType, Text: true,
		QoS: router.AtLeastOnce, Retain: s.options.Retain,
	}
	s.publish.AllOrNothing, s.publish.Retried = again, again
	ticket, err := s.options.Handle.Publish(context.Background(), &s.publish)
	s.publish.TakeServed()
	state.unstored = err != nil
	isNewRound := ticket != (wal.Ticket{}) && (len(s.tickets) == 0 || s.tickets[len(s.tickets)-1] != ticket)
	if isNewRound {
		s.tickets = append(s.tickets, ticket)
	}
	if isNewRound || err != nil {
		s.unsettled.Send()
	}
	return err == nil
}

// storeAgain keeps a Stream from showing an old value as the present one, after it had no room for a change.
func (s *Source) storeAgain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	roundFailed := false
	for len(s.tickets) > 0 && s.tickets[0].Resolved() {
		roundFailed = s.tickets[0].Wait() != nil || roundFailed
		s.tickets[0], s.tickets = wal.Ticket{}, s.tickets[1:]
	}
	for point := range s.states {
		state := &s.states[point]
		replacedSoon := !s.options.ChangesOnly && !s.options.Points[point].OnChange && state.published.quality != Bad
		if (state.unstored || roundFailed) && state.published.quality != "" && !replacedSoon {
			s.store(point, true)
		}
	}
	if len(s.tickets) > 0 {
		s.unsettled.Send()
	}
}

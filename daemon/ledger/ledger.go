// Package ledger owns the event ledger: what an engineer needs to know happened
// while nobody was watching. Any log record with an "event" attribute is one, so
// no other package needs to know of the ledger.
package ledger

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/wal/worker"
)

// Prefix starts the Topic of each event, and its kind ends it.
const Prefix = "$SYS/sluice/events/"

const (
	kindKey = "event"
	// Each kind gets a burst and then a trickle, so that one cannot crowd out the rest.
	burst   = 20
	trickle = 10 * time.Second
	// maxWaitingBytes caps the events held while they cannot be stored.
	maxWaitingBytes = 64 << 10
	retryEvery      = time.Second
)

// An Event is a JSON object, and its kind.
type Event struct {
	Kind string
	JSON []byte
}

// A Ledger collects events from the start, and holds them until Run stores them.
type Ledger struct {
	worker *worker.Worker
	store  func([]Event) error // set by Run

	mu           sync.Mutex
	kinds        map[string]*kind
	waiting      []Event
	waitingBytes int
}

type kind struct {
	limiter *rate.Limiter
	// omitted counts the events left out since the last that was kept.
	omitted int
}

// New returns an empty Ledger.
func New() *Ledger {
	l := &Ledger{kinds: map[string]*kind{}}
	// A failure is itself an event, so without the pause it would prompt the next try.
	l.worker = worker.New(worker.Options{Every: retryEvery, Retry: retryEvery}, func(context.Context, bool) error { return l.flush(false) })
	return l
}

// Handler returns a handler that passes records to next, and events to the Ledger too.
func (l *Ledger) Handler(next slog.Handler) slog.Handler {
	return slog.NewMultiHandler(next, handler{ledger: l})
}

type handler struct {
	ledger *Ledger
	attrs  []slog.Attr
}

func (handler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

// An event is flat, so that its kind is found.
func (h handler) WithGroup(string) slog.Handler { return h }

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.ledger, slices.Concat(h.attrs, attrs)}
}

func (h handler) Handle(_ context.Context, r slog.Record) error {
	r.AddAttrs(h.attrs...)
	for a := range r.Attrs {
		if a.Key == kindKey {
			h.ledger.add(a.Value.String(), r)
			break
		}
	}
	return nil
}

func (l *Ledger) add(name string, r slog.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	k := l.kinds[name]
	if k == nil {
		k = &kind{limiter: rate.NewLimiter(rate.Every(trickle), burst)}
		l.kinds[name] = k
	}
	if l.waitingBytes >= maxWaitingBytes || !k.limiter.Allow() {
		k.omitted++
		return
	}
	l.keep(name, r)
}

// keep queues an event. The caller holds mu.
func (l *Ledger) keep(name string, r slog.Record) {
	if k := l.kinds[name]; k.omitted > 0 {
		r.AddAttrs(slog.Int("omitted", k.omitted))
		k.omitted = 0
	}
	var line bytes.Buffer
	r.Time = r.Time.UTC()
	_ = slog.NewJSONHandler(&line, nil).Handle(context.Background(), r) // a Buffer cannot fail
	l.waiting = append(l.waiting, Event{name, bytes.TrimSpace(line.Bytes())})
	l.waitingBytes += line.Len()
	l.worker.Wake()
}

// Run stores events, in order, until the context ends, and then once more. It may be called only once.
func (l *Ledger) Run(ctx context.Context, store func([]Event) error) {
	l.store = store
	l.worker.Start()
	<-ctx.Done()
	l.worker.Stop()
	_ = l.flush(true) // there is no later try
}

func (l *Ledger) flush(last bool) error {
	l.mu.Lock()
	for name, k := range l.kinds {
		if k.omitted > 0 && l.waitingBytes < maxWaitingBytes && (last || k.limiter.Allow()) {
			r := slog.NewRecord(time.Now(), slog.LevelWarn, "more events of this kind were left out", 0)
			r.AddAttrs(slog.String(kindKey, name))
			l.keep(name, r)
		}
	}
	events, size := l.waiting, l.waitingBytes
	l.mu.Unlock()
	if len(events) == 0 {
		return nil
	}
	if err := l.store(events); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting, l.waitingBytes = slices.Clone(l.waiting[len(events):]), l.waitingBytes-size
	return nil
}

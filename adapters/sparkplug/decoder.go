// Package sparkplug turns the metrics of Sparkplug B messages into readings.
//
// The originals are only copied to a queue in memory, so nothing here can refuse one or keep it from its subscribers. Its sender
// then waits, so that the queue stays short and an ack covers the readings. One goroutine decodes
// them in order, and owns all that is known of the nodes. The control Shard has each node's and
// device's metrics, and either the aliases of its present birth or none. Data is no cause for a write there.
package sparkplug

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// returnWithin is how long a node has to show itself after a start, and a device to be born after its node.
	returnWithin = 30 * time.Second
	upkeepEvery  = time.Second
	// drainFor is how long a stop goes on decoding what waits.
	drainFor = 5 * time.Second
	// fullFor is how long the state counts as full after it had no room.
	fullFor = time.Hour
)

// Options define a Decoder.
type Options struct {
	To              Template
	Retain, Rebirth bool
	// DeadStream names the Stream for dead letters.
	DeadStream string
	// MaxStateBytes caps what is known of the nodes, and MaxBytes the value in a reading.
	MaxStateBytes int64
	MaxBytes      int
}

// Stats are a Decoder's condition, as the API gives it.
type Stats struct {
	// Nodes and Devices count those that are online, and Offline those of either kind that are not.
	Nodes   int `json:"nodes"`
	Devices int `json:"devices"`
	Offline int `json:"offline"`
	// AwaitingBirth counts those that send data which cannot be decoded without one, and AwaitingExample names one.
	AwaitingBirth   int    `json:"awaiting_birth"`
	AwaitingExample string `json:"awaiting_example"`
	Received        uint64 `json:"received"`
	Readings        uint64 `json:"readings"`
	// NotStored counts the readings that found no room, and Missing the gaps in seq.
	NotStored   uint64 `json:"not_stored"`
	Missing     uint64 `json:"missing"`
	DeadLetters uint64 `json:"dead_letters"`
	Rebirths    uint64 `json:"rebirth_requests"`
	// Backlog counts the Messages yet to be decoded.
	Backlog    int   `json:"backlog"`
	StateBytes int64 `json:"state_bytes"`
	// StateFull says that a birth or a metric has lately found no room.
	StateFull bool `json:"state_full"`
	// LastFailure is the reason of the last dead letter.
	LastFailure string `json:"last_failure"`
}

// A Decoder serves one Namespace. Only Stats may be called at the same time as another method.
type Decoder struct {
	namespace *namespace.Namespace
	storage   *storage.Storage
	handle    *access.Handle
	place     string
	intake    *intake
	bindings  []*router.Binding
	stop      func() // nil unless the goroutine runs

	received, readings, notStored, rebirthsSent router.Total
	missing, dead                               *loss.Counter

	mu    sync.Mutex // guards shown; nothing is taken under it
	shown Stats

	// The rest is the goroutine's, while it runs.
	options    Options
	nodes      map[address]*node
	stateBytes int64
	// census counts the units in each condition.
	census   [conditions]int
	awaiting map[*unit]struct{}
	// due has the units that go offline at their deadline.
	due map[*unit]struct{}
	// fullAt is when the state last had no room, and evictAt when it is worth looking for some again.
	fullAt, evictAt time.Time
	lastFailure     string
	rebirths        *rate.Limiter
	saver           saver
	out             output
}

// Open takes up what is stored, and begins to queue Messages. They are decoded from Start on.
func Open(n *namespace.Namespace, o Options) *Decoder {
	st := n.Storage()
	d := &Decoder{
		namespace: n, storage: st, handle: access.Trusted(n), place: namespace.Qualified(n.Name(), "sparkplug"), options: o,
		nodes: map[address]*node{}, awaiting: map[*unit]struct{}{}, due: map[*unit]struct{}{},
		rebirths: rate.NewLimiter(rebirthsPerSecond, rebirthBurst), saver: newSaver(),
	}
	d.missing, d.dead = st.Losses.Counter(d.place, loss.Lost, loss.Missing), st.Losses.Counter(d.place, loss.SetAside, loss.Rejected)
	d.intake = &intake{memory: st.Memory, wake: worker.NewSignal(), lost: st.Losses.Counter(d.place, loss.Lost, loss.NoMemory)}
	d.load()
	d.show()
	for _, filter := range Filters() {
		if b, err := n.Router().Bind(d.intake, filter, nil); err == nil { // if it is past the limits, so are its Topics
			d.bindings = append(d.bindings, b)
		}
	}
	return d
}

// Namespace is the one that the Decoder serves.
func (d *Decoder) Namespace() *namespace.Namespace { return d.namespace }

// Start starts decoding with the given Options, which may differ from the last.
func (d *Decoder) Start(o Options) {
	if d.stop != nil && o == d.options {
		return
	}
	d.pause()
	if was := d.options; o.To != was.To || was.Retain && !o.Retain {
		d.retireTopics(o)
	}
	d.options = o
	d.saveOptions()
	d.stop = worker.Go(d.run)
}

// retireTopics leaves no reading to look good on a Topic, or as a retained one, that will get no more.
func (d *Decoder) retireTopics(next Options) {
	for u := range d.units {
		if next.To != d.options.To {
			d.silence(u, "the readings have moved to other Topics", time.Now())
		} else {
			d.clearRetained(u)
		}
	}
}

func (d *Decoder) pause() {
	if d.stop != nil {
		d.stop()
		d.stop = nil
	}
}

// Flush waits a few seconds at most for what is queued to be decoded.
func (d *Decoder) Flush() {
	if d.stop != nil {
		ctx, cancel := context.WithTimeout(context.Background(), drainFor)
		defer cancel()
		d.intake.CatchUp(ctx, true)
	}
}

// Close decodes what waits, and stores what a start needs.
func (d *Decoder) Close() {
	d.finish()
	d.save(always)
	d.storage.Memory.Release(budget.Stored, d.stateBytes)
}

// Remove is Close for good. All readings become bad, and nothing stays stored, since births will now go unseen.
func (d *Decoder) Remove() {
	d.finish()
	for u := range d.units {
		d.silence(u, "Sparkplug is no longer decoded here", time.Now())
		d.publishCertificate(u.address, nil)
	}
	d.storage.Memory.Release(budget.Stored, d.stateBytes)
	erase(d.storage)
}

func (d *Decoder) finish() {
	for _, b := range d.bindings {
		b.Remove()
	}
	d.namespace.Router().Drain()
	d.Flush()
	d.pause()
	for { // what is left is lost, and may have changed the aliases
		it, lost := d.intake.oldest()
		if it == nil {
			d.noteMissed(lost)
			return
		}
		lost.note(it.topic)
		d.noteMissed(lost)
		d.intake.lost.Add(1)
		d.intake.remove(wal.Ticket{})
	}
}

func (d *Decoder) run(ctx context.Context) {
	for u := range d.due { // a slow start takes none of their time
		u.deadline = time.Now().Add(returnWithin)
	}
	upkeep := time.NewTicker(upkeepEvery)
	defer upkeep.Stop()
	for ctx.Err() == nil {
		it, before := d.intake.oldest()
		d.noteMissed(before)
		if it != nil {
			d.decode(it)
			d.intake.wake.Send()
		}
		d.save(unlessDeferred)
		d.show()
		if it != nil {
			d.received.Add(1)
			d.intake.remove(d.out.written)
		}
		select {
		case <-d.intake.wake:
		case <-upkeep.C:
			d.expire()
			d.save(whenDue)
		case <-ctx.Done():
		}
	}
}

func (d *Decoder) show() {
	d.mu.Lock()
	defer d.mu.Unlock()
	example := d.shown.AwaitingExample
	if len(d.awaiting) != d.shown.AwaitingBirth {
		example = ""
		for u := range d.awaiting {
			example = u.address.String()
			break
		}
	}
	d.shown = Stats{
		Nodes: d.census[nodeOnline], Devices: d.census[deviceOnline], Offline: d.census[offline],
		AwaitingBirth: len(d.awaiting), AwaitingExample: example, LastFailure: d.lastFailure,
		StateBytes: d.stateBytes, StateFull: !d.fullAt.IsZero() && time.Since(d.fullAt) < fullFor,
	}
}

// Stats returns the Decoder's figures.
func (d *Decoder) Stats() Stats {
	received := d.received.Load() // first, so that the rest include those Messages
	d.mu.Lock()
	s := d.shown
	d.mu.Unlock()
	s.Received, s.Readings, s.NotStored, s.Rebirths = received, d.readings.Load(), d.notStored.Load(), d.rebirthsSent.Load()
	s.Missing, s.DeadLetters, s.Backlog = d.missing.Load(), d.dead.Load(), d.intake.backlog()
	return s
}

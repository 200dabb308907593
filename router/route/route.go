// Package route owns the Route: a source, a pipeline of stages and a target.
//
// A Route from filters whose stages do not wait runs within each publish, so the
// ack covers what it writes. Any other has a worker that reads a Shard, and stores
// what it sends, its stages' state and its place in the Shard in one Write.
package route

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/clock"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/wal/worker"
)

// stateFullFor is how long after an eviction the state counts as full.
const stateFullFor = time.Hour

// counters outlast a Route, so that one that is reopened goes on counting.
type counters struct {
	received, dropped tally
	sent, evicted     router.Total
	// cutShort counts the parts of the sets that max_state ended, and that were dropped.
	dead, cutShort *loss.Counter
	// evictedAt is the steady time of the last eviction, or 0.
	evictedAt atomic.Int64
	failure   atomic.Pointer[string]
}

// A failure becomes the last one when it is counted.
type failure struct {
	counters *counters
	text     string
}

func (f *failure) Add(uint64) { f.counters.failure.Store(&f.text) }

// Stats are a Route's condition, as the API gives it.
type Stats struct {
	Received    uint64 `json:"received"`
	Sent        uint64 `json:"sent"`
	Dropped     uint64 `json:"dropped"`
	DeadLetters uint64 `json:"dead_letters"`
	// Backlog counts the Messages yet to be read, and OpenSets the joins that lack a part and the open windows of aggregates.
	Backlog    uint64 `json:"backlog"`
	OpenSets   uint64 `json:"open_sets"`
	StateBytes int64  `json:"state_bytes"`
	// Evicted counts the entries of state that gave way to newer ones.
	Evicted uint64 `json:"evicted"`
	// StateFull says that one has lately.
	StateFull bool `json:"-"`
	// LastFailure is the stage and the reason of the last dead letter.
	LastFailure string `json:"last_failure"`
	// Err is why the Route is held up, if it is.
	Err error `json:"-"`
}

// A Route is an open Route. Bind, Start, Stop and Close are called by one goroutine at a time.
type Route struct {
	options    Options
	home, away *namespace.Namespace
	storage    *storage.Storage
	counters   *counters
	pipeline   *pipeline // for publishers; a worker has its own
	replies    replies
	bindings   []*router.Binding

	openSets, stateBytes atomic.Int64
	err                  atomic.Pointer[error]

	// releasing says that a holder has more to let out, which counts as one Message of the backlog.
	releasing atomic.Bool
	finishing atomic.Bool
	wake      worker.Signal

	stop func() // nil unless the worker runs
}

// Open checks a Route whose target is in away, which may be its home. It takes nothing until Bind and
// Start, and needs no Close before that. It goes on counting where its namesake is, if that is not nil.
func Open(home, away *namespace.Namespace, o Options, namesake *Route) (_ *Route, err error) {
	r := &Route{options: o, home: home, away: away, storage: home.Storage(), wake: worker.NewSignal()}
	r.replies.awaited = map[string]chan *router.Message{}
	if namesake != nil && namesake.home == home {
		r.counters = namesake.counters
	} else {
		where, all := "route "+namespace.Qualified(home.Name(), o.Name), &r.storage.Losses
		r.counters = &counters{dead: all.Counter(where, loss.SetAside, loss.Rejected), cutShort: all.Counter(where, loss.Lost, loss.NoRoom)}
	}
	r.pipeline, err = newPipeline(&r.options, home.Limits(), r)
	for filter := range r.filters {
		err = cmp.Or(err, home.Limits().CheckFilter(filter))
	}
	if err != nil {
		return nil, fmt.Errorf("route %s: %w", o.Name, err)
	}
	return r, nil
}

// filters gives each filter that the Route binds, with what takes its Messages.
func (r *Route) filters(yield func(string, router.Destination) bool) {
	o := &r.options
	for _, filter := range o.From {
		if o.FromStream == "" && !yield(filter, r) {
			return
		}
	}
	if slices.ContainsFunc(o.Stages, func(s Stage) bool { return s.RPC != nil }) {
		yield(ReplyTopic(o.Name), &r.replies)
	}
}

// Bind binds the Route's filters. What it reads from a Shard waits until Start.
func (r *Route) Bind() {
	for filter, d := range r.filters {
		b, _ := r.home.Router().Bind(d, filter, nil) // Open has checked it
		r.bindings = append(r.bindings, b)
	}
}

// Options returns the Route's definition.
func (r *Route) Options() Options { return r.options }

// Start starts the worker, if the Route needs one and it is not running.
func (r *Route) Start() {
	if r.stop == nil && r.options.Stream()+r.options.FromQueue != "" {
		r.stop = worker.Go(r.runWorker)
	}
}

// Stop stops the worker. It comes before what the Route reads is closed.
func (r *Route) Stop() {
	if r.stop != nil {
		r.stop()
		r.stop = nil
	}
}

// Close stops the Route and removes its filters.
func (r *Route) Close() {
	r.Stop()
	r.countState(0)
	for _, b := range r.bindings {
		b.Remove()
	}
	r.bindings = nil
}

// Stage implements [router.Destination].
func (r *Route) Stage(p *router.Publish, m *router.Message, _ []*router.Binding) error {
	passed := 0
	for _, condition := range r.pipeline.conditions {
		if holds, err := condition.Holds(m); err != nil {
			break // its stage says so again, with a dead letter
		} else if !holds {
			p.Count(&r.counters.received, 1)
			p.Count(&r.counters.dropped, 1)
			return nil
		}
		passed++
	}
	if r.options.Inbox != "" {
		return send(p, m, r.home, r.options.Inbox, "")
	}
	var y output
	if err := r.pipeline.run(context.Background(), passed, []*item{newItem(m, 0)}, &y); err != nil {
		return err
	}
	p.Count(&r.counters.received, 1)
	p.Count(&r.counters.dropped, y.dropped)
	p.Count(&r.counters.sent, uint64(len(y.sent)))
	p.Count(r.counters.dead, uint64(len(y.dead)))
	if y.failure != "" {
		p.Count(&failure{r.counters, y.failure}, 1)
	}
	return r.forward(p, &y)
}

// Deliver implements [router.Destination].
func (*Route) Deliver(*router.Message, []*router.Binding) {}

// send adds a Message to a publish: for the Queue if one is named, or else the Stream, or else
// whatever its Topic matches. It looks them up each time, since a reload may reopen either.
func send(p *router.Publish, m *router.Message, n *namespace.Namespace, streamName, queueName string) error {
	hop := router.Hop{Message: m}
	if queueName != "" {
		q := queue.Kind.In(n).Get(queueName)
		if q == nil {
			return fmt.Errorf("the Queue %s is not open", queueName)
		}
		hop.Target = q
	} else if streamName != "" {
		s := stream.Kind.In(n).Get(streamName)
		if s == nil {
			return fmt.Errorf("the Stream %s is not open", streamName)
		}
		hop.Target = s
	}
	n.Router().Forward(p, hop)
	return nil
}

// forward adds what a pipeline has made to a publish.
func (r *Route) forward(p *router.Publish, y *output) error {
	for _, it := range y.sent {
		if err := send(p, &it.Message, r.away, r.options.ToStream, r.options.ToQueue); err != nil {
			return err
		}
	}
	for _, it := range y.dead {
		if err := send(p, &it.Message, r.home, r.options.DeadStream, r.options.DeadQueue); err != nil {
			return err
		}
	}
	return nil
}

func (r *Route) row(ctx context.Context, name, key string) (*router.Message, error) {
	t := table.Kind.In(r.home).Get(name)
	if t == nil {
		return nil, fmt.Errorf("the Table %s is not open", name)
	}
	return t.Get(ctx, key)
}

func (r *Route) settings() []clock.Era { return r.storage.Clock.Settings() }

// cursor is nil unless the Route reads an open Stream.
func (r *Route) cursor() *stream.Cursor {
	if from := stream.Kind.In(r.home).Get(r.options.Stream()); from != nil {
		return from.Cursor(Reader(r.options.Name))
	}
	return nil
}

// Stats returns the Route's figures.
func (r *Route) Stats() Stats {
	c := r.counters
	var s Stats
	// The backlog is read first, so that once it is 0 the counts are final.
	if cursor := r.cursor(); cursor != nil {
		s.Backlog = cursor.Backlog()
	} else if from := queue.Kind.In(r.home).Get(r.options.FromQueue); from != nil {
		s.Backlog = from.Stats().Messages
	}
	if r.releasing.Load() {
		s.Backlog++
	}
	s.Received, s.Sent, s.Dropped, s.DeadLetters, s.Evicted = c.received.Load(), c.sent.Load(), c.dropped.Load(), c.dead.Load(), c.evicted.Load()
	s.OpenSets, s.StateBytes = uint64(r.openSets.Load()), r.stateBytes.Load()
	if at := c.evictedAt.Load(); at != 0 {
		s.StateFull = r.storage.Clock.Now()-at < stateFullFor.Microseconds()
	}
	if failure := c.failure.Load(); failure != nil {
		s.LastFailure = *failure
	}
	if err := r.err.Load(); err != nil {
		s.Err = *err
	}
	return s
}

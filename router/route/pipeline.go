package route

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/clock"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/route/formula"
	"github.com/sluice-mq/sluice/router/topic"
)

// The headers that a dead letter gains, besides [queue.ReasonHeader].
const (
	routeHeader = "sluice-dead-route"
	stageHeader = "sluice-dead-stage"
)

// markHeader names a Route that took the Message from a Queue.
const markHeader = "sluice-route"

// A stage's verdict on an item is nil to pass it on, one of these, or else why it is a dead letter.
var (
	errDropped = errors.New("dropped")
	errHeld    = errors.New("held")
	// errTaken is errHeld for what is let out again at once.
	errTaken = fmt.Errorf("%w for now", errHeld)
	// errStalled is no fault of the Message, which is tried again.
	errStalled = errors.New("stalled")
)

// An item is a Message on its way through a pipeline. A stage replaces what it
// changes, since the bytes and lists are shared with the origin.
type item struct {
	router.Message
	// origin is what would be the dead letter.
	origin *router.Message
	// time is when it was stored, on the steady clock. Windows go by it, so a backlog gives what live traffic would.
	time int64
	// splitBytes, if it is an element, counts all that has been split from the same Message.
	splitBytes *int64
}

func newItem(m *router.Message, time int64) *item { return &item{Message: *m, origin: m, time: time} }

// A stage gives a verdict on each item, in order, and on any that it makes.
type stage struct {
	title string
	apply func(ctx context.Context, items []*item, verdict func(*item, error))
	// memory and onExpiry are those of a stage with state. onExpiry, if set, gives up an entry's Messages.
	memory     *memory
	onExpiry   func(e *entry, why string) (*item, error)
	holder     holder
	aggregator *aggregator // the holder, if it is one
	// removed is set if the stage has left the Route. It is the verdict on what its holder had.
	removed error
}

// A holder can make any number of items at once. It lets them out singly, so that commits can come between.
type holder interface {
	// ready reports whether release has an item to give, with its verdict.
	ready() bool
	release() (*item, error)
	// load takes entries in the order of their ids.
	load(entries []*entry)
	appendChanges(changes []control.Change, prefix string) []control.Change
}

// each makes a stage of a function that gives the verdict on one item.
func each(apply func(context.Context, *item) error) stage {
	return stage{apply: func(ctx context.Context, items []*item, verdict func(*item, error)) {
		for _, it := range items {
			verdict(it, apply(ctx, it))
		}
	}}
}

// An environment is what stages reach outside the pipeline.
type environment interface {
	// row returns nil if the Table has none.
	row(ctx context.Context, table, key string) (*router.Message, error)
	// call returns nil if no answer came. An answer has a header only if it is a failure.
	call(ctx context.Context, o *RPC, request router.Message) (*router.Message, error)
	// settings is [clock.Clock.Settings].
	settings() []clock.Era
}

// A pipeline is a Route's stages and then its target. It is safe for concurrent
// use only if no Stage waits.
type pipeline struct {
	options *Options
	limits  topic.Limits
	outside environment
	stages  []stage
	// conditions are those of the first stages, as far as those only filter.
	conditions []*formula.Formula
	// width is how many items are worth running together.
	width  int
	calls  bool // whether any stage is an RPC
	asks   bool // whether any is that or an enrich
	splits bool
	// maxUnsaved is how long a checkpoint may be put off, if there is an aggregate.
	maxUnsaved time.Duration
	// unfinished says that a fault has left the stages' state unfit to store.
	unfinished bool
	// takeStored, if set, is [parts.take].
	takeStored func(*item) bool
	// watch, if set, sees every verdict.
	watch func(title string, it *item, verdict error)
	err   error // the first that building met
}

// An output is what has come out of a pipeline.
type output struct {
	sent, dead []*item
	dropped    uint64
	bytes      int
	failure    string
}

func newPipeline(o *Options, limits topic.Limits, outside environment) (*pipeline, error) {
	p := &pipeline{options: o, limits: limits, outside: outside, width: 1}
	counts := map[string]int{}
	add := func(kind string, s stage) {
		// A stage's state goes by its title, which adding a stage of another kind leaves as it is.
		s.title, counts[kind] = kind, counts[kind]+1
		if counts[kind] > 1 {
			s.title = fmt.Sprintf("%s %d", kind, counts[kind])
		}
		p.stages = append(p.stages, s)
	}
	if o.FromQueue != "" {
		add("from", p.mark())
	}
	for _, s := range o.Stages {
		add(p.build(s))
	}
	add("to", p.target())
	return p, p.err
}

func (p *pipeline) build(s Stage) (kind string, _ stage) {
	switch {
	case s.Map != nil:
		return "map", p.rewrite(s.Map)
	case s.Deduplicate != nil:
		return "deduplicate", p.deduplicate(s.Deduplicate)
	case s.Deadband != nil:
		return "deadband", p.deadband(s.Deadband)
	case s.Join != nil:
		return joinKind, p.join(s.Join)
	case s.Enrich != nil:
		return "enrich", p.enrich(s.Enrich)
	case s.RPC != nil:
		return "rpc", p.rpc(s.RPC)
	case s.Split != "":
		return splitKind, p.split(s.Split)
	case s.Aggregate != nil:
		return aggregateKind, p.aggregate(s.Aggregate)
	}
	return "where", p.filter(s.Where)
}

// compiled returns nil for an empty source.
func compiled[T any](p *pipeline, compile func(string) (*T, error), source string) *T {
	if source == "" {
		return nil
	}
	t, err := compile(source)
	p.err = cmp.Or(p.err, err)
	if f, ok := any(t).(interface{ SetGateway(string) }); ok && err == nil {
		f.SetGateway(p.options.Gateway)
	}
	return t
}

// mark breaks the cycles that the config does not show: clients may bind filters to a Queue.
func (p *pipeline) mark() stage {
	mark := router.Header{Name: markHeader, Value: p.options.Name}
	return each(func(_ context.Context, it *item) error {
		if slices.Contains(it.Headers, mark) {
			return errors.New("it has been through this route already; remove the binding that brings it back")
		}
		it.Headers = append(slices.Clip(it.Headers), mark)
		return nil
	})
}

func (p *pipeline) target() stage {
	to := compiled(p, formula.ParseTemplate, p.options.To)
	return each(func(_ context.Context, it *item) (err error) {
		// What is native to a protocol describes the Message as it was published.
		it.Retain, it.Native = p.options.Retain, nil
		if to != nil || p.options.ToStream+p.options.ToQueue == "" {
			if it.Topic, err = p.topicOf(to, it); err != nil {
				return err
			}
		}
		if p.splits {
			removeHeaders(&it.Message, isElementHeader)
		}
		return p.checkSize(it)
	})
}

// topicOf gives the item's own Topic if there is no Template.
func (p *pipeline) topicOf(t *formula.Template, it *item) (name string, err error) {
	name = it.Topic
	if t != nil {
		if name, err = t.Topic(&it.Message); err != nil {
			return "", err
		}
	}
	if strings.HasPrefix(name, access.SystemPrefix) {
		return "", fmt.Errorf("only the gateway publishes under %s", access.SystemPrefix)
	}
	return name, p.limits.Check(name)
}

func (p *pipeline) checkSize(it *item) error {
	if size := sizeOf(&it.Message); size > p.options.MaxBytes {
		return fmt.Errorf("the message has %d bytes, and mqtt.max_packet_size allows %d", size, p.options.MaxBytes)
	}
	return nil
}

func sizeOf(m *router.Message) int {
	size := len(m.Topic) + len(m.Key) + len(m.Payload)
	for _, tag := range m.Tags {
		size += len(tag) + 2
	}
	for _, h := range m.Headers {
		size += len(h.Name) + len(h.Value) + 4
	}
	return size
}

// run takes items through the stages from the given one on. After an error the
// stages' state and the output are unfinished, and must be thrown away.
func (p *pipeline) run(ctx context.Context, first int, items []*item, y *output) (err error) {
	for i := first; i < len(p.stages) && len(items) > 0 && err == nil; i++ {
		if p.stages[i].holder != nil && p.takeStored != nil {
			// What is a dead letter already must not count too, if an earlier stage now lets it pass.
			items = slices.DeleteFunc(items, p.takeStored)
		}
		var passed []*item
		p.stages[i].apply(ctx, items, func(it *item, verdict error) {
			if errors.Is(verdict, errStalled) {
				err, p.unfinished = verdict, true
			} else if p.record(p.stages[i].title, it, verdict, y) {
				passed = append(passed, it)
			}
		})
		items = passed
	}
	for _, it := range items {
		y.sent, y.bytes = append(y.sent, it), y.bytes+sizeOf(&it.Message)
	}
	return err
}

// record acts on a verdict, and reports whether the item goes on.
func (p *pipeline) record(title string, it *item, verdict error, y *output) bool {
	if p.watch != nil {
		p.watch(title, it, verdict)
	}
	switch {
	case verdict == nil:
		return true
	case errors.Is(verdict, errDropped):
		y.dropped++
	case !errors.Is(verdict, errHeld):
		y.addDeadLetter(p.options, title, *it.origin, it.origin, verdict)
	}
	return false
}

func (y *output) addDeadLetter(o *Options, title string, m router.Message, origin *router.Message, reason error) {
	m.Expires, m.Retain = 0, false
	removeHeaders(&m, func(name string) bool { return strings.HasPrefix(name, "sluice-dead-") })
	m.Headers = append(m.Headers,
		router.Header{Name: queue.ReasonHeader, Value: reason.Error()},
		router.Header{Name: routeHeader, Value: o.Name},
		router.Header{Name: stageHeader, Value: title})
	if o.FromQueue != "" { // so that it can be requeued
		m.Headers = append(m.Headers, router.Header{Name: queue.QueueHeader, Value: o.FromQueue})
	}
	y.dead, y.bytes, y.failure = append(y.dead, &item{Message: m, origin: origin}), y.bytes+sizeOf(&m), title+": "+reason.Error()
}

// release runs some of what a holder has ready, and reports whether there was any.
// The last stage goes first, so that nothing piles up in it.
func (p *pipeline) release(ctx context.Context, y *output) (found bool, err error) {
	i := p.lastReady()
	if i < 0 {
		return false, nil
	}
	var passed []*item
	for s, n := &p.stages[i], 0; n < p.width && s.holder.ready(); n++ {
		if it, verdict := s.holder.release(); p.record(s.title, it, cmp.Or(s.removed, verdict), y) {
			passed = append(passed, it)
		}
	}
	return true, p.run(ctx, i+1, passed, y)
}

// lastReady gives the last stage whose holder is ready, or -1.
func (p *pipeline) lastReady() int {
	i := len(p.stages) - 1
	for i >= 0 && (p.stages[i].holder == nil || !p.stages[i].holder.ready()) {
		i--
	}
	return i
}

// expire ends some of the windows that are over by the given time, and reports whether it found any.
// No holder may be ready. A stage comes to that time only once those before it have nothing more to give.
func (p *pipeline) expire(ctx context.Context, now int64, y *output) (found bool, err error) {
	for i := range p.stages {
		s := &p.stages[i]
		if g := s.aggregator; g != nil {
			if g.advance(now); g.ready() {
				return true, nil
			}
		}
		var passed []*item
		for n := 0; s.memory != nil && n < p.width; n++ {
			e := s.memory.oldest()
			if e == nil || !s.memory.over(e, now) {
				break
			}
			found = true
			if s.onExpiry != nil {
				if it, verdict := s.onExpiry(e, "when the window ended"); p.record(s.title, it, verdict, y) {
					passed = append(passed, it)
				}
			}
			s.memory.remove(e)
		}
		if found {
			return true, p.run(ctx, i+1, passed, y)
		}
	}
	return false, nil
}

// due is when the first window that holds Messages ends.
func (p *pipeline) due() int64 {
	due := int64(never)
	for _, s := range p.stages {
		if s.aggregator != nil {
			due = min(due, s.aggregator.due())
		} else if s.onExpiry != nil && s.memory.oldest() != nil {
			due = min(due, s.memory.oldest().since+s.memory.window)
		}
	}
	return due
}

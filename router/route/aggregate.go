package route

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/clock"
	"github.com/sluice-mq/sluice/router/route/formula"
)

const (
	aggregateKind = "aggregate"
	// pageSize is how many summaries are stored under one key. A key for each would take more flash than they do.
	pageSize = 64
)

// An aggregator sums up readings by key, in windows of the wall clock.
//
// A record's wall time is its stored steady time plus the skew that the clock had then, and the
// aggregator moves through the clock's settings as it moves through the records. So it does the same
// whether it keeps up or not, and whether a step comes between two records or in a long silence.
//
// All keys share one open window. Closing it only moves its pages, and release then lets them out.
type aggregator struct {
	outside environment
	window  int64
	// memory has no entries. It has the cap, and counts the bytes of the open window.
	memory *memory

	// definition is a digest of the options and the source.
	definition string
	// setting is the last of the clock's that was taken up, if started.
	setting clock.Era
	started bool
	// reached is the wall time so far. Only a step takes it back.
	reached int64
	// A window that starts before wholeFrom lacks readings that another result has.
	wholeFrom int64

	open, closed []*page
	index        map[string]slot
	nextID       uint64

	// changed says that there is something to store, and finished has the ids of stored pages that are done.
	changed  bool
	finished []string
}

// A page is some of the summaries of one window.
type page struct {
	id string
	// start and end are on the wall clock. Once it is closed, time is its last moment on the
	// steady clock, and arrived on the wall clock.
	start, end, time, arrived int64
	closed, partial           bool
	summaries                 []*summary
	changed, stored           bool
}

type slot struct {
	page    *page
	summary *summary
}

func (p *pipeline) newAggregator(o *Aggregate) *aggregator {
	return &aggregator{
		outside: p.outside, window: o.Window.Microseconds(), memory: newMemory(0, p.options.MaxStateBytes),
		definition: digest(o.Value, o.By, o.Window.String(), p.options.Stream(), p.options.FromQueue),
		wholeFrom:  -never / 2, index: map[string]slot{},
	}
}

func (p *pipeline) aggregate(o *Aggregate) stage {
	value, by, g := compiled(p, formula.Compile, o.Value), compiled(p, formula.Compile, o.By), p.newAggregator(o)
	p.maxUnsaved = maxUnsaved
	if p.asks {
		p.maxUnsaved = maxUnsavedAnswers
	}
	s := each(func(_ context.Context, it *item) (err error) {
		var key string
		if by != nil {
			if key, err = keyOf(by, it); err != nil {
				return err
			}
		}
		q, err := value.Quantity(&it.Message)
		bad := errors.Is(err, formula.ErrNoValue)
		if err != nil && !bad {
			return err
		}
		s := g.summaryOf(it, key)
		g.memory.bytes -= s.cost()
		if bad {
			s.bad++
		} else {
			s.add(q)
		}
		g.memory.bytes += s.cost()
		return errHeld
	})
	s.memory, s.holder, s.aggregator = g.memory, g, g
	return s
}

// summaryOf finds or makes the summary that an item belongs in.
func (g *aggregator) summaryOf(it *item, key string) *summary {
	// If the clock no longer knows how it was set then, the record's own two times must do.
	setting, known := clock.Era{Start: it.time, Skew: it.Arrived - it.time}, false
	for _, s := range g.outside.settings() {
		if s.Start <= it.time {
			setting, known = s, true
		}
	}
	if !g.started {
		g.wholeFrom += setting.Skew - g.setting.Skew
		g.started, g.setting, g.reached = true, setting, it.time+setting.Skew
	} else if !known && it.time > g.setting.Start { // a Queue may deal an old Message late
		g.follow(setting)
	}
	g.advance(it.time)

	id := cmp.Or(key, it.Topic)
	at, ok := g.index[id]
	if !ok {
		at.summary = &summary{topic: it.Topic, key: key}
		for len(g.open) > 0 && g.memory.bytes+at.summary.cost() > g.memory.limit {
			// The newest go, so that the rest stay whole while keys come in turn. Many go at once,
			// because each commit of results also stores the state.
			before := len(g.index)
			g.close(len(g.open)*3/4, it.time, true)
			g.memory.evicted += uint64(before - len(g.index))
			g.wholeFrom = g.reached + 1
		}
		if len(g.open) == 0 || len(g.open[len(g.open)-1].summaries) == pageSize {
			start := g.reached - (g.reached%g.window+g.window)%g.window
			g.open = append(g.open, &page{id: serialID(g.nextID), start: start, end: start + g.window, partial: start < g.wholeFrom})
			g.nextID++
		}
		at.page = g.open[len(g.open)-1]
		at.page.summaries = append(at.page.summaries, at.summary)
		g.enter(at)
	}
	at.page.changed, g.changed = true, true
	return at.summary
}

func (g *aggregator) enter(at slot) {
	g.index[cmp.Or(at.summary.key, at.summary.topic)] = at
	g.memory.bytes += at.summary.cost()
}

// advance closes what is over by a steady time, before which nothing is left to read.
func (g *aggregator) advance(now int64) {
	if !g.started {
		return
	}
	for _, s := range g.outside.settings() {
		if g.setting.Start < s.Start && s.Start <= now {
			g.follow(s)
		}
	}
	g.reach(now)
}

// follow takes up a new setting of the clock.
func (g *aggregator) follow(s clock.Era) {
	g.reach(s.Start)
	if (time.Duration(s.Skew-g.setting.Skew) * time.Microsecond).Abs() >= clock.NotableStep {
		g.close(0, s.Start-1, true)
		g.reached, g.wholeFrom = s.Start+s.Skew, s.Start+s.Skew
	}
	g.setting = s
}

// reach is advance within one setting.
func (g *aggregator) reach(now int64) {
	g.reached = max(g.reached, now+g.setting.Skew)
	if len(g.open) > 0 && g.reached >= g.open[0].end {
		g.close(0, g.open[0].end-1-g.setting.Skew, false)
	}
}

// close closes the open pages from the given one on.
func (g *aggregator) close(first int, last int64, early bool) {
	for _, p := range g.open[first:] {
		p.time, p.arrived = last, min(max(last+g.setting.Skew, p.start), p.end-1)
		p.closed, p.partial, p.changed, g.changed = true, p.partial || early, true, true
		for _, s := range p.summaries {
			delete(g.index, cmp.Or(s.key, s.topic))
			g.memory.bytes -= s.cost()
		}
		g.closed = append(g.closed, p)
	}
	g.open = slices.Delete(g.open, first, len(g.open))
}

// due is the steady time from which advance has something to do.
func (g *aggregator) due() int64 {
	if len(g.open) == 0 {
		return never
	}
	due := g.open[0].end - g.setting.Skew
	for _, s := range g.outside.settings() {
		if s.Start > g.setting.Start {
			due = min(due, s.Start)
		}
	}
	return due
}

func (g *aggregator) ready() bool { return len(g.closed) > 0 }

func (g *aggregator) release() (*item, error) {
	p := g.closed[0]
	s := p.summaries[0]
	p.summaries, p.changed, g.changed = p.summaries[1:], true, true
	if len(p.summaries) == 0 {
		g.closed = slices.Delete(g.closed, 0, 1)
		if p.stored {
			g.finished = append(g.finished, p.id)
		}
	}
	m := &router.Message{
		Topic: s.topic, Payload: s.json(p.start/1000, p.end/1000, p.partial),
		ContentType: jsonType, Text: true, QoS: router.AtLeastOnce, Arrived: p.arrived,
	}
	if s.key != "" {
		m.Key = []byte(s.key)
	}
	return newItem(m, p.time), nil
}

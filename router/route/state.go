package route

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/sorted"
	"github.com/sluice-mq/sluice/router/storage"
)

// A Route's facts in the control Shard. docs/storage-format.md has the diagrams.
const (
	statePrefix = "route-state/" // ROUTE/STAGE/ID
	placePrefix = "route-place/" // ROUTE/STREAM/SHARD
)

var errOrphan = errors.New("the join that held it was removed")

// loadState takes up the stages' state. That of a stage which is gone is deleted
// by the next commit, and any Messages in it become dead letters.
func (a *attempt) loadState() error {
	prefix := statePrefix + a.options.Name + "/"
	stored, err := a.storage.Control.Scan(prefix)
	if err != nil {
		return err
	}
	entries := map[string][]*entry{}
	for rest, value := range stored {
		title, id, _ := strings.Cut(rest, "/")
		e, ok := decodeEntry(id, value)
		switch {
		case !ok:
			return errors.New("its state is of a newer format; run the version that wrote it")
		case title == partsTitle:
			a.parts.load(e)
		case slices.ContainsFunc(a.pipeline.stages, func(s stage) bool { return s.title == title }) || a.pipeline.addRemoved(title):
			entries[title] = append(entries[title], e)
		default:
			a.changes = append(a.changes, control.Change{Key: prefix + rest})
			if strings.HasPrefix(title, joinKind) {
				for _, p := range decodeSet(e.value).parts {
					a.output.addDeadLetter(&a.options, title, p.message, &p.message, errOrphan)
				}
			}
		}
	}
	for _, s := range a.pipeline.stages {
		if s.holder != nil {
			sorted.InPlace(entries[s.title], func(a, b *entry) int { return strings.Compare(a.id, b.id) })
			s.holder.load(entries[s.title])
		} else if s.memory != nil {
			s.memory.load(entries[s.title])
		}
	}
	a.noteState()
	return nil
}

// addRemoved adds a stage that makes dead letters of what a holder has left, if the title is a holder's.
func (p *pipeline) addRemoved(title string) bool {
	s := each(func(context.Context, *item) error { return nil })
	kind, _, _ := strings.Cut(title, " ")
	switch kind {
	case splitKind:
		s.holder = p.newSplitter()
	case aggregateKind:
		s.holder = p.newAggregator(new(Aggregate))
	default:
		return false
	}
	s.title, s.removed = title, errors.New("the "+kind+" that held it was removed")
	p.stages = append(p.stages, s)
	return true
}

func (a *attempt) stateChanges() (changes []control.Change) {
	changes, a.changes = a.changes, nil
	for _, s := range a.pipeline.stages {
		prefix := statePrefix + a.options.Name + "/" + s.title + "/"
		if s.holder != nil {
			changes = s.holder.appendChanges(changes, prefix)
		} else if s.memory != nil {
			changes = s.memory.appendChanges(changes, prefix)
		}
	}
	return changes
}

func (a *attempt) noteState() {
	var sets, bytes int
	for _, s := range a.pipeline.stages {
		if s.memory == nil {
			continue
		}
		bytes += s.memory.bytes
		if s.onExpiry != nil {
			sets += len(s.memory.entries)
		} else if s.aggregator != nil {
			sets += len(s.aggregator.index)
		}
		if s.memory.evicted > 0 {
			a.counters.evictedAt.Store(a.storage.Clock.Now())
		}
		a.counters.evicted.Add(s.memory.evicted)
		a.counters.cutShort.Add(s.memory.cutShort)
		s.memory.evicted, s.memory.cutShort = 0, 0
	}
	a.openSets.Store(int64(sets))
	a.countState(int64(bytes))
	short := a.storage.Memory.Short(budget.Routes)
	for _, s := range a.pipeline.stages {
		if s.memory != nil {
			s.memory.allowGrowth(!short)
		}
	}
}

// countState gives the Budget half, since the control Map counts its own copy.
func (r *Route) countState(bytes int64) {
	r.storage.Memory.Charge(budget.Routes, bytes/2-r.stateBytes.Swap(bytes)/2)
}

// keepStateFor is the age up to which a removed Route's state is kept. One that was
// only commented out, or misnamed, must not let duplicates pass when it returns.
const keepStateFor = 7 * 24 * time.Hour

// Tidy deletes the old state that none of the given Routes will take up, but for the
// sets, lists and windows that have yet to be sent. It counts those, by the name of their Route.
func Tidy(ctx context.Context, st *storage.Storage, routes []Options) (openSets map[string]int, err error) {
	stored, err := st.Control.Scan(statePrefix)
	if err != nil {
		return nil, err
	}
	openSets = map[string]int{}
	var changes []control.Change
	for key, value := range stored {
		name, rest, _ := strings.Cut(key, "/")
		e, readable := decodeEntry(key, value)
		switch {
		case slices.ContainsFunc(routes, func(o Options) bool { return o.Name == name && o.Stream()+o.FromQueue != "" }):
		case strings.HasPrefix(rest, joinKind) || strings.HasPrefix(rest, splitKind):
			if !strings.HasSuffix(rest, progressSuffix) {
				openSets[name]++
			}
		case strings.HasPrefix(rest, aggregateKind): // its clock stays too, for as long as it may have pages
			if readable && !strings.HasSuffix(rest, clockID) {
				openSets[name] += len(decodePage(e).summaries)
			}
		case readable && st.Clock.Now()-e.since < keepStateFor.Microseconds():
		default:
			changes = append(changes, control.Change{Key: statePrefix + key})
		}
	}
	for some := range slices.Chunk(changes, commitCount) {
		if err := st.Control.Commit(ctx, some...); err != nil {
			return openSets, err
		}
	}
	return openSets, nil
}

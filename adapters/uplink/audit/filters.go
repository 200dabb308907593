package audit

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sort"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/router/sorted"
	"github.com/sluice-mq/sluice/router/stream"
)

// This file tells what a forward's filters left out from what is missing. A [state.Tally] names the
// last offsets that were left out. Those before a record that is absent are named by nothing, but the
// Tallies on either side still give their number, and so that of the records which are absent.

const (
	// maxRun caps the work for one Tally. The rest of a longer run is accounted for by number.
	maxRun = 1 << 30
	// maxShards is the most that a Stream may have.
	maxShards = 64
)

// A point says that count offsets of a series were left out before next.
type point struct{ next, count uint64 }

type seriesKind int

// In the order in which they are believed.
const (
	ofOriginals seriesKind = iota
	ofGap
	ofCopies
)

type seriesName struct {
	kind    seriesKind
	first   uint64
	filters uint32
}

// A series holds what the gateway reported of one, and of its records' points the first in each block, and the last.
type series struct {
	reported []point
	sampled  map[uint64]point
	last     point
}

func (e *epoch) seriesOf(name seriesName) *series {
	if e.series[name] == nil {
		start := point{name.first, 0}
		e.series[name] = &series{reported: []point{start}, sampled: map[uint64]point{}, last: start}
	}
	return e.series[name]
}

func (e *epoch) addRun(t state.Tally) { e.runs.addSpan(span{t.Next - min(t.Run, maxRun), t.Next}) }

// addTally takes in one that the gateway has reported. It may be nil.
func (b *shardAudit) addTally(t *state.Tally) {
	if t != nil && t.Valid() {
		b.tallies = append(b.tallies, *t)
		if _, known := b.filters[t.Filters]; !known {
			b.filters[t.Filters] = nil
		}
	}
}

// addFiltered comes after all Bounds.
func (a *audit) addFiltered(gateway, uplink string, f *state.Filtered) {
	for shard := range maxShards {
		for _, b := range a.shards[shardName{gateway, f.Namespace, f.Stream, shard}] {
			if b.uplink == uplink && len(f.Filters) > 0 {
				b.filters[state.Checksum(f.Filters)] = f.Filters
			}
			if b.uplink == uplink && shard == f.Shard {
				b.addTally(f.LeftOut)
			}
		}
	}
}

// enterLeftOut takes in what a record says of the offsets before it.
func (b *shardAudit) enterLeftOut(id state.Epoch, offset uint64, r *kgo.Record) {
	e := b.epochs[id]
	// A record that was sent under other filters is not among those that these would have missed.
	for checksum, filters := range b.filters {
		if !stream.Takes(filters, string(header(r, record.TopicHeader))) {
			if e.arrivedDespite[checksum] == nil {
				e.arrivedDespite[checksum] = tally{}
			}
			e.arrivedDespite[checksum].add(offset)
		}
	}
	value := header(r, record.LeftOutHeader)
	if value == nil {
		return
	}
	t, ok := state.ParseHeader(string(value), id, offset)
	// Another uplink may send to the same topic, with filters of its own. The state topic tells whose they are, as far as it goes back.
	if _, own := b.filters[t.Filters]; !ok || !own && offset > e.reportedFrom {
		return
	}
	name := seriesName{ofOriginals, t.First, t.Filters}
	switch {
	case header(r, record.ResendHeader) == nil:
		e.addRun(t)
	case offset > e.reportedFrom:
		return // the filters of the first sending decide what is missing
	default:
		name.kind = ofCopies
	}
	s, p := e.seriesOf(name), point{t.Next, t.Count}
	if first, known := s.sampled[offset/blockOffsets]; !known || offset < first.next {
		s.sampled[offset/blockOffsets] = p
	}
	if offset > s.last.next {
		s.last = p
	}
}

// addReported gives an epoch the Tallies and Gaps that the gateway has reported of it.
func (b *shardAudit) addReported(id state.Epoch, e *epoch) {
	add := func(name seriesName, p point) {
		s := e.seriesOf(name)
		s.reported = append(s.reported, p)
	}
	for _, t := range b.tallies {
		if t.Epoch == id {
			e.addRun(t)
			add(seriesName{ofOriginals, t.First, t.Filters}, point{t.Next, t.Count})
		}
	}
	for _, g := range b.gaps {
		if g.Epoch == id && g.LeftOut > 0 {
			add(seriesName{ofGap, g.First, 0}, point{g.Next, g.LeftOut})
		}
	}
}

// findLeftOut gives the absent offsets that only numbers show to be left out. Where those do not
// tell which, it chooses so many, and adds all that it chose among to e.unsure.
// known are the offsets that have arrived or that a Tally names.
func (e *epoch) findLeftOut(arrived, known tally) (leftOut spans) {
	// A series may begin before what this cluster was told of, and its numbers cover that too.
	_, open := spans{{0, math.MaxUint64}}.split(known.spans())
	for _, name := range sorted.Collect(maps.Keys(e.series), func(x, y seriesName) int {
		return cmp.Or(cmp.Compare(x.kind, y.kind), cmp.Compare(x.first, y.first), cmp.Compare(x.filters, y.filters))
	}) {
		s := e.series[name]
		points := slices.AppendSeq(append(s.reported, s.last), maps.Values(s.sampled))
		sorted.InPlace(points, func(x, y point) int { return cmp.Compare(x.next, y.next) })
		var decided, found spans
		for i, to := range points[1:] {
			from := points[i]
			between := span{from.next, to.next}
			absent := open.within(between)
			if len(absent) == 0 || to.count < from.count {
				continue
			}
			// Its count holds whatever is absent and named, by any series, and what has arrived under other filters.
			named := known.count(between) - arrived.count(between) + e.arrivedDespite[name.filters].count(between) + leftOut.within(between).count()
			unnamed := to.count - from.count - min(named, to.count-from.count)
			decided = decided.extend(between)
			found = append(found, e.choose(absent, unnamed, name.kind == ofOriginals)...)
		}
		if len(decided) > 0 {
			_, open = open.split(decided)
			leftOut = union(append(leftOut, found...)...)
		}
	}
	return leftOut
}

// choose picks n offsets as left out. With endsSent, a span's last was not, unless a copy follows
// it, since an original or a Tally would have named it.
func (e *epoch) choose(absent spans, n uint64, endsSent bool) (leftOut spans) {
	total := absent.count()
	if n == 0 {
		return nil
	}
	missing, rest := total-min(n, total), slices.Clone(absent)
	for i, s := range rest {
		if missing > 0 && endsSent && (e.originals.has(s.next) || !e.copies.has(s.next)) {
			rest[i].next--
			missing--
		}
	}
	if missing > 0 {
		e.unsure = append(e.unsure, absent)
	}
	for _, s := range rest {
		taken := min(missing, s.next-s.first)
		leftOut, missing = leftOut.extend(span{s.first, s.next - taken}), missing-taken
	}
	return leftOut
}

// doubts gives the offsets among which any of the given ones were chosen.
func (e *epoch) doubts(offsets spans) spans {
	var all []span
	for _, among := range e.unsure {
		if slices.ContainsFunc(among, func(s span) bool { return len(offsets.within(s)) > 0 }) {
			all = append(all, among...)
		}
	}
	return union(all...)
}

// dateUnsure gives all the offsets among which some were chosen one interval, so that no day is blamed by a guess.
func (e *epoch) dateUnsure(list []dated) []dated {
	for _, among := range e.unsure {
		hull := span{max(among[0].first, e.first), min(among[len(among)-1].next, e.next)}
		if hull.first >= hull.next {
			continue
		}
		i := sort.Search(len(list), func(i int) bool { return list[i].next > hull.first })
		j := sort.Search(len(list), func(i int) bool { return list[i].next >= hull.next })
		head, tail := list[i], list[j]
		head.next, tail.first = hull.first, hull.next
		list = slices.Replace(list, i, j+1, head, dated{hull, between(head.from, tail.to)}, tail)
	}
	return list
}

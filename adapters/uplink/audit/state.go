package audit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/router/stream"
)

// A gateway is what the state topic says of one gateway id.
type gateway struct {
	// folder is that of the latest report.
	folder string
	// renamed maps an uplink's earlier name to the next.
	renamed map[string]string
	// latest holds each uplink's latest run, and turns how often each run took over from another.
	latest map[partitionKey]state.Entry
	turns  map[partitionKey]int
	twins  bool

	folders map[string]*folder
	losses  map[lossName]*lossAudit
	// starts holds the runs that keep an account. lastRun is the latest to have reported, whether or not it does.
	starts      map[string]time.Time
	lastRun     string
	lastAccount time.Time
	// runs spans each of those from its start to its last report.
	runs map[string]interval
	// audited says that one of its Streams is, and busy that its last report left records to be sent.
	audited, busy bool
}

func (a *audit) gateway(id string) *gateway {
	if a.gateways[id] == nil {
		a.gateways[id] = &gateway{
			renamed: map[string]string{}, latest: map[partitionKey]state.Entry{}, turns: map[partitionKey]int{},
			folders: map[string]*folder{}, losses: map[lossName]*lossAudit{}, starts: map[string]time.Time{}, runs: map[string]interval{},
		}
	}
	return a.gateways[id]
}

// watch notices a run that writes again after another has, which takes two machines.
func (g *gateway) watch(e state.Entry, partition int32) {
	uplink, run := partitionKey{e.Uplink, partition}, partitionKey{e.Run, partition}
	last := g.latest[uplink]
	if last.Run == e.Run {
		return
	}
	g.latest[uplink] = e
	g.turns[run]++
	// With one folder, the first return may be the last request of a run that was killed.
	g.twins = g.twins || g.turns[run] > 2 || g.turns[run] == 2 && last.Folder != e.Folder
}

// learn takes in a report's folder, and the names that its uplink had and has.
func (g *gateway) learn(folder, from, to string) {
	g.folder = cmp.Or(folder, g.folder)
	delete(g.renamed, to)
	if from != "" && from != to {
		g.renamed[from] = to
	}
}

// current gives an uplink's latest name. No name leads back to itself, as learn ends each chain.
func (g *gateway) current(uplink string) string {
	for g.renamed[uplink] != "" {
		uplink = g.renamed[uplink]
	}
	return uplink
}

type shardName struct {
	gateway, namespace, stream string
	shard                      int
}

// A shardAudit is what is claimed, and what was found, of one Shard as one uplink sends it.
type shardAudit struct {
	shardName
	// uplink is empty for records of which the state topic says nothing.
	uplink    string
	templates []record.Template
	epochs    map[state.Epoch]*epoch
	gaps      []state.Gap
	// committed are the cursors of exactly-once runs, which are newer than their bounds.
	committed []state.Position
	// held is set if the gateway was asked, and forwards the Shard.
	held *Held
	// retentions are the ways in which its topics have let records go.
	retentions []*retention
	datings    datings
	// filters holds those that the forward has had, by checksum, or nil if only that is known.
	filters map[uint32][]string
	tallies []state.Tally
}

// An epoch is the part of a shardAudit that one epoch holds.
type epoch struct {
	span
	// All before due should be in Kafka or in a gap.
	due    uint64
	folder string
	// bounded says that the gateway has told its bounds, and stale that this was before Options.Since.
	bounded, stale bool
	// once and repeats say that some run sent it exactly once, and that some did not.
	once, repeats bool
	marks         []state.Mark
	// reported is when the gateway first told of its last known record, or zero, and order that report's place among all.
	reported time.Time
	order    int
	dating   *dating

	originals, copies  tally
	duplicates, resent uint64
	// seen holds the offsets of its first and last original in each partition.
	seen map[partition]span

	// reportedFrom is the first offset that its Bounds in the state topic cover.
	reportedFrom uint64
	// runs holds the offsets that a Tally names as left out.
	runs tally
	// arrivedDespite holds, for each list of filters, the offsets that do not match it and yet are in Kafka.
	arrivedDespite map[uint32]tally
	series         map[seriesName]*series
	// unsure lists absent offsets of which only the number that were left out is known.
	unsure []spans
}

func (a *audit) shardAudit(gateway, uplink string, r state.Range) *shardAudit {
	name := shardName{gateway, r.Namespace, r.Stream, r.Shard}
	for _, b := range a.shards[name] {
		if b.uplink == uplink {
			return b
		}
	}
	b := &shardAudit{shardName: name, uplink: uplink, epochs: map[state.Epoch]*epoch{}, datings: a.datings, filters: map[uint32][]string{}}
	a.shards[name] = append(a.shards[name], b)
	return b
}

func (a *audit) allShards() []*shardAudit {
	return slices.Concat(slices.Collect(maps.Values(a.shards))...)
}

func (b *shardAudit) sendsTo(template string) {
	if t := record.Template(template); t != "" && !slices.Contains(b.templates, t) {
		b.templates = append(b.templates, t)
	}
}

// cover returns an epoch, widened to hold the offsets.
func (b *shardAudit) cover(id state.Epoch, first, next uint64) *epoch {
	e := b.epochs[id]
	if e == nil {
		e = &epoch{
			span: span{first, next}, originals: tally{}, copies: tally{}, seen: map[partition]span{}, dating: b.datings.of(b.shardName, id),
			reportedFrom: math.MaxUint64, runs: tally{}, arrivedDespite: map[uint32]tally{}, series: map[seriesName]*series{},
		}
		b.epochs[id] = e
	}
	e.first, e.next = min(e.first, first), max(e.next, next)
	return e
}

// A source is the report that told of some offsets.
type source struct {
	folder string
	time   time.Time
	order  int
	stale  bool
}

// coverReported is cover for offsets that the gateway has told of.
func (b *shardAudit) coverReported(from source, r state.Range) *epoch {
	known := b.epochs[r.Epoch]
	grows := known == nil || r.Next > known.next
	e := b.cover(r.Epoch, r.First, r.Next)
	if grows {
		e.reported, e.order = from.time, from.order
	}
	e.folder, e.stale = from.folder, from.stale
	return e
}

func (b *shardAudit) addBounds(from source, bounds *state.Bounds) {
	b.sendsTo(bounds.Topic)
	e := b.coverReported(from, bounds.Range)
	e.due, e.bounded = max(e.due, bounds.Sent), true
	e.once, e.repeats = e.once || bounds.ExactlyOnce, e.repeats || !bounds.ExactlyOnce
	e.marks, e.reportedFrom = append(e.marks, bounds.Marks...), min(e.reportedFrom, bounds.First)
	b.addTally(bounds.LeftOut)
	// A Shard is sent in order, so this says that earlier epochs are done, even if their last report was lost.
	for _, earlier := range b.epochs {
		if bounds.Sent > bounds.First && earlier != e && earlier.folder == from.folder && earlier.first <= bounds.First {
			earlier.due = earlier.next
		}
	}
}

func (b *shardAudit) addGap(from source, g state.Gap) {
	b.gaps = append(b.gaps, g)
	if g.Cause != string(stream.Missing) { // whose epoch is a guess
		b.coverReported(from, g.Range)
	}
}

// A stateRecord is an Entry and its place in the state topic.
type stateRecord struct {
	state.Entry
	order writeOrder
	// stamp is zero if the broker gave it none.
	stamp time.Time
}

// readStateRecords returns what compaction would leave of the state topic, in the order written.
func (a *audit) readStateRecords() ([]stateRecord, error) {
	t, err := a.client.Describe(a.StateTopic)
	if err != nil {
		return nil, err
	}
	latest, orders := map[partitionKey]stateRecord{}, writeOrders{}
	err = a.read(t, func(r *kgo.Record) {
		if r.Timestamp.After(a.now) && t.AppendTime {
			a.now = r.Timestamp
		}
		key := partitionKey{string(r.Key), r.Partition}
		if a.Gateway != "" && !strings.HasPrefix(key.name, a.Gateway+"/") {
			return
		}
		delete(latest, key)
		if r.Value == nil {
			return
		}
		e, err := state.Decode(r)
		if err != nil {
			if len(a.warnings) < 10 {
				a.warn("left out of the state topic %s: %v", a.StateTopic, err)
			}
			return
		}
		if e.IsPointer(r.Partition) {
			return
		}
		c := stateRecord{Entry: e}
		if r.Timestamp.Unix() > 0 {
			c.stamp = r.Timestamp
		}
		c.order = orders.next(&c, r.Partition, r.Offset, t.Partitions)
		a.gateway(e.Gateway).watch(e, r.Partition)
		if e.Arrivals != nil { // of which there are too many to keep
			a.addArrivals(e.Gateway, e.Arrivals)
		} else {
			latest[key] = c
		}
	})
	return newestOfEachKey(latest), err
}

// readState opens a shardAudit for each Shard that the state topic or the gateway tells of.
func (a *audit) readState() error {
	records, err := a.readStateRecords()
	if errors.Is(err, kerr.UnknownTopicOrPartition) && (a.before != nil || a.Topic != "") ||
		errors.Is(err, kerr.TopicAuthorizationFailed) && a.before != nil {
		a.warn("the state topic %s %s, so only records that the gateway or Kafka still has are accounted for", a.StateTopic, explain(err))
		a.noStateTopic = true
	} else if err != nil {
		return fmt.Errorf("the state topic %s %s", a.StateTopic, explain(a.client.Explain(err)))
	}
	for _, c := range records {
		a.gateway(c.Gateway).learn(c.Folder, c.RenamedFrom, c.Uplink)
	}
	if h := a.before; h != nil {
		a.gateway(h.Gateway).learn(h.Folder, h.RenamedFrom, h.Uplink)
	}
	for i, c := range records {
		g := a.gateway(c.Gateway)
		g.noteReport(c)
		uplink := g.current(c.Uplink)
		from := source{c.Folder, c.stamp, i, !c.stamp.IsZero() && c.stamp.Before(a.Since)}
		switch {
		case a.before != nil && uplink != a.before.Uplink:
		case c.Bounds != nil:
			a.shardAudit(c.Gateway, uplink, c.Bounds.Range).addBounds(from, c.Bounds)
		case c.Gap != nil:
			a.shardAudit(c.Gateway, uplink, c.Gap.Range).addGap(from, *c.Gap)
		case c.Loss != nil:
			a.addLoss(c.Gateway, uplink, c.Folder, *c.Loss, c.stamp)
		case c.Stretch != nil:
			g.folderOf(c.Folder).addStretch(*c.Stretch)
		}
	}
	if a.before != nil {
		a.addHoldings(a.before, source{folder: a.before.Folder, time: a.now, order: len(records)})
	}
	for _, c := range records {
		a.addCursors(c.Entry)
		if c.Filtered != nil {
			a.addFiltered(c.Gateway, a.gateway(c.Gateway).current(c.Uplink), c.Filtered)
		}
	}
	for id, g := range a.gateways {
		if g.twins {
			a.warn("two gateways have been using the id %s at the same time; give each its own gateway.id", id)
		}
	}
	return nil
}

func (a *audit) addCursors(e state.Entry) {
	for key, positions := range e.Cursors {
		namespace, name, _ := strings.Cut(key, "/")
		for shard, p := range positions {
			for _, b := range a.shards[shardName{e.Gateway, namespace, name, shard}] {
				if b.uplink == a.gateway(e.Gateway).current(e.Uplink) {
					b.committed = append(b.committed, p)
					b.addTally(p.LeftOut)
				}
			}
		}
	}
}

func (a *audit) addHoldings(h *Holdings, from source) {
	g := a.gateway(h.Gateway)
	g.audited = g.audited || a.Topic == ""
	for _, l := range h.Losses {
		a.addLoss(h.Gateway, h.Uplink, h.Folder, l, time.Time{})
	}
	for _, s := range h.Stretches {
		g.folderOf(h.Folder).addStretch(s)
	}
	for i, held := range h.Shards {
		b := a.shardAudit(h.Gateway, h.Uplink, held.Range)
		b.held = &h.Shards[i]
		b.sendsTo(held.Topic)
		for i := range held.Arrivals {
			a.addArrivals(h.Gateway, &held.Arrivals[i])
		}
		// What was sent before the first report to this cluster went to another.
		var lowest []uint64
		for _, e := range b.epochs {
			if e.bounded && e.folder == h.Folder {
				lowest = append(lowest, e.first)
			}
		}
		floor := uint64(0)
		if len(lowest) > 0 {
			floor = min(slices.Min(lowest), held.Sent)
		}
		if held.MissingFrom != nil {
			floor = min(floor, *held.MissingFrom)
			a.warn("records of Stream %s went to another topic or cluster than the present one; sluice status says how to send them again, or how to dismiss that if all have since arrived", held.Stream)
		}
		for _, r := range held.Epochs {
			if r.Next > floor {
				e := b.coverReported(from, state.Range{Epoch: r.Epoch, First: max(r.First, floor), Next: r.Next})
				e.bounded = true
				if len(e.marks) == 0 {
					e.marks = []state.Mark{{Offset: r.First, Time: a.now.Add(-held.Age).UnixMilli()}}
				}
			}
		}
		if len(held.Filters) > 0 {
			b.filters[state.Checksum(held.Filters)] = held.Filters
		}
		for _, t := range held.LeftOut {
			b.addTally(&t)
			if t.Next > floor { // the Stream may have removed them before any report
				b.coverReported(from, state.Range{Epoch: t.Epoch, First: max(t.First, floor), Next: t.Next}).bounded = true
			}
		}
		for _, e := range b.epochs {
			if e.folder == h.Folder {
				e.due = max(e.due, min(held.Sent, e.next))
			}
		}
	}
	for _, gap := range h.Gaps {
		a.shardAudit(h.Gateway, h.Uplink, gap.Range).addGap(from, gap)
	}
}

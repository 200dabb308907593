package audit

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/adapters/uplink/cluster"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/sorted"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

// Why offsets are unexplained.
const (
	notInKafka   = "sent, but not in Kafka"
	deletedEarly = "sent, and perhaps deleted from the front of the topic before its retention allows"
	notOnGateway = "never sent, and no longer on the gateway"
	otherFolder  = "never sent, and the gateway now has another data folder (or two gateways share its id)"
)

// someLeftOut is the detail of a Finding that also has offsets which are not missing.
const someLeftOut = "only those that match the forward's filters"

// An entry is where an epoch's offsets are counted: in their Shard's Account, and under their Days.
type entry struct {
	*Account
	days daySplit
}

func (e entry) count(offsets spans, head func(*Counts) *uint64) {
	*head(&e.Counts) += offsets.count()
	e.days.each(offsets, func(d *Day, n uint64) { *head(&d.Counts) += n })
}

// countGaps counts offsets under the causes of their Gaps, each under one.
func (e entry) countGaps(offsets spans, byCause map[string][]span) {
	count := func(offsets spans, outcome loss.Outcome, cause loss.Cause) {
		e.Missing.add(Missing{outcome, cause, true, offsets.count()})
		e.days.each(offsets, func(d *Day, n uint64) { d.Missing.add(Missing{outcome, cause, true, n}) })
	}
	for _, gap := range []stream.Cause{stream.SetAside, stream.Damaged, stream.Dropped} {
		var in spans
		in, offsets = offsets.split(union(byCause[string(gap)]...))
		outcome, cause := Words(string(gap))
		count(in, outcome, cause)
	}
	count(offsets, loss.Lost, loss.Missing)
}

// Words gives the cause of a declared gap as the loss account has it.
func Words(gapCause string) (loss.Outcome, loss.Cause) {
	switch stream.Cause(gapCause) {
	case stream.SetAside:
		return loss.SetAside, loss.Rejected
	case stream.Damaged:
		return loss.Lost, loss.Damaged
	case stream.Dropped:
		return loss.Lost, loss.NoRoom
	}
	return loss.Lost, loss.Missing
}

// account puts each of a Shard's offsets in one of the Counts.
func (a *audit) account(b *shardAudit) Account {
	account := Account{
		Gateway: b.gateway, Uplink: b.uplink, Namespace: b.namespace, Stream: b.stream, Shard: b.shard,
		Topics: []string{}, Gaps: []Finding{}, Holes: []Finding{}, Missing: MissingList{},
	}
	for _, t := range b.templates {
		account.Topics = append(account.Topics, string(t))
	}
	if b.uplink == "" {
		a.warn("gateway %s has put no bounds for Stream %s in the state topic, so only holes between its records can be found", b.gateway, b.stream)
	}
	for _, p := range b.committed {
		// An epoch of which this cluster knows nothing else may have gone to another.
		if e := b.epochs[p.Epoch]; e != nil {
			e.next, e.due = max(e.next, p.Offset), max(e.due, p.Offset)
		}
	}
	for _, id := range sorted.Collect(maps.Keys(b.epochs), func(x, y state.Epoch) int {
		return cmp.Or(cmp.Compare(b.epochs[x].first, b.epochs[y].first), cmp.Compare(x, y))
	}) {
		if e := b.epochs[id]; !e.stale {
			a.accountEpoch(&account, b, id, e)
		}
	}
	// A Shard's offsets run on from one epoch to the next, so those between belong to one that was never reported.
	unreported := b.betweenEpochs()
	out := entry{Account: &account}
	if a.hasPeriod() {
		out.days, unreported = a.splitByDay(b, b.dateBetweenEpochs(unreported))
	}
	out.count(unreported, func(c *Counts) *uint64 { return &c.Stored })
	a.accountAbsent(out, b, nil, &epoch{due: math.MaxUint64}, unreported)
	if a.before != nil && b.held == nil && account.Pending > 0 {
		a.warn("the gateway no longer has Shard %d of Stream %s among its forwards, so its %d pending records are not on their way", b.shard, b.stream, account.Pending)
	}
	account.Missing.sort()
	return account
}

func (b *shardAudit) betweenEpochs() spans {
	var known, claimed []span
	hulls := map[string]span{}
	for _, e := range b.epochs {
		known = append(known, e.span)
		if hull, ok := hulls[e.folder]; ok && !e.stale {
			hulls[e.folder] = span{min(hull.first, e.first), max(hull.next, e.next)}
		} else if e.folder != "" && !e.stale {
			hulls[e.folder] = e.span
		}
	}
	for _, g := range b.gaps {
		claimed = append(claimed, span{g.First, g.Next})
	}
	_, between := union(slices.AppendSeq(claimed, maps.Values(hulls))...).split(union(known...))
	return between
}

func (a *audit) accountEpoch(account *Account, b *shardAudit, id state.Epoch, e *epoch) {
	b.addReported(id, e)
	// These stay tallies, since records that alternate with those left out would each make a span.
	arrived := tally{}.addAll(e.originals).addAll(e.copies)
	known := e.runs.addAll(arrived)
	leftOut := e.findLeftOut(arrived, known)
	out, stored := entry{Account: account}, union(e.span)
	if a.hasPeriod() {
		out.days, stored = a.splitByDay(b, e.dateUnsure(b.date(e)))
	}
	_, absent := stored.split(known.spans())
	leftOut, absent = absent.split(leftOut)
	out.count(leftOut, func(c *Counts) *uint64 { return &c.LeftOut })
	counts := func(s spans) Counts {
		n := arrived.count(s...)
		return Counts{Stored: s.count(), Arrived: n, LeftOut: known.count(s...) - n}
	}
	account.add(counts(stored))
	for day, own := range out.days {
		day.add(counts(own))
	}
	account.add(Counts{Duplicates: e.duplicates, Resent: e.resent})
	if e.once && !e.repeats {
		account.Forbidden += e.duplicates
	}
	if !e.bounded && len(e.seen) > 0 {
		// Until every partition has a later record, one that is absent may be on its way.
		behind := slices.MinFunc(slices.Collect(maps.Values(e.seen)), func(x, y span) int { return cmp.Compare(x.next, y.next) })
		e.due = max(e.due, behind.next)
	}
	a.accountAbsent(out, b, &id, e, absent)
}

// accountAbsent explains offsets that are not in Kafka. id is nil if their epoch is unknown.
func (a *audit) accountAbsent(account entry, b *shardAudit, id *state.Epoch, e *epoch, absent spans) {
	var name string
	if id != nil {
		name = wal.Epoch(*id).String()
	}
	held := b.holds(id)
	note := func(list *[]Finding, found spans, cause, detail string) {
		doubts := e.doubts(found)
		found = union(slices.Concat(found, doubts)...)
		for _, s := range found[:min(len(found), maxFindings-len(*list))] {
			kept, gone := spans{s}.split(held)
			detail := detail
			if len(doubts.within(s)) > 0 {
				detail = cmp.Or(detail, someLeftOut)
			}
			*list = append(*list, Finding{name, s.first, s.next, cause, detail, len(gone) == 0, len(kept) > 0})
		}
	}

	ofOtherEpoch := func(g state.Gap) bool { return id != nil && g.Epoch != *id && g.Cause != string(stream.Missing) }
	gaps := slices.DeleteFunc(slices.Clone(b.gaps), ofOtherEpoch)
	var declared, cameDown []span
	byCause := map[string][]span{}
	for _, g := range gaps {
		declared, byCause[g.Cause] = append(declared, span{g.First, g.Next}), append(byCause[g.Cause], span{g.First, g.Next})
		if g.Cause == string(stream.Downlinked) && !g.Widened {
			cameDown = append(cameDown, span{g.First, g.Next})
		}
	}
	inGaps, absent := absent.split(union(declared...))
	account.count(inGaps, func(c *Counts) *uint64 { return &c.InGaps })
	downlinked, inGaps := inGaps.split(union(cameDown...))
	account.count(downlinked, func(c *Counts) *uint64 { return &c.Downlinked })
	account.countGaps(inGaps, byCause)
	// A Gap that grew was reported more than once, so the latest is asked first.
	for _, g := range slices.Backward(gaps) {
		if len(inGaps) > 0 && len(account.Gaps) < maxFindings {
			var in spans
			in, inGaps = inGaps.split(union(span{g.First, g.Next}))
			note(&account.Gaps, in, g.Cause, g.Detail)
		}
	}
	sorted.InPlace(account.Gaps, func(x, y Finding) int { return cmp.Compare(x.First, y.First) })

	sent, unsent := absent.split(union(span{0, e.due}))
	pending, lost := unsent.split(a.mayStillCome(b, e, held))
	aged, sent := sent.split(a.mayHaveAged(b, e, true))
	early, sent := sent.split(a.mayHaveAged(b, e, false))
	account.count(pending, func(c *Counts) *uint64 { return &c.Pending })
	account.count(aged, func(c *Counts) *uint64 { return &c.AgedOut })
	holes := union(slices.Concat(lost, early, sent)...)
	account.count(holes, func(c *Counts) *uint64 { return &c.Unexplained })
	a.tellHoles(b, name, union(slices.Concat(holes, e.doubts(holes))...))
	note(&account.Holes, early, deletedEarly, "")
	note(&account.Holes, sent, notInKafka, "")
	if a.replaced(b, e) {
		note(&account.Holes, lost, otherFolder, "")
	} else {
		note(&account.Holes, lost, notOnGateway, "")
	}
}

// holds is what the gateway was seen to have of an epoch.
func (b *shardAudit) holds(id *state.Epoch) spans {
	if b.held == nil || id == nil {
		return nil
	}
	var held []span
	for _, r := range b.held.Epochs {
		if r.Epoch == *id {
			held = append(held, span{r.First, r.Next})
		}
	}
	return union(held...)
}

func (a *audit) replaced(b *shardAudit, e *epoch) bool {
	return e.folder != "" && e.folder != a.gateway(b.gateway).folder
}

// mayStillCome is the offsets of an epoch that a gateway can yet send.
func (a *audit) mayStillCome(b *shardAudit, e *epoch, held spans) spans {
	switch {
	case a.replaced(b, e) && !a.gateway(b.gateway).twins:
		return nil
	case a.replaced(b, e) || b.held == nil:
		return spans{{0, math.MaxUint64}}
	}
	storedMeanwhile := span{b.held.Next, b.held.Next}
	for _, h := range a.after.Shards {
		if h.Namespace == b.namespace && h.Stream == b.stream && h.Shard == b.shard {
			storedMeanwhile.next = h.Next
		}
	}
	return union(append(held, storedMeanwhile)...)
}

// mayHaveAged is the offsets of an epoch that can have gone from the front of a
// partition. With dueTime, it is only those that the topic's settings let go.
func (a *audit) mayHaveAged(b *shardAudit, e *epoch, dueTime bool) spans {
	var aged []span
	for _, l := range b.retentions {
		if l.Compacted {
			a.warn("topic %s is compacted, so any record that is absent from it counts as aged out", l.Name)
			return spans{{0, math.MaxUint64}}
		}
		// An absent record does not say which partition it was in, but it came before the first that is left there.
		var front span
		for _, number := range l.shortened {
			if seen, ok := e.seen[partition{l, number}]; ok {
				front.next = max(front.next, seen.first)
			} else {
				front.next = math.MaxUint64
			}
		}
		gone := union(front)
		if dueTime && l.Described && l.RetentionBytes < 0 {
			gone, _ = gone.split(e.olderThan(a.now, l.Retention))
		}
		aged = append(aged, gone...)
	}
	return union(aged...)
}

// olderThan is the offsets whose timestamps may be older than a retention.
func (e *epoch) olderThan(now time.Time, retention time.Duration) spans {
	if retention == cluster.Forever {
		return nil
	}
	// Of two runs' Marks at one offset, the older comes last and so counts.
	sorted.InPlace(e.marks, func(x, y state.Mark) int { return cmp.Or(cmp.Compare(x.Offset, y.Offset), cmp.Compare(y.Time, x.Time)) })
	var old spans
	last := state.Mark{} // nothing is known before the first
	for _, m := range append(slices.Clip(e.marks), state.Mark{Offset: math.MaxUint64}) {
		if last.Time <= now.Add(-retention).UnixMilli() {
			old = old.extend(span{last.Offset, m.Offset})
		}
		last = m
	}
	return old
}

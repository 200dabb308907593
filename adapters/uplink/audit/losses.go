package audit

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/sorted"
)

// A NotStored counts Messages that a gateway refused or lost on their way into an audited Stream.
type NotStored struct {
	Gateway string `json:"gateway"`
	// Namespace and Stream are empty if the place does not tell which Stream, if any, they were bound for.
	Namespace string `json:"namespace"`
	Stream    string `json:"stream"`
	loss.Kind
	Count uint64 `json:"count"`
	// First and Last are absent if the gateway's clock was not set.
	First time.Time `json:"first,omitzero"`
	Last  time.Time `json:"last,omitzero"`
}

// IsMissing is false for what the access rules keep out, which never belonged in the Stream.
func (n NotStored) IsMissing() bool { return n.Cause != loss.Denied }

// A lossName is what a data folder keeps one count of.
type lossName struct {
	folder            string
	namespace, stream string
	loss.Kind
}

// A lossPart is some of the Messages of a count, by their numbers in it.
type lossPart struct {
	span
	interval
	// reported is when the state topic got it, or zero.
	reported time.Time
}

// A lossAudit is all that was reported of one count.
type lossAudit struct {
	uplink string
	parts  []lossPart
}

func (a *audit) addLoss(gateway, uplink, folder string, l state.Loss, reported time.Time) {
	if a.Topic != "" && l.Topic != "" && !a.isWanted(record.Template(l.Topic)) {
		return
	}
	g, name := a.gateway(gateway), lossName{folder, l.Namespace, l.Stream, l.Kind}
	if g.losses[name] == nil {
		g.losses[name] = &lossAudit{}
	}
	counted := g.losses[name]
	counted.parts = append(counted.parts, lossPart{span{l.Before, l.Before + l.Count}, interval{gatewayTime(l.First), gatewayTime(l.Last)}, reported})
	if l.Stream != "" {
		counted.uplink = uplink
	}
	g.audited = g.audited || l.Stream != "" || a.Topic == ""
}

func (i interval) length() time.Duration {
	if i.from.IsZero() || i.to.IsZero() {
		return math.MaxInt64
	}
	return i.to.Sub(i.from)
}

func (i interval) overlaps(o interval) bool {
	return (i.to.IsZero() || !i.to.Before(o.from)) && (o.to.IsZero() || !o.to.Before(i.from))
}

// distinct counts each Message once, in the most exact part that has it. A crash or a restored backup sets a
// count back, so a number that is used again at another time stands for another Message.
func (l *lossAudit) distinct(now time.Time) (parts []lossPart) {
	sorted.InPlace(l.parts, func(x, y lossPart) int { return cmp.Compare(x.length(), y.length()) })
	var all []span
	for i, p := range l.parts {
		var counted []span
		for _, o := range l.parts[:i] {
			if o.first < p.next && p.first < o.next && o.overlaps(p.interval) {
				counted = append(counted, o.span)
			}
		}
		if p.to.IsZero() {
			p.to = cmp.Or(p.reported, now)
		}
		_, fresh := union(p.span).split(union(counted...))
		for _, s := range fresh {
			parts = append(parts, lossPart{span: s, interval: p.interval})
		}
		all = append(all, p.span)
	}
	// The numbers also show what went to an earlier state topic, or to none.
	_, unreported := spans{{0, math.MaxUint64}}.split(union(all...))
	for _, s := range unreported {
		if i := slices.IndexFunc(parts, func(p lossPart) bool { return p.first == s.next }); i >= 0 {
			parts = append(parts, lossPart{span: s, interval: interval{to: cmp.Or(parts[i].from, parts[i].to)}})
		}
	}
	return parts
}

// notStored adds up a gateway's losses in the period, and enters them in their Days.
func (a *audit) notStored(id string, g *gateway) []NotStored {
	sums := map[NotStored]NotStored{}
	for name, counted := range g.losses {
		key := NotStored{Gateway: id, Namespace: name.namespace, Stream: name.stream, Kind: name.Kind}
		for _, p := range counted.distinct(a.now) {
			if !a.touches(p.interval) {
				continue
			}
			sum, known := sums[key]
			if !known {
				sum = key
			}
			if !known || p.from.Before(sum.First) {
				sum.First = a.inZone(p.from)
			}
			if p.to.After(sum.Last) {
				sum.Last = a.inZone(p.to)
			}
			sum.Count += p.next - p.first
			sums[key] = sum
			if a.hasPeriod() && key.IsMissing() {
				day := a.day(dayName{Gateway: id, Uplink: counted.uplink, Namespace: name.namespace, Stream: name.stream}, p.interval)
				day.Missing.add(Missing{Outcome: name.Outcome, Cause: name.Cause, Count: p.next - p.first})
			}
		}
	}
	return sorted.Collect(maps.Values(sums), func(x, y NotStored) int {
		return cmp.Or(cmp.Compare(slices.Index(outcomes, x.Outcome), slices.Index(outcomes, y.Outcome)), cmp.Compare(x.Where, y.Where), cmp.Compare(x.Cause, y.Cause))
	})
}

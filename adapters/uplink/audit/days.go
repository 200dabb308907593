package audit

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/router/sorted"
)

// A Period is an audit's outcome by Stream and day.
type Period struct {
	// Since is in the period, and Until is not. Either may be absent.
	Since  time.Time `json:"since,omitzero"`
	Until  time.Time `json:"until,omitzero"`
	Zone   string    `json:"zone"`
	Days   []*Day    `json:"days"`
	Pauses []Pause   `json:"pauses,omitempty"`
}

// A Day is what came for one Stream on one day.
type Day struct {
	dayName
	Counts
	// Missing is by outcome and cause. It includes the records InGaps, but for those that are Downlinked.
	Missing MissingList `json:"missing"`
	Verdict Verdict     `json:"verdict"`
}

type dayName struct {
	Gateway string `json:"gateway"`
	// Uplink, Namespace and Stream are empty for Messages that may have been bound for any Stream.
	Uplink    string `json:"uplink"`
	Namespace string `json:"namespace"`
	Stream    string `json:"stream"`
	// Day and LastDay differ where only a range of days is known. One that is unknown is empty.
	Day     string `json:"day"`
	LastDay string `json:"last_day"`
	// MayBeOutside says that some of it may have come before or after the period.
	MayBeOutside bool `json:"may_be_outside,omitempty"`
}

// day returns the Day for what came within an interval. The name gives its Stream.
func (a *audit) day(name dayName, i interval) *Day {
	name.Day, name.LastDay, name.MayBeOutside = a.dateOf(i.from), a.dateOf(i.to), !a.holds(i)
	if a.days[name] == nil {
		a.days[name] = &Day{dayName: name, Missing: MissingList{}}
	}
	return a.days[name]
}

func (a *audit) dateOf(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.In(a.Zone).Format(time.DateOnly)
}

// A daySplit holds the offsets of an epoch that belong to each Day. It is nil in an audit with no period.
type daySplit map[*Day]spans

// splitByDay also returns all the offsets that may have come in the period.
func (a *audit) splitByDay(b *shardAudit, list []dated) (split daySplit, inPeriod spans) {
	split = daySplit{}
	for _, d := range list {
		if d.first < d.next && a.touches(d.interval) {
			day := a.day(dayName{Gateway: b.gateway, Uplink: b.uplink, Namespace: b.namespace, Stream: b.stream}, d.interval)
			split[day], inPeriod = split[day].extend(d.span), inPeriod.extend(d.span)
		}
	}
	return split, inPeriod
}

// each tells how many of the offsets belong to each Day that has any.
func (split daySplit) each(offsets spans, add func(*Day, uint64)) {
	for day, own := range split {
		if in, _ := own.split(offsets); len(in) > 0 {
			add(day, in.count())
		}
	}
}

func (a *audit) period(unvouched []Stretch) *Period {
	p := &Period{Since: a.inZone(a.Since), Until: a.inZone(a.Until), Zone: a.Zone.String()}
	p.Days = slices.AppendSeq([]*Day{}, maps.Values(a.days))
	sorted.InPlace(p.Days, func(x, y *Day) int {
		return cmp.Or(cmp.Compare(x.Gateway, y.Gateway), cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Stream, y.Stream),
			cmp.Compare(x.Uplink, y.Uplink), cmp.Compare(x.Day, y.Day), cmp.Compare(x.LastDay, y.LastDay), cmp.Compare(x.Stored, y.Stored))
	})
	// What cannot be put under one Stream and day casts doubt on each that it may belong to.
	doubts := map[string][]dayName{}
	for _, s := range unvouched {
		doubts[s.Gateway] = append(doubts[s.Gateway], dayName{Day: a.dateOf(s.From), LastDay: a.dateOf(s.To)})
	}
	for _, d := range p.Days {
		if !verdictOf(d.Counts, d.Missing, false).OK() && (d.Stream == "" || d.Day != d.LastDay || d.Day == "" || d.MayBeOutside) {
			doubts[d.Gateway] = append(doubts[d.Gateway], d.dayName)
		}
	}
	for _, d := range p.Days {
		d.Missing.sort()
		d.Verdict = verdictOf(d.Counts, d.Missing, slices.ContainsFunc(doubts[d.Gateway], d.mayShare))
		if d.Verdict == Complete && d.Pending > 0 {
			d.Verdict = Pending
		}
	}
	return p
}

// mayShare reports whether something under another name may belong under this one.
func (n dayName) mayShare(other dayName) bool {
	return (other.Stream == "" || other.Namespace == n.Namespace && other.Stream == n.Stream) &&
		(other.LastDay == "" || n.Day <= other.LastDay) && (n.LastDay == "" || other.Day <= n.LastDay)
}

func (a *audit) inZone(t time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	return t.In(a.Zone)
}

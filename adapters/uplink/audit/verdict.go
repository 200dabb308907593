package audit

import (
	"cmp"
	"slices"

	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/sorted"
)

// A Verdict is the worst that an audit found.
type Verdict string

// The Verdicts, worst first.
const (
	// Failed is for records that are unexplained, or duplicated despite exactly_once.
	Failed   Verdict = "failed"
	Lost             = Verdict(loss.Lost)
	SetAside         = Verdict(loss.SetAside)
	Refused          = Verdict(loss.Refused)
	// Unvouched is for nothing known to be missing, with a Stretch in which something could be.
	Unvouched Verdict = "unvouched"
	// Pending is for a Day alone, of which the gateway has yet to send a part.
	Pending  Verdict = "pending"
	Complete Verdict = "ok"
)

// OK reports whether nothing is known to be missing.
func (v Verdict) OK() bool { return v == Complete || v == Pending || v == Unvouched }

// OK reports whether nothing is known to be missing, and the audit has heard from each gateway.
func (r *Report) OK() bool { return r.Verdict.OK() && len(r.Unheard()) == 0 }

// Unheard lists the Stretches in which a gateway reports nothing. Unlike that of a power cut, they last until someone acts.
func (r *Report) Unheard() []Stretch {
	return slices.DeleteFunc(slices.Clone(r.Unvouched), func(s Stretch) bool { return s.Reason != silent && s.Reason != noStateTopic })
}

// outcomes are in the order of the Verdicts.
var outcomes = []loss.Outcome{loss.Lost, loss.SetAside, loss.Refused}

func verdictOf(c Counts, missing MissingList, unvouched bool) Verdict {
	if !c.Explained() {
		return Failed
	}
	for _, outcome := range outcomes {
		if missing.Count(outcome) > 0 {
			return Verdict(outcome)
		}
	}
	if unvouched {
		return Unvouched
	}
	return Complete
}

// A Missing counts Messages that are not in Kafka, for one known reason.
type Missing struct {
	Outcome loss.Outcome `json:"outcome"`
	Cause   loss.Cause   `json:"cause"`
	// Stored says that they were stored first, and so are in a declared gap.
	Stored bool   `json:"stored"`
	Count  uint64 `json:"count"`
}

// A MissingList has one Missing for each reason.
type MissingList []Missing

func (l *MissingList) add(m Missing) {
	i := slices.IndexFunc(*l, func(o Missing) bool { return o.Outcome == m.Outcome && o.Cause == m.Cause && o.Stored == m.Stored })
	if i >= 0 {
		(*l)[i].Count += m.Count
	} else if m.Count > 0 {
		*l = append(*l, m)
	}
}

func (l MissingList) sort() {
	sorted.InPlace(l, func(x, y Missing) int {
		return cmp.Or(cmp.Compare(slices.Index(outcomes, x.Outcome), slices.Index(outcomes, y.Outcome)), cmp.Compare(y.Count, x.Count), cmp.Compare(x.Cause, y.Cause))
	})
}

// Count adds up one outcome.
func (l MissingList) Count(outcome loss.Outcome) (n uint64) {
	for _, m := range l {
		if m.Outcome == outcome {
			n += m.Count
		}
	}
	return n
}

package audit

import (
	"maps"
	"time"

	"github.com/sluice-mq/sluice/router/sorted"
)

// minPause leaves out an ordinary restart.
const minPause = time.Minute

// A Pause is a time between two runs in which the state topic has no record of a gateway. It has no part in the Verdict.
type Pause struct {
	Gateway string    `json:"gateway"`
	From    time.Time `json:"from"`
	To      time.Time `json:"to"`
}

// pauses gives those that touch the period, oldest first. Runs overlap if a gateway has several uplinks.
func (a *audit) pauses(id string, g *gateway) (list []Pause) {
	var last time.Time
	for _, run := range sorted.Collect(maps.Values(g.runs), func(x, y interval) int { return x.from.Compare(y.from) }) {
		if !last.IsZero() && run.from.Sub(last) > minPause && a.touches(interval{last, run.from}) {
			list = append(list, Pause{id, a.inZone(last), a.inZone(run.from)})
		}
		if run.to.After(last) {
			last = run.to
		}
	}
	return list
}

package route

import (
	"slices"

	"github.com/sluice-mq/sluice/router/clock"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/uvarint"
)

// clockID names an aggregator's entry for all but its pages.
const clockID = "clock"

// The flags of a stored page.
const (
	pageClosed = 1 << iota
	pagePartial
)

func (g *aggregator) appendChanges(changes []control.Change, prefix string) []control.Change {
	if !g.changed {
		return changes
	}
	for _, id := range g.finished {
		changes = append(changes, control.Change{Key: prefix + id})
	}
	for _, p := range slices.Concat(g.closed, g.open) {
		if p.changed {
			changes = append(changes, stateChange(prefix+p.id, p.time, p.encode()))
			p.changed, p.stored = false, true
		}
	}
	g.changed, g.finished = false, nil
	if g.window == 0 { // the stage has left the Route
		return append(changes, control.Change{Key: prefix + clockID})
	}
	value := uvarint.Append(nil, uint64(g.setting.Skew), uint64(g.reached), uint64(g.wholeFrom))
	if g.started { // or the time reached would pass for that of the new definition
		value = append(value, g.definition...)
	}
	return append(changes, stateChange(prefix+clockID, g.setting.Start, value))
}

func (g *aggregator) load(entries []*entry) {
	for _, e := range entries {
		if e.id == clockID {
			in := uvarint.Reader{Rest: e.value}
			g.setting = clock.Era{Start: e.since, Skew: int64(in.Next())}
			g.reached, g.wholeFrom = int64(in.Next()), int64(in.Next())
			g.started = string(in.Rest) == g.definition
			continue
		}
		p := decodePage(e)
		g.nextID = serialOf(e.id) + 1
		if p.closed {
			g.closed = append(g.closed, p)
			continue
		}
		g.open = append(g.open, p)
		for _, s := range p.summaries {
			g.enter(slot{p, s})
		}
	}
	if !g.started && len(entries) > 0 { // the windows are of another definition, or damage has taken their clock
		g.close(0, g.reached-g.setting.Skew, true)
		g.wholeFrom, g.changed = g.reached+1, true
	}
}

func (p *page) encode() []byte {
	var flags uint64
	if p.closed {
		flags |= pageClosed
	}
	if p.partial {
		flags |= pagePartial
	}
	b := uvarint.Append(nil, flags, uint64(p.start), uint64(p.end), uint64(p.arrived))
	for _, s := range p.summaries {
		b = s.append(b)
	}
	return b
}

// decodePage reads what encode wrote, which the Shard has checked.
func decodePage(e *entry) *page {
	in := uvarint.Reader{Rest: e.value}
	flags := in.Next()
	p := &page{id: e.id, time: e.since, closed: flags&pageClosed != 0, partial: flags&pagePartial != 0, stored: true}
	p.start, p.end, p.arrived = int64(in.Next()), int64(in.Next()), int64(in.Next())
	for len(in.Rest) > 0 {
		p.summaries = append(p.summaries, nextSummary(&in))
	}
	return p
}

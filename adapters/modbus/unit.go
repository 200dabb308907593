package modbus

import (
	"cmp"
	"slices"
)

// A unit is what a line knows of one device. It outlives connections and reloads, as late answers do.
//
// An RTU answer does not say which Request it is for, and a gateway may give a late one the next Request's
// transaction id. So a value is taken only from an answer that fits no other pending Request, and while any is
// pending, the unit is first brought back in step:
//
//  1. It is pinged with a read that it should answer, until it does. That answer may be an old one.
//  2. It is sent a marker, a read whose answer has a shape that no pending Request's has. Since it
//     answers in order, the marker's answer ends all that came before.
//
// A unit that ignores every marker could never be read again. As a last resort, it is taken to be in
// step after some rounds in which it answered each ping in time, and was silent for one or two timeouts
// between them. The silences differ so that a slow unit working through old Requests cannot match them.
type unit struct {
	pending pending
	// answersPing says that the next Request is a marker, and pingAnswer is the shape that came.
	answersPing bool
	pingAnswer  shape
	// pings and markers count the unanswered ones, to choose the next.
	pings, markers int
	// rounds counts those of the last resort, and silences the markers of the present one.
	rounds, silences int
	// ignored has the markers of all those rounds.
	ignored []Request
	// isNew says that the only doubt is about what another process may have asked.
	isNew bool
	// markersGet is what the unit has shown that it does with them.
	markersGet reaction

	outage
}

type reaction int

const (
	untried reaction = iota
	anAnswer
	noAnswer
)

// A purpose is why a Request is sent.
type purpose int

const (
	forValues purpose = iota
	asPing
	asMarker
	// A probe is a ping over TCP whose answer is hardly waited for. Whoever has the line next takes it in.
	asProbe
)

// next chooses what to send when r is wanted. known and other are reads that the unit has answered, or zero.
func (u *unit) next(r, known, other Request) (Request, purpose) {
	switch {
	case u.pending.isEmpty():
		return r, forValues
	case u.answersPing:
		return u.marker(r, known, other), asMarker
	}
	// Some units ignore a read that is too long, and some one that is too short.
	short := Request{r.Table, r.Address, min(r.Count, 2)}
	pings := [...]Request{cmp.Or(known, r), short, cmp.Or(known, r), r}
	return pings[u.pings%len(pings)], asPing
}

// marker prefers the start of a read that is made anyway, since reading anything else might have an effect.
// Failing that, it reads another Table, where a refusal serves as well as a value.
func (u *unit) marker(r, known, other Request) Request {
	known = cmp.Or(known, r)
	var choices []Request
	for _, whole := range []Request{known, r, other} {
		counts := []uint16{2, 1, 4} // many meters refuse an odd number
		if whole.Table.IsBit() {
			counts = []uint16{8, 16, 24}
		}
		for _, count := range counts {
			if part := (Request{whole.Table, whole.Address, count}); count <= whole.Count && !slices.ContainsFunc(choices, part.shape().fits) {
				choices = append(choices, part)
			}
		}
	}
	for _, table := range []Table{Input, Holding, Discrete, Coil} {
		if table != known.Table {
			choices = append(choices, Request{table, known.Address, 1})
		}
	}
	// After a refused ping this leaves out its whole Table, since two refusals look alike.
	choices = slices.DeleteFunc(choices, u.pingAnswer.fits)
	for i := range choices {
		if m := choices[(u.markers+i)%len(choices)]; !u.pending.has(m.shape().fits) {
			u.markers += i
			return m
		}
	}
	// Each answer ends some that are pending, and so frees a shape.
	return choices[u.markers%len(choices)]
}

// suspect makes a unit prove that it is in step, as another process may have left it a Request.
func (u *unit) suspect(r Request) {
	u.isNew = u.pending.isEmpty()
	u.pending.add(r)
}

// noteInStep follows an answer that left nothing pending.
func (u *unit) noteInStep(p purpose) {
	*u = unit{pending: pending{recent: u.pending.recent[:0]}, markersGet: u.markersGet}
	if p == asMarker {
		u.markersGet = anAnswer
	}
}

// notePingAnswered follows an answer that may be an older Request's. The only unit of a TCP server
// needs all rounds only once, to show that it ignores markers and was not merely slow behind a gateway.
func (u *unit) notePingAnswered(s shape, isOneServer bool) {
	if slices.ContainsFunc(u.ignored, s.fits) {
		u.noteOutOfStep() // it may be a marker's, so the ping's own may be yet to come
	} else if u.isRoundSilent() {
		u.rounds++
	}
	u.answersPing, u.pingAnswer, u.silences = true, s, 0
	enough := 4
	if u.isNew || isOneServer && u.markersGet == noAnswer {
		enough = 1
	} else if u.markersGet == anAnswer {
		enough = 12 // only if it was replaced by another kind
	}
	if u.rounds >= enough {
		if !u.isNew {
			u.markersGet = noAnswer
		}
		u.noteInStep(asPing)
	}
}

// noteSilence follows a marker's whole timeout, in which no other answer came.
func (u *unit) noteSilence(marker Request) {
	u.ignored = append(u.ignored, marker)
	u.markers++
	u.silences++
	u.answersPing = !u.isRoundSilent()
}

func (u *unit) isRoundSilent() bool { return u.silences > u.rounds%2 }

// noteMiss follows any other Request that got no answer of its own.
func (u *unit) noteMiss(p purpose) {
	switch p {
	case asPing, asProbe:
		u.pings++
	case asMarker:
		u.markers++
	}
	u.answersPing = false
	u.noteOutOfStep()
}

func (u *unit) noteOutOfStep() { u.rounds, u.silences, u.ignored, u.isNew = 0, 0, nil, false }

package modbus

import "slices"

// maxPending caps the Requests of one unit whose order is remembered.
const maxPending = 256

// pending has the Requests that a unit may still answer. It relies on two things only: a unit answers
// in the order in which it was asked, and at most once. Any answer may be lost, or be late by any time.
type pending struct {
	// older has one of each shape among those that came before recent. Their order and number are forgotten.
	older  []Request
	recent []Request
}

func (p *pending) isEmpty() bool { return p == nil || len(p.older)+len(p.recent) == 0 }

func (p *pending) has(chosen func(Request) bool) bool {
	return slices.ContainsFunc(p.older, chosen) || slices.ContainsFunc(p.recent, chosen)
}

func (p *pending) add(r Request) {
	if len(p.recent) == maxPending {
		if oldest := p.recent[0]; !slices.ContainsFunc(p.older, oldest.shape().fits) {
			p.older = append(p.older, oldest)
		}
		p.recent = slices.Delete(p.recent, 0, 1)
	}
	p.recent = append(p.recent, r)
}

// settle takes an answer. That is for the oldest Request that it fits or for a later one, so the oldest
// and all before it are over. If none is left then, it can only have been for the last.
func (p *pending) settle(s shape) {
	if i := slices.IndexFunc(p.recent, s.fits); i >= 0 && !slices.ContainsFunc(p.older, s.fits) {
		p.older, p.recent = nil, slices.Delete(p.recent, 0, i+1)
	}
}

package router

import (
	"errors"
	"slices"
	"sync"

	"github.com/sluice-mq/sluice/wal"
)

// maxHops stands behind the config's refusal of cycles.
const maxHops = 64

var errHops = errors.New("the message has passed through too many routes")

// A Hop is a Message that a route has made.
type Hop struct {
	Message *Message
	// Target, if set, alone gets the Message. Otherwise its Topic is matched.
	Target Destination
}

type plannedHop struct {
	Hop
	router *Router
	// crossing is set once the Hop has entered a Router that is not the publish's own.
	crossing *sync.WaitGroup
}

// A retaining is a Retainer that a Hop has begun.
type retaining struct {
	Retainer
	begun *sync.WaitGroup
}

// Forward adds a Hop to a publish, which may be another Router's, and is then
// stored with the rest or not at all. It is called before Publish or from
// [Destination.Stage], and holds for one Publish. Hops are staged after the Messages.
func (r *Router) Forward(p *Publish, h Hop) {
	p.hops = append(p.hops, plannedHop{Hop: h, router: r})
}

// stage has each Destination stage its Messages, and then the Hops that this gives rise to.
func (p *Publish) stage(home *Router) error {
	for depth, staged, planned := 0, 0, 0; depth <= maxHops; depth++ {
		for ; staged < len(p.deliveries); staged++ {
			if err := p.stageOne(&p.deliveries[staged]); err != nil {
				return err
			}
		}
		if planned == len(p.hops) {
			return nil
		}
		for ; planned < len(p.hops); planned++ {
			if h := &p.hops[planned]; h.router != home {
				h.crossing = h.router.gate.cross()
			}
			p.planHop(p.hops[planned])
		}
	}
	return errHops
}

// conceal takes the names out of a refusal, if a route led a client's publish into another namespace.
func (r *Router) conceal(p *Publish, err error) error {
	if err == nil || p.Own || !slices.ContainsFunc(p.hops, func(h plannedHop) bool { return h.router != r }) {
		return err
	}
	switch {
	case errors.As(err, new(wal.SizeError)):
		return wal.SizeError{CapError: "the publish is too large for one of its Destinations; sluice status names it"}
	case errors.Is(err, wal.ErrFull):
		return wal.CapError("one of its Destinations is full; try again later")
	case errors.Is(err, wal.ErrFailed):
		return wal.ErrFailed
	}
	return err
}

func (p *Publish) planHop(h plannedHop) {
	m, r := h.Message, h.router
	p.write.Lazy = p.write.Lazy && m.QoS == AtMostOnce
	if m.Arrived == 0 {
		_, m.Arrived = r.options.Clock.Stamp()
	}
	if h.Target != nil {
		p.add(h.Target, m, nil).targeted = true
		return
	}
	if m.Retain && r.retainer != nil {
		p.retainers = append(p.retainers, retaining{r.retainer, r.retainer.Begin()})
		p.add(r.retainer, m, nil)
	}
	r.addMatches(p, m, nil)
}

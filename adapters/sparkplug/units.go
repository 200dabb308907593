package sparkplug

import (
	"errors"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router/budget"
)

// About what a unit and a node take, beside their ids and metrics.
const unitBytes, nodeBytes = 1100, 700

var errStateFull = errors.New("there is no room for more nodes or metrics; raise sparkplug.max_state, or limits.max_memory")

// A unit is an edge node or a device: whatever has births, metrics and deaths.
type unit struct {
	address address
	node    *node
	namer   namer
	// namerOf is the Template that the namer was made of.
	namerOf Template
	table   table
	// born says that the table is that of the present birth, so its aliases and datatypes apply.
	born bool
	// doubted says that a birth may have gone unseen, so data that contradicts the table ends that.
	doubted bool
	// deadline is when it goes offline, if it is among those that are due.
	deadline  time.Time
	condition condition
	stored    stored
}

type node struct {
	unit
	devices map[string]*unit
	// generation differs with each birth, so that a start can tell which devices were born since.
	generation uint64
	bdSeq      uint64
	hasBdSeq   bool
	// unheard says that it has sent nothing since the start.
	unheard   bool
	sequence  sequence
	rebirthAt time.Time
	// birthSum is the checksum of the last birth. resumption is set between a birth like that one and the next message.
	birthSum   uint16
	resumption *resumption
}

type condition uint8

const (
	offline condition = iota
	nodeOnline
	deviceOnline
	conditions
)

func (n *node) units(yield func(*unit) bool) {
	if !yield(&n.unit) {
		return
	}
	for _, u := range n.devices {
		if !yield(u) {
			return
		}
	}
}

func (d *Decoder) units(yield func(*unit) bool) {
	for _, n := range d.nodes {
		for u := range n.units {
			if !yield(u) {
				return
			}
		}
	}
}

// find returns nil for a unit that is not known.
func (d *Decoder) find(a address) *unit {
	switch n := d.nodes[a.ofNode()]; {
	case n == nil:
		return nil
	case a.device == "":
		return &n.unit
	default:
		return n.devices[a.device]
	}
}

// sizeOfUnit counts the ids for the unit, its Topics and its two keys.
func sizeOfUnit(a address) int64 {
	return unitBytes + int64(flag(a.device == "", nodeBytes)) + 4*int64(len(a.group)+len(a.node)+len(a.device))
}

// admit finds a unit, or adds it if there is room.
func (d *Decoder) admit(a address) (*unit, error) {
	if u := d.find(a); u != nil {
		return u, nil
	}
	var n *node
	if a.device != "" {
		of, err := d.admit(a.ofNode())
		if err != nil {
			return nil, err
		}
		n = of.node
	}
	if err := d.reserve(sizeOfUnit(a), n); err != nil {
		return nil, err
	}
	return d.add(a), nil
}

// add takes a device only after its node.
func (d *Decoder) add(a address) *unit {
	a = address{strings.Clone(a.group), strings.Clone(a.node), strings.Clone(a.device)}
	d.census[offline]++
	if a.device == "" {
		n := &node{unit: unit{address: a}}
		n.node, d.nodes[a] = n, n
		return &n.unit
	}
	n := d.nodes[a.ofNode()]
	if n.devices == nil {
		n.devices = map[string]*unit{}
	}
	n.devices[a.device] = &unit{address: a, node: n}
	return n.devices[a.device]
}

// reserve makes room, if it must, by forgetting units that are offline, but none of the given node.
func (d *Decoder) reserve(bytes int64, keep *node) error {
	if bytes <= 0 {
		d.charge(bytes)
		return nil
	}
	if d.stateBytes+bytes > d.options.MaxStateBytes && d.census[offline] > 0 && !time.Now().Before(d.evictAt) {
		d.evict(bytes, keep)
	}
	if d.stateBytes+bytes > d.options.MaxStateBytes || d.storage.Memory.Check(budget.Definition("Sparkplug metric"), bytes) != nil {
		d.fullAt = time.Now()
		return errStateFull
	}
	d.charge(bytes)
	return nil
}

func (d *Decoder) charge(bytes int64) {
	d.stateBytes += bytes
	d.storage.Memory.Charge(budget.Stored, bytes)
}

// evict frees a sixteenth more than is needed, so that it seldom runs. Units whose aliases still apply go last.
func (d *Decoder) evict(bytes int64, keep *node) {
	most := d.options.MaxStateBytes - bytes
	for _, evenBorn := range []bool{false, true} {
		for _, n := range d.nodes {
			mayGo := func(u *unit) bool {
				return u.table.live == 0 && (!u.born || evenBorn && n != keep) && d.stateBytes > most-d.options.MaxStateBytes/16
			}
			for _, u := range n.devices {
				if mayGo(u) && u != d.out.unit {
					d.forget(u)
				}
			}
			if len(n.devices) == 0 && n != keep && mayGo(&n.unit) {
				d.forget(&n.unit)
			}
		}
		if d.stateBytes <= most {
			return
		}
	}
	d.evictAt = time.Now().Add(upkeepEvery)
}

func (d *Decoder) forget(u *unit) {
	if u.address.device == "" {
		delete(d.nodes, u.address)
	} else {
		delete(u.node.devices, u.address.device)
	}
	delete(d.awaiting, u)
	delete(d.due, u)
	d.census[u.condition]--
	d.charge(-sizeOfUnit(u.address) - u.table.bytes)
	d.unsave(u)
}

// recount is called when a unit's readings may have become live, or ceased to be. It reports whether they have.
func (d *Decoder) recount(u *unit) (changed bool) {
	was := u.condition
	switch {
	case u.table.live == 0:
		u.condition = offline
	case u.address.device == "":
		u.condition = nodeOnline
	default:
		u.condition = deviceOnline
	}
	d.census[was]--
	d.census[u.condition]++
	return u.condition != was
}

// end is a death, or whatever else leaves a unit with no birth that is known.
func (d *Decoder) end(u *unit, reason string, at time.Time) {
	if u.born {
		u.born, u.stored.superseded = false, reason != nodeDied && reason != deviceDied
		d.touch(u)
	}
	delete(d.awaiting, u)
	d.silence(u, reason, at)
}

// endAll is end for a node and its devices.
func (d *Decoder) endAll(n *node, reason string, at time.Time) {
	for u := range n.units {
		d.end(u, reason, at)
	}
	n.hasBdSeq = false
}

// silence gives each live metric one bad reading.
func (d *Decoder) silence(u *unit, reason string, at time.Time) {
	delete(d.due, u)
	for i := 0; u.table.live > 0; i++ {
		d.publishBad(u, &u.table, int32(i), reason, at)
	}
	if d.recount(u) {
		d.touch(u)
		d.evictAt = time.Time{}
	}
}

func (d *Decoder) expect(u *unit) {
	if _, already := d.due[u]; !already && u.table.live > 0 {
		u.deadline, d.due[u] = time.Now().Add(returnWithin), struct{}{}
	}
}

// expire takes offline the units that did not return. No will tells of a node that left while the gateway was down.
func (d *Decoder) expire() {
	now := time.Now()
	for u := range d.due {
		switch {
		case now.Before(u.deadline):
		case u.node.unheard:
			d.silence(u, "the node has sent nothing since the gateway started", now)
		default:
			d.silence(u, "the device was not born again with its node", now)
		}
	}
}

// noteMissed takes what the intake had no room for, and has counted.
func (d *Decoder) noteMissed(m missed) {
	if !m.data && !m.birthOrDeath {
		return
	}
	for _, n := range d.nodes {
		n.sequence.known = false
		if m.birthOrDeath {
			d.endAll(n, "the gateway was too busy to follow the node's births and deaths", time.Now())
		}
	}
}

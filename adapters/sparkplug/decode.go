package sparkplug

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// minUnpackedBytes is the least that a compressed payload may hold, whatever the size of a packet.
const minUnpackedBytes = 4 << 20

// Reasons for bad readings.
const (
	nodeDied    = "the node is offline"
	deviceDied  = "the device is offline"
	missedBirth = "the node's latest birth was missed"
)

var errEmptyID = errors.New("the Topic has an empty id; give the group, the node and any device a name")

// A message is an item that is being decoded.
type message struct {
	*item
	payload payload
	address address
	at      time.Time
	// err is why the whole of it cannot be decoded.
	err error
	// failure is that of the first of so many failed metrics.
	failure error
	failed  int
	// needsBirth says that a birth would mend a failure.
	needsBirth bool
}

func (m *message) fail(err error) {
	m.failure = cmp.Or(m.failure, err)
	m.failed++
}

func (d *Decoder) decode(it *item) {
	a, k, ok := parseTopic(it.topic)
	m := &message{item: it, address: a, at: time.UnixMicro(it.arrived)}
	m.payload, m.err = parsePayload(it.payload, max(minUnpackedBytes, d.options.MaxBytes))
	switch {
	case !ok:
		m.err = errEmptyID
	case k == death && a.device == "":
		d.takeNodeDeath(m)
	case !d.followSeq(m, k):
	case k == birth:
		d.takeBirth(m)
	case k == data:
		d.takeData(m)
	default:
		if u := d.find(a); u != nil {
			d.end(u, deviceDied, m.at)
		}
	}
	switch {
	case m.err != nil:
		d.publishDeadLetter(it, m.err.Error())
	case m.failed == 1:
		d.publishDeadLetter(it, m.failure.Error())
	case m.failed > 1:
		d.publishDeadLetter(it, fmt.Sprintf("%v (and %d more metrics failed)", m.failure, m.failed-1))
	}
}

// takeNodeDeath ignores the will of an earlier connection, which can come after the next one's birth.
func (d *Decoder) takeNodeDeath(m *message) {
	n := d.nodes[m.address]
	if n == nil {
		return
	}
	bdSeq, found := m.payload.bdSeq()
	ofMissedBirth := n.doubted && int8(bdSeq-n.bdSeq) > 0 // it counts connections, and wraps at 256
	if !found || !n.hasBdSeq || bdSeq == n.bdSeq || ofMissedBirth {
		d.endAll(n, nodeDied, m.at)
		n.sequence.known = false
	}
}

// followSeq reports false for a duplicate.
func (d *Decoder) followSeq(m *message, k kind) bool {
	u, err := d.admit(m.address.ofNode())
	if err != nil {
		m.err = cmp.Or(m.err, err)
		return false
	}
	n, isNodeBirth := u.node, k == birth && m.address.device == ""
	if n.unheard && !isNodeBirth {
		// It has kept its connection, as to a broker behind a bridge, so what was known of it holds.
		for u := range n.units {
			if u.born || u == &n.unit {
				delete(d.due, u)
			}
		}
		d.askRebirth(n)
	}
	n.unheard = false
	sum := checksum(m.topic, m.item.payload)
	if isNodeBirth {
		n.beginSequence(sum)
	} else {
		d.resume(n, &m.payload)
	}
	if !m.payload.hasSeq {
		n.sequence.known = false
		return true
	}
	step := n.sequence.take(m.payload.seq, sum)
	if step.missing == 0 {
		return !step.duplicate
	}
	d.missing.Add(step.missing)
	for u := range n.units {
		u.doubted = true
	}
	if step.reborn {
		d.endAll(n, missedBirth, m.at)
	}
	d.askRebirth(n)
	return true
}

// A resumption is how a node goes on if its birth was only a duplicate, which the next message shows.
type resumption struct {
	seq     uint8
	devices []*unit
}

func (n *node) beginSequence(birthSum uint16) {
	n.resumption = nil
	if n.born && n.sequence.known && birthSum == n.birthSum {
		n.resumption = &resumption{seq: n.sequence.last + 1}
		for _, u := range n.devices {
			if u.born {
				n.resumption.devices = append(n.resumption.devices, u)
			}
		}
	}
	n.sequence, n.birthSum = sequence{}, birthSum
}

func (d *Decoder) resume(n *node, p *payload) {
	r := n.resumption
	n.resumption = nil
	if r == nil || !n.born || !p.hasSeq || p.seq != r.seq || p.seq == n.sequence.last+1 {
		return
	}
	n.sequence.known = false
	for _, u := range r.devices {
		if d.find(u.address) == u {
			u.born, u.doubted = true, true
			delete(d.due, u)
			d.touch(u)
		}
	}
}

// takeBirth ends the last birth even if it cannot read this one.
func (d *Decoder) takeBirth(m *message) {
	u, err := d.admit(m.address)
	if err != nil {
		m.err = cmp.Or(m.err, err)
		return
	}
	if n := u.node; u == &n.unit {
		n.generation = rand.Uint64()
		n.bdSeq, n.hasBdSeq = m.payload.bdSeq()
		for _, device := range n.devices {
			device.born = false // the generation says so on flash
			d.expect(device)
		}
	}
	d.out.unit = u
	defer func() { d.out.unit = nil }()
	isWhole := m.err == nil
	var next table
	if isWhole {
		next, m.err = readTable(&m.payload, d.options.MaxStateBytes)
	}
	if errors.Is(m.err, errStateFull) {
		d.fullAt = time.Now()
	} else if m.err == nil {
		m.err = d.reserve(next.bytes-u.table.bytes, u.node)
	}
	if isWhole {
		d.keepCertificate(u, m.item.payload)
	} else {
		d.keepCertificate(u, nil)
	}
	if m.err != nil {
		d.end(u, "its birth could not be decoded", m.at)
		d.touch(u)
		return
	}

	last := u.table
	for i, e := range last.entries {
		if j, kept := next.byName[e.name]; kept && next.entries[j].datatype != typeTemplate {
			next.setLive(j, e.live)
			last.setLive(int32(i), false)
		}
	}
	u.table, u.born, u.doubted = next, true, false
	delete(d.due, u)
	delete(d.awaiting, u)
	d.saveBirth(u, m)
	for i := 0; last.live > 0; i++ {
		d.publishBad(u, &last, int32(i), "the latest birth does not have this metric", m.at)
	}
	d.publishMetrics(u, m)
	d.recount(u) // saveBirth has stored it as online
}

func (d *Decoder) takeData(m *message) {
	u, err := d.admit(m.address)
	if m.err = cmp.Or(m.err, err); m.err != nil {
		return
	}
	if u.born && u.doubted && contradicts(&u.table, &m.payload) {
		if u == &u.node.unit {
			d.endAll(u.node, missedBirth, m.at)
		} else {
			d.end(u, missedBirth, m.at)
		}
	}
	d.out.unit = u
	d.publishMetrics(u, m)
	d.out.unit = nil
	if d.recount(u) {
		d.touch(u)
	}
	if m.needsBirth && !u.born {
		d.awaiting[u] = struct{}{}
	}
	if m.needsBirth || !u.born {
		d.askRebirth(u.node)
	}
}

package mqtt

import (
	"hash/maphash"
	"slices"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/table"
)

// sentBytes is about the memory that one of deferral.sent takes.
const sentBytes = 48

var sentSeed = maphash.MakeSeed()

// A deferral lets live Messages pass the scans while the retained Table is delayed, as by a
// rebuild of its index. The Topics that passed are remembered, so that no older value follows
// them. If memory for that runs out, live Messages wait again. It is guarded by conn.mu.
type deferral struct {
	deferred fifo[*source]
	// sent is by the Topic's hash. It is nil unless a scan has been deferred.
	sent      map[uint64]sentMessage
	sentFull  bool
	lastScan  uint32
	sentSpent int64 // of the Server's pending
}

// A sentMessage is the last on a Topic. It supersedes, for the scans up to lastScan, what arrived no later.
type sentMessage struct {
	lastScan uint32
	arrived  int64
}

func (c *conn) retainedDelayed() bool {
	t := table.Retained(c.tenant.namespace)
	return t != nil && t.Delayed()
}

func (c *conn) numberScan() uint32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastScan++
	return c.lastScan
}

// deferScans sets the scans aside if the first waits for a Table that is delayed. The caller holds mu.
func (c *conn) deferScans() {
	if (*c.scans.first()).due || c.sentFull || !c.retainedDelayed() {
		return
	}
	c.deferred, c.scans = c.scans, fifo[*source]{}
	if c.sent == nil {
		c.sent = map[uint64]sentMessage{}
	}
}

// resumeScans takes the deferred scans back if the first was woken, or if there is a new one. The caller holds mu.
func (c *conn) resumeScans() {
	if c.deferred.len() > 0 && ((*c.deferred.first()).due || c.scans.len() > 0) {
		c.undefer()
	}
}

func (c *conn) undefer() {
	for _, s := range c.scans.all() {
		c.deferred.push(s)
	}
	c.scans, c.deferred = c.deferred, fifo[*source]{}
}

// noteSent is told of each Message that is put out for a subscription, other than by a scan. The caller holds mu.
func (c *conn) noteSent(topicName string, arrived int64) {
	if c.sent == nil {
		return
	}
	key := maphash.String(sentSeed, topicName)
	last, known := c.sent[key]
	c.sent[key] = sentMessage{c.lastScan, max(arrived, last.arrived)}
	switch {
	case known:
	case c.server.pending.Charge(sentBytes, c.server.options.MaxPendingBytes/2):
		c.sentSpent += sentBytes
	default:
		c.sentFull = true
		c.undefer()
	}
}

// superseded reports whether the client has had a newer Message than a scan's. The caller holds mu.
func (c *conn) superseded(s *source, m *router.Message) bool {
	if c.sent == nil {
		return false
	}
	last, ok := c.sent[maphash.String(sentSeed, m.Topic)]
	return ok && last.lastScan >= s.number && last.arrived >= m.Arrived
}

// forgetSent comes once no scan is left. The caller holds mu.
func (c *conn) forgetSent() {
	if c.sent != nil {
		c.server.pending.Refund(c.sentSpent)
		c.sent, c.sentSpent, c.sentFull = nil, 0, false
	}
}

// cancelScans ends those of a filter that was unsubscribed, which could otherwise come minutes later.
func (c *conn) cancelScans(filter string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sent == nil {
		return
	}
	for _, s := range slices.Concat(c.scans.all(), c.deferred.all()) {
		s.cancelled = s.cancelled || s.options.Filter == filter
	}
}

package mqtt

import (
	"errors"
	"strings"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/loss"
)

// While the gateway is short of memory for output, each connection keeps to these in place of
// outBytes, bulkBytes, its window and maxReplies. It is served more slowly, and misses nothing.
const (
	shortOutBytes, shortBulkBytes = 1 << 10, 512
	shortWindow, shortReplies     = 8, 32
)

// These are about what each takes, with the room that its map or list leaves free.
const (
	inflightBytes, replyBytes, waitingBytes = 128, 24, 48
	aliasBytes                              = 64
)

// countStep keeps the little output that connBytes allows for from touching the Budget.
const countStep = 1 << 10

// outputMemory is what the Budget counts of a connection's output. It is guarded by conn.mu.
type outputMemory struct {
	// counted is in whole steps.
	counted int64
	// flushingBytes is what the write under way holds, and mostUnacked the size that the map of those has had.
	flushingBytes, mostUnacked int
	short                      bool
}

// countOutput follows what may have changed the output's size. The caller holds mu.
func (c *conn) countOutput() {
	m, memory := &c.memory, c.server.Memory()
	m.short, m.mostUnacked = memory.Short(budget.Output), max(m.mostUnacked, len(c.unacked))
	if len(c.unacked) == 0 && m.mostUnacked > shortWindow && !memory.Roomy() {
		c.unacked, m.mostUnacked = nil, 0 // a map does not shrink by itself
	}
	bytes := m.flushingBytes + m.mostUnacked*inflightBytes + cap(c.replies.items)*replyBytes + cap(c.waiting.items)*waitingBytes
	if c.out != nil {
		bytes += len(c.out.b)
	}
	c.setOutputBytes(int64(bytes / countStep * countStep))
}

// countGrowth is countOutput for a buffer that had so many bytes before a PUBLISH. It waits for a
// whole step, since the Budget's counters are shared by all cores and would slow a fan-out.
func (c *conn) countGrowth(before int) {
	if len(c.out.b)/countStep != before/countStep || (len(c.unacked)-c.memory.mostUnacked)*inflightBytes >= countStep {
		c.countOutput()
	}
}

func (c *conn) setOutputBytes(bytes int64) {
	if m := &c.memory; bytes != m.counted {
		c.server.Memory().Charge(budget.Output, bytes-m.counted)
		m.counted = bytes
	}
}

// limit chooses between the usual value of one and that for a shortage.
func (m *outputMemory) limit(usual, short int) int {
	if m.short {
		return min(usual, short)
	}
	return usual
}

// copyLimit is the largest payload that is copied for this connection alone.
func (c *conn) copyLimit() int { return c.memory.limit(bulkBytes, shortBulkBytes) }

// keepAlias remembers one of the client's Topic Aliases.
func (c *conn) keepAlias(alias uint16, name string) error {
	growth := len(name) + aliasBytes
	if old, known := c.inAliases[alias]; known {
		growth = len(name) - len(old)
	}
	if growth <= 0 {
		c.socket.Charge(int64(growth))
	} else if err := c.socket.Reserve(budget.Alias, int64(growth)); err != nil {
		return err
	}
	if c.inAliases == nil {
		c.inAliases = map[uint16]string{}
	}
	c.inAliases[alias] = strings.Clone(name)
	return nil
}

// checkDelayedWill is for a large will that would stay in memory after its connection has gone.
func (c *conn) checkDelayedWill() error {
	if bytes := len(c.will.stored); bytes > maxKeptWillBytes && c.will.delay > 0 && c.expiry > 0 {
		return c.server.Memory().Check(budget.Definition("large delayed will"), int64(bytes))
	}
	return nil
}

// countBadAlias counts a Message whose Topic Alias ends the connection.
func (c *conn) countBadAlias(cause error, qos byte) {
	if errors.Is(cause, budget.ErrNoMemory) {
		c.countNoMemory(qos)
	} else {
		c.tenant.invalid.Add(1)
	}
}

// countNoMemory counts a Message that was turned away before it reached the router.
func (c *conn) countNoMemory(qos byte) {
	outcome := loss.Refused
	if qos == 0 {
		outcome = loss.Lost
	}
	c.socket.Counts.Refused.Add(1)
	c.server.LossCounter(c.tenant.namespace, "publishers", outcome, loss.NoMemory).Add(1)
}

package mqtt

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/session"
)

// maxNoteBytes caps the delays that a session keeps. Past it the note is
// allOwed, and every subscription gets its retained Messages afresh.
const (
	maxNoteBytes = 8 << 10
	allOwed      = "*"
)

// A debt is the retained Messages that one filter is owed when its session is
// resumed. They are named and not copied, since their Table has them.
type debt struct {
	Filter string `json:"filter"`
	// Whole says that the pass was cut short, so that all its Messages are sent.
	Whole bool `json:"whole,omitempty"`
	// Rows were sent and not acknowledged. They are guarded by conn.mu.
	Rows []owedRow `json:"rows,omitempty"`
}

type owedRow struct {
	Offset uint64     `json:"offset"`
	ID     uint16     `json:"id"`
	QoS    router.QoS `json:"qos"`
}

// takeDebts reads a session's note, and keeps the ids in it from other use.
func (c *conn) takeDebts(note []byte) map[string]*debt {
	var list []*debt
	_ = json.Unmarshal(note, &list) // anything else names no rows
	c.mu.Lock()
	defer c.mu.Unlock()
	debts := map[string]*debt{}
	for _, d := range list {
		debts[d.Filter] = d
		// A note that outlived its connection in a power cut may name an id that is released by now.
		d.Rows = slices.DeleteFunc(d.Rows, func(r owedRow) bool { return c.flying[r.ID].released })
		for _, r := range d.Rows {
			if c.owed == nil {
				c.owed = map[uint16]*debt{}
			}
			c.owed[r.ID] = d
		}
	}
	return debts
}

// repay reports whether a row is to be sent, and gives the letter its first id
// if it has one. The caller holds mu.
func (c *conn) repay(d *debt, offset uint64, l *letter) bool {
	i := slices.IndexFunc(d.Rows, func(r owedRow) bool { return r.Offset == offset })
	if i >= 0 && d.Rows[i].QoS == l.grant.QoS {
		l.id, l.again = d.Rows[i].ID, true
		delete(c.owed, l.id)
		d.Rows = slices.Delete(d.Rows, i, i+1)
	}
	return i >= 0 || d.Whole
}

// writeOff frees the ids of rows that are no longer there to be sent. A client
// may hold one at QoS 2, and would take its next use for a repeat.
func (c *conn) writeOff(d *debt) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range d.Rows {
		if r.QoS == router.ExactlyOnce {
			c.mu.Unlock()
			ticket, err := c.session.Release(c.server.Context(), session.NoSeq, r.ID)
			if c.mu.Lock(); err != nil {
				c.endLocked(err)
			} else {
				c.fly(r.ID, flight{qos: router.ExactlyOnce, seq: session.NoSeq, released: true})
				c.replies.push(reply{kind: packets.Pubrel, id: r.ID, ticket: ticket})
				c.kick()
			}
		}
		delete(c.owed, r.ID)
	}
	d.Rows = nil
}

// noteDebts gives the session's note. The reader and the writer have stopped.
func (c *conn) noteDebts() (note []byte) {
	debts := map[string]*debt{}
	of := func(filter string) *debt {
		debts[filter] = cmp.Or(debts[filter], &debt{Filter: filter})
		return debts[filter]
	}
	for _, p := range c.passes.all() {
		if p.options.QoS > router.AtMostOnce && (p.debt == nil || p.debt.Whole) {
			of(p.options.Filter).Whole = true
		}
		if p.debt != nil && len(p.debt.Rows) > 0 {
			d := of(p.debt.Filter)
			d.Rows = append(d.Rows, p.debt.Rows...)
		}
	}
	for id, f := range c.flying {
		if f.source != nil && f.source.tap == nil {
			d := of(f.source.options.Filter)
			d.Rows = append(d.Rows, owedRow{f.offset, id, f.qos})
		}
	}
	if len(debts) == 0 {
		return nil
	}
	note, _ = json.Marshal(slices.Collect(maps.Values(debts))) // strings and numbers always marshal
	if len(note) <= maxNoteBytes {
		return note
	}
	for _, d := range debts {
		c.writeOff(d)
	}
	return []byte(allOwed)
}

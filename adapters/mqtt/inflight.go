package mqtt

import (
	"math/rand/v2"
	"slices"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/wal"
)

// An inflight is a delivery that the client has yet to acknowledge.
type inflight struct {
	// seq is the Message's in the Session, or NoSeq.
	seq uint64
	// source, receipt, offset and shard are set if it came from a Feed.
	source  *source
	receipt feed.Receipt
	offset  uint64
	shard   int32
	qos     router.QoS
	// released says that PUBREC has come, and PUBCOMP is awaited.
	released bool
}

// awaitingPubcomp is any delivery that is released, of which only the id is left.
var awaitingPubcomp = inflight{qos: router.ExactlyOnce, seq: session.NoSeq, released: true}

// An inflightWindow is guarded by conn.mu.
type inflightWindow struct {
	unacked map[uint16]inflight
	// reserved is 1 while a place in the window is kept for a Feed that is being read.
	reserved int
	lastID   uint16
	// unsynced are the ids whose PUBCOMP is not yet on flash.
	unsynced []unsyncedID
	// resendIDs are the ids of an earlier connection's retained Messages that have yet to be sent again.
	resendIDs map[uint16]bool
	releases  releases
}

type unsyncedID struct {
	id     uint16
	ticket wal.Ticket
}

func (c *conn) room() int { return c.memory.limit(c.window, shortWindow) - len(c.unacked) - c.reserved }

func (f *inflightWindow) addInflight(id uint16, fl inflight) {
	if f.unacked == nil {
		f.unacked = map[uint16]inflight{}
	}
	f.unacked[id] = fl
	if fl.awaitsPubrec() {
		f.releases.awaitingPubrec++
	}
}

func (f *inflightWindow) isUnsynced(id uint16) bool {
	for len(f.unsynced) > 0 && f.unsynced[0].ticket.Resolved() {
		f.unsynced = f.unsynced[1:]
	}
	return slices.ContainsFunc(f.unsynced, func(c unsyncedID) bool { return c.id == id })
}

// randomizeIDs makes it unlikely that a new delivery gets an id which the client
// still holds, or is about to acknowledge, from its last connection.
func (f *inflightWindow) randomizeIDs() { f.lastID = uint16(rand.Uint32()) }

// freeID returns an id for a delivery that is not from the Session.
func (c *conn) freeID() uint16 {
	for {
		c.lastID++
		if c.session.Persistent() {
			c.lastID |= session.PacketIDs + 1
		}
		if _, used := c.unacked[c.lastID]; c.lastID != 0 && !used && !c.resendIDs[c.lastID] && !c.isUnsynced(c.lastID) {
			return c.lastID
		}
	}
}

// storedID returns the id for a Message from the Session, or 0 if that is not free yet.
func (c *conn) storedID(m *session.Stored) uint16 {
	id := session.PacketID(m.Seq)
	if m.PacketID != 0 {
		id = m.PacketID
	} else if m.InMemory || !c.session.Persistent() {
		return c.freeID()
	}
	if _, used := c.unacked[id]; used {
		return 0
	}
	if c.isUnsynced(id) {
		c.retrySoon()
		return 0
	}
	return id
}

func (c *conn) onAck(h packets.FixedHeader, body []byte) error {
	id, code, err := decodeAck(c.version, h.Type, body)
	if err != nil {
		return err
	}
	if h.Type == packets.Pubrel {
		return c.onPubrel(id)
	}
	// To release an id whose PUBLISH is about to be repeated would deliver it twice.
	repeating := h.Type == packets.Pubrec && c.session.Resending()

	c.mu.Lock()
	f, known := c.unacked[id]
	repeating = repeating || c.resendIDs[id]
	c.mu.Unlock()
	switch once := f.qos == router.ExactlyOnce; {
	case !known && h.Type == packets.Pubrec && code < codeFailed && !repeating:
		return c.reply(reply{kind: packets.Pubrel, id: id})
	case !known: // small clients acknowledge twice
		return nil
	case once == (h.Type == packets.Puback), h.Type == packets.Pubcomp && !f.released:
		return refusal(codeProtocol, "%s does not answer the delivery with packet identifier %d", packetName(h.Type), id)
	case h.Type == packets.Pubrec && (code < codeFailed || f.released):
		return c.release(id, f)
	}

	var ticket wal.Ticket
	switch {
	case f.released:
		if ticket, err = c.session.Complete(id); err != nil {
			return err
		}
	case f.source != nil:
		f.source.settle(&f, code)
	case f.seq != session.NoSeq:
		c.session.Settle(f.seq)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.unacked, id)
	if f.awaitsPubrec() { // the client has refused it
		c.releases.awaitingPubrec--
	}
	if ticket != (wal.Ticket{}) {
		c.unsynced = append(c.unsynced, unsyncedID{id, ticket})
	}
	c.acked = true
	return nil
}

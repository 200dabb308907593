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

// storedIDs is how many packet ids, from 1, belong to what a persistent session
// has stored. Each follows from the Message's sequence number, so a delivery that
// is repeated after a power cut has its first id, with nothing written to ensure it.
const storedIDs = 1<<15 - 1

// A flight is a delivery that the client has yet to acknowledge.
type flight struct {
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

// flights are guarded by conn.mu.
type flights struct {
	flying map[uint16]flight
	// promised is 1 while a place in the window is kept for a Feed that is being read.
	promised int
	lastID   uint16
	// cooling are the ids whose PUBCOMP is not yet on flash.
	cooling []coolingID
	// owed are the ids of an earlier connection's retained Messages that have yet to be sent again.
	owed map[uint16]*debt
}

type coolingID struct {
	id     uint16
	ticket wal.Ticket
}

func (c *conn) room() int { return c.window - len(c.flying) - c.promised }

func (f *flights) fly(id uint16, fl flight) {
	if f.flying == nil {
		f.flying = map[uint16]flight{}
	}
	f.flying[id] = fl
}

func (f *flights) isCooling(id uint16) bool {
	for len(f.cooling) > 0 && resolved(f.cooling[0].ticket) {
		f.cooling = f.cooling[1:]
	}
	return slices.ContainsFunc(f.cooling, func(c coolingID) bool { return c.id == id })
}

func resolved(t wal.Ticket) bool {
	select {
	case <-t.Done():
		return true
	default:
		return false
	}
}

// scatterIDs makes it unlikely that a new delivery gets an id which the client
// still holds, or is about to acknowledge, from its last connection.
func (f *flights) scatterIDs() { f.lastID = uint16(rand.Uint32()) }

// freeID returns an id for a delivery that is not from the Session.
func (c *conn) freeID() uint16 {
	for {
		if c.lastID++; c.session.Persistent() {
			c.lastID |= storedIDs + 1
		}
		if _, used := c.flying[c.lastID]; c.lastID != 0 && !used && c.owed[c.lastID] == nil && !c.isCooling(c.lastID) {
			return c.lastID
		}
	}
}

// storedID returns the id for a Message from the Session, or 0 if that is not free yet.
func (c *conn) storedID(seq uint64) uint16 {
	if !c.session.Persistent() {
		return c.freeID()
	}
	id := uint16(1 + seq%storedIDs)
	if _, used := c.flying[id]; used {
		return 0
	}
	if c.isCooling(id) {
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
	f, known := c.flying[id]
	repeating = repeating || c.owed[id] != nil
	c.mu.Unlock()
	switch once := f.qos == router.ExactlyOnce; {
	case !known && h.Type == packets.Pubrec && code < codeFailed && !repeating:
		return c.reply(reply{kind: packets.Pubrel, id: id, code: codeUnknownID})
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
		if ticket, err = c.session.Complete(c.ctx, id); err != nil {
			return err
		}
	case f.source != nil:
		f.source.settle(&f, code)
	case f.seq != session.NoSeq:
		c.session.Settle(f.seq)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.flying, id)
	if ticket != (wal.Ticket{}) {
		c.cooling = append(c.cooling, coolingID{id, ticket})
	}
	c.acked = true
	return nil
}

// release answers PUBREC, once it is on flash that the Message must not be sent again.
func (c *conn) release(id uint16, f flight) error {
	ticket, err := c.session.Release(c.ctx, f.seq, id)
	if err != nil {
		return err
	}
	c.mu.Lock()
	c.flying[id] = flight{qos: router.ExactlyOnce, seq: session.NoSeq, released: true}
	c.mu.Unlock()
	return c.reply(reply{kind: packets.Pubrel, id: id, ticket: ticket})
}

package mqtt

import (
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

// A persistent session's PUBREL waits for a sync. It shares the next paced commit, unless the client can take
// nothing more without it: its window is full, or it answers one delivery at a time. It is guarded by conn.mu.
type releases struct {
	// last is the Ticket of the newest PUBREL.
	last wal.Ticket
	// awaitingPubrec counts deliveries at QoS 2.
	awaitingPubrec int32
	// othersWaited says that the last PUBREC was the first in its round, and that other deliveries still lacked theirs.
	othersWaited bool
}

func (f *inflight) awaitsPubrec() bool { return f.qos == router.ExactlyOnce && !f.released }

// release answers PUBREC, once it is on flash that the Message must not be sent again.
func (c *conn) release(id uint16, f inflight) error {
	ticket, err := c.session.Release(f.seq, id)
	if err != nil {
		return err
	}
	c.mu.Lock()
	r := &c.releases
	if f.awaitsPubrec() {
		r.awaitingPubrec--
	}
	c.unacked[id] = awaitingPubcomp
	firstInRound := r.last.Resolved()
	oneAtATime := firstInRound && r.othersWaited
	r.last, r.othersWaited = ticket, firstInRound && r.awaitingPubrec > 0
	if oneAtATime {
		c.hurryReleases()
	} else {
		c.hurryIfWindowFull()
	}
	c.mu.Unlock()
	return c.reply(reply{kind: packets.Pubrel, id: id, ticket: ticket})
}

// hurryIfWindowFull waits for the window's last PUBREC, so that all share one commit. The caller holds mu.
func (c *conn) hurryIfWindowFull() {
	if c.releases.last != (wal.Ticket{}) && c.releases.awaitingPubrec == 0 && c.room() <= 0 && c.hasWaiting() {
		c.hurryReleases()
	}
}

func (c *conn) hurryReleases() {
	c.tenant.namespace.Storage().Store.Hurry(c.releases.last, c.socket.Sender(), pace.Deliveries)
}

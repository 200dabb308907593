package mqtt

import (
	"slices"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

// A client that may be silent for no more than shortSilence could give up on a PINGRESP that waits behind a paced ack.
const shortSilence = 5 * time.Second

// cannotWait reports whether a reply must not wait for the write budget behind the acks before it.
func (c *conn) cannotWait(kind byte) bool {
	return kind == packets.Suback || kind == packets.Unsuback || kind == packets.Pingresp && c.silence > 0 && c.silence <= shortSilence
}

// hurry keeps the write budget from holding the replies that wait. The caller holds mu.
func (c *conn) hurry(why pace.Reason) {
	for _, r := range slices.Backward(c.replies.all()) {
		if r.ticket != (wal.Ticket{}) {
			c.tenant.namespace.Storage().Store.Hurry(r.ticket, c.socket.Sender(), why)
			return
		}
	}
}

// Sender implements [session.Client].
func (c *conn) Sender() *pace.Sender { return c.socket.Sender() }

// passReleases moves the newest reply ahead of the PUBRELs just before it, if it answers a publish and needs
// no sync. MQTT sets no order between the two. It reports whether the reply is now first. The caller holds mu.
func (c *conn) passReleases() (first bool) {
	all := c.replies.all()
	i := len(all) - 1
	if r := &all[i]; r.ticket != (wal.Ticket{}) || r.kind != packets.Puback && r.kind != packets.Pubrec && r.kind != packets.Pubcomp {
		return false
	}
	for ; i > 0 && all[i-1].kind == packets.Pubrel; i-- {
		all[i-1], all[i] = all[i], all[i-1]
	}
	return i == 0
}

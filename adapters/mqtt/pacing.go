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

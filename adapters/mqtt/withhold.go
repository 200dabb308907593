package mqtt

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/adapters/internal/resend"
	"github.com/sluice-mq/sluice/router"
)

// MQTT 3 cannot refuse a publish, so one that finds no room gets no ack, and its client stays
// connected. A client sends such publishes again only on a new connection, so in the end it is disconnected.

const (
	roomPoll = time.Second
	// A connection that began with resends lasts at least minResendPause, which doubles with each try that failed.
	minResendPause, maxResendPause = 5 * time.Second, time.Minute
	// A client that has gone silent is disconnected after minSilence, which doubles likewise. It may
	// have its window full of what it would not send again.
	minSilence, maxSilence = time.Minute, 16 * time.Minute
)

var errResend = refusal(codeUnavailable, "it is to send again what the gateway had no room for")

// withholding is the state of a connection's withheld acks.
type withholding struct {
	sequence router.Sequence
	// resent says that the client has sent again what was refused, and publishing that it has published since the last poll.
	resent, publishing atomic.Bool
	// Guarded by conn.mu.
	polling bool
	tries   uint8
}

// withhold starts the wait for room, for a publish that has been tried so often before. The caller holds mu.
func (c *conn) withhold(tries uint8) {
	w := &c.withheld
	w.tries = max(w.tries, tries)
	if !w.polling {
		w.polling = true
		c.server.withheldFrom.Add(1)
		c.pollForRoom(time.Now(), time.Now())
	}
}

// AwaitingAcks counts the MQTT 3 clients whose acks are withheld.
func (s *Server) AwaitingAcks() int { return int(s.withheldFrom.Load()) }

// withholdForDisk is withhold for a reply whose write has failed. The caller holds mu.
func (c *conn) withholdForDisk(tries uint8) {
	c.withheld.sequence.AwaitDisk()
	c.withhold(tries)
}

func doubled(d time.Duration, times uint8, limit time.Duration) time.Duration {
	return min(d<<min(times, 8), limit)
}

// pollForRoom goes on until the connection ends.
func (c *conn) pollForRoom(refused, heard time.Time) {
	time.AfterFunc(roomPoll, func() {
		w := &c.withheld
		room, known := w.sequence.Room(c.tenant.namespace.Storage().Store)
		if w.publishing.Swap(false) {
			heard = time.Now()
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		silence := doubled(minSilence, w.tries, maxSilence)
		rested := !w.resent.Load() || time.Since(c.socket.Since) >= doubled(minResendPause, w.tries, maxResendPause)
		switch {
		case c.ended:
		case room && rested, time.Since(heard) >= silence, !known && time.Since(refused) >= silence:
			c.endLocked(errResend)
		default:
			c.pollForRoom(refused, heard)
			return
		}
		c.server.withheldFrom.Add(-1)
	})
}

// identifyPublish prepares an MQTT 3 publish at QoS 1 or 2 for a refusal, and finds out whether it is a resend.
func (c *conn) identifyPublish(a *arrival, body []byte, dup bool, r *reply) {
	r.checksum = resend.Checksum(body)
	a.publish.After, a.publish.Sequence = c.lastTicket, &c.withheld.sequence
	if !c.withheld.publishing.Load() {
		c.withheld.publishing.Store(true)
	}
	if !dup {
		return
	}
	if earlier, found := c.tenant.resends.Take(c.resendKey(), resend.Key{ID: r.id, Checksum: r.checksum}); found {
		a.publish.Resend, r.detail = earlier.Served, &detail{served: earlier.Served, tries: earlier.Tries + 1}
		c.withheld.resent.Store(true)
	}
}

// noteServed puts in the reply what its resend would need, should the publish yet be refused.
func (r *reply) noteServed(a *arrival) {
	r.arrived = a.message.Arrived
	if served := a.publish.TakeServed(); served != nil {
		r.detail = cmp.Or(r.detail, new(detail))
		r.detail.served = served
	}
}

// expectResend remembers who has a publish that gets no ack, and returns how often it was tried before.
func (c *conn) expectResend(r *reply, accepted bool) (tries uint8) {
	var served *router.Served
	if r.detail != nil {
		served, tries = r.detail.served, min(r.detail.tries, 100)
	}
	if served == nil && accepted && r.arrived != 0 { // a batch's carrier never arrives
		served = &router.Served{Arrived: r.arrived}
	}
	if served != nil {
		served.Accepted = served.Accepted || accepted
	}
	c.tenant.resends.Expect(c.resendKey(), resend.Key{ID: r.id, Checksum: r.checksum}, resend.Expected{Served: served, Tries: tries})
	return tries
}

// resendKey names the client from one connection to the next. Those that give no id cannot be told apart.
func (c *conn) resendKey() resend.Client {
	if c.assignedID {
		return resend.Client{Account: c.account}
	}
	return resend.Client{Account: c.account, ID: c.id}
}

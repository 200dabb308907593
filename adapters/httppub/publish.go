package httppub

import (
	"errors"
	"net/http"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

// publish returns nil once the request's Message is on flash.
func (c *conn) publish(r *http.Request) error {
	if err := checkRoute(r); err != nil {
		return err
	}
	if err := c.login(r); err != nil {
		return err
	}
	c.socket.Counts.Received.Add(1)
	h := c.handle
	m, unread, err := messageOf(r)
	if err != nil {
		return err
	}
	m.Sender = c.id
	// These come before the body, which a client that expects 100 then need not send.
	if err := h.Namespace().Limits().Check(m.Topic); err != nil {
		return refusal(http.StatusBadRequest, loss.Invalid, "%v", err)
	}
	if h.Account() == "" {
		if err := c.checkAnonymous(r, m.Topic); err != nil {
			return err
		}
	}
	if err := queue.CheckAddress(h, m); err != nil {
		if errors.Is(err, access.ErrDenied) {
			return refusal(http.StatusForbidden, loss.Denied, "%v", err)
		}
		return refusal(http.StatusNotFound, loss.Invalid, "%v", err)
	}
	if err := h.CheckWrite(m.Topic); err != nil {
		return err
	}
	zipped, err := c.server.checkBody(r)
	if err != nil {
		return err
	}
	if unread && r.ContentLength == 0 {
		return refusal(http.StatusBadRequest, loss.Invalid, "the body is empty, and a query is not stored; send the values as the body")
	}

	// A connection that stays is judged by its own times, as several programs may share a host and an account.
	sender := c.socket.Sender()
	device := c.server.devices.find(c.host, h, sender, time.Now())
	if c.served == 0 {
		sender = device.sender
	}
	if err := device.awaitTurn(c.ctx, h); err != nil {
		return c.orEnded(err)
	}
	ticket, err := c.store(r, zipped, &router.Publish{Messages: []*router.Message{m}, Sender: sender})
	if err != nil {
		return err
	}
	// Even a stop waits for this, or the device would send again what has been stored.
	select {
	case <-ticket.Done():
	case <-c.ctx.Done():
		h.Namespace().Storage().Store.Hurry(ticket, sender, pace.Requests)
	}
	return ticket.Wait()
}

// store holds the body's memory only until the router has copied it.
func (c *conn) store(r *http.Request, zipped bool, p *router.Publish) (ticket wal.Ticket, err error) {
	m := p.Messages[0]
	defer func() {
		m.Payload = nil
		c.release()
	}()
	if m.Payload, err = c.readBody(r, zipped); err != nil {
		return ticket, err
	}
	if ticket, err = c.handle.PublishUnthrottled(c.ctx, p); err != nil { // its device has been held back already
		return ticket, c.orEnded(err)
	}
	if !p.Reached() {
		c.server.unroutable.Add(1)
	}
	return ticket, nil
}

package httppub

import (
	"crypto/sha256"
	"errors"
	"net/http"
	"time"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

// login sets the Handle for a request. A connection is counted under its first login, so one
// that brings another, as a proxy's may, is served once more and then closed.
func (c *conn) login(r *http.Request) error {
	proof := sha256.Sum256([]byte(r.Header.Get("Authorization")))
	if c.admitted && proof == c.proof {
		return nil
	}
	who := c.who
	name, password, isBasic := r.BasicAuth()
	who.Name, who.Password, who.HasPassword = name, []byte(password), isBasic
	c.handle = nil
	h, err := c.server.options.Gate.Login(who)
	if !c.admitted {
		identity := listen.Identity{ID: c.id, Account: name, Protocol: r.Proto}
		if err == nil {
			identity.Account, identity.Namespace = h.Account(), h.Namespace().Name()
		}
		c.socket.Identify(identity)
	}
	if err != nil {
		return c.refuseLogin(r, isBasic, err)
	}
	c.handle = h
	if c.admitted {
		r.Close = true
		return nil
	}
	if err := c.socket.Admit(h, listen.Admission{}); err != nil {
		return err
	}
	c.admitted, c.proof = true, proof
	return nil
}

func (c *conn) refuseLogin(r *http.Request, isBasic bool, err error) error {
	why := explain(err)
	switch {
	case !errors.Is(err, access.ErrDenied):
	case !isBasic && r.Header["Authorization"] != nil:
		why = refusal(http.StatusUnauthorized, "", "the Authorization header is not Basic; give the account's name and password that way")
	default:
		// Many libraries send their password only once they have been asked for it, so that is not worth a line in the log.
		why.status, why.routine = http.StatusUnauthorized, !isBasic && c.who.Certificate == nil
	}
	return why
}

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
	if h.Account() == "" {
		if err := checkAnonymous(r); err != nil {
			return err
		}
	}
	m, unread, err := messageOf(r)
	if err != nil {
		return err
	}
	m.Sender = c.id
	// These come before the body, which a client that expects 100 then need not send.
	if err := h.Namespace().Limits().Check(m.Topic); err != nil {
		return refusal(http.StatusBadRequest, loss.Invalid, "%v", err)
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

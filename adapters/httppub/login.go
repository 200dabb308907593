package httppub

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"net/http"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/loss"
)

// login sets the Handle for a request. A connection is counted under its first login, so one
// that brings another, as a proxy's may, is served once more and then closed.
func (c *conn) login(r *http.Request) error {
	if r.Header["Authorization"] != nil {
		c.server.challenges.answer(idOf(c.host, r))
	}
	proof := sha256.Sum256([]byte(r.Header.Get("Authorization")))
	if c.admitted && proof == c.proof {
		return nil
	}
	who := c.who
	name, password, isBasic := r.BasicAuth()
	who.Name, who.Password, who.HasPassword = name, []byte(password), isBasic
	c.handle = nil
	h, err := c.server.options.Gate.TryLogin(who)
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
	why, gate := explain(err), c.server.options.Gate
	if errors.Is(err, access.ErrDenied) {
		why.status, why.routine = http.StatusUnauthorized, false
		if c.mayHavePassword(r) {
			return c.challenge(r, why.text, gate.CountFailedLogin)
		} else if !isBasic && r.Header["Authorization"] != nil {
			why = refusal(http.StatusUnauthorized, "", "the Authorization header is not Basic; give the account's name and password that way")
		}
	}
	gate.CountFailedLogin()
	return why
}

// checkAnonymous asks for a password where a listener admits anonymous clients, but not with this request.
// After a 403, a client that waits to be asked would never send one.
func (c *conn) checkAnonymous(r *http.Request, topic string) error {
	if !c.mayHavePassword(r) {
		return checkBrowser(r)
	}
	if err := cmp.Or(checkBrowser(r), c.handle.MayWrite(topic)); err != nil {
		denied := c.server.LossCounter(c.handle.Namespace(), "publishers", loss.Refused, loss.Denied)
		return c.challenge(r, err.Error(), func() { denied.Add(1) })
	}
	return nil
}

func (c *conn) mayHavePassword(r *http.Request) bool {
	return r.Header["Authorization"] == nil && c.server.options.Gate.HasPasswords(c.who.Listener)
}

// challenge gives a 401, which is counted and logged only if the client does not come back with a password.
func (c *conn) challenge(r *http.Request, text string, count func()) error {
	s, client := c.server, c.id // or the conn would be kept
	s.challenges.add(idOf(c.host, r), s.options.ConnectTimeout, func() {
		count()
		s.Complain("refused an HTTP request", "status", http.StatusUnauthorized, "client", client, "cause", text)
	})
	return &refusalError{status: http.StatusUnauthorized, text: text, routine: true}
}

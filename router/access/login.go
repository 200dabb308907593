package access

import (
	"encoding/json"
	"errors"

	"github.com/sluice-mq/sluice/router/access/passwd"
	"github.com/sluice-mq/sluice/router/namespace"
)

// A login is what a Handle was granted on. Its exported fields are stored with a will.
type login struct {
	// Password says that the account was proved by one, which had this hash.
	Password bool `json:"password,omitempty"`
	hash     passwd.Hash
	// givenName is the account that an anonymous client said it had.
	givenName string
	Loopback  bool `json:"loopback,omitempty"`
	// TLS is as in Credentials.
	TLS   string       `json:"tls,omitempty"`
	Chain []chainEntry `json:"chain,omitempty"`
}

func newLogin(c Credentials) *login {
	return &login{Loopback: c.Loopback, TLS: c.TLS, Chain: chainEntries(c.Chains)}
}

func (l *login) checkCertificate(p *Policy) error {
	if l.TLS == "" || p.Trusts == nil {
		return nil
	}
	return p.Trusts[l.TLS].check(l.Chain)
}

// check reports why the login would now fail, or lead to another Namespace.
func (l *login) check(p *Policy, h *Handle) error {
	hash, hasPassword := p.Passwords[h.account]
	switch {
	case h.account == "" && !p.admitsAnonymous(l.Loopback):
		return errors.New("anonymous clients are no longer admitted")
	case h.account != "" && p.namespaceOf(h.account) != h.realm.namespace.Name():
		return errors.New("the account has moved to another namespace")
	case l.Password && (!hasPassword || hash != l.hash):
		return errors.New("the account's password was changed or removed")
	}
	return l.checkCertificate(p)
}

// StoredLogin is for [RestoreHandle]. It holds no secret.
func (h *Handle) StoredLogin() []byte {
	if h.login == nil {
		return nil
	}
	stored, _ := json.Marshal(h.login) // strings and flags always marshal
	return stored
}

// RestoreHandle is NewHandle for a client of an earlier run. It is revoked
// if that client's certificate is, or if its account has gone.
func RestoreHandle(n *namespace.Namespace, account, client string, storedLogin []byte) *Handle {
	h, l := NewHandle(n, account, client), new(login)
	if g := h.realm.gate; g != nil && json.Unmarshal(storedLogin, l) == nil {
		l.hash = g.policy.Load().Passwords[account]
		h.login = l
	}
	return h
}

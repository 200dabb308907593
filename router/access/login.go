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
	// GivenName and Listener are as in Origin.
	GivenName string `json:"name,omitempty"`
	Listener  string `json:"listener,omitempty"`
	Loopback  bool   `json:"loopback,omitempty"`
	// TLS is as in Credentials.
	TLS   string       `json:"tls,omitempty"`
	Chain []chainEntry `json:"chain,omitempty"`
	// AccountFrom is the Trust's at the time.
	AccountFrom AccountSource `json:"account_from,omitempty"`
}

func newLogin(p *Policy, c Credentials) *login {
	return &login{Listener: c.Listener, Loopback: c.Loopback, TLS: c.TLS, Chain: chainEntries(c.Chains), AccountFrom: p.Trusts[c.TLS].accountSource()}
}

func (l *login) checkCertificate(p *Policy) error {
	if l.TLS == "" || p.Trusts == nil {
		return nil
	}
	trust := p.Trusts[l.TLS]
	if err := trust.check(l.Chain); err != nil {
		return err
	}
	if trust.accountSource() != l.AccountFrom {
		return errors.New("the listener's account_from has changed")
	}
	return nil
}

// check reports why the login would now fail, or lead to another Namespace.
func (l *login) check(p *Policy, h *Handle) error {
	rules, found := p.RulesOf(l.Listener)
	hash, hasPassword := rules.Passwords[h.account]
	home, _ := p.NamespaceOf(h.account, rules)
	switch {
	case !found:
		return errors.New("its listener was renamed or removed")
	case h.account == "" && !rules.admitsAnonymous(l.Loopback):
		return errors.New("anonymous clients are no longer admitted")
	case home != h.realm.namespace.Name() && (h.account == "" || rules.Namespace != ""):
		return errors.New("its listener now serves another namespace")
	case home != h.realm.namespace.Name():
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
		rules, _ := g.policy.Load().RulesOf(l.Listener)
		l.hash = rules.Passwords[account]
		h.login, h.givenName, h.listener = l, l.GivenName, l.Listener
	}
	return h
}

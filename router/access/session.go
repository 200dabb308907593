package access

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router/session"
	"github.com/sluice-mq/sluice/router/subscription"
)

// maxGivenName caps the account name that is kept for an anonymous client.
const maxGivenName = 256

// OpenSessions opens the Namespace's Sessions, filling in the options' Namespace.
// A stored subscription is bound again with its account's present rights. The
// caller closes the Store, before the Namespace.
func (n *Namespace) OpenSessions(o session.Options) (*session.Store, error) {
	o.Namespace = n.name
	st, err := session.Open(n.storage, func(account, id string) subscription.Binder { return n.ClientHandle(account, id) }, o)
	if err == nil && n.gate != nil {
		n.gate.sessions.Store(n, st)
	}
	return st, err
}

// Sessions returns those of a Gate's Namespace, or nil if they are not open.
func (n *Namespace) Sessions() *session.Store {
	if n.gate == nil {
		return nil
	}
	found, _ := n.gate.sessions.Load(n)
	st, _ := found.(*session.Store)
	return st
}

// Attach is [session.Store.Attach] in the account's name.
func (h *Handle) Attach(ctx context.Context, st *session.Store, c session.Claim) (s *session.Session, resumed bool, err error) {
	s, resumed, err = st.Attach(ctx, h.claim(c))
	return s, resumed, h.explainOwned(c.ID, err)
}

// CheckClientID refuses, as Attach would, the id of another account's Session.
func (h *Handle) CheckClientID() error {
	st := h.namespace.Sessions()
	if st == nil {
		return nil
	}
	return h.explainOwned(h.client, st.Check(h.claim(session.Claim{ID: h.client})))
}

func (h *Handle) claim(c session.Claim) session.Claim {
	c.Account = h.account
	c.MayTakeOver = func(o session.Owner) bool { return h.mayTakeOver(c.ID, o) }
	if h.login != nil {
		c.Name = h.login.givenName
	}
	return c
}

func (h *Handle) explainOwned(id string, err error) error {
	if !errors.Is(err, session.ErrOwned) {
		return err
	}
	return fmt.Errorf("%w; give each client an id of its own, or, if this is the same device, %s",
		err, RemedyForOwnedID(fmt.Sprintf("%.256s", id), h.account))
}

// mayTakeOver reports whether the account gets another's Session with no operator.
func (h *Handle) mayTakeOver(id string, o session.Owner) bool {
	if h.account == "" || h.namespace.gate == nil {
		return false
	}
	p := h.namespace.gate.policy.Load()
	switch {
	case p.Accounts[o.Account].hasClientID(id):
		return false
	case o.Account == "" && (h.account == id || h.account == o.Name):
		// The device has been given the account that it always named.
		return true
	}
	return p.Accounts[h.account].hasClientID(id)
}

func (a Account) hasClientID(id string) bool {
	return slices.ContainsFunc(a.ClientIDs, func(pattern string) bool {
		prefix, open := strings.CutSuffix(pattern, "*")
		return id == pattern || open && strings.HasPrefix(id, prefix)
	})
}

// borrowsID reports whether the client's id, or its part before a slash, is
// another account's. It must then not fill the ACL's %c, in any protocol.
// Taking such a part does not cost an account an id that it had first, or lists.
func (h *Handle) borrowsID() bool {
	st := h.namespace.Sessions()
	for id := h.client; st != nil && id != ""; id = id[:max(strings.LastIndexByte(id, '/'), 0)] {
		o, found := st.Owner(id)
		switch {
		case !found || o.Account == h.account || h.mayTakeOver(id, o):
		case id == h.client:
			return true
		case !st.Precedes(h.client, id) && !h.namespace.gate.policy.Load().Accounts[h.account].hasClientID(h.client):
			return true
		}
	}
	return false
}

// RemedyForOwnedID says how a device that was refused under an account gets its Session. It never
// advises giving one to the anonymous account, which is everybody.
func RemedyForOwnedID(id, account string) string {
	if account == "" {
		return "it came with no account, so check its login and auth.password_file"
	}
	return "run: sluice sessions hand-over --to=" + shellWord(account) + " " + IDArgument(id)
}

// IDArgument is a client id as the last argument of a command that is safe to paste into a shell.
func IDArgument(id string) string {
	if strings.HasPrefix(id, "-") {
		return "-- " + shellWord(id)
	}
	return shellWord(id)
}

func shellWord(s string) string {
	const safe = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/:@"
	if s != "" && strings.Trim(s, safe) == "" {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

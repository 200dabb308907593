package access

import (
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router/namespace"
)

// maxGivenName caps the account name that is kept for an anonymous client.
const maxGivenName = 256

// clientIDs is the part of a Namespace that knows whose each client id is.
type clientIDs interface {
	// OwnerOf gives the account, and the name that an anonymous owner gave.
	OwnerOf(id string) (account, givenName string, found bool)
	// Precedes reports whether both ids have owners, and the first had its own earlier.
	Precedes(id, other string) bool
}

// ClientID is the one that the client gave at its login.
func (h *Handle) ClientID() string { return h.client }

// GivenName is the account that an anonymous client said it had, with nothing to prove it.
func (h *Handle) GivenName() string { return h.givenName }

// MayTakeOver reports whether the account gets another's client id with no operator.
func (h *Handle) MayTakeOver(id, owner, ownersGivenName string) bool {
	if h.account == "" || h.realm.gate == nil {
		return false
	}
	p := h.realm.gate.policy.Load()
	switch {
	case p.Accounts[owner].hasClientID(id):
		return false
	case owner == "" && (h.account == id || h.account == ownersGivenName):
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
	ids := namespace.Part[clientIDs](h.realm.namespace)
	for id := h.client; ids != nil && id != ""; id = id[:max(strings.LastIndexByte(id, '/'), 0)] {
		owner, givenName, found := ids.OwnerOf(id)
		switch {
		case !found || owner == h.account || h.MayTakeOver(id, owner, givenName):
		case id == h.client, !ids.Precedes(h.client, id) && !h.realm.gate.policy.Load().Accounts[h.account].hasClientID(h.client):
			return true
		}
	}
	return false
}

package session

import (
	"strings"
	"sync/atomic"

	"github.com/sluice-mq/sluice/router/namespace"
)

// A directory is the Namespace's part by which its Store is found, and by which access learns whose a client id is.
type directory struct{ store atomic.Pointer[Store] }

func (d *directory) OwnerOf(id string) (account, givenName string, found bool) {
	o, found := d.store.Load().Owner(id)
	return o.Account, o.Name, found
}

func (d *directory) Precedes(id, other string) bool { return d.store.Load().Precedes(id, other) }

// A Claimant is an account that asks for a Session.
type Claimant interface {
	namespace.Client
	ClientID() string
	GivenName() string
	MayTakeOver(id, owner, ownersGivenName string) bool
}

// In returns a Namespace's Sessions, or nil if they are not open.
func In(n *namespace.Namespace) *Store {
	if d := namespace.Part[*directory](n); d != nil {
		return d.store.Load()
	}
	return nil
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

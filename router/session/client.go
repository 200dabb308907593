package session

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/subscription"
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

// OpenIn is Open for a Namespace, in which In then finds the Store. The caller closes that, before the Namespace.
func OpenIn(n *namespace.Namespace, binder func(account, id string) subscription.Binder, o Options) (*Store, error) {
	o.Namespace = n.Name()
	k, err := Open(n.Storage(), binder, o)
	if err != nil {
		return nil, err
	}
	d := new(directory)
	d.store.Store(k)
	namespace.Attach(n, d).store.Store(k)
	return k, nil
}

// In returns a Namespace's Sessions, or nil if they are not open.
func In(n *namespace.Namespace) *Store {
	if d := namespace.Part[*directory](n); d != nil {
		return d.store.Load()
	}
	return nil
}

// Attach is [Store.Attach] in an account's name.
func Attach(ctx context.Context, h Claimant, k *Store, c Claim) (s *Session, resumed bool, err error) {
	s, resumed, err = k.Attach(ctx, claimOf(h, c))
	return s, resumed, explainOwned(h, c.ID, err)
}

// CheckClientID refuses, as Attach would, the id of another account's Session.
func CheckClientID(h Claimant) error {
	k := In(h.Namespace())
	if k == nil {
		return nil
	}
	return explainOwned(h, h.ClientID(), k.Check(claimOf(h, Claim{ID: h.ClientID()})))
}

func claimOf(h Claimant, c Claim) Claim {
	c.Account, c.Name = h.Account(), h.GivenName()
	c.MayTakeOver = func(o Owner) bool { return h.MayTakeOver(c.ID, o.Account, o.Name) }
	return c
}

func explainOwned(h Claimant, id string, err error) error {
	if !errors.Is(err, ErrOwned) {
		return err
	}
	return fmt.Errorf("%w; give each client an id of its own, or, if this is the same device, %s",
		err, RemedyForOwnedID(fmt.Sprintf("%.256s", id), h.Account()))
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

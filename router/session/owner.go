package session

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/wal"
)

// ErrNotFound says that no Session has a client id.
var ErrNotFound = errors.New("there is no such session")

// ErrOwned says that a client id is another account's.
var ErrOwned = errors.New("the client id belongs to another account")

// An Owner is who a Session and its client id belong to.
type Owner struct {
	Account string
	// Name is the account that an anonymous client said it had, with nothing to prove it.
	Name string
	// Listener is the one that the last client came through, if that has a name. Its ACL binds the Session.
	Listener string
	// Presumed says that an import could not tell whether the client was anonymous, or the account in Name.
	// Either may claim the Session. Until then it has that account's rights, so that it misses nothing.
	Presumed bool
}

func (r *record) owner() Owner { return Owner{r.Account, r.Name, r.Listener, r.Presumed} }

// reader is the Owner whose rights bind the Session's subscriptions.
func (r *record) reader() Owner {
	if r.Presumed {
		return Owner{Account: r.Name, Listener: r.Listener}
	}
	return r.owner()
}

// A Claimant is an account that asks for a Session.
type Claimant interface {
	namespace.Client
	ClientID() string
	GivenName() string
	Listener() string
	MayTakeOver(id, owner, ownersGivenName string) bool
}

// A Refusal is the last time that another account asked for a Session.
type Refusal struct {
	Account string    `json:"account"`
	Time    time.Time `json:"time"`
}

// Owner says whose a client id is, if a Session has it. It may be called under any lock.
func (k *Store) Owner(id string) (Owner, bool) {
	k.owning.RLock()
	defer k.owning.RUnlock()
	if s := k.byID[id]; s != nil {
		return s.record.owner(), true
	}
	return Owner{}, false
}

// CheckClientID refuses, as Attach would, the id of another account's Session.
func CheckClientID(h Claimant) error {
	k := In(h.Namespace())
	if k == nil {
		return nil
	}
	k.changing.Lock()
	defer k.changing.Unlock()
	if s := k.byID[h.ClientID()]; s != nil {
		return s.check(h)
	}
	return nil
}

// check needs changing.
func (s *Session) check(h Claimant) error {
	if h.Account() == s.record.Account || h.MayTakeOver(s.id, s.record.Account, s.record.Name) {
		return nil
	}
	s.refusal.Store(&Refusal{h.Account(), time.Now()})
	return fmt.Errorf("%w; give each client an id of its own, or, if this is the same device, %s",
		ErrOwned, RemedyForOwnedID(fmt.Sprintf("%.256s", s.id), h.Account()))
}

// moveTo gives the Session to an account, whose rights then bind its
// subscriptions. The caller holds changing, and no Client is attached.
func (s *Session) moveTo(o Owner) {
	was := s.record.owner()
	s.store.owning.Lock()
	s.record.Account, s.record.Name, s.record.Listener, s.record.Presumed = o.Account, o.Name, o.Listener, o.Presumed
	s.store.owning.Unlock()
	if o.Account != was.Account {
		s.refusal.Store(nil)
	}
	if o != was {
		s.rebind()
	}
}

// HandOver gives a Session, with all that waits for it, to an account, and
// disconnects its Client. If the Session ends with that, its id is reserved for
// the account for the given time, or else that Client would be back first.
func (k *Store) HandOver(ctx context.Context, id string, to Owner, reserve time.Duration) error {
	switch owner, found := k.Owner(id); {
	case !found:
		return fmt.Errorf("%w: %q", ErrNotFound, id)
	case owner.Account == to.Account:
		return nil
	}
	if err := k.lockVacant(ctx, id, func(*Session) error { return nil }); err != nil {
		return err
	}
	s := k.byID[id]
	if s == nil {
		var err error
		if s, err = k.begin(id, to.Account, reserve, false); err != nil {
			k.changing.Unlock()
			return err
		}
		s.record.Expiry, s.record.Left, s.record.Reserved = reserve.Microseconds(), k.storage.Clock.Now(), true
	}
	// A delayed will is the old account's, and must not be revived with the new one's rights.
	will := s.disarm()
	s.forgetWill()
	s.moveTo(to)
	s.arm(0)
	return wal.Await(s.unlockAndSave(will, atOnce))
}

// A directory is the Namespace's part by which its Store is found, and by which access learns whose a client id is.
type directory struct{ store atomic.Pointer[Store] }

func (d *directory) OwnerOf(id string) (account, givenName string, found bool) {
	o, found := d.store.Load().Owner(id)
	return o.Account, o.Name, found
}

// Precedes reports whether two client ids have Sessions, of which the first is the older.
func (d *directory) Precedes(id, other string) bool {
	k := d.store.Load()
	k.owning.RLock()
	defer k.owning.RUnlock()
	first, second := k.byID[id], k.byID[other]
	return first != nil && second != nil && first.number < second.number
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
		return "it came with no account, so check its login, and the password_file of its listener or of [auth]"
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

package session

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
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
}

// An ownership has the number of the Owner's Session.
type ownership struct {
	Owner
	number uint64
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
	o, found := k.owners[id]
	return o.Owner, found
}

// Precedes reports whether two client ids have Sessions, of which the first is the older. It may be called under any lock.
func (k *Store) Precedes(id, other string) bool {
	k.owning.RLock()
	defer k.owning.RUnlock()
	first, found := k.owners[id]
	return found && first.number < k.owners[other].number
}

// setOwner needs changing.
func (s *Session) setOwner(o Owner) {
	k := s.store
	s.record.Account, s.record.Name = o.Account, o.Name
	k.owning.Lock()
	defer k.owning.Unlock()
	k.owners[s.id] = ownership{o, s.number}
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
	moved := o.Account != s.record.Account
	s.setOwner(o)
	if !moved {
		return
	}
	s.refusal.Store(nil)
	for _, h := range slices.Collect(maps.Values(s.subscriptions)) {
		if h.bound != nil {
			_, _ = s.bind(h.Subscription) // the same filter was bound before
		}
	}
}

// HandOver gives a Session, with all that waits for it, to an account, and
// disconnects its Client. If the Session ends with that, its id is reserved for
// the account for the given time, or else that Client would be back first.
func (k *Store) HandOver(ctx context.Context, id, account string, reserve time.Duration) error {
	switch owner, found := k.Owner(id); {
	case !found:
		return fmt.Errorf("%w: %q", ErrNotFound, id)
	case owner.Account == account:
		return nil
	}
	if err := k.lockVacant(ctx, id, func(*Session) error { return nil }); err != nil {
		return err
	}
	s := k.byID[id]
	if s == nil {
		var err error
		if s, err = k.begin(id, account, reserve); err != nil {
			k.changing.Unlock()
			return err
		}
		s.record.Expiry, s.record.Left, s.record.Reserved = reserve.Microseconds(), k.storage.Clock.Now(), true
	}
	// A delayed will is the old account's, and must not be revived with the new one's rights.
	will := s.disarm()
	s.record.Will, s.record.Login, s.record.WillDelay = nil, nil, 0
	s.moveTo(Owner{Account: account})
	s.arm(0)
	ticket, err := k.apply(s.changes()...)
	k.changing.Unlock()
	will.settle(true)
	if err != nil {
		return err
	}
	return ticket.Wait()
}

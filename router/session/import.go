package session

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
)

// An Imported Session comes from another broker. Its methods stand in for a Client, so they are for
// a Store that has started and has no Clients yet. They do nothing once the Session has expired.
type Imported struct {
	session *Session
	// By numbers the import that made it, and is 0 once a Client has had it.
	By uint64
	// later says that a Client has had it since the other broker saved its own.
	later bool
}

// Join returns the Session that has an id, for an import to add to, or nil if the id is free. The Session then lasts
// for at least expiry. saved is the steady time of the other broker's state. It refuses another account's Session.
func (k *Store) Join(id string, o Owner, expiry time.Duration, saved int64) (*Imported, error) {
	k.changing.Lock()
	defer k.changing.Unlock()
	s := k.byID[id]
	if s == nil {
		return nil, nil
	}
	r, now := &s.record, k.storage.Clock.Now()
	if r.owner().excludes(o) || o.excludes(r.owner()) {
		return nil, ErrOwned
	}
	willDelay := time.Duration(r.Left+r.WillDelay-now) * time.Microsecond
	if r.Account == "" && o.Account != "" { // an account's messages must not wait for whoever comes first
		s.forgetWill() // which a restart would revive with the account's rights
		s.moveTo(o)
	}
	s.will = s.disarm()
	r.Expiry, r.Reserved = max(r.Expiry, now-r.Left+expiry.Microseconds()), false
	s.arm(willDelay)
	_, err := k.apply(s.changes()...)
	return &Imported{s, r.Import, r.Import == 0 && r.Left > saved}, err
}

// excludes reports whether an Owner is an account, and the other is, or may be, a different one.
func (o Owner) excludes(other Owner) bool {
	if other.Presumed {
		other.Account = other.Name
	}
	return o.Account != "" && other.Account != "" && o.Account != other.Account
}

// Import makes a Session whose client is away, for an id that is free. See SyncImported.
func (k *Store) Import(id string, o Owner, expiry time.Duration, by uint64) (*Imported, error) {
	k.changing.Lock()
	defer k.changing.Unlock()
	if k.byID[id] != nil {
		return nil, ErrOwned
	}
	s, err := k.begin(id, o.Account, expiry, false)
	if err != nil {
		return nil, err
	}
	s.moveTo(o)
	s.record.Expiry, s.record.Left, s.record.Import = expiry.Microseconds(), k.storage.Clock.Now(), by
	s.recount(0)
	s.arm(0)
	_, err = k.apply(s.changes()...)
	return &Imported{session: s, By: by}, err
}

// SyncImported returns nil once the Sessions, their Subscriptions and their released ids are on flash.
func (k *Store) SyncImported() error {
	if err := k.storage.Store.Flush(); err != nil {
		return err
	}
	k.facts.maintain()
	return k.facts.flush()
}

func (i *Imported) unlessEnded(change func(*Session) error) error {
	s, k := i.session, i.session.store
	k.changing.Lock()
	defer k.changing.Unlock()
	if k.byID[s.id] != s {
		return nil
	}
	return change(s)
}

// Subscribe is as [Session.Subscribe], but leaves a namesake that a Client has made since.
func (i *Imported) Subscribe(sub Subscription) error {
	return i.unlessEnded(func(s *Session) error {
		if i.later && s.subscriptions.has(sub.Name) {
			return nil
		}
		_, _, err := s.Subscribe(sub)
		return err
	})
}

// Undo ends the Session.
func (i *Imported) Undo() error {
	return i.unlessEnded(func(s *Session) error {
		s.disarm()
		s.countEnd()
		_, err := s.store.apply(s.end()...)
		return err
	})
}

// Release notes the id of a Message sent ExactlyOnce that the client has, and must be told to release.
func (i *Imported) Release(id uint16) error {
	return i.unlessEnded(func(s *Session) error {
		_, err := s.Release(NoSeq, id)
		return err
	})
}

// KeepReceipts frees the ids that the client has yet to release, except for some.
func (i *Imported) KeepReceipts(held map[uint16]bool) error {
	return i.unlessEnded(func(s *Session) error {
		for id := uint16(1); id != 0 && s.receipts.count > 0; id++ {
			if s.receipts.has(id) && !held[id] {
				if _, err := s.ReleaseReceipt(context.Background(), id, nil); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// PublishOnce is as [Session.PublishOnce], for a Message that the client has yet to release. It does nothing for a repeat.
func (i *Imported) PublishOnce(id uint16, p *router.Publish, publish func() (wal.Ticket, error)) error {
	return i.unlessEnded(func(s *Session) error {
		if s.IsRepeat(id) {
			return nil
		}
		if i.later { // the client may have sent its release since, and then nothing would free the id
			_, err := publish()
			return err
		}
		_, err := s.PublishOnce(id, false, p, publish)
		return err
	})
}

// A Recipient is owed a Message.
type Recipient struct {
	Session *Imported
	Grant   subscription.Grant
	// SentAs is the packet id under which its client may have the Message already, or 0.
	SentAs uint16
}

// sentAsMark is set in a recipient's last subscription id if that is a Recipient's SentAs. No true id has over 28 bits.
const sentAsMark = 1 << 31

// Entry returns the record that keeps a Message for Sessions of this Store, for the caller to append.
func (k *Store) Entry(m *router.Message, to []Recipient) wal.Entry {
	var label []byte
	for _, r := range to {
		if r.SentAs != 0 {
			r.Grant.IDs = append(slices.Clip(r.Grant.IDs), sentAsMark|uint32(r.SentAs))
		}
		label = appendRecipient(label, r.Session.session.number, &r.Grant)
	}
	return wal.Entry{Log: k.log, Head: m.AppendHead(uvarint.AppendSized(nil, label)), Body: m.Payload}
}

// takeSentAs has a Message that another broker had sent go out under the same id, by which the client knows it again.
func (m *Stored) takeSentAs() {
	if last := len(m.Grant.IDs) - 1; last >= 0 && m.Grant.IDs[last]&sentAsMark != 0 {
		m.PacketID, m.Again, m.Grant.IDs = uint16(m.Grant.IDs[last]), true, m.Grant.IDs[:last]
	}
}

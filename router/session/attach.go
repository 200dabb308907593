package session

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

// A Claim asks for a Session.
type Claim struct {
	ID string
	// Fresh ends the Session that has this ID, if there is one.
	Fresh bool
	// Expiry is how long the Session outlasts its Client. If that is 0, a new one is not stored.
	Expiry time.Duration
	Client Client
	// Will and Login are kept with a persistent Session, for [Options.Revive] after a power cut.
	Will, Login []byte
	WillDelay   time.Duration
}

// A Will is called once it is due, and never if it is called off.
type Will func()

func (w Will) publish() {
	if w != nil {
		w()
	}
}

// A Disconnect is what a Client leaves behind.
type Disconnect struct {
	Expiry time.Duration
	// Will is due after WillDelay or when the Session ends, unless a Client resumes it first.
	Will      Will
	WillDelay time.Duration
	// WillBytes is the memory that the Will holds.
	WillBytes int
	// Note is kept for the next Client. It must be small.
	Note []byte
}

// Attach gives the Client its Session, evicting any other that has it, and waits
// for what that changes to be on flash, unless the disk has failed. It refuses another account's Session, and
// leaves that as it is.
func (k *Store) Attach(ctx context.Context, h Claimant, c Claim) (s *Session, resumed bool, err error) {
	if err := k.lockVacant(ctx, c.ID, func(s *Session) error { return s.check(h) }); err != nil {
		return nil, false, err
	}
	var will Will
	var changes []control.Change
	replaces := false
	if s = k.byID[c.ID]; s != nil {
		replaces = s.persistent
		delayed := s.disarm()
		resumed = !c.Fresh && !s.record.Reserved
		if s.record.Account != h.Account() {
			k.storage.Logger.Info("an account took over a session", "event", "session", "client", s.id, "from", s.record.Account, "to", h.Account())
		}
		if !resumed {
			s.countEnd()
			will, changes = delayed, s.end()
		}
	}
	if !resumed {
		s, err = k.begin(c.ID, h.Account(), c.Expiry, replaces)
	}
	if err == nil {
		s.moveTo(Owner{Account: h.Account(), Name: h.GivenName(), Listener: h.Listener()})
		s.rewind()
		s.client.Store(&c.Client)
		if s.persistent {
			s.record.Expiry, s.record.Left, s.record.Import = c.Expiry.Microseconds(), 0, 0
			s.record.Will, s.record.Login, s.record.WillDelay = c.Will, c.Login, c.WillDelay.Microseconds()
			s.recount(0)
			changes = append(changes, s.changes()...)
		}
	}
	ticket, stored := k.unlockAndApply(will, changes)
	stored = unlessDiskFailed(wal.Await(ticket, stored))
	if err == nil && stored != nil && !resumed {
		s.Detach(Disconnect{})
		err = stored
	}
	if err != nil {
		return nil, false, err
	}
	return s, resumed, nil
}

// lockVacant takes changing at a moment when no Client has the named Session,
// unless allow gives an error for that. The lock is held while allow runs.
func (k *Store) lockVacant(ctx context.Context, id string, allow func(*Session) error) error {
	for {
		k.changing.Lock()
		s := k.byID[id]
		if s == nil {
			return nil
		}
		if err := allow(s); err != nil {
			k.changing.Unlock()
			return err
		}
		if !s.Online() {
			return nil
		}
		holder := *s.client.Load()
		k.changing.Unlock()
		if !worker.Wait(ctx, holder.Evict()) {
			return ctx.Err()
		}
	}
}

func (k *Store) apply(changes ...control.Change) (wal.Ticket, error) {
	return k.facts.save(atOnce, changes...)
}

// unlockAndApply lets go of changing. The changes may erase a will that is due, so that is published
// first, or a power cut could lose it. They must be of Sessions that have ended, or that the caller has attached.
func (k *Store) unlockAndApply(due Will, changes []control.Change) (wal.Ticket, error) {
	if due == nil {
		defer k.changing.Unlock()
		return k.apply(changes...)
	}
	k.changing.Unlock()
	due()
	return k.apply(changes...)
}

// unlockAndSave is unlockAndApply for the record of a Session that goes on without a Client.
func (s *Session) unlockAndSave(due Will, u urgency) (wal.Ticket, error) {
	k := s.store
	if due != nil {
		k.changing.Unlock()
		due() // which may wait for room
		k.changing.Lock()
	}
	defer k.changing.Unlock()
	if k.byID[s.id] != s || s.Online() { // whoever ended or attached it has stored that
		return wal.Ticket{}, nil
	}
	return k.facts.save(u, s.changes()...)
}

// begin makes a new Session. No limit refuses one that replaces a persistent one, or its
// client would lose the old and get none. The caller holds changing.
func (k *Store) begin(id, account string, expiry time.Duration, replaces bool) (*Session, error) {
	if expiry > 0 && !replaces && k.persistent >= k.options.MaxSessions {
		return nil, fmt.Errorf("%w: there are %d persistent sessions already", ErrLimit, k.options.MaxSessions)
	}
	if expiry > 0 && !replaces { // any other is part of its connection
		if err := k.storage.Memory.Check(budget.Session, sessionBytes); err != nil {
			return nil, err
		}
	}
	k.lastNumber++
	// Earlier records may name the same number, for a Session of an earlier run.
	return k.add(k.lastNumber, record{ID: id, Account: account}, expiry > 0, progress{sent: k.log.Bounds().Next}), nil
}

func (k *Store) add(number uint64, r record, persistent bool, p progress) *Session {
	s := &Session{store: k, number: number, id: r.ID, persistent: persistent, record: r, progress: p}
	s.subscriber = k.hub.NewSubscriber(s.id, s)
	if persistent {
		k.persistent++
	}
	s.recount(0)
	k.owning.Lock()
	k.byID[s.id] = s
	k.owning.Unlock()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.byNumber[number] = s
	return s
}

// Note is what the last Client left in its Disconnect.
func (s *Session) Note() []byte { return s.record.Note }

// Detach ends the Client's hold on the Session.
func (s *Session) Detach(d Disconnect) {
	k := s.store
	k.changing.Lock()
	s.client.Store(nil)
	k.overflow.rewind(s)
	if !s.persistent || d.Expiry == 0 {
		s.countEnd()
		_, _ = k.unlockAndApply(d.Will, s.end()) // or else once the disk works
		return
	}
	u := patient
	if s.record.Will != nil { // which a power cut would publish, though it may be called off
		u = atOnce
	}
	s.record.Expiry, s.record.Left, s.record.Note = d.Expiry.Microseconds(), k.storage.Clock.Now(), d.Note
	if d.Will != nil && d.WillDelay > 0 {
		s.will, d.Will = d.Will, nil
	} else {
		s.forgetWill()
	}
	s.recount(d.WillBytes)
	s.arm(d.WillDelay)
	s.keepWithheld()
	_, _ = s.unlockAndSave(d.Will, u) // without it the next start takes this for a power cut
}

// arm sets the timer for the will, if there is one, or else for the expiry. The caller holds changing.
func (s *Session) arm(willDelay time.Duration) {
	wait := s.timeLeft()
	if s.will != nil {
		wait = min(wait, willDelay)
	}
	absence := s.absences
	s.timer = time.AfterFunc(wait, func() { s.timeUp(absence) })
}

func (s *Session) timeLeft() time.Duration {
	return time.Duration(s.record.Left+s.record.Expiry-s.store.storage.Clock.Now()) * time.Microsecond
}

// disarm stops the timer and hands over the will. The caller holds changing.
func (s *Session) disarm() (will Will) {
	if s.timer != nil {
		s.timer.Stop()
	}
	s.absences++
	will, s.will, s.timer = s.will, nil, nil
	return will
}

func (s *Session) timeUp(absence int) {
	k := s.store
	k.changing.Lock()
	if absence != s.absences || k.closed {
		k.changing.Unlock()
		return
	}
	k.timers.Add(1)
	defer k.timers.Done()
	will := s.disarm()
	if s.timeLeft() <= 0 {
		k.expired.Add(1)
		if waiting := s.Waiting(); waiting > 0 {
			k.CountLoss(s.id, loss.Expired, int(waiting))
			k.storage.Logger.Warn("a session expired with messages waiting", "event", "drop", "client", s.id, "messages", waiting)
		}
		_, _ = k.unlockAndApply(will, s.end()) // or else it expires again at the next start
		return
	}
	stored := s.forgetWill()
	s.recount(0)
	s.arm(0)
	if stored {
		_, _ = s.unlockAndSave(will, atOnce) // or else it is published again at the next start
		return
	}
	k.changing.Unlock()
	will.publish()
}

// forgetWill takes the will out of the record in memory, and reports whether it had one. The caller holds changing.
func (s *Session) forgetWill() (had bool) {
	had = s.record.Will != nil
	s.record.Will, s.record.Login, s.record.WillDelay = nil, nil, 0
	return had
}

// end is forget that also deletes the saved progress.
func (s *Session) end() []control.Change {
	changes := s.forget()
	if s.persistent {
		s.store.storage.State.Put(s.key(""), nil)
	}
	return changes
}

// forget takes the Session out of memory, and returns the changes that delete it. The caller holds changing.
func (s *Session) forget() (changes []control.Change) {
	k := s.store
	k.owning.Lock()
	delete(k.byID, s.id)
	k.owning.Unlock()
	k.mu.Lock()
	delete(k.byNumber, s.number)
	k.mu.Unlock()
	k.overflow.forget(s)
	if s.persistent {
		k.persistent--
		s.mu.Lock()
		s.gone = true
		s.mu.Unlock()
		changes = []control.Change{{Key: s.key("")}, {Key: s.key(progressKey)}}
		for sub := range s.Subscriptions() {
			changes = append(changes, control.Change{Key: s.key(subscriptionKey + sub.Name)})
		}
		for id := range s.receipts.served {
			changes = append(changes, control.Change{Key: s.servedKey(id)})
		}
		for block := range s.receipts.blocks {
			changes = append(changes, control.Change{Key: s.receiptKey(block)})
		}
	}
	s.releaseMemory()
	return changes
}

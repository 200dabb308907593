package session

import (
	"fmt"
	"maps"
	"slices"

	"github.com/sluice-mq/sluice/router/loss"
)

// A Message that the account has lost the right to read stays open, unsent, in
// case the right comes back. Each takes room in the stored progress, so past
// these limits the Session's later Messages wait behind them.
const (
	maxWithheld      = 1024
	maxWithheldBytes = 4 << 20
)

// withholding is guarded by Session.mu. After a start it is found out anew, as the open Messages are read.
type withholding struct {
	withheld      map[uint64]withheld
	withheldBytes int64
	// unreadable counts the waiting Messages that would be withheld, while the Session is away.
	unreadable int
	// unchecked says that rights changed while it had a Client, and Messages waiting.
	unchecked bool
	// blocked says that the next Message is to be withheld too, and there is no room.
	blocked bool
	// reconsider has the next Read offer the withheld Messages again.
	reconsider bool
	// discardBefore is the sequence number up to which an operator has given them up.
	discardBefore uint64
}

type withheld struct {
	bytes int64
	// again is as in Stored.
	again bool
}

// Reconsider has the Messages that were withheld read again, since rights have changed.
func (s *Session) Reconsider() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reconsider = true
	s.store.overflow.reconsider(s)
}

// offerWithheld makes them due. Only Read calls it, because one that is under
// way would take them for damaged. The caller holds mu.
func (s *Session) offerWithheld() {
	s.resend = slices.AppendSeq(s.resend, maps.Keys(s.withheld))
	slices.Sort(s.resend)
	s.resend = slices.Compact(s.resend)
	s.reconsider, s.blocked = false, false
}

// withhold says what becomes of an entry that the Client may not be given. The caller holds mu.
func (s *Session) withhold(l *entry, again, open bool) Verdict {
	switch {
	case l.seq < s.discardBefore:
		s.store.CountLoss(s.id, loss.Discarded, 1)
		return Skipped
	case !s.persistent:
		s.store.CountLoss(s.id, loss.Denied, 1)
		return Skipped
	case !open && (len(s.withheld) >= maxWithheld || s.withheldBytes >= maxWithheldBytes):
		s.blocked = true
		return Later
	case s.withheld == nil:
		s.withheld = map[uint64]withheld{}
	}
	s.withheld[l.seq] = withheld{l.bytes(), again}
	s.withheldBytes += l.bytes()
	return Withheld
}

// countWithheld needs mu.
func (s *Session) countWithheld() int {
	if s.Online() {
		return len(s.withheld)
	}
	return s.unreadable
}

// stopWithholding needs mu.
func (s *Session) stopWithholding(seq uint64) (w withheld, was bool) {
	w, was = s.withheld[seq]
	delete(s.withheld, seq)
	s.withheldBytes -= w.bytes
	return w, was
}

// DiscardWithheld drops the Messages that a Session's account may not read, and
// returns how many it knows of. Those that it had not come to go as they are read.
func (k *Store) DiscardWithheld(id string) (int, error) {
	k.changing.Lock()
	s := k.byID[id]
	k.changing.Unlock()
	if s == nil {
		return 0, fmt.Errorf("%w: %q", ErrNotFound, id)
	}
	s.mu.Lock()
	count, known := len(s.withheld), s.countWithheld()
	s.resend = slices.DeleteFunc(s.resend, func(seq uint64) bool { _, is := s.withheld[seq]; return is })
	for seq := range s.withheld {
		s.settle(seq)
	}
	s.withholding = withholding{discardBefore: k.log.Bounds().Next}
	s.mu.Unlock()
	k.CountLoss(id, loss.Discarded, count)
	if c := s.client.Load(); c != nil {
		(*c).Wake()
	}
	return max(count, known), nil
}

package session

import (
	"context"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/wal"
)

// rights are those of a Session's account. A Binder may have them.
type rights interface {
	// MayRead also takes a filter, and then answers for all that it matches.
	MayRead(topic string) bool
}

// RightsChanged has the Store find out, in the background, what it would now withhold from the Sessions that are away.
func (k *Store) RightsChanged() {
	k.rightsChanged.Store(true)
	k.maintainer.Wake()
}

// checkRights reads the Shards only if a Session that is away has Messages waiting, and a filter that it may not read whole.
func (k *Store) checkRights(ctx context.Context) error {
	end, err := k.follow(ctx)
	if err != nil {
		return err
	}
	suspects, from := k.suspects()
	unreadable := map[*Session]int{}
	var m router.Message
	page := wal.Page{MaxBytes: pageBytes}
	for at := (place{seq: from}); at.seq < end && ctx.Err() == nil; {
		log, next, err := k.read(at.seq, at, &page)
		if err != nil {
			return err
		}
		for i := range page.Records {
			l := readEntry(&page.Records[i], log != k.log)
			if m.Decode(l.message) != nil {
				continue
			}
			k.appendWaiting(&l, nil, func(s *Session) bool {
				if r := suspects[s]; r != nil && !r.MayRead(m.Topic) && !s.discarded(l.seq) {
					unreadable[s]++
				}
				return false
			})
		}
		at = place{log: log, seq: next, offset: page.Next, hint: page.Hint}
	}
	for _, s := range k.all() {
		s.mu.Lock()
		s.unreadable = unreadable[s]
		s.mu.Unlock()
	}
	return ctx.Err()
}

// suspects gives the rights of the Sessions that may have Messages withheld, and the first sequence number that any needs.
func (k *Store) suspects() (suspects map[*Session]rights, from uint64) {
	suspects, from = map[*Session]rights{}, NoSeq
	for _, s := range k.all() {
		if s.Waiting() == 0 {
			continue
		}
		if owner, filters := s.filtersIfAway(); len(filters) > 0 {
			r, _ := k.binder(owner, s.id).(rights)
			for _, filter := range filters {
				if r != nil && !r.MayRead(filter) {
					suspects[s], from = r, min(from, s.floor())
				}
			}
		}
	}
	return suspects, from
}

func (s *Session) filtersIfAway() (owner Owner, filters []string) {
	s.store.changing.Lock()
	defer s.store.changing.Unlock()
	if s.Online() { // its subscriptions are its Client's to read
		s.mu.Lock()
		defer s.mu.Unlock()
		s.unchecked = true
		return Owner{}, nil
	}
	for sub := range s.Subscriptions() {
		if sub.Filter != "" {
			filters = append(filters, sub.Filter)
		}
	}
	return s.record.reader(), filters
}

// keepWithheld is for a Session whose Client has left.
func (s *Session) keepWithheld() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unreadable = max(s.unreadable, len(s.withheld))
	if s.unchecked {
		s.unchecked = false
		s.store.RightsChanged()
	}
}

func (s *Session) discarded(seq uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return seq < s.discardBefore
}

package router

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/wal"
)

// A Sequence is the publishes of one connection whose sender cannot be told no, and later sends again
// all that got no ack. A Destination that had no room for one refuses the later ones too, which
// keeps their order. The zero value is ready.
type Sequence struct {
	// blocking is set once any is, which spares the others the lock.
	blocking atomic.Bool

	mu sync.Mutex // nothing is taken under it
	// blocked has the error for each such Destination.
	blocked map[Destination]error
	// wanted has the size of the largest record that each Log refused.
	wanted map[*wal.Log]int
	// disk says that the disk itself refused one.
	disk bool
}

func (s *Sequence) block(d Destination, why error, entries []wal.Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.blocked == nil {
		s.blocked, s.wanted = map[Destination]error{}, map[*wal.Log]int{}
	}
	s.blocked[d] = why
	s.blocking.Store(true)
	for _, e := range entries {
		s.wanted[e.Log] = max(s.wanted[e.Log], len(e.Head)+len(e.Body))
	}
}

// AwaitDisk notes a refusal by the disk, such as a Ticket that failed.
func (s *Sequence) AwaitDisk() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.disk = true
}

// blocks returns why a Destination refuses the Sequence's publishes, or nil. The Sequence may be nil.
func (s *Sequence) blocks(d Destination) error {
	if s == nil || !s.blocking.Load() {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.blocked[d]
}

// Room reports whether any of what was refused would now be stored. It is not known if all was
// refused for a cause that cannot be looked into, such as a Table's rows.
func (s *Sequence) Room(store *wal.Store) (room, known bool) {
	s.mu.Lock()
	wanted, disk := maps.Clone(s.wanted), s.disk
	s.mu.Unlock()
	if disk && store.Err() != nil {
		return false, true
	}
	for log, bytes := range wanted {
		// A Log that has gone refuses nothing more.
		if err := log.Room(bytes); err == nil || errors.Is(err, wal.ErrClosed) {
			return true, true
		}
	}
	return disk && len(wanted) == 0, disk || len(wanted) > 0
}

// Served says who got a Message whose publish was refused, so that its resend goes only to the others.
// The zero value stands for the Subscribers alone.
type Served struct {
	// Arrived is the Message's first, or 0 if that is not known.
	Arrived int64
	// Accepted says that the publish failed only in its sync, so every Destination was handed the Message.
	Accepted bool

	// others is nil if the Subscribers alone have it, which keeps the usual Served small.
	others *servedOthers
}

type servedOthers struct {
	// stored are the Independent and Optional Destinations that have it, if the Ticket succeeded.
	stored []Destination
	ticket wal.Ticket
	// unstaged are the Subscribers that lack it.
	unstaged []Destination
}

// has reports whether a delivery was made the first time. It waits for the Ticket.
func (s *Served) has(v *delivery) bool {
	switch o := s.others; {
	case v.role() == Subscriber:
		return o == nil || !slices.Contains(o.unstaged, v.to)
	case o == nil:
		return false
	default:
		return slices.Contains(o.stored, v.to) && o.ticket.Wait() == nil
	}
}

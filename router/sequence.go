package router

import (
	"errors"
	"maps"
	"strings"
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
	// topics has those on which a Table refused a Message. It refuses only some, so it blocks no Destination.
	topics map[string]error
	// wanted has, for each Log, the size of the largest publish that its Destination refused.
	wanted map[*wal.Log]int
	// disk says that the disk itself refused one.
	disk bool
}

// maxBlockedTopics bounds the memory that they take. Past it, whole Destinations are blocked.
const maxBlockedTopics = 64

// A topicError is that of an earlier Message on the same Topic.
type topicError struct{ error }

func (e topicError) Unwrap() error { return e.error }

func (s *Sequence) block(d Destination, why error, entries []wal.Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.blocked == nil {
		s.blocked, s.wanted = map[Destination]error{}, map[*wal.Log]int{}
	}
	s.blocked[d] = why
	s.blocking.Store(true)
	bytes := 0
	for _, e := range entries {
		bytes += int(e.Size())
	}
	for _, e := range entries {
		s.wanted[e.Log] = max(s.wanted[e.Log], bytes)
	}
}

// blockTopic reports false if there are too many.
func (s *Sequence) blockTopic(name string, why error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topics[name] != nil {
		return true
	} else if len(s.topics) == maxBlockedTopics {
		return false
	}
	if s.topics == nil {
		s.topics = map[string]error{}
	}
	s.topics[strings.Clone(name)] = topicError{why}
	s.blocking.Store(true)
	return true
}

// AwaitDisk notes a refusal by the disk, such as a Ticket that failed.
func (s *Sequence) AwaitDisk() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.disk = true
}

// blocks returns why a delivery must wait behind an earlier one, or nil. The Sequence may be nil.
func (s *Sequence) blocks(v *delivery) error {
	if s == nil || !s.blocking.Load() || v.role() == Subscriber {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if why := s.blocked[v.to]; why != nil || v.role() != Required {
		return why
	}
	return s.topics[v.message.Topic]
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

package session

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/wal/pace"
)

// quietTicks is how many ticks without a new Message prove that those which
// were offered and not read back were refused, and will never come.
const quietTicks = 30

// A Client is the connection that is attached to a Session.
type Client interface {
	// Deliver pushes a Message that was not stored for the Session.
	Deliver(d *subscription.Delivery)
	// Lagging reports whether the Message had better wait on disk. It must not block.
	Lagging(d *subscription.Delivery) bool
	// Wake says that there is something to Read. It must not block.
	Wake()
	// Sender is who a commit that it needs is counted against. It may be nil.
	Sender() *pace.Sender
	// Evict makes the Client Detach, because another has claimed its Session. The
	// channel is closed once it has.
	Evict() <-chan struct{}
}

// A Session is one client's. Only the attached Client calls its methods, and
// only Read, Release, Dropped and Waiting may be called beside another.
type Session struct {
	store      *Store
	number     uint64
	id         string
	persistent bool
	subscriber *subscription.Subscriber
	client     atomic.Pointer[Client]
	refusal    atomic.Pointer[Refusal]

	// Guarded by Store.changing.
	record   record
	will     Will
	timer    *time.Timer
	absences int // tells a timer that fires late from the present one
	// recordBytes is what the Budget has counted for the record and the will.
	recordBytes int64

	// The attached Client's.
	subscriptions subscriptions
	receipts      receipts

	// waitingBytes is what is stored for the Session and has not been read.
	waitingBytes atomic.Int64
	// offered and taken count the Messages that were kept on disk, and those read back.
	offered, taken atomic.Uint64

	// stepping keeps the stored progress in order of version. It is taken before mu.
	stepping sync.Mutex

	mu sync.Mutex // guards the rest
	progress
	backlog
	withholding
	saved       uint64 // the version of the progress that the state has
	lastOffered uint64
	quiet       int
	gone        bool
}

// Persistent reports whether the Session is stored.
func (s *Session) Persistent() bool { return s.persistent }

// Online implements [subscription.Sink].
func (s *Session) Online() bool { return s.client.Load() != nil }

// wake tells the Client, if there is one, to Read.
func (s *Session) wake() {
	if c := s.client.Load(); c != nil {
		(*c).Wake()
	}
}

// Keep implements [subscription.Sink].
func (s *Session) Keep(d *subscription.Delivery, label []byte) ([]byte, bool) {
	// Once one Message is on disk the next follows it there, to keep their order.
	if !s.persistent && s.offered.Load() <= s.taken.Load() {
		c := s.client.Load()
		// While the disk is in trouble, what memory there is goes to the persistent Sessions.
		if c == nil || !(*c).Lagging(d) || s.store.storage.Store.Err() != nil {
			return label, false
		}
	}
	if s.waitingBytes.Load() >= s.store.options.MaxSessionBytes {
		s.Dropped(1)
		return label, true
	}
	s.offered.Add(1)
	if s.Online() {
		s.store.unsynced.need()
	}
	return appendRecipient(label, s.number, &d.Grant), true
}

// Deliver implements [subscription.Sink]. What is sent AtMostOnce is not kept
// for a Session that is away.
func (s *Session) Deliver(d *subscription.Delivery) {
	if c := s.client.Load(); c != nil {
		(*c).Deliver(d)
	}
}

// Dropped counts Messages that the Session missed for want of room.
func (s *Session) Dropped(n int) { s.store.CountLoss(s.id, loss.NoRoom, n) }

func (s *Session) countDamaged(n int) { s.store.CountLoss(s.id, loss.Damaged, n) }

// Resending reports whether Read has yet to repeat what an earlier Client left open.
func (s *Session) Resending() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, inMemory := s.store.overflow.waiting(s)
	return len(s.resend) > 0 || inMemory
}

// Waiting counts the stored Messages that the Session has yet to settle.
func (s *Session) Waiting() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	inMemory, _ := s.store.overflow.waiting(s)
	return s.count + int64(len(s.open)+inMemory)
}

// maintain hands the state what has changed, and forgets Messages that never came.
func (s *Session) maintain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.persistent && s.saved != s.version && !s.gone {
		s.saved = s.version
		s.store.storage.State.Put(s.key(""), s.encodeProgress())
	}
	s.store.overflow.forgetCopies(s, func(seq uint64) bool { return seq < s.sent && !slices.Contains(s.open, seq) })
	offered := s.offered.Load()
	s.quiet++
	if offered != s.lastOffered || len(s.runs) > 0 || !s.store.overflow.Empty() {
		s.lastOffered, s.quiet = offered, 0
	} else if s.quiet == quietTicks {
		s.taken.Store(offered)
	}
}

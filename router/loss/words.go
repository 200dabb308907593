package loss

import (
	"cmp"
	"errors"
	"strings"

	"github.com/sluice-mq/sluice/wal"
)

// An Outcome says what became of a Message.
type Outcome string

// The Outcomes. The docs define them, and the Causes, for every view.
const (
	// Refused Messages were not acknowledged, so their sender still has them. A resend counts again unless the gateway knows it for one.
	Refused Outcome = "refused"
	// Lost Messages are gone.
	Lost Outcome = "lost"
	// SetAside Messages are kept for an operator: dead letters, and records that a remote rejected.
	SetAside Outcome = "set_aside"
)

// A Cause says why.
type Cause string

// The Causes.
const (
	// NoRoom is a full Destination, session or disk.
	NoRoom Cause = "no_room"
	// NoMemory is the memory cap.
	NoMemory Cause = "no_memory"
	// DiskFault is a disk or database that could not be written.
	DiskFault Cause = "disk_fault"
	// Denied is the lack of a right.
	Denied Cause = "denied"
	// SlowSubscriber is a subscriber that did not keep up with what was sent at QoS 0.
	SlowSubscriber Cause = "slow_subscriber"
	// Expired is a Message, session or transaction whose time ran out.
	Expired Cause = "expired"
	// SessionEnded is a client that gave up its session, or its temporary Queue, while Messages waited there.
	SessionEnded Cause = "session_ended"
	// Invalid is what could not be made into a Message, or sent as one.
	Invalid Cause = "invalid"
	// TooLarge is a Message above the size that the gateway or the receiver takes.
	TooLarge Cause = "too_large"
	// Rejected is a consumer, a route's stage or a remote that would not take the Message.
	Rejected Cause = "rejected"
	// NoDestination is a command that nothing was there to take.
	NoDestination Cause = "no_destination"
	// Damaged is a record that could not be read back.
	Damaged Cause = "damaged"
	// Missing is a record that was gone from its source when its reader came to it.
	Missing Cause = "missing"
	// NotImported is a Message of another broker's that did not carry over.
	NotImported Cause = "not_imported"
	// Discarded is a purge or a deletion that an operator or a client asked for. It is never a problem.
	Discarded Cause = "discarded"
)

// CauseOf says why storage gave an error.
func CauseOf(err error) Cause {
	switch {
	case errors.As(err, new(wal.SizeError)):
		return TooLarge
	case errors.Is(err, wal.ErrFull):
		return NoRoom
	}
	return DiskFault
}

// A Kind is what the Account keeps one count of.
type Kind struct {
	// Where is a place, such as "queue jobs".
	Where   string  `json:"where"`
	Outcome Outcome `json:"outcome"`
	Cause   Cause   `json:"cause"`
}

func (k Kind) compare(o Kind) int {
	return cmp.Or(cmp.Compare(k.Where, o.Where), cmp.Compare(k.Outcome, o.Outcome), cmp.Compare(k.Cause, o.Cause))
}

// NeedsAck reports whether the Kind is a problem until an operator has acknowledged it. The others are part of
// any plant's day, or only the sender can mend them, and a light that is always red is ignored.
func (k Kind) NeedsAck() bool {
	if k.neverAProblem() {
		return false
	}
	switch k.Cause {
	case NoRoom, NoMemory, DiskFault:
		return true
	case Denied, SlowSubscriber:
		return false
	}
	return k.Outcome != Refused
}

// Notices ends the place of those in which other brokers' bridges tell of their links.
const Notices = "bridge-notices"

// neverAProblem includes what a link has set aside, which is that link's problem until it is retried or discarded.
func (k Kind) neverAProblem() bool {
	ofLink := strings.HasPrefix(k.Where, "uplink ") || strings.HasPrefix(k.Where, "bridge ")
	ofNotices := strings.HasPrefix(k.Where, "mqtt ") && strings.HasSuffix(k.Where, Notices)
	return k.Cause == Discarded || k.Outcome == SetAside && ofLink || ofNotices
}

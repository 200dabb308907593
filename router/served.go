package router

import (
	"encoding/binary"
	"slices"

	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
)

// Served says who got a Message whose publish was refused, so that its resend goes only to the others.
// With only Arrived set, it stands for the Subscribers alone.
type Served struct {
	// Arrived is when the Message first did.
	Arrived int64
	// Accepted says that the publish failed only in its sync, so every Destination was handed the Message.
	Accepted bool
	// Forgotten says that Subscribers may have had it only in memory, which has been lost since.
	Forgotten bool

	// others is nil if the Subscribers alone have it, which keeps the usual Served small.
	others *servedOthers
}

type servedOthers struct {
	// stored are the Independent and Optional Destinations that have it, if the Ticket
	// succeeded. all says that none lacks it, which is as much as outlasts a restart.
	stored []Destination
	all    bool
	ticket wal.Ticket
	// unstaged are the Subscribers that lack it.
	unstaged []Destination
}

// has reports whether a delivery was made the first time. It waits for the Ticket.
func (s *Served) has(v *delivery) bool {
	switch o, role := s.others, v.role(); {
	case role == Subscriber:
		return !s.Forgotten && (o == nil || !slices.Contains(o.unstaged, v.to))
	case role == Required || o == nil:
		return false
	default:
		return (o.all || slices.Contains(o.stored, v.to)) && o.ticket.Wait() == nil
	}
}

const (
	servedAccepted = 1 << iota
	servedForgotten
	servedAll
)

// Append adds its stored form. docs/mqtt.md has that.
func (s *Served) Append(b []byte) []byte {
	var flags uint64
	if s.Accepted {
		flags |= servedAccepted
	}
	o := s.others
	if s.Forgotten || o != nil && len(o.unstaged) > 0 {
		flags |= servedForgotten
	}
	if o != nil && o.all && o.ticket.Resolved() && o.ticket.Wait() == nil {
		flags |= servedAll
	}
	return binary.AppendUvarint(binary.AppendUvarint(b, uint64(s.Arrived)), flags)
}

// ReadServed undoes Append.
func ReadServed(in *uvarint.Reader) *Served {
	s, flags := &Served{Arrived: int64(in.Next())}, in.Next()
	s.Accepted, s.Forgotten = flags&servedAccepted != 0, flags&servedForgotten != 0
	if flags&servedAll != 0 {
		s.others = &servedOthers{all: true}
	}
	return s
}

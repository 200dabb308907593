package pace

import "time"

// newRounds is about how long a Sender takes to be judged.
const newRounds = 12

// Who names a Sender. The Protocol is empty for the gateway's own work.
type Who struct {
	Name, Protocol, Namespace, Account string
	// Address is a host, with no port.
	Address string
}

// A Sender is one flow of writes, such as a connection. Set its exported fields before its
// first write. The rest are guarded by whatever guards the Pacer.
type Sender struct {
	Who Who
	// RoundTrip is the network's, if that is known, so that it is not taken for a pause.
	RoundTrip time.Duration

	// round has its last write, which was at wrote.
	round           *Round
	wrote, deadline time.Duration
	// answered is an earlier round, until its first write after that one's ack.
	answered *Round
	// rounds counts those that it has written to, up to newRounds. blamed counts those of them that it forced.
	rounds, blamed uint8

	cycles cycles
	stream stream
	random random
}

// isNew reports whether a client has yet to show that it stays connected.
func (s *Sender) isNew() bool { return s.rounds < newRounds && s.Who.Protocol != "" }

// An ack is how a Sender's last write ended, as seen at its next.
type ack struct {
	*Round
	// pause is the time from the ack to that next write, less the network's.
	pause time.Duration
}

// heldSince is how long the Round waited for the budget after some time.
func (a ack) heldSince(t time.Duration) time.Duration { return max(0, a.taken-max(t, a.free)) }

func (s *Sender) write(p *Pacer, r *Round, continues bool, now time.Duration) {
	if s.round != r && (s.answered == nil || s.round.committed) {
		s.answered = s.round
	}
	if a := s.answered; a != nil && a.committed && !continues {
		s.stream.noteReaction(now - a.acked - s.RoundTrip)
		s.answered = nil
	}
	switch last := s.round; {
	case last == nil:
		s.cycles.begin(now)
		s.stream.last, s.random.last, s.random.waitingSince = now, now, now
	case last.committed:
		a := ack{last, max(0, now-last.acked-s.RoundTrip)}
		s.stream.afterAck(a, max(s.wrote, s.cycles.deadline, s.random.deadline()), s.cycles.hasOwnClock())
		s.cycles.tried = s.cycles.tried || s.stream.held > 0
		s.random.afterAck(a, continues, now)
		s.cycles.afterAck(a, continues, now, p.sync)
	case !continues:
		s.random.beforeAck(now)
		s.cycles.overtaken = s.cycles.overtaken || s.cycles.isOver(now)
	}
	if !continues {
		s.stream.write(s.round != r, now, p.lastForced, &s.cycles)
	}
	s.round, s.wrote = r, now
	s.deadline = max(s.cycles.deadline, s.stream.deadline(), s.random.deadline())
	if s.stream.reactions >= checkReactions {
		s.deadline = now
	}
}

// reason says why the Sender's deadline is as early as it is.
func (s *Sender) reason() Reason {
	switch c := &s.cycles; {
	case s.Who.Protocol == "":
		return Gateway
	case s.stream.limit > 0 || s.stream.filledWindow:
		return FullWindow
	case c.hasOwnClock():
		return ShortPeriod
	case s.random.score > 0 || s.stream.armed && s.stream.peak > 0:
		return Irregular
	case c.step > 1 || c.meanPause == 0:
		return WaitsForAcks
	}
	return WaitsThenSleeps
}

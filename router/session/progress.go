package session

import (
	"encoding/binary"
	"slices"

	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
)

// progress is how far a Session has got. It goes to the state often, and to the
// control Shard when a reply depends on it. The copy with the higher version counts.
type progress struct {
	version uint64
	// Messages before sent have been sent. Those in open, which is sorted, are not settled.
	sent uint64
	open []uint64
	// Messages before maybeSent may have been sent just before a power cut.
	maybeSent uint64
	// released are the ids of Messages sent ExactlyOnce that the client has, and
	// must be told to release.
	released []uint16
}

func (p *progress) encode() []byte {
	b := uvarint.Append(nil, p.version, p.sent, p.maybeSent, uint64(len(p.open)))
	for _, seq := range p.open {
		b = binary.AppendUvarint(b, p.sent-seq)
	}
	for _, id := range p.released {
		b = binary.AppendUvarint(b, uint64(id))
	}
	return b
}

// encodeProgress leaves out what was sent ahead of its sync. The caller holds mu.
func (s *Session) encodeProgress() []byte {
	synced := s.store.unsynced.synced.Load()
	if s.sent <= synced {
		return s.encode()
	}
	stored := s.progress
	open, _ := slices.BinarySearch(s.open, synced)
	stored.sent, stored.open, stored.maybeSent = synced, s.open[:open], max(s.maybeSent, s.sent)
	s.version++ // so that the rest is saved later
	return stored.encode()
}

// decodeProgress gives the start of the Shard for what it cannot read.
func decodeProgress(b []byte) progress {
	in := uvarint.Reader{Rest: b}
	p := progress{version: in.Next(), sent: in.Next(), maybeSent: in.Next()}
	for count := in.Next(); count > 0 && !in.Bad; count-- {
		p.open = append(p.open, p.sent-in.Next())
	}
	if in.Bad {
		return progress{}
	}
	for id := in.Next(); !in.Bad; id = in.Next() {
		p.released = append(p.released, uint16(id))
	}
	return p
}

// clamp forgets sequence numbers that a Shard with a lost tail will give out again.
func (p *progress) clamp(end uint64) (changed bool) {
	changed = p.sent > end || p.maybeSent > end
	p.sent, p.maybeSent = min(p.sent, end), min(p.maybeSent, end)
	p.open = slices.DeleteFunc(p.open, func(seq uint64) bool { return seq >= end })
	return changed
}

func (p *progress) settle(seq uint64) {
	i, found := slices.BinarySearch(p.open, seq)
	switch {
	case !found:
		return
	case i == 0:
		p.open = p.open[1:]
	default:
		p.open = slices.Delete(p.open, i, i+1)
	}
	p.version++
}

// Settle ends the delivery of a Message that Read gave.
func (s *Session) Settle(seq uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settleAnywhere(seq)
}

// settleAnywhere is settle for a Message that may have been sent from memory. The caller holds mu.
func (s *Session) settleAnywhere(seq uint64) {
	if kept, failed := s.failedInFlight[seq]; failed {
		delete(s.failedInFlight, seq)
		seq = kept
		s.wake() // another record with that number may be waiting
	}
	if isKept(seq) {
		seq = s.store.overflow.settle(s, seq)
	}
	s.settle(seq)
}

// NoSeq stands for the sequence number of a Message that did not come from Read.
const NoSeq = ^uint64(0)

// Release settles a Message sent ExactlyOnce, and notes its id until Complete.
// Tell the client once the Ticket has resolved, which waits for the write budget unless it is hurried.
func (s *Session) Release(seq uint64, id uint16) (wal.Ticket, error) {
	return s.step(patient, func() {
		s.settleAnywhere(seq)
		if !slices.Contains(s.released, id) {
			s.released = append(s.released, id)
		}
	})
}

// Complete forgets a released id. It may be used again once the Ticket has
// succeeded, or else a power cut could have its next Message released too.
func (s *Session) Complete(id uint16) (wal.Ticket, error) {
	return s.step(lazy, func() {
		s.released = slices.DeleteFunc(s.released, func(r uint16) bool { return r == id })
	})
}

// Released lists the ids that await Complete, oldest first.
func (s *Session) Released() []uint16 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.released)
}

func (s *Session) step(u urgency, change func()) (wal.Ticket, error) {
	s.stepping.Lock()
	defer s.stepping.Unlock()
	s.mu.Lock()
	change()
	s.version++
	if !s.persistent {
		s.mu.Unlock()
		return wal.Ticket{}, nil
	}
	stored := control.Change{Key: s.key(progressKey), Value: s.encodeProgress()}
	s.mu.Unlock()
	ticket, err := s.store.facts.save(u, stored)
	return ticket, unlessDiskFailed(err)
}

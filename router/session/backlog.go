package session

import (
	"slices"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/subscription"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// maxRuns bounds a Session's index, and runGap is the gap that is quicker read than skipped.
	maxRuns = 32
	runGap  = 32

	pageBytes = 16 << 10
)

// backlog says where a Session's unread Messages are. It is rebuilt from the
// Shards at each start.
type backlog struct {
	// runs are stretches of sequence numbers, between which nothing is for this Session.
	runs  []run
	count int64
	// resend is the open Messages that the present Client has yet to get.
	resend []uint64
	place  place
	// failedInFlight has the Messages that the present Client got from a round which then
	// failed, and has yet to settle. It gives the sequence number of each in the overflow, or NoSeq.
	failedInFlight map[uint64]uint64
}

type run struct{ first, end uint64 }

// A place is where the last read ended, which saves a search if the next begins there.
type place struct {
	log         *wal.Log
	seq, offset uint64
	hint        uint32
	// others counts the records just read that were for other Sessions.
	others int
}

// note adds a record to the backlog, and reports whether it was news.
func (s *Session) note(l *entry) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	last := len(s.runs) - 1
	switch {
	case l.seq < s.sent || last >= 0 && l.seq < s.runs[last].end:
		return false
	case last >= 0 && l.seq-s.runs[last].end < runGap:
		s.runs[last].end = l.seq + 1
	default:
		if s.runs = append(s.runs, run{l.seq, l.seq + 1}); len(s.runs) == maxRuns {
			s.joinClosestRuns()
		}
	}
	s.count++
	s.waitingBytes.Add(l.bytes())
	return true
}

func (b *backlog) joinClosestRuns() {
	gap := func(i int) uint64 { return b.runs[i].first - b.runs[i-1].end }
	best := 1
	for i := 2; i < len(b.runs); i++ {
		if gap(i) < gap(best) {
			best = i
		}
	}
	b.runs[best-1].end = b.runs[best].end
	b.runs = slices.Delete(b.runs, best, best+1)
}

// pass moves on to a sequence number. What was wanted before it and not found
// was damaged. The caller holds mu.
func (s *Session) pass(seq uint64) {
	for ; len(s.resend) > 0 && s.resend[0] < seq; s.resend = s.resend[1:] {
		s.settle(s.resend[0])
		s.stopWithholding(s.resend[0])
		s.countDamaged(1)
	}
	if len(s.resend) == 0 {
		s.advance(seq)
	}
}

// advance moves sent, though never past what has been noted. The caller holds mu.
func (s *Session) advance(seq uint64) {
	for len(s.runs) > 0 && s.runs[0].first < seq {
		s.sent = min(seq, s.runs[0].end)
		s.runs[0].first = s.sent
		if s.sent == s.runs[0].end {
			s.runs = slices.Delete(s.runs, 0, 1)
		}
		s.version++
	}
	if len(s.runs) == 0 && s.count != 0 {
		s.countDamaged(int(s.count))
		s.taken.Add(uint64(max(s.count, 0)))
		s.count = 0
		s.waitingBytes.Store(0)
	}
}

// take removes an unread entry from the backlog. The caller holds mu.
func (s *Session) take(l *entry) {
	s.count--
	s.waitingBytes.Add(-l.bytes())
	s.taken.Add(1)
	s.advance(l.seq + 1)
}

// firstOf gives the first of some open sequence numbers, or else the first unread one, or else NoSeq.
func (b *backlog) firstOf(open []uint64) uint64 {
	switch {
	case len(open) > 0:
		return open[0]
	case len(b.runs) > 0:
		return b.runs[0].first
	}
	return NoSeq
}

// due is the next sequence number to read, or NoSeq. The caller holds mu.
func (s *Session) due() uint64 { return s.firstOf(s.resend) }

// floor is the lowest sequence number that the Session needs, or NoSeq.
func (s *Session) floor() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.firstOf(s.open)
}

// rewind makes what is open due again, for a new Client.
func (s *Session) rewind() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resend, s.blocked, s.failedInFlight = slices.Clone(s.open), false, nil
	s.store.overflow.rewind(s) // a round may have failed as the last Client left
}

// A Stored is a Message that waited for a Session. It is valid during the call.
type Stored struct {
	router.Message
	Grant subscription.Grant
	// Seq rises from one Message to the next, and is the same each time one is read, unless its round fails.
	Seq uint64
	// Again says that an earlier Client may have been sent it.
	Again bool
	// InMemory says that the disk could not take it, and send then sets its PacketID.
	InMemory bool
	// PacketID is the one that it was sent with from memory, or by the broker that it was imported from, if it was.
	PacketID uint16
}

// PacketIDs is how many packet ids, from 1, belong to what a persistent Session has stored.
const PacketIDs = 1<<15 - 1

// PacketID follows from a Message's sequence number, so a delivery that is
// repeated after a power cut has its first id, with nothing written to ensure it.
func PacketID(seq uint64) uint16 { return uint16(1 + seq%PacketIDs) }

// A Verdict is what a Client did with a Stored.
type Verdict int

const (
	// Later leaves the Message to be read again, and ends the Read.
	Later Verdict = iota
	// Sent leaves it open until Settle or Release.
	Sent
	// Skipped settles it.
	Skipped
	// Withheld keeps it until Reconsider or the next Client, since the account may not read it now.
	Withheld
)

type reader struct {
	page   wal.Page
	stored Stored
}

// Read offers send the Session's next Messages in order, beginning with those
// that an earlier Client left open. Only those that a persistent Session sends
// ExactlyOnce wait for their sync. It reads one page, in the hope of finding
// room Messages, and reports whether to call it again at once. send must not
// block or call the Session, except for Dropped.
func (s *Session) Read(room int, send func(*Stored) Verdict) (more bool, err error) {
	k := s.store
	undone := k.undone.Load()
	s.mu.Lock()
	if s.reconsider {
		s.offerWithheld()
	}
	from, at, blocked := s.due(), s.place, s.blocked
	if from == NoSeq {
		s.store.overflow.read(s, send)
	}
	s.mu.Unlock()
	if from == NoSeq || blocked {
		return false, nil
	}
	r := <-k.readers
	defer func() { k.readers <- r }()
	r.page.MaxBytes, r.page.MaxRecords = pageBytes, room+2*at.others
	log, end, err := k.read(from, at, &r.page)
	if err != nil {
		return false, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if undone != k.undone.Load() { // the page's offsets may be other records' by now
		return true, nil
	}
	s.place = place{log: log, seq: end, offset: r.page.Next, hint: r.page.Hint}
	for i := range r.page.Records {
		stored := &r.page.Records[i]
		l := readEntry(stored, log != k.log)
		s.pass(l.seq)
		if s.due() != l.seq || !l.grantFor(s.number, &r.stored.Grant) {
			s.place.others++
		} else if !s.offer(&l, &r.stored, send) {
			s.place.seq, s.place.offset, s.place.hint = l.seq, stored.Offset, stored.Hint
			return false, nil
		}
	}
	s.pass(end)
	next := s.due()
	return next != from && (next != NoSeq || !k.overflow.Empty()), nil
}

// offer gives send the entry that is due, and reports whether to go on. The caller holds mu.
func (s *Session) offer(l *entry, m *Stored, send func(*Stored) Verdict) bool {
	sent, wait := s.store.overflow.copyOf(s, l.seq)
	_, seqInUse := s.failedInFlight[l.seq]
	if wait || seqInUse && sent.state == keptUnsent || s.awaitsSync(l.seq, m.Grant.QoS) {
		return false
	}
	resent, verdict := len(s.resend) > 0, Skipped
	m.Seq, m.Again = l.seq, resent || l.seq < s.maybeSent
	w, wasWithheld := s.stopWithholding(l.seq)
	if wasWithheld {
		m.Again = w.again
	}
	m.PacketID, m.Again = sent.packetID, m.Again || sent.packetID != 0
	m.takeSentAs()
	switch {
	case sent.state == keptSettled:
	case sent.state == keptSent:
		verdict = Sent
	case m.Decode(l.message) != nil:
		s.countDamaged(1)
	default:
		verdict = send(m)
	}
	m.Message = router.Message{}
	switch {
	case verdict == Withheld:
		verdict = s.withhold(l, m.Again, resent)
	case verdict == Later && wasWithheld:
		s.withhold(l, m.Again, true)
	}
	switch {
	case verdict == Later:
		return false
	case resent:
		s.resend = s.resend[1:]
		if verdict == Skipped {
			s.settle(l.seq)
		}
	default:
		s.take(l)
		if verdict != Skipped {
			s.open = append(s.open, l.seq)
		}
	}
	return true
}

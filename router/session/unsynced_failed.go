package session

import (
	"bytes"
	"container/list"
	"slices"

	"github.com/sluice-mq/sluice/wal"
)

// A round that fails gives its offsets out again, so each Session forgets what it had noted of it. Most of its
// records are in the overflow by then, which must know what was sent, or the Session would send it twice.

// failedRecords lists the records of rounds that failed. Their data stays as it is until dropFailed.
func (u *unsynced) failedRecords() (failed []wal.Record) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for i := len(u.records) - 1; i >= 0 && hasFailed(u.records[i].ticket); i-- {
		r := u.records[i]
		failed = append(failed, wal.Record{Offset: r.offset, Data: u.data[r.start:r.end]})
	}
	return failed
}

// dropFailed lets go of the records from an offset on.
func (u *unsynced) dropFailed(first uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if i := u.find(first); i < len(u.records) {
		u.data, u.records = u.data[:u.records[i].start], u.records[:i]
	}
}

// awaitUndo returns once the overflow knows what was sent of the records that it has now.
func (k *Store) awaitUndo() {
	// A round hands its records over just before its Tickets fail. Once the Log takes more, they have.
	if last := k.unsynced.last(); !k.log.Pending() {
		_ = last.ticket.Wait()
	}
	k.following.Lock()
	defer k.following.Unlock()
	k.undoFailed()
}

// undoFailed takes the records of failed rounds from their Sessions, newest first. The caller holds following.
func (k *Store) undoFailed() {
	failed := k.unsynced.failedRecords()
	if len(failed) == 0 {
		return
	}
	first, t := failed[len(failed)-1].Offset, &k.tail
	kept := k.overflow.findCopies(failed)
	k.mu.RLock()
	for i := range failed {
		l := readEntry(&failed[i], false)
		for label := l.label; len(label) > 0 && l.seq < t.place.seq; {
			var number uint64
			number, label = cutRecipient(label, nil)
			if s := k.byNumber[number]; s != nil {
				s.unnote(&l, kept[i])
				t.woken[s] = struct{}{}
			}
		}
	}
	k.mu.RUnlock()
	for s := range t.woken {
		s.mu.Lock()
		s.forgetFrom(first)
		s.mu.Unlock()
	}
	t.place.seq = min(t.place.seq, first)
	k.unsynced.dropFailed(first)
	k.undone.Add(1)
	t.wake()
}

// findCopies gives what the overflow has of each record, or nil. The records come newest first.
// Their data names the recipients and the microsecond of arrival, so any that are equal can change places.
func (o *overflow) findCopies(records []wal.Record) []*keptRecord {
	o.mu.Lock()
	defer o.mu.Unlock()
	kept, newest := make([]*keptRecord, len(records)), o.records.Back()
	for i := range records {
		if e := findBackwards(newest, records[i].Data); e != nil {
			kept[i], newest = e.Value.(*keptRecord), e.Prev()
		}
	}
	return kept
}

func findBackwards(e *list.Element, data []byte) *list.Element {
	for e != nil && !bytes.Equal(e.Value.(*keptRecord).data, data) {
		e = e.Prev()
	}
	return e
}

// unnote undoes note for the Session's newest entry, and leaves what became of it with its copy, if it has one.
func (s *Session) unnote(l *entry, kept *keptRecord) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, open := slices.BinarySearch(s.open, l.seq)
	_, toResend := slices.BinarySearch(s.resend, l.seq)
	w, wasWithheld := s.stopWithholding(l.seq)
	sent := sentCopy{state: keptUnsent}
	switch {
	case l.seq >= s.sent:
		s.count--
		s.waitingBytes.Add(-l.bytes())
	case !open:
		sent.state = keptSettled
	case !toResend && !wasWithheld && s.Online():
		sent.state = keptSent
	}
	if open && s.persistent && (!wasWithheld || w.again) {
		sent.packetID = PacketID(l.seq)
	}
	keptSeq := s.store.overflow.takeOver(kept, s, sent)
	if sent.state == keptSent {
		if s.failedInFlight == nil {
			s.failedInFlight = map[uint64]uint64{}
		}
		s.failedInFlight[l.seq] = keptSeq
	}
	s.forgetFrom(l.seq)
}

// takeOver gives a Session's delivery of a record the state that it had before its round
// failed. It returns the record's sequence number in memory, or NoSeq if it is not there.
func (o *overflow) takeOver(r *keptRecord, s *Session, sent sentCopy) uint64 {
	if r == nil {
		return NoSeq
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for i := range r.deliveries {
		if d := &r.deliveries[i]; d.session == s && d.state == keptUnsent {
			d.packetID = sent.packetID
			o.setState(d, sent.state)
			return firstKeptSeq + r.number
		}
	}
	return NoSeq
}

// forgetFrom leaves the Session as if it had heard of no sequence number from first on. The caller holds mu.
func (s *Session) forgetFrom(first uint64) {
	s.clamp(first)
	s.version++
	end, _ := slices.BinarySearch(s.resend, first)
	s.resend, s.blocked = s.resend[:end], false
	for len(s.runs) > 0 && s.runs[len(s.runs)-1].first >= first {
		s.runs = s.runs[:len(s.runs)-1]
	}
	if last := len(s.runs) - 1; last >= 0 {
		s.runs[last].end = min(s.runs[last].end, first)
	}
}

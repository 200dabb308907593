package session

import (
	"encoding/binary"
	"strconv"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/wal"
)

// A Message that is sent ExactlyOnce and gets no answer may have reached subscribers all the same. A persistent
// Session stores that fact with their copies, so that its resend does not reach them again after a power cut.

// servedKey and a packet id follow a Session's key.
const servedKey = "/u/"

// servedBytes is about the memory that one such fact takes.
const servedBytes = 96

func (s *Session) servedKey(id uint16) string { return s.key(servedKey + strconv.Itoa(int(id))) }

// recallServed prepares a publish to note that subscribers got it, or else to spare them its resend.
func (s *Session) recallServed(id uint16, again bool, p *router.Publish) {
	st := s.store.storage
	arrived, served := s.receipts.served[id]
	if served {
		p.Also = append(p.Also, st.Control.Entry(control.Change{Key: s.servedKey(id)}))
	}
	if served && again && p.Resend == nil {
		p.Resend = &router.Served{Arrived: arrived}
	}
	if p.AllOrNothing || p.Resend != nil {
		return
	}
	p.NoteServed = func(first *router.Served) wal.Entry {
		note := control.Change{Key: s.servedKey(id)}
		if served || st.Memory.Check(budget.Definition("refused message at QoS 2"), servedBytes) == nil {
			s.noteServed(id, first.Arrived)
			note.Value = binary.AppendVarint(nil, first.Arrived)
		}
		return st.Control.Entry(note)
	}
}

func (s *Session) noteServed(id uint16, arrived int64) {
	r := &s.receipts
	if r.served == nil {
		r.served = map[uint16]int64{}
	}
	if _, known := r.served[id]; !known {
		s.charge(servedBytes)
	}
	r.served[id] = arrived
}

// forgetServed is for a publish that was accepted, also one that found room only after its subscribers had it.
func (s *Session) forgetServed(id uint16, p *router.Publish) {
	r := &s.receipts
	if _, known := r.served[id]; !known {
		return
	}
	delete(r.served, id)
	s.charge(-servedBytes)
	if len(p.Also) == 1 { // its receipt alone
		_, _ = s.store.apply(control.Change{Key: s.servedKey(id)}) // or else once the disk works
	}
}

func (s *Session) restoreServed(digits string, value []byte) {
	id, _ := strconv.ParseUint(digits, 10, 16)
	arrived, _ := binary.Varint(value)
	s.noteServed(uint16(id), arrived)
}

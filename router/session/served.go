package session

import (
	"bytes"
	"strconv"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
)

// A Message that is sent ExactlyOnce and gets no answer may have reached subscribers all the same. A persistent
// Session stores that fact with their copies, so that its resend does not reach them again after a power cut.

// servedKey and a packet id follow a Session's key.
const servedKey = "/u/"

// servedBytes is about the memory that one such fact takes.
const servedBytes = 128

func (s *Session) servedKey(id uint16) string { return s.key(servedKey + strconv.Itoa(int(id))) }

// recallServed prepares a publish to note that subscribers got it, or else to spare them its resend.
func (s *Session) recallServed(id uint16, again bool, p *router.Publish) {
	st := s.store.storage
	stored, served := s.receipts.served[id]
	if served {
		p.Also = append(p.Also, st.Control.Entry(control.Change{Key: s.servedKey(id)}))
	}
	if served && again && p.Resend == nil {
		p.Resend = router.ReadServed(&uvarint.Reader{Rest: stored})
	}
	if p.AllOrNothing || p.Resend != nil {
		return
	}
	p.NoteServed = func(first *router.Served) wal.Entry {
		note := control.Change{Key: s.servedKey(id)}
		if served || st.Memory.Check(budget.Definition("refused message at QoS 2"), servedBytes) == nil {
			note.Value = first.Append(nil)
			s.noteServed(id, note.Value)
		}
		return st.Control.Entry(note)
	}
}

func (s *Session) noteServed(id uint16, stored []byte) {
	r := &s.receipts
	if r.served == nil {
		r.served = map[uint16][]byte{}
	}
	if _, known := r.served[id]; !known {
		s.charge(servedBytes)
	}
	r.served[id] = stored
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
	s.noteServed(uint16(id), bytes.Clone(value))
}

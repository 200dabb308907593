package session

import (
	"strings"

	"github.com/sluice-mq/sluice/router/budget"
)

// These are about what each part takes in memory, with its entry in the control Shard's index.
// The Router counts a filter's text and levels itself.
const (
	sessionBytes = 1200
	filterBytes  = 64
	bindingBytes = 112
	heldBytes    = 320
	blockBytes   = 96
	// levelBytes is the most that the Router counts for one level of a filter.
	levelBytes = 96
	// usualBlocks of receipts are part of sessionBytes. A client that releases its ids needs no more.
	usualBlocks = 5
)

// charge counts bytes, which may be negative, for as long as the Session lasts.
func (s *Session) charge(bytes int64) {
	kind := budget.Clients
	if s.persistent {
		kind = budget.Stored
	}
	s.store.storage.Memory.Charge(kind, bytes)
}

// releaseMemory ends the Session's subscriptions, and gives back all that it was charged.
func (s *Session) releaseMemory() {
	s.unbindAll()
	s.charge(-s.recordBytes - s.receipts.bytes() - int64(len(s.receipts.served))*servedBytes)
}

// recount follows a change of the record or of the delayed will. The caller holds changing.
func (s *Session) recount(willBytes int) {
	r := &s.record
	if s.will == nil {
		willBytes = 0
	}
	bytes := int64(sessionBytes + len(r.ID) + len(r.Account) + len(r.Name) + len(r.Note) + len(r.Login) + max(len(r.Will), willBytes))
	s.charge(bytes - s.recordBytes)
	s.recordBytes = bytes
}

// nameBytes counts a long name several times, since the Session's end copies all its keys at once.
func nameBytes(name string) int64 {
	const usualName = 128
	return int64(filterBytes + 3*max(len(name)-usualName, 0))
}

func (p plainSubscription) bytes() int64 {
	if p.bound.StartedWith(p.filter) {
		return nameBytes(p.filter) + bindingBytes
	}
	return nameBytes(p.filter)
}

func (s *Subscription) heldBytes() int64 {
	return nameBytes(s.Name) + int64(heldBytes+len(s.Name)+len(s.Detail))
}

func (s *Session) admitSubscription(sub *Subscription) error {
	request := budget.Addition("subscription")
	if s.persistent {
		request = budget.StoredSubscription
	}
	return s.store.storage.Memory.Check(request, sub.heldBytes()+int64(levelBytes*strings.Count(sub.Filter, "/")))
}

func (r *receipts) bytes() int64 { return int64(r.counted) * blockBytes }

func (s *Session) recountReceipts() {
	r := &s.receipts
	if blocks := max(len(r.blocks)-usualBlocks, 0); blocks != r.counted {
		s.charge(int64(blocks-r.counted) * blockBytes)
		r.counted = blocks
	}
}

// admitReceipt refuses only a client that leaves ids unreleased all over their range.
func (s *Session) admitReceipt(id uint16) error {
	if r := &s.receipts; len(r.blocks) < usualBlocks || r.blocks[uint8(id>>8)] != nil {
		return nil
	}
	s.recountReceipts()
	request := budget.Addition("unreleased message at QoS 2")
	if s.persistent {
		request = budget.Definition(request.What)
	}
	return s.store.storage.Memory.Check(request, blockBytes)
}

package session

import (
	"context"
	"slices"
	"strconv"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

// receipts are the ids of Messages that the client has sent ExactlyOnce and not
// yet released. They are bits in blocks, so that even all 65,535 take little room.
type receipts struct {
	blocks map[uint8]*[32]byte
	count  int
	// counted is how many of the blocks the Budget has counted.
	counted int
	// served has the stored form of a [router.Served] for those that were refused, and that some have all the same.
	served map[uint16][]byte
	// unsure lists the flips whose Tickets have not resolved, to be undone if they fail.
	unsure []flip
	// contents tell some of the Messages from others that come with their ids.
	contents []content
}

type flip struct {
	id     uint16
	ticket wal.Ticket
}

func (r *receipts) has(id uint16) bool {
	b := r.blocks[uint8(id>>8)]
	return b != nil && b[uint8(id)/8]&(1<<(id%8)) != 0
}

func (r *receipts) flip(id uint16) {
	if r.blocks == nil {
		r.blocks = map[uint8]*[32]byte{}
	}
	b := r.blocks[uint8(id>>8)]
	if b == nil {
		b = new([32]byte)
		r.blocks[uint8(id>>8)] = b
	}
	b[uint8(id)/8] ^= 1 << (id % 8)
	if r.has(id) {
		r.count++
		return
	}
	r.count--
	if *b == [32]byte{} {
		delete(r.blocks, uint8(id>>8))
	}
}

func (r *receipts) restore(block string, bits []byte) {
	high, _ := strconv.ParseUint(block, 10, 8)
	for low := range min(256, 8*len(bits)) {
		id := uint16(high)<<8 | uint16(low)
		if bits[low/8]&(1<<(low%8)) != 0 && !r.has(id) {
			r.flip(id)
		}
	}
}

// settle takes in the outcomes that are known, or all if told to wait, and
// returns the Ticket that the next write must follow.
func (r *receipts) settle(wait bool) wal.Ticket {
	for ; len(r.unsure) > 0; r.unsure = r.unsure[1:] {
		f := r.unsure[0]
		if !wait && !f.ticket.Resolved() {
			return r.unsure[len(r.unsure)-1].ticket
		}
		if f.ticket.Wait() != nil {
			r.flip(f.id)
		}
	}
	r.unsure = nil
	return wal.Ticket{}
}

func (s *Session) receiptKey(block uint8) string {
	return s.key(receiptsKey + strconv.Itoa(int(block)))
}

func (s *Session) receiptEntry(id uint16) wal.Entry {
	change := control.Change{Key: s.receiptKey(uint8(id >> 8))}
	if b := s.receipts.blocks[uint8(id>>8)]; b != nil {
		change.Value = b[:]
	}
	return s.store.storage.Control.Entry(change)
}

// Receipts counts the ids that the client has yet to release.
func (s *Session) Receipts() int {
	s.receipts.settle(false)
	return s.receipts.count
}

// IsRepeat reports whether a Message with this id is stored and not yet released.
func (s *Session) IsRepeat(id uint16) bool {
	r := &s.receipts
	r.settle(false)
	if r.has(id) && slices.ContainsFunc(r.unsure, func(f flip) bool { return f.id == id }) {
		r.settle(true)
	}
	return r.has(id)
}

// PublishOnce publishes a Message that is not a repeat, and stores its id in the same round.
// again says that the client has sent it before.
func (s *Session) PublishOnce(id uint16, again bool, p *router.Publish, publish func() (wal.Ticket, error)) (wal.Ticket, error) {
	r := &s.receipts
	if err := s.admitReceipt(id); err != nil {
		return wal.Ticket{}, err
	}
	// A block holds other ids too, so it must not be stored after a failed write of theirs.
	last := r.settle(false)
	if p.After == (wal.Ticket{}) {
		p.After = last
	}
	r.flip(id)
	if s.persistent {
		p.Also = append(p.Also[:0], s.receiptEntry(id))
		s.recallServed(id, again, p)
		defer func() { p.Also, p.NoteServed = p.Also[:0], nil }()
	}
	t, err := publish()
	r.note(id, t, err)
	if err == nil {
		s.forgetServed(id, p)
	}
	return t, err
}

func (r *receipts) note(id uint16, t wal.Ticket, err error) {
	if err != nil {
		r.flip(id)
	} else if t != (wal.Ticket{}) {
		r.unsure = append(r.unsure, flip{id, t})
	}
}

// ReleaseReceipt frees an id for a new Message. Confirm it once the Ticket has succeeded.
func (s *Session) ReleaseReceipt(ctx context.Context, id uint16, by *pace.Sender) (t wal.Ticket, err error) {
	r := &s.receipts
	if !s.IsRepeat(id) {
		return r.settle(false), nil // an earlier release may be on its way to flash
	}
	last := r.settle(false)
	r.flip(id)
	s.recountReceipts()
	if s.persistent {
		t, err = s.store.storage.Store.Append(ctx, &wal.Write{Entries: []wal.Entry{s.receiptEntry(id)}, After: last, Sender: by, Pace: pace.Continues})
		r.note(id, t, err)
	}
	return t, err
}

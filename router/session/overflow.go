package session

import (
	"container/list"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/wal"
)

const (
	maxOverflowBytes = 8 << 20
	// These are about what a keptRecord and a keptDelivery cost beyond the record's own bytes.
	keptRecordBytes, keptDeliveryBytes = 160, 64
	// firstKeptSeq starts the sequence numbers of the records in memory, far above any in the Shards.
	firstKeptSeq = 1 << 62
)

// An overflow has the records that the sessions' Shard could not take, which are newer than all that
// it has. A Session reads them once it has read its part of the Shard, and whatever is left is
// flushed when there is room. Past its cap the oldest are lost. It is a [wal.Overflow], and
// so also the [wal.Observer].
type overflow struct {
	store *Store
	// unflushed counts the deliveries that belong in the Shard. marked counts those with a packet id that are
	// being flushed, and the sentCopies, so that a Session which has none of them reads on without the lock.
	unflushed, marked atomic.Int64

	flushing sync.Mutex

	mu        sync.Mutex // guards the rest; taken after a Session's lock, and before its Client's
	records   list.List
	bySession map[*Session][]*keptDelivery
	// marking counts each Session's deliveries with a packet id that are being flushed.
	marking map[*Session]int64
	// copies has, by their sequence numbers in the Shard, the records that were flushed after they were sent.
	copies map[*Session]map[uint64]*sentCopy
	bytes  int64
	// count numbers the records. Those up to readable follow nothing that a Session has yet to hear of.
	count, readable uint64
}

type keptRecord struct {
	number uint64
	// message is the end of data.
	data, message []byte
	deliveries    []keptDelivery
	// unsettled counts the deliveries that keep it in memory.
	unsettled int
	bytes     int64
	element   *list.Element
}

// A keptDelivery is one record for one Session.
type keptDelivery struct {
	record  *keptRecord
	session *Session
	// recipient is its part of the label.
	recipient []byte
	// packetID is the one that it was first sent with, if it was.
	packetID uint16
	state    keptState
	// flushing says that it is on its way to the Shard, and withheld that the account may not read it now.
	flushing, withheld bool
	// ended says that its Session has.
	ended bool
}

type keptState uint8

const (
	keptUnsent keptState = iota
	keptSent
	keptSettled
)

func (o *overflow) init(k *Store) {
	o.store, o.bySession = k, map[*Session][]*keptDelivery{}
	o.marking, o.copies = map[*Session]int64{}, map[*Session]map[uint64]*sentCopy{}
}

func isKept(seq uint64) bool { return seq >= firstKeptSeq && seq != NoSeq }

// Empty also answers for the Sessions themselves, since a stored record is of no use without its Session.
func (o *overflow) Empty() bool { return o.unflushed.Load() == 0 && !o.store.facts.behind.Load() }

func (o *overflow) Keep(data []byte) {
	k := o.store
	o.keep(data)
	k.follower.Wake()
	if k.storage.Store.Err() == nil { // the disk is only slow
		k.maintainer.Wake()
	}
}

func (o *overflow) keep(data []byte) {
	k, l := o.store, readEntry(&wal.Record{Data: data}, false)
	r := &keptRecord{data: data, message: l.message}
	k.mu.RLock()
	defer k.mu.RUnlock()
	for label := l.label; len(label) > 0; {
		number, rest := cutRecipient(label, nil)
		if s := k.byNumber[number]; s != nil {
			r.deliveries = append(r.deliveries, keptDelivery{record: r, session: s, recipient: label[:len(label)-len(rest)]})
		}
		label = rest
	}
	if len(r.deliveries) > 0 {
		r.unsettled, r.bytes = len(r.deliveries), int64(len(data)+keptRecordBytes+keptDeliveryBytes*cap(r.deliveries))
		o.add(r)
	}
}

func (o *overflow) add(r *keptRecord) {
	o.mu.Lock()
	defer o.mu.Unlock()
	memory, oldest := o.store.storage.Memory, o.records.Front()
	for o.bytes+r.bytes > maxOverflowBytes || !memory.Reserve(budget.Messages, r.bytes) {
		if oldest == nil {
			for i := range r.deliveries {
				o.countLost(&r.deliveries[i], loss.NoMemory)
			}
			return
		}
		evicted := oldest.Value.(*keptRecord)
		oldest = oldest.Next()
		o.lose(evicted, loss.NoMemory)
	}
	o.count++
	r.number, r.element = o.count, o.records.PushBack(r)
	o.bytes += r.bytes
	for i := range r.deliveries {
		d := &r.deliveries[i]
		o.bySession[d.session] = append(o.bySession[d.session], d)
	}
	o.unflushed.Add(int64(len(r.deliveries)))
}

func (o *overflow) countLost(d *keptDelivery, cause loss.Cause) {
	d.session.taken.Add(1)
	o.store.CountLoss(d.session.id, cause, 1)
}

// lose gives up those of a record's deliveries that are only in memory and have yet to be sent. The caller holds mu.
func (o *overflow) lose(r *keptRecord, cause loss.Cause) {
	for i := range r.deliveries {
		if d := &r.deliveries[i]; d.state == keptUnsent && !d.flushing {
			o.countLost(d, cause)
			o.setState(d, keptSettled)
		}
	}
}

// belongsInShard is true of one that was sent, too, if its Session may have to send it again after a power cut.
func (d *keptDelivery) belongsInShard() bool {
	return d.state == keptUnsent || d.state == keptSent && d.session.persistent
}

// setState needs mu.
func (o *overflow) setState(d *keptDelivery, state keptState) {
	if d.belongsInShard() {
		o.unflushed.Add(-1)
	}
	d.state = state
	if d.belongsInShard() {
		o.unflushed.Add(1)
	}
	if state != keptSettled {
		return
	}
	// It is near the front, so that is the side to move.
	queue := o.bySession[d.session]
	copy(queue[1:], queue[:slices.Index(queue, d)])
	queue[0], o.bySession[d.session] = nil, queue[1:]
	if len(queue) == 1 {
		delete(o.bySession, d.session)
	}
	r := d.record
	r.unsettled--
	if r.unsettled == 0 {
		o.records.Remove(r.element)
		o.bytes -= r.bytes
		o.store.storage.Memory.Release(budget.Messages, r.bytes)
	}
}

// followThenOffer lets the Sessions read the records in memory, once they know of all that came before.
func (o *overflow) followThenOffer(ctx context.Context) error {
	count := o.awaitUndo()
	pending := o.store.log.Pending()
	if _, err := o.store.follow(ctx); err != nil || pending {
		return err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.readable = count
	for s := range o.bySession {
		s.wake()
	}
	return nil
}

// awaitUndo returns the number up to which the records say whether they were sent before their round failed.
func (o *overflow) awaitUndo() uint64 {
	o.mu.Lock()
	count := o.count
	o.mu.Unlock()
	o.store.awaitUndo()
	return count
}

// read is [Session.Read] for a Session that has nothing due in the Shards. The caller holds its mu.
func (o *overflow) read(s *Session, send func(*Stored) Verdict) {
	if o.unflushed.Load() == 0 {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for m := new(Stored); ; {
		i := slices.IndexFunc(o.bySession[s], func(d *keptDelivery) bool { return d.state != keptSent && !d.withheld })
		if i < 0 {
			return
		}
		d := o.bySession[s][i]
		if d.flushing || d.record.number > o.readable {
			return
		}
		cutRecipient(d.recipient, &m.Grant)
		m.Seq, m.InMemory, m.PacketID, m.Again = firstKeptSeq+d.record.number, true, d.packetID, d.packetID != 0
		_ = m.Decode(d.record.message) // it was encoded a moment ago
		switch send(m) {
		case Sent:
			d.packetID = m.PacketID
			o.setState(d, keptSent)
		case Skipped:
			o.setState(d, keptSettled)
		case Withheld: // it is decided once it has been flushed
			d.withheld = true
			continue
		case Later:
			return
		}
		s.taken.Add(1)
	}
}

// each visits a Session's deliveries, which visit may settle.
func (o *overflow) each(s *Session, visit func(*keptDelivery)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, d := range slices.Clone(o.bySession[s]) {
		visit(d)
	}
}

// settle returns the record's sequence number in the Shard, if it has been flushed, or else NoSeq.
func (o *overflow) settle(s *Session, seq uint64) (stored uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	queue := o.bySession[s]
	if i := slices.IndexFunc(queue, func(d *keptDelivery) bool { return firstKeptSeq+d.record.number == seq }); i >= 0 {
		o.setState(queue[i], keptSettled)
	}
	for stored, c := range o.copies[s] {
		if c.keptSeq == seq {
			c.state = keptSettled
			return stored
		}
	}
	return NoSeq
}

// reconsider has what was withheld offered again.
func (o *overflow) reconsider(s *Session) { o.each(s, func(d *keptDelivery) { d.withheld = false }) }

// rewind takes back what a Client that has gone did not acknowledge.
func (o *overflow) rewind(s *Session) {
	o.each(s, func(d *keptDelivery) {
		d.withheld = false
		if d.state == keptSent {
			o.setState(d, keptUnsent)
		}
	})
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, c := range o.copies[s] {
		if c.state == keptSent {
			c.state = keptUnsent
		}
	}
}

// forget is for a Session that has ended, whose losses are counted with it.
func (o *overflow) forget(s *Session) {
	o.each(s, func(d *keptDelivery) {
		d.ended = true
		o.setState(d, keptSettled)
	})
	o.forgetCopies(s, func(uint64) bool { return true })
}

// waiting counts a Session's deliveries, and says whether the first has yet to be sent again.
func (o *overflow) waiting(s *Session) (count int, resending bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	queue := o.bySession[s]
	i := slices.IndexFunc(queue, func(d *keptDelivery) bool { return d.state != keptSent })
	return len(queue), i >= 0 && queue[i].packetID != 0
}

// close stores what it can, and counts the rest as lost.
func (o *overflow) close() {
	st := o.store.storage
	_ = st.Store.Flush() // a round that fails hands its records back
	o.awaitUndo()
	st.Store.PrepareToStop()
	o.store.facts.maintain()
	if err := o.store.facts.flush(); err != nil {
		st.NoteUnsaved(fmt.Errorf("storing the sessions: %w", err))
	}
	err := o.Flush()
	o.mu.Lock()
	defer o.mu.Unlock()
	for e := o.records.Front(); e != nil; {
		r := e.Value.(*keptRecord)
		e = e.Next()
		o.lose(r, loss.CauseOf(err))
	}
}

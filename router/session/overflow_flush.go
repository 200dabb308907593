package session

import (
	"context"
	"errors"
	"maps"

	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/uvarint"
	"github.com/sluice-mq/sluice/wal"
)

// flushBytes is about how much of the overflow is written at a time.
const flushBytes = 256 << 10

// A sentCopy stands for a record in the Shard that its Session had already sent from memory. The
// Session does not send it again on the same connection, and on the next it keeps its packet id.
type sentCopy struct {
	keptSeq  uint64
	packetID uint16
	state    keptState
}

func (o *overflow) Flush() error {
	k := o.store
	if err := k.facts.flush(); err != nil {
		return err
	}
	o.flushing.Lock()
	defer o.flushing.Unlock()
	for o.unflushed.Load() > 0 {
		if err := k.storage.Store.Err(); err != nil {
			return wal.ForWriter(err)
		}
		w, records := o.beginFlush(o.awaitUndo())
		err := wal.Await(k.storage.Store.Append(context.Background(), w))
		if err == nil {
			// The Sessions must know of these before they are offered what stays in memory. If
			// the Shard cannot be read they learn later, and only the order suffers.
			_, _ = k.follow(context.Background())
		}
		o.endFlush(w, records, err)
		k.follower.Wake()
		if err != nil && !errors.As(err, new(wal.SizeError)) {
			return err
		}
	}
	return nil
}

// beginFlush takes the oldest records up to a number, which no Session is offered until endFlush.
func (o *overflow) beginFlush(last uint64) (w *wal.Write, records []*keptRecord) {
	o.mu.Lock()
	defer o.mu.Unlock()
	w = &wal.Write{NoWait: true}
	for e, bytes := o.records.Front(), int64(0); e != nil; e = e.Next() {
		r := e.Value.(*keptRecord)
		if r.number > last || len(records) > 0 && bytes+r.bytes > flushBytes {
			break
		}
		var label []byte
		for i := range r.deliveries {
			if d := &r.deliveries[i]; d.belongsInShard() {
				d.flushing, label = true, append(label, d.recipient...)
				if d.packetID != 0 {
					o.marked.Add(1)
					o.marking[d.session]++
				}
			}
		}
		if label != nil {
			w.Entries = append(w.Entries, wal.Entry{Log: o.store.log, Head: uvarint.AppendSized(nil, label), Body: r.message})
			records, bytes = append(records, r), bytes+r.bytes
		}
	}
	return w, records
}

func (o *overflow) endFlush(w *wal.Write, records []*keptRecord, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	neverFits := errors.As(err, new(wal.SizeError))
	for n, r := range records {
		for i := range r.deliveries {
			d := &r.deliveries[i]
			if !d.flushing {
				continue
			}
			d.flushing = false
			if d.packetID != 0 && err == nil {
				o.addCopy(d, w.Entries[n].Offset)
			}
			if neverFits && d.state == keptUnsent {
				o.countLost(d, loss.TooLarge)
			}
			if (err == nil || neverFits) && d.state != keptSettled {
				o.setState(d, keptSettled)
			}
		}
	}
	for s, count := range o.marking {
		o.marked.Add(-count)
		s.wake()
	}
	clear(o.marking)
}

// addCopy needs mu.
func (o *overflow) addCopy(d *keptDelivery, seq uint64) {
	if d.ended {
		return
	}
	if o.copies[d.session] == nil {
		o.copies[d.session] = map[uint64]*sentCopy{}
	}
	o.copies[d.session][seq] = &sentCopy{firstKeptSeq + d.record.number, d.packetID, d.state}
	o.marked.Add(1)
}

// copyOf says what became of a record in the Shard while it was in memory, which is nothing for
// most. If that cannot be told yet, the Session waits, and its Client is woken.
func (o *overflow) copyOf(s *Session, seq uint64) (sent sentCopy, wait bool) {
	if o.marked.Load() == 0 {
		return sent, false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if c := o.copies[s][seq]; c != nil {
		sent = *c
	}
	return sent, o.marking[s] > 0
}

func (o *overflow) forgetCopies(s *Session, over func(seq uint64) bool) {
	if o.marked.Load() == 0 {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	copies := o.copies[s]
	before := len(copies)
	maps.DeleteFunc(copies, func(seq uint64, _ *sentCopy) bool { return over(seq) })
	o.marked.Add(int64(len(copies) - before))
	if len(copies) == 0 {
		delete(o.copies, s)
	}
}

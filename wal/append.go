package wal

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/wal/pace"
	"github.com/sluice-mq/sluice/wal/worker"
)

// An Entry is one record to append. Its data is Head followed by Body.
type Entry struct {
	Log        *Log
	Head, Body []byte
	// Overdraw lets the record past its Quota and the disk's floor, with no Reclaim
	// and no wait. It is for records whose writing frees more than they take.
	Overdraw bool
	// Offset is set by Append. It stands only if the Ticket succeeds.
	Offset uint64
}

// Size is what the record takes in a Shard.
func (e *Entry) Size() int64 { return int64(frameHeaderBytes + len(e.Head) + len(e.Body)) }

// A Write is entries that are stored all together or not at all, even across a
// power cut.
type Write struct {
	Entries []Entry
	// Time is the records' time. It is raised, if need be, to the last Write's.
	Time int64
	// Later raises it past the last Write's, and again from one Log's entries to the next's,
	// so that time orders the records of different Logs.
	Later bool
	// Lazy forces no sync of its own. It is on flash within a second.
	Lazy bool
	// Sender and Pace say how long the default budget may hold a Write that is not Lazy. With neither, it may not.
	Pace   pace.Hint
	Sender *pace.Sender
	// After refuses the Write if that Ticket has failed. With each Write naming
	// the last, a sender's messages can never be stored with one missing between.
	After Ticket
	// NoWait refuses the Write at once when there is no room.
	NoWait bool
	// Optional is NoWait for a Write that nobody waits for. It is also refused by a slow disk, and reclaims nothing.
	Optional bool
	// Salvage gives its records to the Overflows of their Logs if the round fails.
	Salvage bool
	// Messages counts the clients' Messages that fail with the Write. It is 0 for the gateway's own.
	Messages int
	// Final says that nobody sends them again, though the Write is not Lazy.
	Final bool
	// Refused is set with an error that one entry caused, to that entry's index.
	Refused int
}

// ErrDeleted is the [ErrClosed] of a Log that was deleted.
var ErrDeleted = fmt.Errorf("%w: the Shard was deleted", ErrClosed)

// optionalWait is how long an Optional Write waits for the committer, before the disk counts as slow.
const optionalWait = 500 * time.Millisecond

// A Ticket is the outcome of a Write, once it is known. The zero Ticket has
// succeeded. Tickets resolve in the order in which they were issued.
type Ticket struct{ round *round }

var resolved = func() chan struct{} { c := make(chan struct{}); close(c); return c }()

// Done is closed once the outcome is known.
func (t Ticket) Done() <-chan struct{} {
	if t.round == nil {
		return resolved
	}
	return t.round.done
}

// Resolved reports whether Wait would return at once.
func (t Ticket) Resolved() bool {
	select {
	case <-t.Done():
		return true
	default:
		return false
	}
}

// Wait returns nil once the Write is on flash, or else why it is not stored.
func (t Ticket) Wait() error {
	if t.round == nil {
		return nil
	}
	<-t.round.done
	return t.round.err
}

// Await takes the results of a call that gives a Ticket, and returns its error or else the Ticket's.
func Await(t Ticket, err error) error {
	if err != nil {
		return err
	}
	return t.Wait()
}

// Append copies the entries into the next round and returns without waiting for
// it. It blocks while the round is full and, up to FullWait, while there is no room.
func (s *Store) Append(ctx context.Context, w *Write) (Ticket, error) {
	if len(w.Entries) == 0 {
		return Ticket{}, nil
	}
	if w.Optional && !s.hasSpareRoom(w) {
		return Ticket{}, ErrFull
	}
	var began time.Time
	for {
		since, err := s.admit(w)
		if err == nil {
			var ticket Ticket
			if ticket, since, err = s.enqueue(ctx, w); err == nil {
				return ticket, nil
			}
			s.release(w.Entries)
		}
		// The wait runs from when the trouble began, so a Stream that stays full
		// refuses at once and does not slow its publishers' other messages.
		// The first since holds, as an entry that fits makes the trouble seem new at each try.
		if began.IsZero() {
			began = since
		}
		if since.IsZero() || w.NoWait || w.Optional || time.Since(began) >= s.options.FullWait {
			return Ticket{}, err
		}
		select {
		case <-time.After(roomPoll):
		case <-s.stop:
			return Ticket{}, ErrClosed
		case <-ctx.Done():
			return Ticket{}, ctx.Err()
		}
	}
}

// enqueue adds an admitted Write to the filling round. With an error that may
// pass, it also returns when that began.
func (s *Store) enqueue(ctx context.Context, w *Write) (Ticket, time.Time, error) {
	s.mu.Lock()
	for gone := s.obstacle(w); gone != nil; gone = s.obstacle(w) {
		s.mu.Unlock()
		if err := w.await(ctx, gone); err != nil {
			return Ticket{}, time.Time{}, err
		}
		s.mu.Lock()
	}
	defer s.mu.Unlock()
	if r := w.After.round; r != nil && r.err != nil {
		return Ticket{}, time.Time{}, fmt.Errorf("an earlier message was not stored: %w", r.err)
	}
	for i := range w.Entries {
		switch l := w.Entries[i].Log; {
		case s.closed:
			return Ticket{}, time.Time{}, ErrClosed
		case l.deleted:
			w.Refused = i
			return Ticket{}, time.Time{}, ErrDeleted
		case l.at().durable && s.failure != nil:
			w.Refused = i
			return Ticket{}, s.failing.mark(), writerError{s.failure}
		}
	}

	r := s.filling
	wake := len(r.logs) == 0
	if wake {
		r.opened = time.Now()
	}
	if w.Later {
		s.time++
	}
	s.time = max(s.time, w.Time)
	r.writes++
	shared, salvaged := w.share(), w.Salvage
	for i := range w.Entries {
		e := &w.Entries[i]
		l := e.Log
		if w.Later && i > 0 && l != w.Entries[i-1].Log {
			s.time++
		}
		joined := l.batch != nil && l.batch.size() > 0 && l.lastWrite == r.writes
		b := s.join(r, l)
		overflows := l.overflow.Load() != nil
		salvaged = salvaged && overflows
		if overflows && w.Salvage {
			b.salvage = append(b.salvage, b.Count)
		}
		if shared != nil && !overflows { // what may be salvaged must outlast the write
			b.addLater(shared[i], s.time)
		} else {
			b.add(e, s.time, joined)
		}
		e.Offset = l.next
		l.next, l.lastWrite = l.next+1, r.writes
		r.bytes += e.Size()
		if overflows {
			s.observe(e)
		}
	}
	if !w.Lazy && !w.Final {
		r.refusable += w.Messages
	} else if !salvaged {
		r.losable += w.Messages
	}
	if sooner := s.noteWrite(r, w); sooner || wake || r.bytes >= roundBytes {
		s.wake.Send()
	}
	return Ticket{r}, time.Time{}, nil
}

// hasSpareRoom reports whether a Write would be admitted with no Reclaim.
func (s *Store) hasSpareRoom(w *Write) bool {
	return !slices.ContainsFunc(w.Entries, func(e Entry) bool {
		q := e.Log.quota.Load()
		return q != nil && (!q.fits(w.bytesUnder(q)) || !s.volume.fitsAsMeasured(e.Size()))
	})
}

// await waits for an obstacle to go.
func (w *Write) await(ctx context.Context, gone <-chan struct{}) error {
	if w.Optional {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, optionalWait)
		defer cancel()
	}
	if !worker.Wait(ctx, gone) {
		return ctx.Err()
	}
	return nil
}

// share copies the Entries, with one copy of a Body that several in a row have, so that
// memory does not grow with the number of Shards. It returns nil if that saves less than a round.
func (w *Write) share() []Entry {
	repeats := func(i int) bool {
		body := w.Entries[i].Body
		return i > 0 && len(body) > 0 && len(body) == len(w.Entries[i-1].Body) && &body[0] == &w.Entries[i-1].Body[0]
	}
	var saved int64
	for i := range w.Entries {
		if repeats(i) {
			saved += int64(len(w.Entries[i].Body))
		}
	}
	if saved < roundBytes {
		return nil
	}
	shared := make([]Entry, len(w.Entries))
	for i, e := range w.Entries {
		shared[i].Head = bytes.Clone(e.Head)
		if repeats(i) {
			shared[i].Body = shared[i-1].Body
		} else {
			shared[i].Body = bytes.Clone(e.Body)
		}
	}
	return shared
}

// obstacle returns what a Write must wait for, or nil. The caller holds mu.
func (s *Store) obstacle(w *Write) <-chan struct{} {
	if s.filling.bytes >= roundBytes {
		return s.filling.taken
	}
	for i := range w.Entries {
		if paused := w.Entries[i].Log.paused; paused != nil {
			return paused
		}
	}
	return nil
}

// join returns the Log's Batch in the filling round. The caller holds mu.
func (s *Store) join(r *round, l *Log) *Batch {
	if l.batch == nil {
		l.batch = s.batches.get()
		l.batch.First, l.batch.PieceBytes, l.batch.time = l.next, l.pieceBytes(), s.time
		r.logs = append(r.logs, part{log: l, batch: l.batch})
		r.durable = r.durable || l.at().durable
	}
	return l.batch
}

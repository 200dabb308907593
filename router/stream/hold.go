package stream

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

// finishPoll is how often a reader that is leaving is looked at.
const finishPoll = 10 * time.Millisecond

// A Hold is the claim on a Stream of a reader that was taken away. MaxAge removes nothing
// that the reader has yet to read, and a full Stream keeps its Backlog as it would a Reader's.
type Hold struct {
	Reader string
	// Records are all that it has yet to read, and those that it set aside. Backlog
	// counts those that it had yet to read when it left, and that no link has sent.
	Records, Backlog uint64
}

// Holds lists them by reader.
func (s *Stream) Holds() (holds []Hold) {
	for _, c := range s.held() {
		holds = append(holds, Hold{Reader: c.name, Records: c.Backlog() + s.setAside(c.name).Len(), Backlog: c.backlogLeft()})
	}
	return holds
}

func (c *Cursor) backlogLeft() (records uint64) {
	for shard := range c.stream.logs {
		records += c.leftBehind(shard).Len()
	}
	return records
}

// setAside gives the offsets that are kept in a reader's Aside, whether or not that is open.
func (s *Stream) setAside(reader string) wal.Span { return asideSpan(s.storage, s.asideLog(reader)) }

// held lists the retired Cursors that are not released.
func (s *Stream) held() []*Cursor {
	return slices.DeleteFunc(slices.Clone(s.current().retired), func(c *Cursor) bool { return c.record.Load().Released })
}

// holders lists the Cursors for which records are kept.
func (s *Stream) holders() []*Cursor { return slices.Concat(s.current().cursors, s.held()) }

// leftBehind gives the part of a retired Cursor's backlog that the Shard still has and no link has sent.
func (c *Cursor) leftBehind(shard int) wal.Span {
	left := c.record.Load().Left
	if shard >= len(left) {
		return wal.Span{}
	}
	b := c.stream.logs[shard].Bounds()
	first := max(b.First, c.Position(shard).Offset)
	for _, other := range c.stream.holders() {
		if forwardsAll(other) {
			first = max(first, other.Position(shard).Offset)
		}
	}
	return wal.Span{First: first, Next: max(first, min(left[shard], b.Next))}
}

// Finish waits until a reader that is about to be taken away has read all that the Stream
// has now, or until the context ends. If it has, it leaves no backlog, whatever arrives
// meanwhile. The reader must be taken away next.
func (c *Cursor) Finish(ctx context.Context) {
	s := c.stream
	_ = s.storage.Store.Flush() // what fails is no record
	r := *c.record.Load()
	r.Left = s.ends()
	for shard, end := range r.Left {
		for c.Position(shard).Offset < end {
			if !worker.Sleep(ctx, finishPoll) {
				return
			}
		}
	}
	// If either fails, the few records that arrive meanwhile count as its backlog.
	if s.storage.State.Save() == nil && s.commit(context.Background(), s.storeReader(c.name, r)) == nil {
		c.record.Store(&r)
	}
}

// Release ends a Hold, durably, and deletes what the reader set aside. The Cursor stays, so a
// reader that returns all the same goes on from there, and declares what has gone meanwhile.
func (s *Stream) Release(ctx context.Context, reader string) error {
	held := s.held()
	i := slices.IndexFunc(held, func(c *Cursor) bool { return c.name == reader })
	if i < 0 {
		return fmt.Errorf("%w: the Stream %s is not held for %q", feed.ErrNotFound, s.name, reader)
	}
	aside, backlog := s.setAside(reader).Len(), held[i].backlogLeft()
	err := s.release(ctx, held[i])
	if s.asideLog(reader) == nil {
		s.CountLoss(reader, loss.Discarded, aside)
	}
	if err == nil {
		s.CountLoss(reader, loss.Discarded, backlog)
	}
	return err
}

func (s *Stream) release(ctx context.Context, cursors ...*Cursor) error {
	var changes []control.Change
	records := make([]storedReader, len(cursors))
	for i, c := range cursors {
		if l := s.asideLog(c.name); l != nil {
			if err := deleteAside(s.storage, l); err != nil {
				return err
			}
		}
		records[i] = *c.record.Load()
		records[i].Released = true
		changes = append(changes, s.storeReader(c.name, records[i]))
	}
	if err := s.commit(ctx, changes...); err != nil {
		return err
	}
	for i, c := range cursors {
		c.record.Store(&records[i])
	}
	return nil
}

// Unread counts the records that some reader has yet to get from a Stream that is not open.
func Unread(st *storage.Storage, namespace, name string) (records uint64, err error) {
	s, err := inspect(st, Options{Namespace: namespace, Name: name})
	if err != nil {
		return 0, err
	}
	for _, h := range s.Holds() {
		records = max(records, h.Records)
	}
	return records, nil
}

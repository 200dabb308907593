package uplink

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/adapters/uplink/internal/state"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// A Mark covers this share of a topic's retention, so an audit can tell a record
	// that was deleted early from one that aged out. maxMarks outlast the retention.
	marksPerRetention = 16
	maxMarks          = 20
)

// books are the Bounds of a Shard's epochs, as this run has to report them.
type books struct {
	shard    *shard
	template state.Bounds
	key      string
	// reported is the offset up to which earlier runs have reported.
	reported uint64
	epochs   []*book
}

type book struct {
	state.Bounds
	// toldNext and toldSent are what the state topic has.
	toldNext, toldSent uint64
}

func (b *books) open(u *Uplink, s *shard) {
	f, db := s.forward, u.storage.State
	key := func(uplink string) string {
		return fmt.Sprintf("reported/%s/%s/%s/%d", f.Namespace, f.Name, uplink, s.Number)
	}
	b.shard, b.key = s, key(u.options.Name)
	if old := key(u.options.RenamedFrom); db.Get(b.key) == nil {
		db.Put(b.key, db.Get(old))
		db.Put(old, nil)
	}
	b.reported, _ = binary.Uvarint(db.Get(b.key))
	b.reported = min(b.reported, s.lane.NextOffset())
	b.template = state.Bounds{
		Range: state.Range{Namespace: f.Namespace, Stream: f.Name, Shard: s.Number},
		From:  s.lane.NextOffset(), Topic: string(f.template), ExactlyOnce: u.options.ExactlyOnce,
	}
	b.update()
}

// of returns the book of an epoch, and begins one at the given offset if there is none.
func (b *books) of(epoch wal.Epoch, first uint64) *book {
	for _, e := range slices.Backward(b.epochs) {
		if e.Epoch == state.Epoch(epoch) {
			return e
		}
	}
	e := &book{Bounds: b.template}
	e.Epoch, e.First, e.Next, e.From = state.Epoch(epoch), first, first, max(first, e.From)
	b.epochs = append(b.epochs, e)
	return e
}

// update brings the books up to date with the Shard and its lane.
func (b *books) update() {
	for _, span := range b.shard.Log().Spans() {
		if span.Next > b.reported {
			e := b.of(span.Epoch, max(span.First, b.reported))
			e.Next = max(e.Next, span.Next)
		}
	}
	sent := b.shard.progress().Offset
	for _, e := range b.epochs {
		e.Sent = min(max(sent, e.First), e.Next)
	}
}

func (e *book) changed() bool { return e.Next != e.toldNext || e.Sent != e.toldSent }

// note records the time, in Unix milliseconds, from which a record's retention counts.
func (b *books) note(r wal.Record, keptFrom int64, retention time.Duration) {
	e := b.of(r.Epoch, r.Offset)
	e.Next = max(e.Next, r.Offset+1)
	if n := len(e.Marks); n > 0 {
		last := &e.Marks[n-1]
		if step := retention.Milliseconds() / marksPerRetention; r.Offset <= last.Offset || max(keptFrom-last.Time, last.Time-keptFrom) <= step {
			last.Time = min(last.Time, keptFrom)
			return
		}
	}
	if e.Marks = append(e.Marks, state.Mark{Offset: r.Offset, Time: keptFrom}); len(e.Marks) > maxMarks {
		e.Marks[0].Time = min(e.Marks[0].Time, e.Marks[1].Time)
		e.Marks = slices.Delete(e.Marks, 1, 2)
	}
}

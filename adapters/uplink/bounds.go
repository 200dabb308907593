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

// A boundsReporter holds the Bounds of a Shard's epochs, as this run has to report them.
type boundsReporter struct {
	shard    *shard
	template state.Bounds
	key      string
	// reported is the offset up to which earlier runs have reported.
	reported uint64
	epochs   []*epochBounds
}

type epochBounds struct {
	state.Bounds
	// reportedNext and reportedSent are what the state topic has.
	reportedNext, reportedSent uint64
}

func (b *boundsReporter) open(u *Uplink, s *shard) {
	f, db := s.forward, u.storage.State
	key := func(uplink string) string {
		return fmt.Sprintf("reported/%s/%s/%s/%d", f.Namespace, f.Name, uplink, s.Number)
	}
	b.shard, b.key = s, key(u.options.Name)
	old := key(u.options.RenamedFrom)
	if db.Get(b.key) == nil {
		db.Put(b.key, db.Get(old))
		db.Put(old, nil)
	}
	b.reported, _ = binary.Uvarint(db.Get(b.key))
	b.reported = min(b.reported, s.sender.NextOffset())
	b.template = state.Bounds{
		Range: state.Range{Namespace: f.Namespace, Stream: f.Name, Shard: s.Number},
		From:  s.sender.NextOffset(), Topic: string(f.template), ExactlyOnce: u.options.ExactlyOnce,
	}
	b.update()
}

// of returns the bounds of an epoch, and begins one at the given offset if there is none.
func (b *boundsReporter) of(epoch wal.Epoch, first uint64) *epochBounds {
	for _, e := range slices.Backward(b.epochs) {
		if e.Epoch == state.Epoch(epoch) {
			return e
		}
	}
	e := &epochBounds{Bounds: b.template}
	e.Epoch, e.First, e.Next, e.From = state.Epoch(epoch), first, first, max(first, e.From)
	b.epochs = append(b.epochs, e)
	return e
}

// update brings the bounds up to date with the Shard and its sender.
func (b *boundsReporter) update() {
	// The Stream may have removed what was left out before any report.
	for _, t := range b.shard.endedTallies() {
		b.cover(wal.Epoch(t.Epoch), t.First, t.Next)
	}
	if t := b.shard.tally(); t != nil && t.Next > b.reported {
		b.cover(wal.Epoch(t.Epoch), t.First, t.Next).LeftOut = t
	}
	for _, span := range b.shard.Log().Spans() {
		b.cover(span.Epoch, span.First, span.Next)
	}
	sent := b.shard.progress().Offset
	for _, e := range b.epochs {
		e.Sent = min(max(sent, e.First), e.Next)
	}
}

// cover widens an epoch's bounds to hold some offsets. It returns nil if earlier runs have reported them all.
func (b *boundsReporter) cover(epoch wal.Epoch, first, next uint64) *epochBounds {
	if next <= b.reported {
		return nil
	}
	first = max(first, b.reported)
	e := b.of(epoch, first)
	e.First, e.Next = min(e.First, first), max(e.Next, next)
	return e
}

func (e *epochBounds) changed() bool { return e.Next != e.reportedNext || e.Sent != e.reportedSent }

// note records the time, in Unix milliseconds, from which a record's retention counts.
func (b *boundsReporter) note(r wal.Record, keptFrom int64, retention time.Duration) {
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

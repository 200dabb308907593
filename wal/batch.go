package wal

import (
	"iter"
	"slices"
)

// A Batch is one Shard's part of a round.
type Batch struct {
	Round uint64
	// Peers identifies the other durable Shards in the round.
	Peers []uint64
	// First is the offset of the first of Count records. Count may be 0.
	First uint64
	Count int
	// Epoch is 0 for the Shard's own. It is set for records that are copied from another.
	Epoch Epoch
	// PieceBytes is the size of the pieces that Trim should be able to free.
	PieceBytes int64

	// blockBytes is the size of the blocks in which the records are compressed, or 0 to leave them plain.
	blockBytes int
	// hurried says that senders are waiting for the round.
	hurried bool
	// earlier has the frames of records that come before those in frames, and that Count includes.
	earlier []byte

	frames []byte
	last   int   // where the last frame starts
	time   int64 // of the last record
	// later holds the records of one Write that follow the frames, and laterBytes is their size.
	later      []timedEntry
	laterBytes int64
	// salvage has the indexes of the records that go to the Log's Overflow if the round fails.
	salvage []int
}

type timedEntry struct {
	Entry
	time int64
}

// Records yields each record with its Offset, Time and Data. The data is valid
// until Write returns.
func (b *Batch) Records() iter.Seq[Record] {
	return func(yield func(Record) bool) {
		offset := b.First
		for f := b.frames; len(f) > 0; offset++ {
			if !yield(Record{Offset: offset, Time: frameTime(f), Data: frameData(f)}) {
				return
			}
			f = f[frameBytes(f):]
		}
	}
}

// size is what its records took when they were admitted.
func (b *Batch) size() int64 { return int64(len(b.frames)) + b.laterBytes }

// add appends a record. joined says that it is part of the last one's publish.
func (b *Batch) add(e *Entry, time int64, joined bool) {
	if joined {
		b.frames[b.last+4] = kindMore
	}
	b.last, b.time = len(b.frames), time
	b.frames = appendFrameHeader(b.frames, kindLast, len(e.Head)+len(e.Body), time)
	b.frames = append(append(b.frames, e.Head...), e.Body...)
	b.Count++
}

// addLater is add for a Write that fills its round, and whose Entries stay as they are.
func (b *Batch) addLater(e Entry, time int64) {
	b.later, b.laterBytes, b.time = append(b.later, timedEntry{e, time}), b.laterBytes+e.Size(), time
}

// writeTo frames the later records only for as long as the Shard needs them.
func (b *Batch) writeTo(s Shard) error {
	if len(b.later) == 0 {
		return s.Write(b)
	}
	b.frames = slices.Grow(b.frames, int(b.laterBytes))
	for i, e := range b.later {
		b.add(&e.Entry, e.time, i > 0)
	}
	defer func() { b.frames, b.later = nil, nil }()
	return s.Write(b)
}

// spareBatchBytes caps the buffers kept between rounds.
const spareBatchBytes = 3 * roundBytes

// A batchPool keeps buffers for the next round. Unlike a sync.Pool it has a byte cap.
type batchPool struct {
	spare []*Batch
	bytes int
}

func (p *batchPool) get() *Batch {
	if len(p.spare) == 0 {
		return &Batch{}
	}
	last := len(p.spare) - 1
	b := p.spare[last]
	p.spare[last], p.spare = nil, p.spare[:last]
	p.bytes -= cap(b.frames)
	return b
}

// put keeps a large buffer only while rounds are hurried, and so likely to need it.
func (p *batchPool) put(b *Batch, hurried bool) {
	if p.bytes+cap(b.frames) > spareBatchBytes || !hurried && cap(b.frames) > maxJournaledBytes {
		return
	}
	*b = Batch{frames: b.frames[:0], Peers: b.Peers[:0], salvage: b.salvage[:0]}
	p.spare = append(p.spare, b)
	p.bytes += cap(b.frames)
}

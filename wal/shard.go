// Package wal owns what is durable: the Shard contract, the default engine
// behind it, and the Store that commits to many Shards at once.
//
// Users of the package hold a [Log] and write through [Store.Append]. Only
// engines implement [Shard], and only the Store calls it.
package wal

import (
	"context"
	"fmt"
)

// Format is the version of the storage format that this package writes. It reads all earlier ones.
const Format = 2

// An Engine keeps Shards. Their names are slash-separated paths. If it is also an
// [io.Closer], the Store closes it before its Shards.
type Engine interface {
	Name() string
	Traits() Traits
	// List names the Shards that exist.
	List() ([]string, error)
	// Open reads a Shard's tail and changes nothing. A Shard that does not
	// exist is empty, and is created by its first Restart.
	Open(name string) (Shard, Tail, error)
	// Delete removes a closed Shard, wholly or not at all.
	Delete(name string) error
}

// Traits say where an Engine keeps its records.
type Traits struct {
	// Durable says that Shards outlive the process.
	Durable bool
	// Remote says that Shards are Remotes, and so take only a bounded buffer of the disk.
	Remote bool
	// Compresses says that records may take far less space than their own size.
	Compresses bool
}

// OnDisk reports whether every record that is kept takes room in the data folder.
func (t Traits) OnDisk() bool { return t.Durable && !t.Remote }

// A Checker is an Engine that may be out of reach.
type Checker interface {
	// Check says why the Engine cannot take records now.
	Check(ctx context.Context) error
}

// A Shard is an append-only sequence of records.
//
// One goroutine at a time calls Restart, Write, Sync and Commit. The other
// methods may be called at any time, and see committed records only.
type Shard interface {
	// Restart makes next the offset of the next record. It discards, durably,
	// all from there on, and makes all before it durable. It follows Open and
	// any failed round, and may be tried again. Every round up to settled is
	// complete or undone in every Shard. Offsets that it passes over are damage,
	// in the epoch of the last Write.
	Restart(next, settled uint64) error
	// Write adds a round's records. It may overwrite the Batch.
	Write(b *Batch) error
	// Sync makes the written round durable.
	Sync() error
	// Commit shows the written round to readers.
	Commit()

	// Read adds records to the empty Page, from the given offset or, if that
	// was trimmed, from the first. It may stop before the Page is full, but
	// advances unless it is at the end. It never waits for a network: a Remote
	// gives ErrNotYet instead.
	Read(from uint64, p *Page) error
	Bounds() Bounds
	// Spans lists the epochs that hold records, oldest first.
	Spans() []Span
	// Pieces lists what Trims would free, oldest first.
	Pieces() []Piece
	// Trim hides the records before an offset, and frees the pieces that hold
	// nothing else. Hidden records may be back after Open.
	Trim(before uint64) error
	Close() error
}

// A Remote is a Shard that takes part in rounds through a buffer on flash, and
// sends its records on to another machine in its own time. Only Fetch may wait for that machine.
type Remote interface {
	// Fetch is Read, wherever the records are. It ends with the context, or with the engine's timeout.
	Fetch(ctx context.Context, from uint64, p *Page) error
	// Room returns nil while the buffer takes more, or else why it does not.
	Room() error
	// Waiting counts the records that are yet to be sent, and says what keeps them.
	Waiting() (records uint64, cause error)
}

// An Epoch tells apart records that were given the same offset. It is drawn at
// random each time a Shard is opened, because a Shard cannot know that its
// flash has not been rolled back or its card copied.
type Epoch uint64

func (e Epoch) String() string { return fmt.Sprintf("%016x", uint64(e)) }

// A Span is the offsets from First up to, but not including, Next.
type Span struct {
	Epoch       Epoch
	First, Next uint64
}

// Len is the number of offsets in the Span.
func (s Span) Len() uint64 { return s.Next - s.First }

// A Piece is a part of a Shard that a Trim frees as a whole. It ends before the offset Next.
type Piece struct {
	Next  uint64
	Bytes int64
}

// Bounds says what a Shard holds.
type Bounds struct {
	First, Next uint64
	// Cut is the lowest offset for which Trim frees space, or 0 if there is none.
	Cut uint64
	// Bytes is the space taken, wherever that is, with what is preallocated.
	Bytes int64
}

// Len is the number of records, with those that are damaged.
func (b Bounds) Len() uint64 { return b.Next - b.First }

// A Tail is what an engine found at the end of a Shard.
type Tail struct {
	// Settled is the last value that the Shard stored from Restart, or a
	// round before one that it began.
	Settled uint64
	// Round is the last round that the Shard began, or 0. Peers are the other
	// Shards in it, and its records here run from First to End.
	Round      uint64
	Peers      []uint64
	First, End uint64
	// Intact ends the whole publishes of the round that precede any damage.
	Intact uint64
	// Written is one past the highest offset found.
	Written uint64
	// Lost is 0 unless nothing is left of the Shard's last piece, which began at
	// Written. It is then the most records that the piece can have held.
	Lost uint64
	// Time is that of the newest record found, and RoundTime of the newest in Round.
	Time, RoundTime int64
}

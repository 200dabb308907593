package stream

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/wal"
)

// A Cursor is one reader's durable progress through every Shard of a Stream.
// Each offset behind it was either handled by the reader or is in a declared
// Gap. It is safe for concurrent use.
type Cursor struct {
	stream *Stream
	name   string
	keys   []string
	record atomic.Pointer[storedReader] // replaced, never changed
	gaps   atomic.Pointer[[]Gap]        // likewise
	aside  atomic.Pointer[Aside]        // nil until the reader opens it

	declaring sync.Mutex // held to change gaps; taken before mu

	mu        sync.Mutex // guards the rest; only the state's lock is taken under it
	positions []wal.Position
	read      []uint64 // by NoteRead
}

// Cursor returns the Cursor of one of the Stream's Readers, or nil.
func (s *Stream) Cursor(reader string) *Cursor {
	for _, c := range s.current().cursors {
		if c.name == reader {
			return c
		}
	}
	return nil
}

func (s *Stream) cursorKey(reader string, shard int) string {
	return s.key("cursor", reader+"/"+strconv.Itoa(shard))
}

// Stream is the Stream that the Cursor reads.
func (c *Cursor) Stream() *Stream { return c.stream }

// Position is how far the reader is done with a Shard. It can jump forward,
// over a Gap, when the Stream drops its oldest records.
func (c *Cursor) Position(shard int) wal.Position {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.positions[shard]
}

// Advance says that the reader is done with all before p, which may then be
// reclaimed. It never moves back. It is saved in the background.
func (c *Cursor) Advance(shard int, p wal.Position) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.Offset > c.positions[shard].Offset {
		c.positions[shard] = p
		c.stream.storage.State.Put(c.keys[shard], p.Append(nil))
	}
}

// NoteRead says that the reader has read all before an offset, but would need it again after
// a power cut. Those records are kept until it Advances, and are no backlog.
func (c *Cursor) NoteRead(shard int, offset uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.read[shard] = offset
}

func (c *Cursor) firstUnread(shard int) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(c.positions[shard].Offset, c.read[shard])
}

// Backlog counts the records that the reader has yet to handle.
func (c *Cursor) Backlog() (records uint64) {
	for shard, l := range c.stream.logs {
		at := c.firstUnread(shard)
		b := l.Bounds()
		records += b.Next - max(at, b.First)
	}
	return records
}

// Read is [wal.Log.ReadContext], from the Cursor or from ahead of it. Any offsets that
// it passes over are first declared as a Gap, so the reader may then Advance to
// the Page's Next.
func (c *Cursor) Read(ctx context.Context, shard int, from uint64, p *wal.Page) error {
	if err := c.stream.logs[shard].ReadContext(ctx, from, p); err != nil {
		return err
	}
	return c.declareSkipped(ctx, shard, from, p)
}

// TryRead is Read through a Reader, so it may give [wal.ErrNotYet].
func (c *Cursor) TryRead(ctx context.Context, r *wal.Reader, shard int, from uint64, p *wal.Page) error {
	if err := r.Read(c.stream.logs[shard], from, p); err != nil {
		return err
	}
	return c.declareSkipped(ctx, shard, from, p)
}

func (c *Cursor) declareSkipped(ctx context.Context, shard int, from uint64, p *wal.Page) error {
	found := p.Next - uint64(len(p.Records))
	if d := p.Damaged; d.Len() > 0 {
		if err := c.Declare(ctx, Gap{Shard: shard, Span: d, Cause: Damaged}); err != nil {
			return err
		}
		found = d.First
	}
	at := c.Position(shard)
	return c.declareAny(ctx, shard, wal.Span{Epoch: at.Epoch, First: max(from, at.Offset), Next: found}, Missing)
}

// declareAny declares a Span, unless it has no offsets.
func (c *Cursor) declareAny(ctx context.Context, shard int, span wal.Span, cause Cause) error {
	if span.First >= span.Next {
		return nil
	}
	return c.Declare(ctx, Gap{Shard: shard, Span: span, Cause: cause})
}

// unsaved reports whether a power cut would leave records before an offset
// neither passed nor declared.
func (c *Cursor) unsaved(shard int, before uint64) bool {
	saved, _ := wal.ParsePosition(c.stream.storage.State.Saved(c.keys[shard]))
	return saved.Offset < before &&
		len(undeclared(c.Gaps(), Gap{Shard: shard, Span: wal.Span{First: saved.Offset, Next: before}, Cause: Missing})) > 0
}

package forward

import (
	"context"
	"slices"

	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

// A Source is what a Sender reads, and where its progress is kept.
type Source interface {
	// Log is nil while there never were any records.
	Log() *wal.Log
	Read(ctx context.Context, r *wal.Reader, from uint64, p *wal.Page) error
	// Open gives a record's id and its stored Message.
	Open(wal.Record) (ID, []byte)
	// Position is how far the Source is done with. It can jump forward, as when a full Stream drops records.
	Position() wal.Position
	// Advance says that all before p is done for good, with so many more records sent.
	Advance(p wal.Position, sent uint64)
	// Keep copies a record that the remote has refused into the Aside. With no room the error is [wal.ErrFull].
	Keep(ctx context.Context, r wal.Record, why string) error
}

// A Shard is the Source that follows the Cursor through one Shard.
type Shard struct {
	Number  int
	forward *Forward
	log     *wal.Log
}

// Shards returns a Source for each of the Stream's Shards.
func (f *Forward) Shards() (all []*Shard) {
	for number, log := range f.Cursor.Stream().Shards() {
		all = append(all, &Shard{Number: number, forward: f, log: log})
	}
	return all
}

func (s *Shard) Log() *wal.Log { return s.log }

func (s *Shard) Read(ctx context.Context, r *wal.Reader, from uint64, p *wal.Page) error {
	return s.forward.Cursor.TryRead(ctx, r, s.Number, from, p)
}

func (s *Shard) Open(r wal.Record) (ID, []byte) {
	f := s.forward
	return ID{f.options.Gateway, f.Namespace, f.Name, s.Number, r.Epoch, r.Offset}, r.Data
}

func (s *Shard) Position() wal.Position { return s.forward.Cursor.Position(s.Number) }

func (s *Shard) Advance(p wal.Position, sent uint64) {
	s.forward.Sent.Add(sent)
	s.forward.Cursor.Advance(s.Number, p)
}

func (s *Shard) Keep(ctx context.Context, r wal.Record, why string) error {
	id, message := s.Open(r)
	return s.forward.Aside.Add(ctx, id.String(), why, message)
}

// Declare puts on flash that a record will not reach the remote, and counts the loss.
func (s *Shard) Declare(ctx context.Context, r wal.Record, cause stream.Cause, detail string) error {
	f := s.forward
	// A Sender that has rewound meets the record again.
	counted := slices.ContainsFunc(f.Cursor.Gaps(), func(g stream.Gap) bool {
		return g.Shard == s.Number && g.Epoch == r.Epoch && g.First <= r.Offset && r.Offset < g.Next
	})
	span := wal.Span{Epoch: r.Epoch, First: r.Offset, Next: r.Offset + 1}
	if err := f.Cursor.Declare(ctx, stream.Gap{Shard: s.Number, Span: span, Cause: cause, Detail: detail}); err != nil || counted {
		return err
	}
	if cause == stream.SetAside { // the Cursor counts the other causes
		f.SetAside.Add(1)
	}
	return nil
}

// AsideSource returns the Source of the records that were set aside. It removes those that it is done with.
func (f *Forward) AsideSource() Source { return asideSource{f.Aside} }

type asideSource struct{ *stream.Aside }

func (a asideSource) Read(_ context.Context, r *wal.Reader, from uint64, p *wal.Page) error {
	return r.Read(a.Log(), from, p)
}

func (asideSource) Open(r wal.Record) (ID, []byte) {
	head, message := stream.SplitAside(r.Data)
	id, _ := ParseID(head.ID)
	return id, message
}

func (a asideSource) Position() wal.Position { return wal.Position{Offset: a.Span().First} }

func (a asideSource) Advance(p wal.Position, _ uint64) { a.RemoveBefore(p.Offset) }

func (a asideSource) Keep(ctx context.Context, r wal.Record, why string) error {
	head, message := stream.SplitAside(r.Data)
	return a.AddAgain(ctx, head.ID, why, message)
}

package stream

import (
	"context"

	"github.com/sluice-mq/sluice/wal"
)

// TryRead is Read through a Reader, so it may give [wal.ErrNotYet].
func (c *Cursor) TryRead(ctx context.Context, r *wal.Reader, shard int, from uint64, p *wal.Page) error {
	if err := r.Read(c.stream.logs[shard], from, p); err != nil {
		return err
	}
	return c.declareSkipped(ctx, shard, from, p)
}

// declareSkipped declares the offsets that a read has passed over.
func (c *Cursor) declareSkipped(ctx context.Context, shard int, from uint64, p *wal.Page) error {
	found := p.Next - uint64(len(p.Records))
	if d := p.Damaged; d.Len() > 0 {
		if err := c.Declare(ctx, Gap{Shard: shard, Span: d, Cause: Damaged}); err != nil {
			return err
		}
		found = d.First
	}
	if at := c.Position(shard); max(from, at.Offset) < found {
		return c.Declare(ctx, Gap{Shard: shard, Span: wal.Span{Epoch: at.Epoch, First: max(from, at.Offset), Next: found}, Cause: Missing})
	}
	return nil
}

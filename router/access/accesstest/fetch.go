package accesstest

import (
	"context"

	"github.com/sluice-mq/sluice/wal"
)

func (s *remoteShard) Fetch(ctx context.Context, from uint64, p *wal.Page) error {
	waited := make(chan struct{})
	go func() {
		defer close(waited)
		s.wait()
	}()
	select {
	case <-waited:
		return s.Shard.Read(from, p)
	case <-ctx.Done():
		return ctx.Err()
	}
}

package accesstest

import (
	"context"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/memory"
)

// Remote returns an engine called "remote" that stands for a database. It calls wait before each read.
func Remote(wait func()) []wal.Engine { return []wal.Engine{&remoteEngine{memory.New(), wait}} }

type remoteEngine struct {
	wal.Engine
	wait func()
}

func (*remoteEngine) Name() string       { return "remote" }
func (*remoteEngine) Traits() wal.Traits { return wal.Traits{Remote: true} }

func (e *remoteEngine) Open(name string) (wal.Shard, wal.Tail, error) {
	s, tail, err := e.Engine.Open(name)
	return &remoteShard{s, e.wait}, tail, err
}

type remoteShard struct {
	wal.Shard
	wait func()
}

func (*remoteShard) Room() error              { return nil }
func (*remoteShard) Waiting() (uint64, error) { return 0, nil }

func (*remoteShard) Read(uint64, *wal.Page) error { return wal.ErrNotYet }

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

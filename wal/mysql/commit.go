package mysql

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/sluice-mq/sluice/wal"
)

const (
	batchBytes = 256 << 10
	batchRows  = 500
	// recordOverhead makes a record count for the same as it did in the buffer.
	recordOverhead = 25
)

// A committer is the one writer to the database.
type committer struct {
	engine   *Engine
	database *Database
	page     wal.Page
	prepared bool
}

// turn does a step for each Shard, and reports whether there is more to do at once.
func (c *committer) turn(ctx context.Context) (more bool, err error) {
	shards, deleted := c.engine.open(), c.engine.deleted()
	if !c.prepared || c.database.err() != nil {
		if err := c.database.prepare(ctx); err != nil {
			for _, s := range shards {
				s.mu.Lock()
				if s.cause != nil {
					s.cause = err // what held it up before may be over
				}
				s.mu.Unlock()
			}
			return false, err
		}
		c.prepared = true
		for _, s := range shards {
			s.known = false // it may be another database, or back from a backup
		}
	}
	for _, s := range shards {
		busy, cause := c.step(ctx, s)
		if errors.Is(cause, wal.ErrClosed) {
			continue
		}
		s.mu.Lock()
		s.cause = cause
		s.mu.Unlock()
		more, err = more || busy && cause == nil, cmp.Or(err, cause)
		if cause != nil {
			c.prepared = false
		}
		if c.database.err() != nil {
			return false, cmp.Or(err, c.database.err())
		}
	}
	for _, id := range deleted {
		done, cause := c.database.drop(ctx, id)
		if done {
			cause = os.Remove(c.engine.tombstone(id)) // one that comes back does no harm
		}
		more, err = more || !done && cause == nil, cmp.Or(err, cause)
	}
	return more, err
}

func (c *committer) step(ctx context.Context, s *shard) (busy bool, err error) {
	if b := s.Shard.Bounds(); b.Bytes == 0 || !s.recorded && b.First == b.Next {
		return false, nil // it has no folder yet, or has nothing to do with the database
	}
	// Rows are neither written under an id, nor deleted up to an offset, that a power cut could take back.
	if _, m := s.view(); !s.recorded || m.first != s.saved {
		first, err := s.save(nil)
		if err != nil {
			return false, err
		}
		s.recorded, s.saved = true, first
	}
	if !s.known {
		if err := c.resume(ctx, s); err != nil {
			return false, err
		}
	}
	if s.purged < s.saved {
		done, err := c.database.purge(ctx, s.id, s.saved)
		if err != nil {
			return false, err
		} else if done {
			s.purged = s.saved
		}
	}
	if err := c.send(ctx, s); err != nil {
		return false, err
	}
	if err := c.release(s); err != nil {
		return false, err
	}
	waiting, _ := s.Waiting()
	return s.purged < s.saved || waiting > 0, nil
}

// resume asks the database how far it has got. Rows that it had are not sent
// again, as their owner may have deleted them.
func (c *committer) resume(ctx context.Context, s *shard) error {
	_, m := s.view()
	at, err := c.database.position(ctx, s, len(m.pieces) > 0)
	if err != nil {
		return err
	}
	var sent uint64
	for _, span := range s.Spans() {
		if span.Epoch == at.Epoch {
			sent = min(at.Offset, span.Next)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sent, s.known = sent, true
	return nil
}

func (c *committer) send(ctx context.Context, s *shard) error {
	b, m := s.view()
	from, p := max(s.sent, m.first, m.end(), b.First), &c.page
	if from < b.Next {
		p.Reset(from)
		if err := s.Shard.Read(from, p); err != nil {
			return err
		}
		if len(p.Records) > 0 {
			if err := c.database.insert(ctx, s, p.Records); err != nil {
				p.MaxBytes = max(p.MaxBytes/4, 1) // a thin link may never carry a whole batch in time
				return err
			}
			p.MaxBytes = min(2*p.MaxBytes, batchBytes)
		}
		from = p.Next
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sent = from
	return nil
}

// release empties the buffer of the segments that are sent, but for the newest.
func (c *committer) release(s *shard) error {
	for {
		b, m := s.view()
		spans := s.Shard.Spans()
		if b.Cut == 0 || b.Cut == b.Next || b.Cut > s.sent {
			return nil
		}
		if from := max(b.First, m.first, m.end()); from < b.Cut && len(spans) > 0 && spans[0].First < b.Cut {
			p := piece{Span: wal.Span{Epoch: spans[0].Epoch, First: from, Next: b.Cut}}
			if err := c.measure(s, &p); err != nil {
				return err
			}
			if _, err := s.save(&p); err != nil {
				return err
			}
		}
		if err := s.release(b.Cut); err != nil {
			return err
		}
	}
}

func (c *committer) measure(s *shard, p *piece) error {
	for from := p.First; from < p.Next; from = c.page.Next {
		c.page.Reset(from)
		if err := s.Shard.Read(from, &c.page); err != nil {
			return err
		}
		for _, r := range c.page.Records {
			if r.Offset < p.Next {
				p.bytes += int64(len(r.Data)) + recordOverhead
			}
		}
	}
	return nil
}

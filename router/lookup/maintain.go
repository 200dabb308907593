package lookup

import (
	"context"
	"errors"
	"slices"

	"github.com/sluice-mq/sluice/wal"
)

const (
	// A merge takes no more than this share of a Shard's index, which bounds the
	// room that it needs and the entries that outlive their records.
	mergeShare = 4
	maxInputs  = 16
)

// maintain does one of: delete the expired runs, fill part of a hole, or merge.
func (s *shard) maintain(ctx context.Context, page *wal.Page) (more bool, err error) {
	if s.dropExpired() {
		return true, nil
	}
	first, runs := s.log.Bounds().First, s.snapshot()
	inputs := nextMerge(runs, first)
	// A hole stops lookups, so it goes first, unless filling it has left many small runs.
	if from, to := s.hole(first); from < to && len(inputs) < maxInputs {
		return true, s.fill(ctx, from, to, page)
	}
	if len(inputs) == 0 {
		return false, nil
	}
	merged, err := s.merge(ctx, inputs, first)
	if err != nil {
		return true, s.dropDamaged(err)
	}
	var replaced []*run
	s.change(func() {
		if replaced = s.take(inputs); len(replaced) == len(inputs) {
			s.insert(merged)
		} else {
			replaced = append(replaced, merged) // Rebuild or damage took an input meanwhile
		}
	})
	unlink(replaced...)
	return true, nil
}

// dropExpired deletes the runs whose records are all trimmed, and reports whether there were any.
func (s *shard) dropExpired() bool {
	first, runs := s.log.Bounds().First, s.snapshot()
	if len(runs) == 0 || runs[0].Next > first {
		return false
	}
	s.drop(slices.DeleteFunc(slices.Clone(runs), func(r *run) bool { return r.Next > first })...)
	return true
}

// fill makes a run from the start of a hole.
func (s *shard) fill(ctx context.Context, from, to uint64, page *wal.Page) error {
	var b batch
	for b.restart(from); b.Next < to && !s.full(&b); {
		at := b.Next
		if err := errors.Join(s.log.ReadContext(ctx, at, page), ctx.Err()); err != nil {
			return err
		} else if page.Next == at {
			return errors.New("the Shard ends before its index")
		}
		b.add(page, to, s.index.options.Fields)
	}
	if b.Len() == 0 {
		return nil // it has all been trimmed
	}
	r, err := s.save(ctx, b)
	if err == nil {
		s.change(func() { s.insert(r) })
	}
	return err
}

// nextMerge picks the runs to merge, if any. A run joins the newer ones once they
// are about its size, as in a binary counter. So the row has 2*mergeShare large runs
// at most, then some that halve in size, and an entry is written a few times in all.
func nextMerge(runs []*run, first uint64) []*run {
	most := totalBytes(runs) / mergeShare
	for end := len(runs); end > 1; end-- {
		start, bytes := end-1, runs[end-1].bytes()
		for ; start > 0 && end-start < maxInputs; start-- {
			older := runs[start-1]
			if older.Next != runs[start].First || 2*older.bytes() > 3*bytes || bytes+older.bytes() > most {
				break
			}
			bytes += older.bytes()
		}
		if end-start > 1 {
			return runs[start:end]
		}
	}
	// A Stream that has shrunk may be left with a run that is mostly expired.
	if len(runs) > 0 && runs[0].blocks() > 1 && first > runs[0].First+runs[0].Len()/4*3 {
		return runs[:1]
	}
	return nil
}

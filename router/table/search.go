package table

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/table/index"
	"github.com/sluice-mq/sluice/router/topic"
)

// A full or read-only disk may leave the retained Messages without an index. The worker then
// reads the whole Shard for each few rows of a pass, which is slow but writes nothing.

const (
	// searchRows is how many rows one reading of the Shard finds, for all its searches together.
	searchRows      = 1024
	searchesPerRead = 32
)

// A search asks for the first rows after a place that match a filter.
type search struct {
	filter, after string
	// first is the Shard's first offset. If that changes, compaction has moved the rows.
	first     uint64
	abandoned atomic.Bool

	// The rest is the worker's until done is set under the Table's mu.
	done bool
	err  error
	rows map[string]row
	// last, unless it is empty, is the place past which there were too many rows to keep.
	last   string
	places []string // of rows, in order
}

// nextSearchedRow is nextRow without the index. It reports false while the worker searches. The caller holds the Table's mu.
func (r *reader) nextSearchedRow() (next row, last string, ready bool, err error) {
	t, s := r.table, r.search
	switch {
	case s == nil || s.first != t.log.Bounds().First:
		r.endSearch()
		r.search = &search{filter: r.filter, after: r.after, first: t.log.Bounds().First}
		t.searches = append(t.searches, r.search)
		t.worker.Wake()
		return row{}, "", false, nil
	case !s.done:
		return row{}, "", false, nil
	case s.err != nil:
		return row{}, "", true, fmt.Errorf("%s cannot be read: %w", t.title, s.err)
	}
	for len(s.places) > 0 {
		place := s.places[0]
		s.places = s.places[1:]
		if found := s.rows[place]; r.covers(found) {
			return found, place, true, nil
		}
	}
	r.search = nil
	return row{}, s.last, true, nil
}

// endSearch lets go of what the index can now give. The caller holds the reader's mu.
func (r *reader) endSearch() {
	if r.search != nil {
		r.search.abandoned.Store(true)
		r.search = nil
	}
}

// searchShard answers the oldest searches.
func (t *Table) searchShard(ctx context.Context) {
	t.mu.Lock()
	t.searches = slices.DeleteFunc(t.searches, func(s *search) bool { return s.abandoned.Load() })
	batch := slices.Clone(t.searches[:min(len(t.searches), searchesPerRead)])
	t.searches = slices.Delete(t.searches, 0, len(batch))
	t.mu.Unlock()
	if len(batch) == 0 {
		return
	}

	keep := searchRows / len(batch)
	err := t.scanShard(ctx, t.log.Bounds().Next, func(m *router.Message, r row) error {
		for _, s := range batch {
			if s.filter == "" || topic.Match(s.filter, m.Topic) {
				s.add(t.placeOf(index.Name(m.Topic), ""), r, keep)
			}
		}
		return nil
	})
	t.mu.Lock()
	for _, s := range batch {
		s.trim(keep)
		s.done, s.err = true, err
	}
	t.mu.Unlock()
	t.worker.Wake()
}

func (s *search) add(place string, r row, keep int) {
	if place <= s.after || s.last != "" && place > s.last {
		return
	}
	if s.rows == nil {
		s.rows = map[string]row{}
	}
	if old, ok := s.rows[place]; !ok || r.serial >= old.serial {
		s.rows[place] = r
	}
	if len(s.rows) == 2*keep {
		s.trim(keep)
	}
}

func (s *search) trim(keep int) {
	s.places = slices.Sorted(maps.Keys(s.rows))
	if len(s.places) <= keep {
		return
	}
	for _, place := range s.places[keep:] {
		delete(s.rows, place)
	}
	s.places, s.last = slices.Clone(s.places[:keep]), s.places[keep-1]
}

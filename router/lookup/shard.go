package lookup

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/sluice-mq/sluice/wal"
)

// A shard is the index of one Log.
type shard struct {
	index   *Index
	log     *wal.Log
	dir     string
	tailCap int

	mu     sync.Mutex // never held over I/O
	loaded bool
	// runs are in order, do not overlap and end by the tail's First. The slice is replaced, never changed.
	runs    []*run
	tail    batch // only the follower changes it
	charged int64
	changed chan struct{} // made by a lookup that waits
}

// current reports whether the Log still has the history in which a Span was read.
func (s *shard) current(span wal.Span) bool {
	return span.Epoch != 0 && s.log.Position(span.Next).Epoch == span.Epoch
}

// load takes up the runs that fit the Log, and removes every other file.
func (s *shard) load() error {
	files, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		files = nil
		if os.RemoveAll(s.dir) != nil {
			return err
		}
	}
	var found, kept []*run
	for _, file := range files {
		r, ok := parseRun(filepath.Join(s.dir, file.Name()), s.index.options.Fields)
		if info, err := file.Info(); ok && err == nil && info.Mode().IsRegular() && info.Size() == r.fileSize() && s.current(r.Span) {
			found = append(found, r)
		} else {
			_ = os.RemoveAll(r.path) // tried again at each start
		}
	}
	// A merge that was cut short leaves its inputs too. Its result ends as late as any, and starts sooner.
	slices.SortFunc(found, func(a, b *run) int { return cmp.Or(cmp.Compare(b.Next, a.Next), cmp.Compare(a.First, b.First)) })
	for _, r := range found {
		if len(kept) == 0 || r.Next <= kept[len(kept)-1].First {
			kept = append(kept, r)
		} else {
			_ = os.Remove(r.path)
		}
	}
	slices.Reverse(kept)
	s.change(func() {
		s.loaded, s.runs = true, kept
		if len(kept) > 0 {
			s.tail.restart(kept[len(kept)-1].Next)
		}
	})
	s.index.maintainer.now.Send()
	return nil
}

// change runs edit under the lock, then settles with the Quota and wakes the lookups that wait.
func (s *shard) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	// A merge needs its room before it frees any, so that is always set aside.
	bytes := totalBytes(s.runs)
	bytes += bytes/mergeShare + int64(len(s.tail.entries))*entryBytes
	s.index.options.Quota.Charge(bytes - s.charged)
	s.charged = bytes
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

func totalBytes(runs []*run) (bytes int64) {
	for _, r := range runs {
		bytes += r.bytes()
	}
	return bytes
}

func (s *shard) snapshot() []*run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.runs
}

// insert adds a run where there is a hole. The caller holds mu.
func (s *shard) insert(r *run) {
	i, _ := slices.BinarySearchFunc(s.runs, r.First, func(o *run, first uint64) int { return cmp.Compare(o.First, first) })
	s.runs = slices.Concat(s.runs[:i], []*run{r}, s.runs[i:])
}

// take removes runs from the row, and returns those that were still in it. The caller holds mu.
func (s *shard) take(runs []*run) (taken []*run) {
	s.runs = slices.DeleteFunc(slices.Clone(s.runs), func(r *run) bool {
		wanted := slices.Contains(runs, r)
		if wanted {
			taken = append(taken, r)
		}
		return wanted
	})
	return taken
}

// drop deletes runs, and reports whether any was still in the row.
func (s *shard) drop(runs ...*run) bool {
	s.change(func() { runs = s.take(runs) })
	unlink(runs...)
	s.index.maintainer.now.Send()
	return len(runs) > 0
}

func unlink(runs ...*run) {
	for _, r := range runs {
		_ = os.Remove(r.path) // the next start sorts out what is left
	}
}

// dropDamaged drops the run that an error blames, and passes on any other error.
func (s *shard) dropDamaged(err error) error {
	damage, ok := errors.AsType[*damageError](err)
	if !ok {
		return err
	}
	// A run that has left the row was merged or expired under its reader.
	if s.drop(damage.run) {
		s.index.options.Logger.Warn("a part of an index is damaged, and is being rebuilt", "event", "repair", "cause", err)
	}
	return nil
}

// uncovered counts the offsets of a range that are not indexed. The caller holds mu.
func (s *shard) uncovered(first, next uint64) uint64 {
	if first >= next {
		return 0
	}
	within := func(span wal.Span) uint64 {
		return min(max(span.Next, first), next) - min(max(span.First, first), next)
	}
	left := next - first - within(s.tail.Span)
	for _, r := range s.runs {
		left -= within(r.Span)
	}
	return left
}

// hole finds the first range, from an offset on, that the runs lack and the tail has passed.
func (s *shard) hole(from uint64) (first, next uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.runs {
		if r.First > from {
			return from, r.First
		}
		from = max(from, r.Next)
	}
	return from, max(from, s.tail.First)
}

package wal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// A Log is a Shard within a Store. It is safe for concurrent use.
type Log struct {
	store     *Store
	name      string
	placement atomic.Pointer[placement]
	quota     atomic.Pointer[Quota]
	overflow  atomic.Pointer[Overflow]
	// backedUp is when a Remote ran out of room.
	backedUp stall
	// trimming keeps a Trim from falling between two placements.
	trimming sync.Mutex
	// trimDue says that hidden records take space that a Trim would free.
	trimDue atomic.Bool
	// readAtRandom is set by ExpectRandomReads.
	readAtRandom atomic.Bool
	// trimmedTo is where the last Trim ended, with the epoch that the Spans no longer show.
	trimmedTo atomic.Pointer[Position]

	// Guarded by Store.mu.
	next      uint64
	batch     *Batch
	lastWrite int // within its round
	// removed says that a deleted Log's files are gone for good.
	deleted, removed bool
	// replaying says that if it is unsettled, that is for a round which has no peers.
	replaying bool
	// paused holds back the Log's writers until it is closed.
	paused chan struct{}

	mu       sync.Mutex // guards the rest
	bytes    int64      // as counted in the Quota
	watchers []*func()
}

// A placement is where a Log is kept. Only Move gives a Log another.
type placement struct {
	engine Engine
	shard  Shard
	remote Remote // or nil
	// journaled is the Shard, if its records may go through the journal.
	journaled *journaledShard
	key       string
	id        uint64
	durable   bool
}

func newPlacement(e Engine, name string, shard Shard) *placement {
	h := &placement{engine: e, shard: shard, key: e.Name() + "/" + name, durable: e.Traits().Durable}
	h.id = shardID(h.key)
	h.remote, _ = shard.(Remote)
	if segments := h.segments(); segments != nil && segments.keyed == nil && e.Name() != journalEngine {
		h.journaled = &journaledShard{segmentShard: segments}
		h.shard = h.journaled
	}
	return h
}

func shardID(key string) uint64 {
	sum := fnv.New64a()
	_, _ = sum.Write([]byte(key))
	return sum.Sum64()
}

// segments is nil for a Shard that has none.
func (h *placement) segments() *segmentShard {
	if h.journaled != nil {
		return h.journaled.segmentShard
	}
	s, _ := h.shard.(*segmentShard)
	return s
}

func newLog(s *Store, e Engine, name string, shard Shard) *Log {
	l := &Log{store: s, name: name}
	l.placement.Store(newPlacement(e, name, shard))
	return l
}

func (l *Log) at() *placement { return l.placement.Load() }

func byKey(a, b *Log) int { return cmp.Compare(a.at().key, b.at().key) }

// Log returns the named Log, which is created if need be. The name is a
// slash-separated path, and not a parent of another Log's. On a failing disk it
// still succeeds, unless a deleted namesake's files are in the way, and Appends fail until the Log is on flash.
func (s *Store) Log(engine, name string) (*Log, error) {
	e, err := s.engine(engine)
	if err != nil {
		return nil, err
	}
	if !fs.ValidPath(name) || name == "." || strings.Contains(name, scrapSuffix) {
		return nil, fmt.Errorf("%q cannot name a Shard", name)
	}
	s.opening.Lock()
	defer s.opening.Unlock()
	s.mu.Lock()
	l, settled := s.logs[engine+"/"+name], s.settled
	s.mu.Unlock()
	if l != nil {
		return l, nil
	}
	if s.moving[name] {
		return nil, errMoving(name)
	} else if err := s.clearStale(name); err != nil && s.stale[name] == e {
		return nil, err
	}
	if err := s.removeDeleted(engine + "/" + name); err != nil {
		return nil, err
	}

	shard, _, err := e.Open(name)
	if err != nil {
		return nil, err
	}
	l = newLog(s, e, name, shard)
	// A Shard that has vanished goes on from its old end, so its readers see the loss.
	// Nor may it take for its own what the journal has of a namesake.
	s.mu.Lock()
	for _, e := range s.options.Engines {
		key := e.Name() + "/" + name
		l.next = max(l.next, s.options.Ends[key], s.journal.ends[shardID(key)])
	}
	s.mu.Unlock()
	err = l.at().shard.Restart(l.next, settled)
	l.account()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.logs[l.at().key] = l
	if err != nil {
		s.unsettled[l], s.failure = struct{}{}, fmt.Errorf("%w: %w", ErrFailed, err)
		s.wake.Send()
	}
	return l, nil
}

// Logs lists every Log, also those that were found on disk and not asked for.
func (s *Store) Logs() []*Log {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.logs), byKey)
}

// Name is the Log's path, without its engine.
func (l *Log) Name() string { return l.name }

// Engine names the engine that keeps the Log.
func (l *Log) Engine() string { return l.at().engine.Name() }

// Traits are those of the Log's engine.
func (l *Log) Traits() Traits { return l.at().engine.Traits() }

// ExpectRandomReads has the Log compressed in smaller blocks, so that a read of one record is quicker.
func (l *Log) ExpectRandomReads() { l.readAtRandom.Store(true) }

func (l *Log) blockBytes() int {
	switch {
	case l.at().journaled == nil:
		return 0
	case l.readAtRandom.Load():
		return smallBlockBytes
	}
	return defaultBlockBytes
}

// Bounds says what the Log holds, counting only what is committed.
func (l *Log) Bounds() Bounds { return l.at().shard.Bounds() }

// Spans lists the epochs that hold records, oldest first.
func (l *Log) Spans() []Span { return l.at().shard.Spans() }

// Pieces lists what Trims would free, oldest first.
func (l *Log) Pieces() []Piece { return l.at().shard.Pieces() }

// Read is ReadContext for a caller that nothing cuts short.
func (l *Log) Read(from uint64, p *Page) error { return l.ReadContext(context.Background(), from, p) }

// ReadContext fills the Page with committed records, from the given offset or, if that
// was trimmed, from the first. At the end of the Log the Page is empty and has
// no damage. After an error the same read may be tried again.
//
// It may wait for another machine, so a goroutine that others depend on uses a
// [Reader]. The context ends only that wait.
func (l *Log) ReadContext(ctx context.Context, from uint64, p *Page) error {
	for {
		h := l.at()
		err := h.read(ctx, from, p)
		// What a Shard says once the Log has left it means nothing.
		if l.at() == h {
			return err
		}
	}
}

func (h *placement) read(ctx context.Context, from uint64, p *Page) error {
	p.Reset(from)
	err := h.shard.Read(from, p)
	if h.remote == nil || !errors.Is(err, ErrNotYet) {
		return err
	}
	if ctx.Err() == nil {
		p.Reset(from)
		err = h.remote.Fetch(ctx, from, p)
	}
	if err != nil {
		p.Reset(from)
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// FindTime finds the first record whose Time is t or later, or else the end.
func (l *Log) FindTime(ctx context.Context, t int64) (uint64, error) {
	return l.Search(ctx, func(r *Record) bool { return r.Time >= t })
}

// Search finds the first record that passes a test, or else the end. All later
// records must pass it too. It waits as ReadContext does.
func (l *Log) Search(ctx context.Context, test func(*Record) bool) (uint64, error) {
	b := l.Bounds()
	low, high := b.First, b.Next
	page := Page{MaxRecords: 1}
	// The first probe is the oldest record, which settles most calls about age.
	for mid := low; low < high; mid = low + (high-low)/2 {
		if err := l.ReadIntact(ctx, mid, &page); err != nil {
			return 0, err
		}
		if len(page.Records) > 0 && !test(&page.Records[0]) {
			low = page.Next
		} else {
			high = mid
		}
	}
	return low, nil
}

// ReadIntact is ReadContext that goes on past damage, so that an empty Page means the end.
func (l *Log) ReadIntact(ctx context.Context, from uint64, p *Page) error {
	err := l.ReadContext(ctx, from, p)
	for err == nil && len(p.Records) == 0 && p.Damaged.Len() > 0 {
		err = l.ReadContext(ctx, p.Next, p)
	}
	return err
}

// Trim removes the records before an offset. Space is freed a piece at a time,
// and the records of a piece that stays may be back after a restart.
func (l *Log) Trim(before uint64) error {
	defer l.account()
	l.trimming.Lock()
	defer l.trimming.Unlock()
	if b := l.Bounds(); before > b.First {
		l.trimmedTo.Store(new(l.Position(min(before, b.Next))))
	}
	l.trimDue.Store(false)
	err := l.at().shard.Trim(before)
	if err != nil {
		l.trimDue.Store(true)
	}
	return err
}

// Watch calls notify after each commit to the Log, until stop is called. It
// runs on the committer, so it must not block.
func (l *Log) Watch(notify func()) (stop func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	// The slice is replaced, never changed, so that it can be walked without the lock.
	l.watchers = append(slices.Clip(l.watchers), &notify)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.watchers = slices.DeleteFunc(slices.Clone(l.watchers), func(w *func()) bool { return w == &notify })
	}
}

func (l *Log) notify() {
	l.mu.Lock()
	watchers := l.watchers
	l.mu.Unlock()
	for _, notify := range watchers {
		(*notify)()
	}
}

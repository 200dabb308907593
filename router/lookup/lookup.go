// Package lookup owns the index by which a Stream's records are found from a key
// or a tag. It reads Logs as any reader does, so it serves every engine, and no
// ack waits for it.
//
// A Shard's index is a row of runs, each a sorted file that covers a range of
// offsets, and then a capped tail in memory. It only repeats what the Shard
// says. Whatever is missing, stale or damaged becomes a hole in the row, and
// every hole is filled by reading that range again.
package lookup

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sluice-mq/sluice/wal"
)

const (
	// readDelay is how long commits pile up before they are read, unless a lookup is waiting.
	readDelay = 250 * time.Millisecond
	// retryWait follows a failure of the disk or the engine.
	retryWait = 2 * time.Second

	tailEntries    = 24 * blockEntries
	minTailEntries = blockEntries
)

// Fields says what is indexed.
type Fields struct{ Keys, Tags bool }

// Options define an Index.
type Options struct {
	Fields
	Volume *wal.Volume
	// Logs hold a [router.Message] in each record. The Index's files count against the Quota.
	Logs   []*wal.Log
	Quota  *wal.Quota
	Logger *slog.Logger
	// TailEntries is how many entries all the Shards hold in memory (default 8,184).
	TailEntries int
}

// An Index finds records in the Shards of one Stream. It is safe for concurrent use.
type Index struct {
	options Options
	shards  []*shard

	// The follower reads new records. The maintainer does the long jobs, so that no
	// lookup waits for a merge.
	follower, maintainer worker
	unwatch              []func()
	stop                 context.CancelFunc
	stopped              <-chan struct{}
	running              sync.WaitGroup
}

// Open starts an Index, which catches up with its Logs in the background.
func Open(o Options) *Index {
	ctx, stop := context.WithCancel(context.Background())
	x := &Index{options: o, follower: newWorker(), maintainer: newWorker(), stop: stop, stopped: ctx.Done()}
	for _, l := range o.Logs {
		x.shards = append(x.shards, &shard{
			index: x, log: l, dir: folder(o.Volume, l.Name()), tailCap: max(cmp.Or(o.TailEntries, tailEntries)/len(o.Logs), minTailEntries),
		})
		x.unwatch = append(x.unwatch, l.Watch(func() { wake(x.follower.soon) }))
	}
	x.running.Go(func() { x.work(ctx, &x.follower, (*shard).follow) })
	x.running.Go(func() { x.work(ctx, &x.maintainer, (*shard).maintain) })
	return x
}

func folder(v *wal.Volume, log string) string { return filepath.Join(v.Dir(), "index", log) }

// Remove deletes the files of a Log's index, which must not be open.
func Remove(v *wal.Volume, log string) error {
	if v.ReadOnly() {
		return nil
	}
	return os.RemoveAll(folder(v, log))
}

// Trimmed says that records were removed, so that their entries go too. It does not block.
func (x *Index) Trimmed() { wake(x.maintainer.now) }

// Rebuild discards the Index's files, which are then made again from the Logs.
func (x *Index) Rebuild() {
	for _, s := range x.shards {
		s.drop(s.snapshot()...)
	}
}

// A Status is an Index's condition.
type Status struct {
	// Bytes is what counts against the Quota.
	Bytes int64
	// Behind counts the records that are yet to be indexed, and Err says what holds them up.
	Behind uint64
	Err    error
}

// Status reports the Index's condition.
func (x *Index) Status() (st Status) {
	for _, s := range x.shards {
		b := s.log.Bounds()
		s.mu.Lock()
		st.Bytes += s.charged
		st.Behind += s.uncovered(b.First, b.Next)
		s.mu.Unlock()
	}
	if st.Err = x.follower.failure(); st.Err == nil {
		st.Err = x.maintainer.failure()
	}
	return st
}

// Close stops the Index. The tails are not saved: they are short, and are read again.
func (x *Index) Close() {
	for _, unwatch := range x.unwatch {
		unwatch()
	}
	x.stop()
	x.running.Wait()
	x.options.Quota.Charge(-x.Status().Bytes)
}

// A worker is a goroutine that takes steps on each Shard in turn.
type worker struct {
	now, soon chan struct{}

	mu  sync.Mutex
	err error
}

func newWorker() worker { return worker{now: make(chan struct{}, 1), soon: make(chan struct{}, 1)} }

func wake(notifier chan struct{}) {
	select {
	case notifier <- struct{}{}:
	default:
	}
}

func (w *worker) failure() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.err
}

// A step reports whether there is more to do at once.
type step func(*shard, context.Context, *wal.Page) (more bool, err error)

func (x *Index) work(ctx context.Context, w *worker, take step) {
	var page wal.Page
	for {
		var failure error
		busy := false
		for _, s := range x.shards {
			page.MaxRecords = s.tailCap / 8 // so that one Page does not take a tail far past its cap
			more, err := take(s, ctx, &page)
			if ctx.Err() != nil {
				return
			}
			busy = busy || more && err == nil
			if err != nil {
				failure = err
			}
		}
		if failure != nil && w.failure() == nil {
			x.options.Logger.Warn("cannot keep an index up to date, and will try again", "cause", failure)
		}
		if failure != nil || !busy { // a step that gets on need not have cleared the failure
			w.mu.Lock()
			w.err = failure
			w.mu.Unlock()
		}
		if !busy {
			w.sleep(ctx, failure != nil)
		}
	}
}

func (w *worker) sleep(ctx context.Context, failed bool) {
	pause := retryWait
	if !failed {
		select {
		case <-w.soon:
			pause = readDelay
		case <-w.now:
			return
		case <-ctx.Done():
		}
	}
	select {
	case <-time.After(pause):
	case <-w.now:
	case <-ctx.Done():
	}
}

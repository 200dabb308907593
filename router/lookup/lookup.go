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
	"github.com/sluice-mq/sluice/wal/worker"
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
	follower, maintainer job
	stops                []func()
	stopped              <-chan struct{}
}

// Open starts an Index, which catches up with its Logs in the background.
func Open(o Options) *Index {
	ctx, stop := context.WithCancel(context.Background())
	x := &Index{options: o, follower: newJob(), maintainer: newJob(), stops: []func(){stop}, stopped: ctx.Done()}
	for _, l := range o.Logs {
		x.shards = append(x.shards, &shard{
			index: x, log: l, dir: folder(o.Volume, l.Name()), tailCap: max(cmp.Or(o.TailEntries, tailEntries)/len(o.Logs), minTailEntries),
		})
		x.stops = append(x.stops, l.Watch(x.follower.soon.Send))
	}
	x.stops = append(x.stops, worker.Go(func(context.Context) { x.work(ctx, &x.follower, (*shard).follow) }))
	x.stops = append(x.stops, worker.Go(func(context.Context) { x.work(ctx, &x.maintainer, (*shard).maintain) }))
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

// Trimmed says that records were removed, so that their entries go too. It must not overlap Close.
//
// Runs that have expired go at once. An index can take more space than its compressed records,
// and while they counted, a Stream that is over its cap would give up more records in their place.
func (x *Index) Trimmed() {
	for _, s := range x.shards {
		s.dropExpired()
	}
	x.maintainer.now.Send()
}

// Lingering is the most of an Index of this size that may outlive its records.
func Lingering(bytes int64) int64 { return bytes / mergeShare }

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
	st.Err = cmp.Or(x.follower.failure(), x.maintainer.failure())
	return st
}

// Close stops the Index. The tails are not saved: they are short, and are read again.
func (x *Index) Close() {
	for _, stop := range x.stops {
		stop()
	}
	x.options.Quota.Charge(-x.Status().Bytes)
}

// A job is a goroutine that takes steps on each Shard in turn.
type job struct {
	now, soon worker.Signal

	mu  sync.Mutex
	err error
}

func newJob() job { return job{now: worker.NewSignal(), soon: worker.NewSignal()} }

func (j *job) failure() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.err
}

// A step reports whether there is more to do at once.
type step func(*shard, context.Context, *wal.Page) (more bool, err error)

func (x *Index) work(ctx context.Context, j *job, take step) {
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
			failure = cmp.Or(err, failure)
		}
		if failure != nil && j.failure() == nil {
			x.options.Logger.Warn("cannot keep an index up to date, and will try again", "cause", failure)
		}
		if failure != nil || !busy { // a step that gets on need not have cleared the failure
			j.mu.Lock()
			j.err = failure
			j.mu.Unlock()
		}
		if !busy {
			j.sleep(ctx, failure != nil)
		}
	}
}

func (j *job) sleep(ctx context.Context, failed bool) {
	pause := retryWait
	if !failed {
		select {
		case <-j.soon:
			pause = readDelay
		case <-j.now:
			return
		case <-ctx.Done():
		}
	}
	select {
	case <-time.After(pause):
	case <-j.now:
	case <-ctx.Done():
	}
}

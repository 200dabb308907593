// Package mysql is the engine that keeps records as rows of a MySQL or MariaDB table.
//
// A database cannot take part in a round: it would hold up every other Shard, and
// a commit that times out has no known outcome. So a Shard commits to a bounded
// buffer of segments on flash, like any other, and the engine's own committer
// moves the records on. Everything but reading an old record works without the database.
package mysql

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

// Name is the engine's.
const Name = "mysql"

const (
	minRetry = 100 * time.Millisecond
	maxRetry = 5 * time.Second
	// drainWait is how long a clean stop waits for a database that is working.
	drainWait = 2 * time.Second
	// A tombstone is named for the id of a deleted Shard, until its rows are gone.
	tombstoneSuffix = ".deleted"
)

// An Engine keeps Shards in a database. It does nothing until it has one.
type Engine struct {
	wal.Engine // of the buffers
	volume     *wal.Volume
	logger     *slog.Logger
	database   atomic.Pointer[Database]

	wake worker.Signal // to the committer
	stop func()        // nil unless that runs

	mu     sync.Mutex // guards the rest
	shards map[*shard]struct{}
	// cause is why the committer's last turn failed.
	cause error
}

// New returns the engine, with no database.
func New(v *wal.Volume, logger *slog.Logger) *Engine {
	e := &Engine{
		Engine: wal.NewSegmentEngine(v, wal.Preallocated(v, Name)),
		volume: v, logger: logger, wake: worker.NewSignal(), shards: map[*shard]struct{}{},
	}
	e.database.Store(&Database{})
	return e
}

// Use has the Engine read from a Database in place of its last, which it closes. It writes
// nothing there until Start. Both are called once the Store is open, one call at a time.
func (e *Engine) Use(d *Database) {
	if e.stop != nil {
		e.stop()
		e.stop = nil
	}
	e.database.Swap(d).Close()
}

// Start sends records to the Database from now on, without waiting for it.
func (e *Engine) Start() {
	if d := e.database.Load(); d.pool != nil && !e.volume.ReadOnly() {
		e.stop = worker.Go(func(ctx context.Context) { e.commitLoop(ctx, d) })
	}
}

// Close sends what is waiting, if the database is quick about it, and disconnects.
func (e *Engine) Close() error {
	for began := time.Now(); e.stop != nil && time.Since(began) < drainWait; time.Sleep(5 * time.Millisecond) {
		if waiting, cause := e.Waiting(); waiting == 0 || cause != nil {
			break
		}
	}
	e.Use(&Database{})
	return nil
}

// Traits implements [wal.Engine].
func (e *Engine) Traits() wal.Traits { return wal.Traits{Durable: true, Remote: true} }

// Check implements [wal.Checker].
func (e *Engine) Check(ctx context.Context) error { return e.database.Load().prepare(ctx) }

// Waiting counts the records that are only on flash, and says what keeps them there.
func (e *Engine) Waiting() (records uint64, cause error) {
	for _, s := range e.open() {
		waiting, why := s.Waiting()
		records, cause = records+waiting, cmp.Or(cause, why)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return records, cmp.Or(cause, e.cause)
}

func (e *Engine) open() []*shard {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Keys(e.shards))
}

func (e *Engine) root() string { return filepath.Join(e.volume.Dir(), Name) }

func (e *Engine) tombstone(id uint64) string {
	return filepath.Join(e.root(), strconv.FormatUint(id, 10)+tombstoneSuffix)
}

// Open implements [wal.Engine].
func (e *Engine) Open(name string) (wal.Shard, wal.Tail, error) {
	buffer, tail, err := e.Engine.Open(name)
	if err != nil {
		return nil, tail, err
	}
	s := &shard{Shard: buffer, engine: e, name: name}
	if s.manifest, err = readManifest(s.manifestPath()); errors.Is(err, errDamaged) {
		e.logger.Error("the list of a Shard's rows is damaged, so those that are only in the database are left there and not read",
			"event", "repair", "shard", name)
	} else if err != nil {
		return nil, tail, errors.Join(err, buffer.Close())
	}
	s.recorded, s.saved = s.id != 0, s.first
	if !s.recorded {
		s.id = 1 + rand.Uint64N(1<<63-1) // it fits a signed column, and is never 0
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.shards[s] = struct{}{}
	return s, tail, nil
}

// Delete implements [wal.Engine]. The rows go when the database can be reached.
func (e *Engine) Delete(name string) error {
	m, err := readManifest(filepath.Join(e.root(), name, manifestName))
	if err == nil && m.id != 0 {
		err = e.volume.WriteFile(e.tombstone(m.id), nil)
	}
	if err != nil && !errors.Is(err, errDamaged) {
		return err
	}
	defer e.wake.Send()
	return e.Engine.Delete(name)
}

func (e *Engine) commitLoop(ctx context.Context, d *Database) {
	c := committer{engine: e, database: d, page: wal.Page{MaxBytes: batchBytes, MaxRecords: batchRows}}
	for retry := minRetry; ; {
		more, err := c.turn(ctx)
		if ctx.Err() != nil {
			return
		}
		e.report(err)
		wake, again := e.wake, (<-chan time.Time)(nil)
		switch {
		case more:
			continue
		case err == nil:
			retry = minRetry
		case d.down.Load() != nil:
			wake = nil
			fallthrough
		default:
			again, retry = time.After(retry), min(2*retry, maxRetry)
		}
		select {
		case <-wake:
		case <-again:
		case <-ctx.Done():
			return
		}
	}
}

func (e *Engine) report(cause error) {
	e.mu.Lock()
	last := e.cause
	e.cause = cause
	e.mu.Unlock()
	switch {
	case last == nil && cause != nil:
		e.logger.Warn("the database is not taking records, so they wait on flash", "event", "database", "cause", cause)
	case last != nil && cause == nil:
		e.logger.Info("the database is taking records again", "event", "database")
	}
}

// deleted lists the Shards whose rows are to go. One that is open has outlived
// its tombstone through a power cut, and keeps them.
func (e *Engine) deleted() (ids []uint64) {
	entries, _ := os.ReadDir(e.root()) // the next turn looks again
	for _, entry := range entries {
		number, ok := strings.CutSuffix(entry.Name(), tombstoneSuffix)
		if id, err := strconv.ParseUint(number, 10, 64); ok && err == nil && !slices.ContainsFunc(e.open(), func(s *shard) bool { return s.id == id }) {
			ids = append(ids, id)
		}
	}
	return ids
}

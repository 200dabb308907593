package storage

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/sorted"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	migrationPrefix = "migration/"
	// Each try copies a Shard afresh, so they grow rare.
	minMigrationRetry = time.Second
	maxMigrationRetry = 10 * time.Minute
)

// A Migration moves an Owner's Logs to an engine, one at a time. It is in the
// control Shard from before the first moves until the Owner is given that engine.
type Migration struct {
	Owner `json:"-"`
	// From is the engine that the Owner was given, and may go on naming.
	From string `json:"from"`
	To   string `json:"to"`
	Done bool   `json:"done,omitempty"`
	// First is where each Log began, since records that were given up may be back after a power cut.
	First map[string]uint64 `json:"first,omitempty"`
	// Copied counts up to Total, in records. Err is what holds it up.
	Copied, Total uint64 `json:"-"`
	Err           error  `json:"-"`
}

type migration struct {
	Migration // guarded by migrations.mu, but for its Owner and engines, which never change
	stop      func()
}

type migrations struct {
	ended    worker.Signal
	defining sync.Mutex // held to start or stop one; taken before mu

	mu      sync.Mutex
	byOwner map[Owner]*migration // changed only under both locks
}

func (s *Storage) loadMigrations() error {
	s.migrations.ended, s.migrations.byOwner = worker.NewSignal(), map[Owner]*migration{}
	stored, err := s.Control.Scan(migrationPrefix)
	for path, value := range stored {
		m := &migration{stop: func() {}}
		if parts := strings.Split(path, "/"); len(parts) == 3 && json.Unmarshal(value, &m.Migration) == nil {
			m.Owner = Owner{parts[0], strings.TrimSuffix(parts[1], "s"), parts[2]}
			s.migrations.byOwner[m.Owner] = m
			for _, l := range s.LogsOf(m.Owner) {
				_ = l.Trim(m.First[l.Name()]) // they are hidden even on a failing disk
			}
		}
	}
	return err
}

// movedTo gives the engine for an Owner that names one, and whether a Migration decides it.
func (s *Storage) movedTo(o Owner, engine string) (string, bool) {
	if m := s.migrations.get(o); m != nil && (engine == m.From || engine == m.To) {
		return m.To, true
	}
	return engine, false
}

// Migrate starts to move the open Logs of an Owner that was given the engine from.
// It replaces any earlier Migration, and once it returns, a power cut only delays it.
func (s *Storage) Migrate(ctx context.Context, o Owner, open []*wal.Log, from, to string) error {
	s.migrations.defining.Lock()
	defer s.migrations.defining.Unlock()
	m := Migration{Owner: o, From: from, To: to, First: map[string]uint64{}}
	for _, l := range s.LogsOf(o) {
		if b := l.Bounds(); slices.Contains(open, l) || b.Len() > 0 {
			m.First[l.Name()] = b.First
		} else if err := l.Delete(); err != nil { // left by an earlier engine or count of Shards
			return err
		}
	}
	old := s.migrations.get(o)
	if old != nil {
		old.stop() // or it could store its end over this one
	}
	if err := s.store(ctx, m); err != nil {
		if old != nil {
			s.start(old)
		}
		return err
	}
	s.begin(m)
	return nil
}

// begin starts a Migration in place of any earlier one. The caller holds defining.
func (s *Storage) begin(next Migration) {
	if old := s.migrations.get(next.Owner); old != nil {
		old.stop()
	}
	m := &migration{Migration: next}
	s.migrations.note(func() { s.migrations.byOwner[m.Owner] = m })
	s.Logger.Info("a migration has begun", "event", "migration", "namespace", m.Namespace, m.Kind, m.Name, "to", m.To)
	s.start(m)
}

func (all *migrations) get(o Owner) *migration {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byOwner[o]
}

func (s *Storage) store(ctx context.Context, m Migration) error {
	return s.Control.Commit(ctx, control.SetJSON(migrationPrefix+m.Path(), m))
}

// ResumeMigrations takes up those that the last run left. It is called once, before any other begins.
func (s *Storage) ResumeMigrations() {
	s.migrations.defining.Lock()
	defer s.migrations.defining.Unlock()
	for _, m := range s.migrations.byOwner {
		s.start(m)
	}
}

// start runs a migration that is stopped, until it is done or stopped again. The caller holds defining.
func (s *Storage) start(m *migration) {
	if m.Done {
		return
	}
	m.stop = worker.Go(func(ctx context.Context) {
		for retry := minMigrationRetry; ; retry = min(2*retry, maxMigrationRetry) {
			err := s.move(ctx, m)
			if err == nil || ctx.Err() != nil {
				return
			}
			s.migrations.note(func() { m.Err = err })
			s.Logger.Warn("a migration failed, and will be tried again", "event", "migration", "namespace", m.Namespace, m.Kind, m.Name, "cause", err)
			if !worker.Sleep(ctx, retry) {
				return
			}
		}
	})
}

func (all *migrations) note(change func()) {
	all.mu.Lock()
	defer all.mu.Unlock()
	change()
}

func (s *Storage) move(ctx context.Context, m *migration) error {
	logs := s.LogsOf(m.Owner)
	for i, l := range logs {
		progress := func(next uint64, held error) {
			var copied, total uint64
			for j, other := range logs {
				b := other.Bounds()
				total += b.Len()
				if j < i {
					copied += b.Len()
				} else if j == i {
					copied += max(next, b.First) - b.First
				}
			}
			s.migrations.note(func() { m.Copied, m.Total, m.Err = copied, total, held })
		}
		progress(0, nil)
		if err := l.Move(ctx, m.To, progress); err != nil {
			return fmt.Errorf("%s: %w", l.Name(), err)
		}
	}
	if err := s.store(ctx, Migration{Owner: m.Owner, From: m.From, To: m.To, Done: true}); err != nil {
		return err
	}
	s.migrations.note(func() { m.Done, m.Copied, m.Err = true, m.Total, nil })
	s.Logger.Info("a migration has ended", "event", "migration", "namespace", m.Namespace, m.Kind, m.Name, "to", m.To)
	s.migrations.ended.Send()
	return nil
}

// MigrationEnded gives a value after one or more Migrations have become Done.
func (s *Storage) MigrationEnded() <-chan struct{} { return s.migrations.ended }

// Migrations lists them by Owner.
func (s *Storage) Migrations() (list []Migration) {
	s.migrations.mu.Lock()
	defer s.migrations.mu.Unlock()
	for _, m := range s.migrations.byOwner {
		list = append(list, m.Migration)
	}
	sorted.InPlace(list, func(a, b Migration) int { return cmp.Compare(a.Path(), b.Path()) })
	return list
}

// ForgetMigrations drops those that are Done and no longer needed: the Owner is
// gone, or has stopped naming the old engine. Given gives "" for one that is not open.
func (s *Storage) ForgetMigrations(given func(Owner) string) {
	all := &s.migrations
	all.defining.Lock()
	defer all.defining.Unlock()
	for _, m := range s.Migrations() {
		engine := given(m.Owner)
		needless := engine == m.To || engine != "" && engine != m.From || len(s.LogsOf(m.Owner)) == 0
		// On a failing disk the next call tries again.
		if m.Done && needless && s.Control.Commit(context.Background(), control.Change{Key: migrationPrefix + m.Path()}) == nil {
			all.get(m.Owner).stop()
			all.note(func() { delete(all.byOwner, m.Owner) })
		}
	}
}

func (s *Storage) stopMigrations() {
	s.migrations.defining.Lock()
	defer s.migrations.defining.Unlock()
	for _, m := range s.migrations.byOwner {
		m.stop()
	}
}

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
	"github.com/sluice-mq/sluice/wal"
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
	Owner
	// From is the engine that the Owner was given, and may go on naming.
	From, To string
	Done     bool
	// Copied counts up to Total, in records. Err is what holds it up.
	Copied, Total uint64
	Err           error
}

type storedMigration struct {
	From string `json:"from"`
	To   string `json:"to"`
	Done bool   `json:"done,omitempty"`
	// First is where each Log began, since records that were given up may be back after a power cut.
	First map[string]uint64 `json:"first,omitempty"`
}

type migration struct {
	stop func()
	// Guarded by migrations.mu.
	storedMigration
	copied, total uint64
	err           error
}

type migrations struct {
	ended    chan struct{}
	defining sync.Mutex // held to start or stop one; taken before mu

	mu      sync.Mutex
	byOwner map[Owner]*migration
}

func (s *Storage) loadMigrations() error {
	s.migrations.ended, s.migrations.byOwner = make(chan struct{}, 1), map[Owner]*migration{}
	stored, err := s.Control.Scan(migrationPrefix)
	for path, value := range stored {
		m := &migration{stop: func() {}}
		if parts := strings.Split(path, "/"); len(parts) == 3 && json.Unmarshal(value, &m.storedMigration) == nil {
			o := Owner{parts[0], strings.TrimSuffix(parts[1], "s"), parts[2]}
			s.migrations.byOwner[o] = m
			for _, l := range s.LogsOf(o) {
				_ = l.Trim(m.First[l.Name()]) // they are hidden even on a failing disk
			}
		}
	}
	return err
}

// movedTo gives the engine for an Owner that names one, and whether a Migration decides it.
func (s *Storage) movedTo(o Owner, engine string) (string, bool) {
	s.migrations.mu.Lock()
	defer s.migrations.mu.Unlock()
	if m := s.migrations.byOwner[o]; m != nil && (engine == m.From || engine == m.To) {
		return m.To, true
	}
	return engine, false
}

// Migrate starts to move the open Logs of an Owner that was given the engine from.
// It replaces any earlier Migration, and once it returns, a power cut only delays it.
func (s *Storage) Migrate(ctx context.Context, o Owner, open []*wal.Log, from, to string) error {
	all := &s.migrations
	all.defining.Lock()
	defer all.defining.Unlock()
	m := &migration{storedMigration: storedMigration{From: from, To: to, First: map[string]uint64{}}}
	for _, l := range s.LogsOf(o) {
		if b := l.Bounds(); slices.Contains(open, l) || b.First < b.Next {
			m.First[l.Name()] = b.First
		} else if err := l.Delete(); err != nil { // left by an earlier engine or count of Shards
			return err
		}
	}
	if old := all.get(o); old != nil {
		old.stop() // or it could store its end over this one
	}
	if err := s.store(ctx, o, m.storedMigration); err != nil {
		if old := all.get(o); old != nil && !old.Done {
			s.start(o, old)
		}
		return err
	}
	s.begin(o, m)
	return nil
}

// begin starts a migration in place of any earlier one. The caller holds defining.
func (s *Storage) begin(o Owner, m *migration) {
	if old := s.migrations.get(o); old != nil {
		old.stop()
	}
	s.migrations.note(func() { s.migrations.byOwner[o] = m })
	s.Logger.Info("a migration has begun", "event", "migration", "namespace", o.Namespace, o.Kind, o.Name, "to", m.To)
	s.start(o, m)
}

func (all *migrations) get(o Owner) *migration {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byOwner[o]
}

func (s *Storage) store(ctx context.Context, o Owner, m storedMigration) error {
	value, _ := json.Marshal(m) // strings and numbers always marshal
	return s.Control.Commit(ctx, control.Change{Key: migrationPrefix + o.Path(), Value: value})
}

// ResumeMigrations takes up those that the last run left. It is called once, before any other begins.
func (s *Storage) ResumeMigrations() {
	s.migrations.defining.Lock()
	defer s.migrations.defining.Unlock()
	for _, m := range s.Migrations() {
		if !m.Done {
			s.start(m.Owner, s.migrations.get(m.Owner))
		}
	}
}

// start runs a migration until it is done or stopped. The caller holds defining.
func (s *Storage) start(o Owner, m *migration) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	m.stop = func() { cancel(); running.Wait() }
	running.Go(func() {
		for retry := minMigrationRetry; ; retry = min(2*retry, maxMigrationRetry) {
			err := s.move(ctx, o, m)
			if err == nil || ctx.Err() != nil {
				return
			}
			s.migrations.note(func() { m.err = err })
			s.Logger.Warn("a migration failed, and will be tried again", "event", "migration", "namespace", o.Namespace, o.Kind, o.Name, "cause", err)
			select {
			case <-time.After(retry):
			case <-ctx.Done():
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

func (s *Storage) move(ctx context.Context, o Owner, m *migration) error {
	logs := s.LogsOf(o)
	for i, l := range logs {
		progress := func(next uint64, held error) {
			var copied, total uint64
			for j, other := range logs {
				b := other.Bounds()
				total += b.Next - b.First
				if j < i {
					copied += b.Next - b.First
				} else if j == i {
					copied += max(next, b.First) - b.First
				}
			}
			s.migrations.note(func() { m.copied, m.total, m.err = copied, total, held })
		}
		progress(0, nil)
		if err := l.Move(ctx, m.To, progress); err != nil {
			return fmt.Errorf("%s: %w", l.Name(), err)
		}
	}
	if err := s.store(ctx, o, storedMigration{From: m.From, To: m.To, Done: true}); err != nil {
		return err
	}
	s.migrations.note(func() { m.Done, m.copied, m.err = true, m.total, nil })
	s.Logger.Info("a migration has ended", "event", "migration", "namespace", o.Namespace, o.Kind, o.Name, "to", m.To)
	select {
	case s.migrations.ended <- struct{}{}:
	default:
	}
	return nil
}

// MigrationEnded gives a value after one or more Migrations have become Done.
func (s *Storage) MigrationEnded() <-chan struct{} { return s.migrations.ended }

// Migrations lists them by Owner.
func (s *Storage) Migrations() (list []Migration) {
	s.migrations.mu.Lock()
	defer s.migrations.mu.Unlock()
	for o, m := range s.migrations.byOwner {
		list = append(list, Migration{o, m.From, m.To, m.Done, m.copied, m.total, m.err})
	}
	slices.SortFunc(list, func(a, b Migration) int { return cmp.Compare(a.Path(), b.Path()) })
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
	all := &s.migrations
	all.defining.Lock()
	defer all.defining.Unlock()
	for _, m := range all.byOwner { // which changes only under defining
		m.stop()
	}
}

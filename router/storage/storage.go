// Package storage opens the parts of a data folder in the right order, and
// holds them for the Destinations of every namespace.
package storage

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/clock"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/state"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	endPrefix  = "end/"
	clockKey   = "clock"
	runningKey = "running"
	// clockSaveEvery keeps an idle gateway from writing more than it must.
	clockSaveEvery = int64(time.Hour / time.Microsecond)
	// keepEndsFor is how long after a start the end of an absent Shard is kept. It
	// is the only trace of one that has vanished, until a Destination opens that again.
	keepEndsFor = time.Minute
)

// SessionPrefix starts the keys of sessions in the control Shard, which are too many to hold in memory.
const SessionPrefix = "session/"

// Options configure a Storage.
type Options struct {
	// Store's Ends are filled in. Its first engine keeps the control Shard.
	Store wal.Options
	// Logger defaults to none. A record with an "event" attribute is one for the ledger.
	Logger *slog.Logger
	// Memory defaults to one with no limit.
	Memory *budget.Budget
	// Spare, if set, keeps the account of losses while the state cannot be saved.
	Spare loss.Spare
	// Wall reads the wall clock (default time.Now).
	Wall func() time.Time
}

// A Storage is an open data folder.
type Storage struct {
	Store   *wal.Store
	State   *state.DB
	Control *control.Map
	Clock   *clock.Clock
	Memory  *budget.Budget
	Logger  *slog.Logger
	Losses  loss.Account

	// unopened are the ends in the state whose Shards this run has yet to see.
	unopened    map[string]uint64
	migrations  migrations
	stopSearch  func()
	pageRepairs pageRepairs
	// damage is what the search found. It may be read once searched is closed.
	damage         []Damage
	searched       chan struct{}
	onDamage       atomic.Pointer[func(Damage)]
	countingDamage sync.Mutex
	// vanished has a VanishedShard by the name of each Log that no Destination has asked about.
	vanished sync.Map
	unsaved  atomic.Pointer[error]
}

// Open recovers the Volume's contents, and logs what it had to mend.
func Open(v *wal.Volume, o Options) (*Storage, error) {
	s := &Storage{Logger: cmp.Or(o.Logger, slog.New(slog.DiscardHandler)), Memory: cmp.Or(o.Memory, new(budget.Budget))}
	var err error
	if s.State, err = state.Open(v); err != nil {
		return nil, err
	}
	o.Store.Ends = map[string]uint64{}
	for key, value := range s.State.Scan(endPrefix) {
		o.Store.Ends[key], _ = binary.Uvarint(value)
	}
	o.Store.Unclean = s.State.Get(runningKey) != nil
	o.Store.OnFailed = func(refused, lost uint64) { s.countFailed(v, refused, lost) }
	o.Store.OnPageRepair = func(r wal.PageRepair) { s.reportPageRepair(r, v.ReadOnly()) }
	if s.Store, err = wal.Open(v, o.Store); err != nil {
		return nil, errors.Join(err, s.State.Close())
	}
	// The ends must stay those that the Store was opened with.
	s.State.UseLog(s.Store, o.Store.Engines[0].Name(), endPrefix)
	s.unopened = maps.Clone(o.Store.Ends)
	s.noteVanished(!o.Store.Unclean)
	used := len(s.Store.Logs()) > 0
	log, err := s.Store.Log(o.Store.Engines[0].Name(), "control")
	if err == nil {
		s.Control, err = control.Open(s.Store, log, control.Options{Memory: s.Memory, OnDisk: SessionPrefix, OnDamage: s.reportControlDamage})
	}
	if err == nil {
		if err = s.loadMigrations(); err != nil {
			s.Control.Close()
		}
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("control Shard: %w", err), s.Store.Close(), s.State.Close())
	}
	s.report(used)
	past := loss.Past{Used: used, StateLost: s.State.Lost() != nil || used && s.State.Get(clockKey) == nil}
	s.startClock(o.Wall)
	s.Losses.Open(loss.Options{State: s.State, Copy: lossCopy{s}, Spare: o.Spare, Stamp: s.Clock.Stamp, Logger: s.Logger, Past: past})
	s.State.AfterSave(s.Losses.NoteSave)
	opened := time.Now()
	s.State.BeforeSave(func() { s.noteEnds(time.Since(opened) >= keepEndsFor) })
	s.State.Put(runningKey, []byte{1})
	_ = s.State.Save() // a disk that cannot be written must not stop the start
	s.searched = make(chan struct{})
	s.stopSearch = worker.Go(func(ctx context.Context) {
		s.searchForDamage(ctx)
		s.scrub(ctx)
	})
	return s, nil
}

func (s *Storage) report(used bool) {
	switch {
	case s.State.Lost() != nil:
		s.Logger.Warn("the state file is damaged, so it is set aside; some messages may be delivered again",
			"event", "repair", "file", state.FileName, "cause", s.State.Lost())
	case used && s.State.Get(clockKey) == nil:
		s.Logger.Warn("the state file is missing; some messages may be delivered again", "event", "repair", "file", state.FileName)
	case s.State.Get(runningKey) != nil:
		s.Logger.Warn("the last run did not stop cleanly", "event", "unclean_stop")
	}
	for _, r := range s.Store.Repairs() {
		if r.Dropped > 0 {
			s.Logger.Warn("dropped an unfinished write from the end of a Shard",
				"event", "repair", "shard", r.Log, "next", r.Next, "records", r.Dropped)
		}
		if r.AtMost {
			s.Logger.Error("the last segment of a Shard is lost, or the end of the journal; how many of its records were there is not known, so all that could have been count as damaged",
				"event", "repair", "shard", r.Log, "first", r.Next-r.Missing, "next", r.Next, "at_most", r.Missing)
		} else if r.Missing > 0 {
			s.Logger.Error("stored records are missing from the end of a Shard",
				"event", "repair", "shard", r.Log, "first", r.Next-r.Missing, "next", r.Next, "records", r.Missing)
		}
	}
	if n := s.Control.Damaged(); n > 0 {
		s.reportControlDamage(n)
	}
}

func (s *Storage) reportControlDamage(records uint64) {
	s.Logger.Error("records of the control Shard are damaged", "event", "repair", "records", records)
}

func (s *Storage) startClock(wall func() time.Time) {
	var saved clock.Saved
	_ = json.Unmarshal(s.State.Get(clockKey), &saved) // without it, the records give the time
	s.Clock = clock.New(clock.Options{Saved: saved, Floor: s.Store.Time(), Wall: wall, OnStep: func(step time.Duration) {
		s.Logger.Warn("the wall clock stepped", "event", "clock_step", "by", step.Round(time.Millisecond).String())
		s.putClock(s.Clock.Save()) // soon, since a route's windows go by when it stepped
	}})
	saved = clock.Saved{}
	s.State.BeforeSave(func() {
		now := s.Clock.Save()
		stopping := s.State.Get(runningKey) == nil
		if stopping || now.Steady-saved.Steady >= clockSaveEvery || len(saved.Eras) == 0 ||
			now.Eras[len(now.Eras)-1] != saved.Eras[len(saved.Eras)-1] {
			saved = now
			s.putClock(now)
		}
	})
}

func (s *Storage) putClock(saved clock.Saved) {
	value, _ := json.Marshal(saved) // numbers always marshal
	s.State.Put(clockKey, value)
}

func (s *Storage) noteEnds(forgetOthers bool) {
	ends := s.Store.Ends()
	for key, end := range ends {
		s.State.Put(endPrefix+key, binary.AppendUvarint(nil, end))
		delete(s.unopened, key)
	}
	for key := range s.State.Scan(endPrefix) {
		_, exists := ends[key]
		if _, awaited := s.unopened[key]; !exists && (forgetOthers || !awaited) {
			s.State.Put(endPrefix+key, nil)
		}
	}
	s.Store.ForgetEnds(func(key string) bool { return s.State.Get(endPrefix+key) != nil || s.State.Saved(endPrefix+key) != nil })
}

// Vanished gives, by ENGINE/NAME, the last known end of each Shard that had records and is gone.
func (s *Storage) Vanished() map[string]uint64 {
	gone, present := map[string]uint64{}, map[string]bool{}
	for _, l := range s.Store.Logs() {
		present[l.Name()] = true // on any engine, as it may have moved
	}
	for key, value := range s.State.Scan(endPrefix) {
		end, _ := binary.Uvarint(value)
		if _, name, _ := strings.Cut(key, "/"); !present[name] && end > 0 {
			gone[key] = end
		}
	}
	return gone
}

// NoteUnsaved is told what a part could not store as it closed. The stop is then not clean.
func (s *Storage) NoteUnsaved(err error) { s.unsaved.Store(&err) }

// Close syncs what is buffered and saves the state. Destinations are closed
// before it, and the Volume after.
func (s *Storage) Close() error {
	s.stopSearch()
	s.stopMigrations()
	s.Losses.UpdateCopy()
	s.Control.Close()
	err := s.Store.Close()
	if unsaved := s.unsaved.Load(); err == nil && unsaved != nil {
		err = *unsaved
	}
	s.Losses.Close(err == nil) // last, since all that closes may count
	if err == nil {
		s.State.Put(runningKey, nil)
	}
	return errors.Join(err, s.State.Close())
}

// searchForDamage reports lost segments that recovery does not read, and that may have
// no reader to come upon them. It first waits a second, so that its reads do not slow the start.
func (s *Storage) searchForDamage(ctx context.Context) {
	defer close(s.searched)
	if s.Store.Volume().ReadOnly() || !worker.Sleep(ctx, time.Second) {
		return
	}
	for _, l := range s.Store.Logs() {
		err := l.FindDamage(ctx, func(span wal.Span) {
			reported := func(r wal.Repair) bool { return r.Log == l.Name() && r.Missing > 0 && r.Next == span.Next }
			if !slices.ContainsFunc(s.Store.Repairs(), reported) {
				s.damage = append(s.damage, Damage{l, span})
				s.logDamage(Damage{l, span})
			}
		})
		if err != nil {
			s.Logger.Error("cannot read a Shard", "event", "storage", "shard", l.Name(), "cause", err)
		}
	}
}

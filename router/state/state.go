// Package state owns the bbolt file that holds progress, such as cursors.
// Losing it may redeliver messages but never loses one, so it is written in
// the background and never on the way to an ack. Between its saves, the changes
// ride along with other commits: see recent.go.
//
// Values are held in memory and must stay small: none may grow with a backlog.
package state

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

const (
	// A rare change is saved within checkEvery, and a steady run of them every saveEvery,
	// which leaves time for a lazy commit within the promised 10 s.
	checkEvery = time.Second
	saveEvery  = 8 * time.Second
	saveBurst  = 6
	// maxUnsaved is the longest that the write budget, or a lack of Puts, puts off a save.
	// It is also how often a steady run of changes reaches the file, which costs as much flash as five commits.
	maxUnsaved = time.Minute
)

// A DB is a map whose changes reach the disk soon. It is safe for concurrent use.
type DB struct {
	volume *wal.Volume
	lost   error
	saver  *worker.Worker

	saving    sync.Mutex // guards file, recent and the hooks; taken before mu
	file      file
	recent    *recentLog
	hooks     []func()
	afterSave func(error)

	mu      sync.Mutex // guards the rest
	values  map[string][]byte
	saved   map[string][]byte // shares its values with values
	changes map[string][]byte // since the last save to the file began; an empty value deletes
	// fresh says that there are changes which have been given to neither the file nor the recentLog.
	fresh bool
}

// Open reads the state. A file that fails any check is set aside, and the state
// starts empty. Only a file of a newer format is an error.
func Open(v *wal.Volume) (*DB, error) {
	db := &DB{volume: v, file: file{volume: v}, changes: map[string][]byte{}}
	var err error
	if db.values, db.lost, err = db.file.load(); err != nil {
		return nil, err
	}
	db.saved = maps.Clone(db.values)
	db.saver = worker.New(worker.Options{Every: checkEvery}, db.saveWhenDue())
	if !v.ReadOnly() {
		db.saver.Start()
	}
	return db, nil
}

// Lost says why the file was set aside at Open, or is nil.
func (db *DB) Lost() error { return db.lost }

// Get returns a value, which must not be changed, or nil.
func (db *DB) Get(key string) []byte {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.values[key]
}

// Saved is like Get, but gives what a power cut would leave.
func (db *DB) Saved(key string) []byte {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.saved[key]
}

// Scan returns the values whose keys have a prefix, by the rest of the key.
func (db *DB) Scan(prefix string) map[string][]byte {
	db.mu.Lock()
	defer db.mu.Unlock()
	found := map[string][]byte{}
	for key, value := range db.values {
		if rest, ok := strings.CutPrefix(key, prefix); ok {
			found[rest] = value
		}
	}
	return found
}

// Put sets a value, which it keeps. An empty one deletes the key.
func (db *DB) Put(key string, value []byte) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if !bytes.Equal(db.values[key], value) {
		set(db.values, key, value)
		db.changes[key], db.fresh = value, true
	}
}

func set(m map[string][]byte, key string, value []byte) {
	if len(value) == 0 {
		delete(m, key)
	} else {
		m[key] = value
	}
}

// BeforeSave adds a function that Puts what is worth saving with other changes,
// and every minute, but not worth a save of its own.
func (db *DB) BeforeSave(hook func()) {
	db.saving.Lock()
	defer db.saving.Unlock()
	db.hooks = append(db.hooks, hook)
}

// AfterSave sets the function that is told how each write of changes went.
func (db *DB) AfterSave(hook func(error)) {
	db.saving.Lock()
	defer db.saving.Unlock()
	db.afterSave = hook
}

// Changed reports whether a save has anything to write.
func (db *DB) Changed() bool {
	db.mu.Lock()
	defer db.mu.Unlock()
	return len(db.changes) > 0
}

// Save writes the changes now. If that fails they are kept for the next try, and
// the Volume has a fault until one succeeds.
func (db *DB) Save() error {
	if db.volume.ReadOnly() {
		return nil
	}
	db.saving.Lock()
	defer db.saving.Unlock()
	for _, hook := range db.hooks {
		hook()
	}
	db.mu.Lock()
	changes := db.changes
	db.changes, db.fresh = map[string][]byte{}, false
	db.mu.Unlock()
	if len(changes) == 0 {
		return nil
	}

	err := db.file.save(db.saved, changes) // saved changes only under db.saving
	if errors.Is(err, syscall.ENOSPC) {    // this may be the last save before a stop
		db.volume.UseReserve()
		err = db.file.save(db.saved, changes)
	}
	db.volume.NoteOutcome(FileName+" cannot be saved, so a restart would deliver messages again", err)
	if db.afterSave != nil {
		db.afterSave(err)
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	for key, value := range changes {
		if err == nil {
			set(db.saved, key, value)
		} else {
			db.changes[key], db.fresh = db.values[key], true
		}
	}
	return err
}

func (db *DB) hasFresh() bool {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.fresh
}

func (db *DB) saveWhenDue() worker.Step {
	saves, fileSaves := rate.NewLimiter(rate.Every(saveEvery), saveBurst), rate.NewLimiter(rate.Every(maxUnsaved), saveBurst)
	last := time.Now()
	return func(ctx context.Context, _ bool) error {
		overdue := time.Since(last) >= maxUnsaved
		withinBudget := db.volume.BudgetGivesWay() || db.volume.PacingDelay() == 0
		if !overdue && (!db.hasFresh() || !withinBudget || !saves.Allow()) {
			return nil
		}
		toFile := db.Changed() && fileSaves.Allow()
		if overdue || toFile || !db.saveRecent(ctx) {
			_ = db.Save() // it notes its own failure
			last = time.Now()
		}
		return nil
	}
}

// Close saves and closes.
func (db *DB) Close() error {
	db.saver.Stop()
	err := db.Save()
	db.saving.Lock()
	defer db.saving.Unlock()
	db.file.close()
	return err
}

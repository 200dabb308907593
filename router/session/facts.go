package session

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
)

// facts stores the changes of Sessions in the control Shard. Those that a failed disk refuses are kept,
// and stored once it works, so that clients can connect, subscribe and take deliveries meanwhile.
type facts struct {
	storage *storage.Storage
	// behind says that there are unsaved changes.
	behind atomic.Bool

	mu sync.Mutex // guards the rest; held while changes are appended, which keeps their order
	// unsaved has the last value for each key, or nil for a deletion. All that is unsure is newer.
	unsaved map[string][]byte
	unsure  []unsureChanges
}

// unsureChanges have a Ticket that had not resolved when it was last looked at.
type unsureChanges struct {
	changes []control.Change
	ticket  wal.Ticket
}

// An urgency says how soon changes must be on flash.
type urgency uint8

const (
	atOnce urgency = iota
	// patient changes may wait for the write budget, and lazy ones also for another's sync.
	patient
	lazy
)

// unlessDiskFailed is nil for an error that only says that a Session's change is not on flash yet.
func unlessDiskFailed(err error) error {
	if errors.Is(err, wal.ErrFailed) {
		return nil
	}
	return err
}

// save takes no context, because memory has changed already. After [wal.ErrFailed], now or
// from the Ticket, the changes are stored later.
func (f *facts) save(u urgency, changes ...control.Change) (wal.Ticket, error) {
	if len(changes) == 0 {
		return wal.Ticket{}, nil
	}
	return f.saveWithUnsaved(u, changes)
}

func (f *facts) saveWithUnsaved(u urgency, changes []control.Change) (wal.Ticket, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.collect()
	if len(f.unsaved) > 0 {
		f.keep(changes)
		if err := f.storage.Store.Err(); errors.Is(err, wal.ErrFailed) {
			return wal.Ticket{}, wal.ForWriter(err)
		}
		changes = nil
		for key, value := range f.unsaved {
			changes = append(changes, control.Change{Key: key, Value: value})
		}
		f.unsaved = nil
	}
	if len(changes) == 0 {
		f.behind.Store(false)
		return wal.Ticket{}, nil
	}
	w := wal.Write{Entries: []wal.Entry{f.storage.Control.Entry(changes...)}, Lazy: u == lazy, NoWait: true}
	if u == patient {
		w.Pace = pace.Patient
	}
	if len(f.unsure) > 0 {
		w.After = f.unsure[len(f.unsure)-1].ticket // or an older value could be stored over this one
	}
	ticket, err := f.storage.Store.Append(context.Background(), &w)
	if err == nil {
		f.unsure = append(f.unsure, unsureChanges{changes, ticket})
		f.behind.Store(false)
		return ticket, nil
	}
	for _, earlier := range f.unsure {
		_ = earlier.ticket.Wait() // the failure has resolved them, or is about to
	}
	f.collect()
	f.keep(changes)
	return ticket, err
}

// collect takes back the changes whose Tickets have failed. The caller holds mu.
func (f *facts) collect() {
	for ; len(f.unsure) > 0; f.unsure = f.unsure[1:] {
		u := &f.unsure[0]
		if !u.ticket.Resolved() && len(f.unsaved) == 0 {
			return
		}
		if u.ticket.Wait() != nil {
			f.keep(u.changes)
		}
		*u = unsureChanges{}
	}
	f.unsure = nil
}

// keep needs mu.
func (f *facts) keep(changes []control.Change) {
	if f.unsaved == nil {
		f.unsaved = map[string][]byte{}
	}
	for _, c := range changes {
		f.unsaved[c.Key] = c.Value
	}
	f.behind.Store(true)
}

// flush stores what is unsaved, and waits for the sync.
func (f *facts) flush() error {
	if !f.behind.Load() {
		return nil
	}
	return wal.Await(f.saveWithUnsaved(atOnce, nil))
}

// maintain notices failed Tickets, and forgets the deletions of what was never stored, so that
// Sessions which come and go during a long fault leave nothing behind.
func (f *facts) maintain() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.collect()
	maps.DeleteFunc(f.unsaved, func(key string, value []byte) bool {
		if len(value) > 0 {
			return false
		}
		stored, err := f.storage.Control.Has(key)
		return err == nil && !stored
	})
}

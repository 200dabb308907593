// Package control owns the compacted Shard of small facts that must not be
// lost: definitions made at run time, protocol steps and declared gaps. A change
// can be stored in the same round as a publish.
//
// The facts are held in memory, so each user caps its own.
package control

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/worker"
)

// A Change sets a key, or deletes it if the Value is empty.
type Change struct {
	Key   string
	Value []byte
}

// SetJSON is the Change that sets a key to a value in JSON. The value must be of a type that always marshals.
func SetJSON(key string, value any) Change {
	text, _ := json.Marshal(value)
	return Change{key, text}
}

// A Map is the committed facts. It is safe for concurrent use.
type Map struct {
	store     *wal.Store
	log       *wal.Log
	damaged   uint64
	compactor *worker.Worker
	unwatch   func()

	mu     sync.Mutex // guards the rest
	values map[string][]byte
	bytes  int64
	next   uint64
	page   wal.Page
}

// Open reads the Map from its Log, and starts compacting it.
func Open(store *wal.Store, log *wal.Log) (*Map, error) {
	m := &Map{store: store, log: log, values: map[string][]byte{}}
	m.page.MaxBytes = 16 << 10
	if err := m.replay(); err != nil {
		return nil, err
	}
	m.compactor = worker.New(worker.Options{Rest: compactEvery}, m.compact)
	m.unwatch = log.Watch(m.compactor.Wake)
	m.compactor.Start()
	return m, nil
}

// Damaged counts the records that could not be read at Open.
func (m *Map) Damaged() uint64 { return m.damaged }

// Entry returns a record that makes the changes, to be stored with other entries.
func (m *Map) Entry(changes ...Change) wal.Entry {
	return wal.Entry{Log: m.log, Body: encodeChanges(changes)}
}

// Apply stores changes, all or none. They show once the Ticket has succeeded. With none, it writes nothing.
func (m *Map) Apply(ctx context.Context, changes ...Change) (wal.Ticket, error) {
	if len(changes) == 0 {
		return wal.Ticket{}, nil
	}
	return m.store.Append(ctx, &wal.Write{Entries: []wal.Entry{m.Entry(changes...)}})
}

// Commit is Apply that waits for the sync.
func (m *Map) Commit(ctx context.Context, changes ...Change) error {
	return wal.Await(m.Apply(ctx, changes...))
}

// Get returns a value, which must not be changed, or nil.
func (m *Map) Get(key string) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.catchUp()
	return m.values[key], err
}

// Scan returns the values whose keys have a prefix, by the rest of the key. It
// visits every key, so it is for start-up.
func (m *Map) Scan(prefix string) (map[string][]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.catchUp()
	found := map[string][]byte{}
	for key, value := range m.values {
		if rest, ok := strings.CutPrefix(key, prefix); ok {
			found[rest] = value
		}
	}
	return found, err
}

// Close stops the compacting.
func (m *Map) Close() {
	m.unwatch()
	m.compactor.Stop()
}

// catchUp applies what was committed since. The Map learns of changes only by
// reading its Log, so a failed round leaves nothing to undo. The caller holds mu.
func (m *Map) catchUp() error {
	_, err := m.each(func(_ uint64, r record) {
		if r.kind == kindChanges { // a snapshot tells a running Map nothing new
			for _, c := range r.changes {
				m.set(c)
			}
		}
	})
	return err
}

// each visits the unread records, and counts those that it cannot read.
func (m *Map) each(visit func(offset uint64, r record)) (damaged uint64, err error) {
	for end := m.log.Bounds().Next; m.next < end; m.next = m.page.Next {
		if err := m.log.Read(m.next, &m.page); err != nil {
			return damaged, err
		}
		damaged += m.page.Damaged.Len()
		for _, stored := range m.page.Records {
			if r, ok := decode(stored.Data); ok {
				visit(stored.Offset, r)
			} else {
				damaged++
			}
		}
	}
	return damaged, nil
}

func (m *Map) set(c Change) {
	if old, ok := m.values[c.Key]; ok {
		m.bytes -= int64(len(c.Key) + len(old))
		delete(m.values, c.Key)
	}
	if len(c.Value) > 0 {
		m.bytes += int64(len(c.Key) + len(c.Value))
		m.values[c.Key] = c.Value
	}
}

// replay reads the whole Log. A snapshot is written among later changes, so
// each key notes how recent its value is, and the more recent one wins.
func (m *Map) replay() (err error) {
	asOf := map[string]uint64{}
	m.damaged, err = m.each(func(offset uint64, r record) {
		if r.kind == kindChanges {
			r.asOf = offset + 1
		}
		for _, c := range r.changes {
			if asOf[c.Key] <= r.asOf {
				asOf[c.Key] = r.asOf
				m.set(c)
			}
		}
		if r.kind == kindSnapshotEnd {
			// What the snapshot lacks was deleted, by a record that may be trimmed.
			for key, at := range asOf {
				if at < r.asOf {
					delete(asOf, key)
					m.set(Change{Key: key})
				}
			}
		}
	})
	return err
}

const (
	// slackBytes is how far the Log may outgrow twice its facts.
	slackBytes = 1 << 20
	// recordOverhead is about what a fact costs on disk beyond its key and value.
	recordOverhead = 40
	// compactEvery spaces out the checks, and the tries on a failing disk.
	compactEvery = 250 * time.Millisecond
)

// compact writes every fact again and trims what came before, if the Log has
// grown enough. Each fact has its own record, so that damage loses only one.
func (m *Map) compact(ctx context.Context, _ bool) error {
	m.mu.Lock()
	err := m.catchUp()
	if err != nil || m.log.Bounds().Bytes < 2*(m.bytes+int64(len(m.values))*recordOverhead)+slackBytes {
		m.mu.Unlock()
		return err
	}
	values, asOf := maps.Clone(m.values), m.next
	m.mu.Unlock()

	var copier wal.Copier
	write := func(r record) error { return copier.Append(ctx, wal.Entry{Log: m.log, Body: r.encode()}) }
	for key, value := range values {
		if err := write(record{kindSnapshot, asOf, []Change{{key, value}}}); err != nil {
			return err
		}
	}
	if err := errors.Join(write(record{kind: kindSnapshotEnd, asOf: asOf}), copier.Sync()); err != nil {
		return err
	}
	return m.log.Trim(asOf)
}

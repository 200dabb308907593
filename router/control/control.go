// Package control owns the compacted Shard of small facts that must not be
// lost: definitions made at run time, protocol steps and declared gaps. A change
// can be stored in the same round as a publish.
//
// The facts are held in memory and count as stored in the Budget, so each user caps its own.
// Those of sessions are many and are read only at a start, so memory has just an index of them.
package control

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/sluice-mq/sluice/router/budget"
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
	memory    *budget.Budget
	onDamage  func(records uint64)

	mu     sync.Mutex // guards the rest, and is held to trim the Log
	values map[string][]byte
	index  index
	bytes  int64
	next   uint64
	page   wal.Page
	// logged is the uncompressed size of the records up to next.
	logged int64
}

// Options configure a Map. Each may be left out.
type Options struct {
	Memory *budget.Budget
	// OnDisk is the prefix of the keys whose values are not held in memory. To read any of them reads the whole Log.
	OnDisk string
	// OnDamage is told of records that compaction cannot read, whose facts are lost if they were not in memory.
	OnDamage func(records uint64)
}

// Open reads the Map from its Log, and starts compacting it.
func Open(store *wal.Store, log *wal.Log, o Options) (*Map, error) {
	m := &Map{store: store, log: log, memory: cmp.Or(o.Memory, new(budget.Budget)), onDamage: o.OnDamage, values: map[string][]byte{}, index: newIndex(o.OnDisk)}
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
	value := m.values[key]
	if err == nil && m.index.covers(key) {
		err = m.eachOnDisk(key, func(rest string, found []byte) {
			if rest == "" {
				value = bytes.Clone(found)
			}
		})
	}
	return value, err
}

// Has reports whether a key has a value. Unlike Get, it never reads the whole Log.
func (m *Map) Has(key string) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.catchUp()
	return m.values[key] != nil || m.index.has(key), err
}

// Scan returns the values whose keys have a prefix, by the rest of the key. It
// visits every key, so it is for start-up.
func (m *Map) Scan(prefix string) (map[string][]byte, error) {
	found := map[string][]byte{}
	return found, m.Each(prefix, func(rest string, value []byte) {
		if m.index.overlaps(prefix) {
			value = bytes.Clone(value)
		}
		found[rest] = value
	})
}

// Each is Scan for more facts than should be in memory at once. It may visit a
// key again, and the last value counts. visit must copy a value to keep it, and must not read the Map.
func (m *Map) Each(prefix string, visit func(rest string, value []byte)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := m.catchUp()
	for key, value := range m.values {
		if rest, ok := strings.CutPrefix(key, prefix); ok {
			visit(rest, value)
		}
	}
	if err == nil && m.index.overlaps(prefix) {
		err = m.eachOnDisk(prefix, visit)
	}
	return err
}

// eachOnDisk needs mu, and a Map that has caught up.
func (m *Map) eachOnDisk(prefix string, visit func(rest string, value []byte)) error {
	var facts []Change
	return m.log.Scan(context.Background(), m.log.Bounds().First, m.next, func(page *wal.Page) error {
		facts = m.index.current(page, facts[:0])
		for _, c := range facts {
			if rest, ok := strings.CutPrefix(c.Key, prefix); ok {
				visit(rest, c.Value)
			}
		}
		return nil
	})
}

// Close stops the compacting.
func (m *Map) Close() {
	m.unwatch()
	m.compactor.Stop()
}

// catchUp applies what was committed since. The Map learns of changes only by
// reading its Log, so a failed round leaves nothing to undo. The caller holds mu.
func (m *Map) catchUp() error {
	_, err := m.each(func(r record) {
		for _, c := range r.changes {
			if m.index.covers(c.Key) {
				m.index.note(c, r)
			} else if r.kind == kindChanges { // a snapshot tells a running Map no new value
				m.set(c)
			}
		}
	})
	return err
}

// each visits the unread records, and counts those that it cannot read.
func (m *Map) each(visit func(record)) (damaged uint64, err error) {
	for end := m.log.Bounds().Next; m.next < end; m.next = m.page.Next {
		if err := m.log.Read(m.next, &m.page); err != nil {
			return damaged, err
		}
		damaged += m.page.Damaged.Len()
		for _, stored := range m.page.Records {
			m.logged += int64(len(stored.Data)) + frameBytes
			if r, ok := decode(&stored); ok {
				visit(r)
			} else {
				damaged++
			}
		}
	}
	return damaged, nil
}

// factOverhead is about what a fact costs in memory beyond its key and value.
const factOverhead = 96

func (m *Map) set(c Change) {
	if old, ok := m.values[c.Key]; ok {
		m.bytes -= int64(len(c.Key) + len(old))
		m.memory.Release(budget.Stored, int64(factOverhead+len(c.Key)+len(old)))
		delete(m.values, c.Key)
	}
	if len(c.Value) > 0 {
		m.bytes += int64(len(c.Key) + len(c.Value))
		m.memory.Charge(budget.Stored, int64(factOverhead+len(c.Key)+len(c.Value)))
		m.values[c.Key] = bytes.Clone(c.Value)
	}
}

// replay reads the whole Log. A snapshot is written among later changes, so
// each key notes how recent its value is, and the more recent one wins.
func (m *Map) replay() (err error) {
	asOf := map[string]uint64{}
	m.damaged, err = m.each(func(r record) {
		for _, c := range r.changes {
			if m.index.covers(c.Key) {
				m.index.replay(c, r.asOf)
			} else if asOf[c.Key] <= r.asOf {
				asOf[c.Key] = r.asOf
				m.set(c)
			}
		}
		if r.kind == kindSnapshotEnd {
			// What the snapshot lacks was deleted, by a record that may be trimmed.
			m.index.forgetBefore(r.asOf)
			for key, at := range asOf {
				if at < r.asOf {
					delete(asOf, key)
					m.set(Change{Key: key})
				}
			}
		}
	})
	m.index.forgetDeleted()
	return err
}

const (
	// slackBytes is how far the Log may outgrow twice its facts.
	slackBytes = 1 << 20
	// recordOverhead is about what a fact costs on disk beyond its key and value.
	recordOverhead = 40
	// frameBytes is the part of that which lies outside the record.
	frameBytes = 25
	// compactEvery spaces out the checks, and the tries on a failing disk.
	compactEvery = 250 * time.Millisecond
)

// compact writes every fact again and trims what came before, if the Log has
// grown enough. Each fact has its own record, so that damage loses only one.
func (m *Map) compact(ctx context.Context, _ bool) error {
	m.mu.Lock()
	err := m.catchUp()
	if err != nil || !m.worthCompacting() {
		m.mu.Unlock()
		return err
	}
	values, asOf, replaced := maps.Clone(m.values), m.next, m.logged
	m.mu.Unlock()

	// After an error too, the copies must be in before the next try, or the index could come to point past its scan.
	var copier wal.Copier
	if err := errors.Join(m.writeSnapshot(ctx, &copier, values, asOf), copier.Sync()); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.logged -= replaced
	return m.log.Trim(asOf)
}

// worthCompacting goes by the records' own sizes too, since a start takes time and
// memory for each that it replays, however little space that took. The caller holds mu.
func (m *Map) worthCompacting() bool {
	live := m.bytes + m.index.bytes + int64(len(m.values)+len(m.index.entries))*recordOverhead
	return max(m.log.Bounds().Bytes, m.logged) >= 2*live+slackBytes
}

func (m *Map) writeSnapshot(ctx context.Context, copier *wal.Copier, values map[string][]byte, asOf uint64) error {
	write := func(r record) error { return copier.Append(ctx, wal.Entry{Log: m.log, Body: r.encode()}) }
	for key, value := range values {
		if err := write(record{kindSnapshot, asOf, []Change{{key, value}}}); err != nil {
			return err
		}
	}
	err := m.log.Scan(ctx, m.log.Bounds().First, asOf, func(page *wal.Page) error {
		if n := page.Damaged.Len(); n > 0 && m.onDamage != nil {
			m.onDamage(n)
		}
		m.mu.Lock()
		current := m.index.current(page, nil)
		m.mu.Unlock()
		for _, c := range current {
			if err := write(record{kindSnapshot, asOf, []Change{c}}); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return write(record{kind: kindSnapshotEnd, asOf: asOf})
}

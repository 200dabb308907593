package queue

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
)

// A Set is the Queues of one namespace. It is safe for concurrent use.
type Set struct {
	namespace string
	storage   *storage.Storage
	router    *router.Router
	// run marks the definitions that last only until the gateway stops.
	run string

	defining   sync.Mutex // taken before mu
	template   Options
	maxCreated int

	mu     sync.Mutex
	queues map[string]*Queue
}

// NewSet returns a Set that has no Queues, and lets none be created.
func NewSet(st *storage.Storage, r *router.Router, namespace string) *Set {
	return &Set{namespace: namespace, storage: st, router: r, run: rand.Text()[:12], queues: map[string]*Queue{}}
}

// Open opens or creates a Queue. It takes over, with its Messages, one of that
// name that was made at run time.
func (s *Set) Open(o Options) (*Queue, error) {
	s.defining.Lock()
	defer s.defining.Unlock()
	if q := s.Get(o.Name); q != nil && !q.options.Created {
		return nil, fmt.Errorf("queue %s is open already", o.Name)
	} else if q != nil {
		s.remove(q)
	}
	q, err := s.open(o)
	if err == nil {
		if err = q.start(); err != nil {
			s.remove(q)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("queue %s: %w", o.Name, err)
	}
	key := s.key(definitionKind, o.Name)
	if old, _ := s.storage.Control.Get(key); old != nil {
		_ = s.storage.Control.Commit(context.Background(), control.Change{Key: key}) // or else at the next start
	}
	return q, nil
}

// Remove closes a Queue if it is open. Its Messages stay.
func (s *Set) Remove(name string) {
	s.defining.Lock()
	defer s.defining.Unlock()
	if q := s.Get(name); q != nil {
		s.remove(q)
	}
}

func (s *Set) add(q *Queue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queues[q.options.Name] = q
}

func (s *Set) remove(q *Queue) {
	s.mu.Lock()
	delete(s.queues, q.options.Name)
	s.mu.Unlock()
	q.close()
}

// Get returns the named Queue, or nil.
func (s *Set) Get(name string) *Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queues[name]
}

// List lists the Queues by name.
func (s *Set) List() []*Queue {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.queues), func(a, b *Queue) int { return cmp.Compare(a.options.Name, b.options.Name) })
}

// A Leftover is a Queue that is not open and still has Messages.
type Leftover struct {
	Name, Engine string
	Messages     uint64
	Bytes        int64
}

// Leftovers lists what is left of the Queues that were taken out of the config.
func (s *Set) Leftovers() (found []Leftover) {
	for _, l := range s.storage.Store.Logs() {
		name, ok := strings.CutPrefix(l.Name(), s.logName(""))
		if !ok || s.Get(name) != nil {
			continue
		}
		if n := s.unfinished(name, l); n > 0 {
			found = append(found, Leftover{name, l.Engine(), n, l.Bounds().Bytes})
		}
	}
	return found
}

func (s *Set) unfinished(name string, l *wal.Log) uint64 {
	q := &Queue{options: Options{Name: name}, set: s, storage: s.storage, log: l}
	_ = q.resume() // without its progress, every record counts
	return q.unread() + uint64(len(q.open))
}

// Unfinished counts the Messages of a Queue that is not open.
func Unfinished(st *storage.Storage, namespace, name string) (count uint64) {
	s := &Set{namespace: namespace, storage: st}
	for _, l := range s.logsOf(name) {
		count += s.unfinished(name, l)
	}
	return count
}

// Delete removes a Queue that is not in the config, with its Messages.
func (s *Set) Delete(ctx context.Context, name string) error {
	return s.DeleteIf(ctx, name, func(*Queue) error { return nil })
}

// DeleteIf is Delete, unless the Queue is open and the check gives an error.
func (s *Set) DeleteIf(ctx context.Context, name string, check func(*Queue) error) error {
	s.defining.Lock()
	defer s.defining.Unlock()
	switch q := s.Get(name); {
	case len(s.logsOf(name)) == 0:
		return fmt.Errorf("%w: there is no such Queue", feed.ErrNotFound)
	case q != nil && !q.options.Created:
		return fmt.Errorf("%w: Queue %s is defined in the config; purge it, or remove it there first", feed.ErrConflict, name)
	case q != nil:
		if err := check(q); err != nil {
			return err
		}
		q.deleted.Store(true)
		s.remove(q)
		// A publish that still named the Shard would be refused for every Destination.
		s.router.Drain()
	}
	if err := s.erase(ctx, name); err != nil {
		return errors.Join(err, s.openCreated())
	}
	return nil
}

func (s *Set) logsOf(name string) []*wal.Log {
	return slices.DeleteFunc(s.storage.Store.Logs(), func(l *wal.Log) bool { return l.Name() != s.logName(name) })
}

// erase removes all that is stored of a Queue that is not open.
func (s *Set) erase(ctx context.Context, name string) error {
	// In this order a power cut leaves an empty Queue, and never Messages that nothing names.
	for _, l := range s.logsOf(name) {
		if err := l.Delete(); err != nil {
			return err
		}
	}
	progress := s.key(progressKind, name)
	s.storage.State.Put(progress, nil)
	changes := []control.Change{{Key: progress}, {Key: s.key(definitionKind, name)}}
	rules, err := s.storage.Control.Scan(s.ruleKey(name, ""))
	if err != nil {
		return err
	}
	for label := range rules {
		changes = append(changes, control.Change{Key: s.ruleKey(name, label)})
	}
	return s.storage.Control.Commit(ctx, changes...)
}

// Close closes the Queues, and lets no more be created.
func (s *Set) Close() {
	s.defining.Lock()
	defer s.defining.Unlock()
	s.maxCreated = 0
	for _, q := range s.List() {
		q.stop()
	}
	for _, q := range s.List() {
		s.remove(q)
	}
}

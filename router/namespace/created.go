package namespace

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// ErrExists says that there is a Destination of that name already.
var ErrExists = errors.New("exists")

// An Allowance says what clients may make in one Set. The zero one lets them make nothing.
type Allowance[O Options] struct {
	// Template has the Options that a definition leaves open.
	Template O
	// MaxCount and MaxShards are for all of them together.
	MaxCount, MaxShards int
}

// Template is that of the Allowance in force.
func (s *Set[O, D]) Template() O {
	s.defining.Lock()
	defer s.defining.Unlock()
	return s.allowed.Template
}

// Place is the one at which a Destination's losses are counted.
func (s *Set[O, D]) Place(spec Spec) string {
	if spec.Created {
		return Qualified(s.namespace.name, s.kind.Name+"s made by clients")
	}
	if spec.Name == "" {
		return Qualified(s.namespace.name, s.kind.Name+" messages")
	}
	return s.kind.Name + " " + Qualified(s.namespace.name, spec.Name)
}

// Created defines, by name, those that clients have made, as a template would have them. They need not be open.
func (s *Set[O, D]) Created(template O) (map[string]O, error) {
	stored, err := s.namespace.Definitions(s.kind.Name)
	created := map[string]O{}
	for name, definition := range stored {
		if o, err := s.kind.Define(template, name, definition); err == nil {
			created[name] = o
		}
	}
	return created, err
}

// applyTemplate needs defining. It also takes in those that were made since the Change was prepared.
func (s *Set[O, D]) applyTemplate() {
	for _, m := range s.members() {
		if m.definition == nil {
			continue
		}
		if o, err := s.kind.Define(s.allowed.Template, m.name, m.definition); err == nil && !reflect.DeepEqual(o, m.destination.Options()) {
			s.reconfigure(m, o)
		}
	}
}

// MayCreate gives the Options that Create would open, or the reason why it would refuse.
func (s *Set[O, D]) MayCreate(name string, definition []byte) (O, error) {
	s.defining.Lock()
	defer s.defining.Unlock()
	return s.mayCreate(name, definition)
}

func (s *Set[O, D]) mayCreate(name string, definition []byte) (O, error) {
	o, err := s.kind.Define(s.allowed.Template, name, definition)
	if err != nil {
		return o, err
	}
	sameFolder := func(other string) bool { return strings.EqualFold(other, name) } // on some file systems
	kind, title, allowed, count, shards := s.kind.Name, s.kind.Title(), s.allowed, 0, 0
	for _, d := range s.List() {
		switch other := d.Options().Spec(); {
		case other.Name == name:
			return o, fmt.Errorf("the %s %w", title, ErrExists)
		case sameFolder(other.Name):
			return o, fmt.Errorf("%w: there is a %s %s; spell it so, or use another name", feed.ErrConflict, title, other.Name)
		case other.Created:
			count, shards = count+1, shards+other.Shards
		}
	}
	isLeftover := func(l Leftover) bool { return l.Namespace == s.namespace.name && sameFolder(l.Name) }
	switch {
	case slices.ContainsFunc(s.reserved, sameFolder):
		err = fmt.Errorf("%w: a reload is adding a %s %s; try again shortly", feed.ErrConflict, title, name)
	case allowed.MaxCount == 0:
		err = fmt.Errorf("%w: there is no %s %s, and clients may not create any; define it in the config", feed.ErrLimit, title, name)
	case count >= allowed.MaxCount:
		err = fmt.Errorf("%w: clients have created %d %ss already; delete one, define %s in the config, or raise runtime_%ss.max_count", feed.ErrLimit, count, title, name, kind)
	case o.Spec().Shards > max(allowed.MaxShards-shards, 0):
		err = fmt.Errorf("%w: clients may create %d more Shards; ask for fewer, or raise runtime_%ss.max_shards", feed.ErrLimit, max(allowed.MaxShards-shards, 0), kind)
	case slices.ContainsFunc(s.kind.Leftovers(s.namespace.storage, s.namespace), isLeftover): // the template's limits could drop them
		err = fmt.Errorf("%w: %s %s was taken out of the config and still has messages; put it back, delete it, or use another name", feed.ErrConflict, title, name)
	default:
		err = s.namespace.storage.Memory.Check(budget.Definition(title), createdBytes(o.Spec()))
	}
	return o, err
}

// createdBytes is about the memory that a Destination takes while it is in use.
func createdBytes(spec Spec) int64 { return 24<<10 + int64(spec.Shards)*8<<10 }

// Create makes a Destination durably. With ErrExists, it returns the one that has the name.
func (s *Set[O, D]) Create(ctx context.Context, name string, definition []byte) (D, error) {
	s.defining.Lock()
	defer s.defining.Unlock()
	name = strings.Clone(name) // it outlives the packet that it came in
	if _, err := s.mayCreate(name, definition); err != nil {
		return s.Get(name), err
	}
	// The definition goes first, so that a failing disk leaves no Shard behind.
	err := s.namespace.Define(ctx, s.kind.Name, name, definition)
	if err == nil {
		if err = s.openNow(name, definition); err != nil {
			_ = s.namespace.Define(ctx, s.kind.Name, name, nil) // the first error is the one to act on
		}
	}
	if err != nil {
		err = fmt.Errorf("creating %s %s: %w", s.kind.Title(), name, err)
	}
	return s.Get(name), err
}

func (s *Set[O, D]) openNow(name string, definition []byte) error {
	p := &plan[O, D]{set: s, allowed: s.allowed}
	if err := p.openCreated(name, definition); err != nil {
		p.abandon()
		return err
	}
	// A power cut can leave the state with the end of a namesake that was deleted.
	for _, l := range p.opened[0].destination.Shards() {
		s.namespace.storage.TakeVanished(l)
	}
	s.start(p.opened[0])
	return nil
}

// Delete removes a Destination that is not in the config, open or not, with its Messages, and counts those.
func (s *Set[O, D]) Delete(ctx context.Context, name string) (messages uint64, err error) {
	s.defining.Lock()
	defer s.defining.Unlock()
	if s.member(name) == nil && !slices.Contains(s.reserved, name) && topic.CheckName(name) == nil && s.isStored(name) {
		messages, err = s.erase(ctx, name, false)
		s.countDeleted(Spec{Name: name}, loss.Discarded, messages)
		_ = s.namespace.storage.State.Save() // or after a power cut, its Shards would seem to have vanished
		return messages, err
	}
	return s.deleteOpen(ctx, name, func(D) error { return nil })
}

// isStored is true also of one that has only its definition left, after a Delete that failed half way.
func (s *Set[O, D]) isStored(name string) bool {
	n := s.namespace
	defined, _ := n.storage.Control.Has(n.Key(s.kind.Name, name)) // it has what could be read
	return defined || len(n.storage.LogsOf(s.Owner(name))) > 0
}

// DeleteIf is Delete for only one that a client made, and unless the check gives an error.
func (s *Set[O, D]) DeleteIf(ctx context.Context, name string, check func(D) error) (messages uint64, err error) {
	s.defining.Lock()
	defer s.defining.Unlock()
	return s.deleteOpen(ctx, name, check)
}

func (s *Set[O, D]) deleteOpen(ctx context.Context, name string, check func(D) error) (messages uint64, err error) {
	m, title := s.member(name), s.kind.Title()
	switch {
	case m != nil && m.definition == nil || slices.Contains(s.reserved, name):
		return 0, fmt.Errorf("%w: %s %s is defined in the config; remove it there first", feed.ErrConflict, title, name)
	case m == nil:
		return 0, fmt.Errorf("%w: there is no %s %q", feed.ErrNotFound, title, name)
	}
	if err := check(m.destination); err != nil {
		return 0, err
	}
	s.close(name, true)
	// No wait for the publishes under way, which may be waiting for room. They pass over a Shard that is deleted.
	messages, err = s.erase(ctx, name, true)
	s.countDeleted(Spec{Created: true}, loss.Discarded, messages)
	if err != nil {
		return messages, errors.Join(fmt.Errorf("deleting %s %s, with %d of its messages gone: %w", title, name, messages, err), s.openNow(name, m.definition))
	}
	return messages, nil
}

func (s *Set[O, D]) countDeleted(spec Spec, cause loss.Cause, messages uint64) {
	s.namespace.storage.Losses.Counter(s.Place(spec), loss.Lost, cause).Add(messages)
}

// erase removes all that is stored of a Destination that is not open, and counts the Messages that are gone, also after an error.
func (s *Set[O, D]) erase(ctx context.Context, name string, created bool) (messages uint64, err error) {
	st, owner := s.namespace.storage, s.Owner(name)
	left := s.kind.stored(st, owner)
	if err := s.eraseParts(ctx, name, left.Logs, created); err != nil {
		return left.Messages - min(left.Messages, s.kind.stored(st, owner).Messages), err
	}
	return left.Messages, nil
}

// eraseParts takes the definition last, so that a power cut leaves an empty Destination rather than a Shard that nothing names.
func (s *Set[O, D]) eraseParts(ctx context.Context, name string, logs []*wal.Log, created bool) (err error) {
	n := s.namespace
	for _, l := range logs {
		if err := l.Delete(); !l.Deleted() { // if it is, the Store sees to its files
			return err
		}
	}
	var changes []control.Change
	if s.kind.Erase != nil {
		if changes, err = s.kind.Erase(ctx, n, name, logs, created); err != nil {
			return err
		}
	}
	return n.storage.Control.Commit(ctx, append(changes, control.Change{Key: n.Key(s.kind.Name, name)})...)
}

// deleteStale leaves it to the next Change if it cannot.
func (s *Set[O, D]) deleteStale(name string) {
	st, kind := s.namespace.storage, s.kind.Name
	dropped, err := s.erase(context.Background(), name, true)
	if err != nil {
		st.Logger.Warn("cannot delete a "+s.kind.Title()+" that was not to outlast a restart", kind, name, "cause", err)
	}
	if dropped > 0 {
		s.countDeleted(Spec{Created: true}, loss.SessionEnded, dropped)
		st.Logger.Warn("a "+s.kind.Title()+" that was not to outlast a restart still had messages", "event", kind+"_loss", kind, name, "dropped", dropped)
	}
}

package namespace

import (
	"context"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/wal"
)

// A Spec is what the Options of every Kind say.
type Spec struct {
	Name     string
	Filters  []string
	Engine   string
	MaxBytes int64
	// Shards counts its Logs, which are numbered. With 0 it has one Log, under its own name.
	Shards int
	// Created says that a client made it.
	Created bool
}

// Options define one Destination. A reload compares them with [reflect.DeepEqual].
type Options interface{ Spec() Spec }

// A Destination is what a Set holds, and D is its own type. The Set binds its
// filters, and calls Start, Reconfigure and Close one at a time. None of them can fail.
type Destination[O Options, D any] interface {
	comparable
	router.Destination
	Options() O
	// Shards returns the Logs that it uses.
	Shards() []*wal.Log
	// Start puts its Logs under a Quota and starts its work. If it is a reopening, it takes over
	// from its predecessor, which is closed, since what Open read may be out of date.
	Start(predecessor D)
	// Reconfigure puts new Options in force while its consumers go on.
	Reconfigure(O)
	// Close stops its work, and says whether its Logs are about to be deleted.
	Close(deleted bool)
}

// A Kind is a kind of Destination. Only Name and Open are required.
type Kind[O Options, D Destination[O, D]] struct {
	// Name is a noun such as "stream". It is a part of the names of Logs and of stored facts.
	Name string
	// Open reads what is stored of a Destination. It changes nothing, so one that is never started needs no Close.
	Open func(s *Set[O, D], o O, logs []*wal.Log) (D, error)
	// NeedsReopen reports whether a change is more than Reconfigure can make.
	NeedsReopen func(from, to O) bool
	// Unfinished counts the Messages that one which is not open still holds. It is given the
	// default, a Leftover whose Messages are all the records of its Logs.
	Unfinished func(st *storage.Storage, left Leftover) uint64
	// Erase removes what is stored of one besides its Logs, which are gone. The
	// Changes that it returns are committed with the removal of its definition.
	Erase func(ctx context.Context, n *Namespace, name string, logs []*wal.Log, created bool) ([]control.Change, error)

	// Define gives the Options of one that a client made, from its stored definition.
	// A change of template must never need a reopening.
	Define func(template O, name string, definition []byte) (O, error)
	// Stale reports whether a definition was to last only as long as an earlier run.
	Stale func(n *Namespace, definition []byte) bool
	// SkipBroken lets a config be applied though one that a client made cannot be opened.
	SkipBroken bool
}

// In returns a Namespace's Set of this Kind.
func (k *Kind[O, D]) In(n *Namespace) *Set[O, D] {
	for _, p := range *n.parts.Load() {
		if s, ok := p.(*Set[O, D]); ok && s.kind == k {
			return s
		}
	}
	s := &Set[O, D]{kind: k, namespace: n, open: map[string]*member[O, D]{}}
	return attach(n, s, func(other *Set[O, D]) bool { return other.kind == k })
}

// Title is the Kind's name as messages have it.
func (k *Kind[O, D]) Title() string { return strings.ToUpper(k.Name[:1]) + k.Name[1:] }

// A Leftover is a Destination that is not open and still holds Messages.
type Leftover struct {
	storage.Owner
	Engine   string
	Logs     []*wal.Log
	Messages uint64
	Bytes    int64
}

// Leftovers lists those in the whole data folder, given the Namespaces that are open.
func (k *Kind[O, D]) Leftovers(st *storage.Storage, open ...*Namespace) (found []Leftover) {
	var seen []storage.Owner
	for _, l := range st.Store.Logs() {
		path := strings.Split(l.Name(), "/")
		if len(path) < 3 || path[1] != k.Name+"s" {
			continue
		}
		owner := storage.Owner{Namespace: path[0], Kind: k.Name, Name: path[2]}
		isOpen := func(n *Namespace) bool { return n.name == owner.Namespace && k.In(n).member(owner.Name) != nil }
		if slices.ContainsFunc(open, isOpen) || slices.Contains(seen, owner) {
			continue
		}
		seen = append(seen, owner)
		if left := k.stored(st, owner); left.Messages > 0 {
			found = append(found, left)
		}
	}
	return found
}

// stored describes what a Destination that is not open has in the data folder.
func (k *Kind[O, D]) stored(st *storage.Storage, o storage.Owner) Leftover {
	left := Leftover{Owner: o, Logs: st.LogsOf(o)}
	for _, l := range left.Logs {
		b := l.Bounds()
		if left.Engine == "" || b.Len() > 0 { // an earlier engine may have left an empty one
			left.Engine = l.Engine()
		}
		left.Messages += b.Len()
		left.Bytes += b.Bytes
	}
	if k.Unfinished != nil {
		left.Messages = k.Unfinished(st, left)
	}
	return left
}

// Package namespace owns the Namespace: one Router, and the Destinations behind it by Kind.
//
// It knows no particular Kind. A Kind says how to open and erase its Destinations, and a Set does
// all that Kinds have in common: Logs, filters, reloads, and the Destinations that clients make.
package namespace

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/topic"
)

// Default names the Namespace that always exists.
const Default = "default"

// A Namespace has its own Router and Destinations. Only a route crosses between two.
// It checks no rights, so what a client asks for goes through a function that takes a [Client].
type Namespace struct {
	name, run string
	storage   *storage.Storage
	router    *router.Router
	feeds     feeds

	attaching sync.Mutex // held to add to parts
	parts     atomic.Pointer[[]any]
}

// New returns a Namespace with no Destinations. It stores nothing, and needs no Close until it has some.
func New(st *storage.Storage, name string, limits topic.Limits) *Namespace {
	n := &Namespace{name: name, run: rand.Text()[:12], storage: st, feeds: feeds{open: map[uint64]*guardedFeed{}}}
	n.router = router.New(router.Options{
		Store: st.Store, Clock: st.Clock, Memory: st.Memory, Limits: limits,
		Losses: &st.Losses, Place: Qualified(name, "publishers"),
	})
	n.parts.Store(new([]any))
	return n
}

// Qualified is a name, with its namespace unless that is the default one.
func Qualified(namespace, name string) string {
	return strings.TrimPrefix(namespace+"/"+name, Default+"/")
}

// Name is the Namespace's name.
func (n *Namespace) Name() string { return n.name }

// Run differs at each start. It marks the stored facts that last only until the gateway stops.
func (n *Namespace) Run() string { return n.run }

// Storage is the data folder that the Namespace shares with the others.
func (n *Namespace) Storage() *storage.Storage { return n.storage }

// Router routes the Namespace's Messages.
func (n *Namespace) Router() *router.Router { return n.router }

// Limits are those on Topics and filters.
func (n *Namespace) Limits() topic.Limits { return n.router.Limits() }

// A part is whatever another package keeps for each Namespace: a Set, the groups, the sessions.
// It is found by its type, or by an interface that it implements, with no lock.

// Part returns the first part that is a T, or the zero T.
func Part[T any](n *Namespace) (none T) {
	for _, p := range *n.parts.Load() {
		if t, ok := p.(T); ok {
			return t
		}
	}
	return none
}

// Attach adds a part unless there is a T already, and returns the one that counts.
// If the part has a method Close(), the Namespace's Close calls it.
func Attach[T any](n *Namespace, part T) T { return attach(n, part, func(T) bool { return true }) }

func attach[T any](n *Namespace, part T, same func(T) bool) T {
	n.attaching.Lock()
	defer n.attaching.Unlock()
	parts := *n.parts.Load()
	for _, p := range parts {
		if other, ok := p.(T); ok && same(other) {
			return other
		}
	}
	n.parts.Store(new(append(slices.Clip(parts), any(part))))
	return part
}

// Close closes the parts, the last attached first.
func (n *Namespace) Close() {
	for _, p := range slices.Backward(*n.parts.Load()) {
		if closer, ok := p.(interface{ Close() }); ok {
			closer.Close()
		}
	}
}

// Key names what the state or the control Shard has of one kind about a name in the Namespace.
func (n *Namespace) Key(kind, name string) string { return kind + "/" + n.name + "/" + name }

// Definitions returns by name what clients have defined of one kind.
func (n *Namespace) Definitions(kind string) (map[string][]byte, error) {
	return n.storage.Control.Scan(n.Key(kind, ""))
}

// Define stores a definition and waits for the sync. No value deletes it.
func (n *Namespace) Define(ctx context.Context, kind, name string, value []byte) error {
	return n.storage.Control.Commit(ctx, control.Change{Key: n.Key(kind, name), Value: value})
}

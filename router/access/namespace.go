package access

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/replay"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/table"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/router/transaction"
)

// DefaultNamespace is the one that always exists.
const DefaultNamespace = "default"

// A Namespace has its own Router and Destinations. Nothing crosses between two.
type Namespace struct {
	name    string
	storage *storage.Storage
	router  *router.Router
	queues  *queue.Set
	groups  *replay.Groups
	feeds   feeds
	created createdStreams
	gate    *Gate // nil gives everyone every right

	transactions atomic.Pointer[transaction.Set]

	mu       sync.Mutex
	streams  map[string]*stream.Stream
	tables   map[string]*table.Table
	retained *table.Table
}

// NewNamespace returns a Namespace with no Destinations.
func NewNamespace(st *storage.Storage, name string, limits topic.Limits) *Namespace {
	r := router.New(st.Store, st.Clock, limits)
	return &Namespace{
		name:    name,
		storage: st,
		router:  r,
		queues:  queue.NewSet(st, r, name),
		groups:  replay.NewGroups(st, name),
		tables:  map[string]*table.Table{},
		streams: map[string]*stream.Stream{},
	}
}

// Name is the Namespace's name.
func (n *Namespace) Name() string { return n.name }

// Storage is the data folder that the Namespace shares with the others.
func (n *Namespace) Storage() *storage.Storage { return n.storage }

// Limits are those on Topics and filters.
func (n *Namespace) Limits() topic.Limits { return n.router.Limits() }

// Hold is [router.Router.Hold].
func (n *Namespace) Hold() (release func()) { return n.router.Hold() }

// Stats counts the Namespace's Messages.
func (n *Namespace) Stats() router.Stats { return n.router.Stats() }

// OpenStream adds a Stream, filling in the options' Namespace.
func (n *Namespace) OpenStream(o stream.Options) (*stream.Stream, error) {
	s, err := n.openStream(o)
	if err == nil {
		s.Accept()
	}
	return s, err
}

// openStream leaves the Stream to be accepted.
func (n *Namespace) openStream(o stream.Options) (*stream.Stream, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.streams[o.Name] != nil {
		return nil, fmt.Errorf("stream %s is open already", o.Name)
	}
	o.Namespace = n.name
	s, err := stream.Open(n.storage, n.router, o)
	if err == nil {
		n.streams[o.Name] = s
	}
	return s, err
}

// Stream returns the named Stream, or nil.
func (n *Namespace) Stream(name string) *stream.Stream {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.streams[name]
}

// Streams lists the Streams by name.
func (n *Namespace) Streams() []*stream.Stream {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.SortedFunc(maps.Values(n.streams), func(a, b *stream.Stream) int {
		return cmp.Compare(a.Options().Name, b.Options().Name)
	})
}

// CloseStream closes a Stream if it is open, and ends its Feeds. Its records stay.
func (n *Namespace) CloseStream(name string) {
	n.mu.Lock()
	s := n.streams[name]
	delete(n.streams, name)
	n.mu.Unlock()
	if s != nil {
		n.feeds.end(s)
		s.Close()
	}
}

// Close closes the Destinations.
func (n *Namespace) Close() {
	if s := n.Transactions(); s != nil {
		s.Close()
	}
	n.queues.Close()
	for _, t := range n.Tables() {
		n.CloseTable(t.Options().Name)
	}
	if t := n.Retained(); t != nil {
		t.Close()
	}
	for _, s := range n.Streams() {
		n.CloseStream(s.Options().Name)
	}
}

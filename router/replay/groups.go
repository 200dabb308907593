// Package replay owns the reading of Streams by consumers, and the groups that
// remember where they were. Unlike a Cursor, neither holds any record back.
package replay

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/sluice-mq/sluice/router/budget"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/storage"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// Groups are the groups of one namespace. The control Shard has where each began,
// and the state how far it has got, so losing the state repeats and never skips.
// It is safe for concurrent use.
type Groups struct {
	storage *storage.Storage
	prefix  string

	defining sync.Mutex // held to make or delete a group, and guards limit; taken before mu
	limit    int

	mu     sync.Mutex // guards the rest; taken before any reader's
	active map[groupID]*group
	// selfCommitting counts the members that keep track themselves.
	selfCommitting func(streamName, group string) int
}

// A groupID tells apart a Stream and its reopened self, whose Shards may differ.
type groupID struct {
	stream *stream.Stream
	name   string
}

// A group has members, and gives each Shard to one of those that want it.
type group struct {
	key     string
	began   []byte
	members []*reader
}

// NewGroups returns the Groups of a namespace. None can be added until there is a limit.
func NewGroups(st *storage.Storage, namespace string) *Groups {
	return &Groups{storage: st, prefix: "group/" + namespace + "/", active: map[groupID]*group{}, selfCommitting: func(string, string) int { return 0 }}
}

// SetLimit caps the groups of all Streams together. Those that exist stay.
func (g *Groups) SetLimit(limit int) {
	g.defining.Lock()
	defer g.defining.Unlock()
	g.limit = limit
}

func (g *Groups) key(streamName, name string) string { return g.prefix + streamName + "/" + name }

func shardKey(group string, shard int) string { return group + "/" + strconv.Itoa(shard) }

// offset is the next that a group reads of a Shard. One that was added later is read from its start.
func (g *Groups) offset(key string, began []byte, l *wal.Log, shard int) uint64 {
	return max(l.Resolve(g.position(key, began, shard)), l.Bounds().First)
}

func (g *Groups) mayAdd() error {
	all, err := g.storage.Control.Scan(g.prefix)
	switch {
	case err != nil:
		return err
	case len(all) >= g.limit:
		return fmt.Errorf("%w: there are %d groups already; use one of them, or raise limits.max_groups", feed.ErrLimit, len(all))
	}
	return g.storage.Memory.Check(budget.Definition("group"), 0) // the control Shard counts its facts
}

// define returns where a group began, having stored that if the group is new. The caller holds defining.
func (g *Groups) define(ctx context.Context, s *stream.Stream, from feed.Start) ([]byte, error) {
	if err := topic.CheckName(from.Group); err != nil {
		return nil, fmt.Errorf("group: %w", err)
	}
	facts, key := g.storage.Control, g.key(s.Options().Name, from.Group)
	if began, err := facts.Get(key); began != nil || err != nil {
		return began, err
	}
	if err := g.mayAdd(); err != nil {
		return nil, err
	}
	var began []byte
	for shard, l := range s.Shards() {
		offset, err := StartOf(s, shard, from)
		if err != nil {
			return nil, err
		}
		began = l.Position(offset).Append(began)
	}
	if err := facts.Commit(ctx, control.Change{Key: key, Value: began}); err != nil {
		return nil, fmt.Errorf("creating group %s: %w", from.Group, err)
	}
	return began, nil
}

func (g *Groups) join(ctx context.Context, r *reader) error {
	g.defining.Lock()
	defer g.defining.Unlock()
	began, err := g.define(ctx, r.stream, r.start)
	if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	id := groupID{r.stream, r.start.Group}
	if g.active[id] == nil {
		g.active[id] = &group{key: g.key(r.stream.Options().Name, id.name), began: began}
	}
	r.group = g.active[id]
	r.group.members = append(r.group.members, r)
	r.group.balance(len(r.stream.Shards()))
	return nil
}

func (g *Groups) leave(r *reader) {
	g.mu.Lock()
	defer g.mu.Unlock()
	r.group.members = slices.DeleteFunc(r.group.members, func(m *reader) bool { return m == r })
	r.group.balance(len(r.stream.Shards()))
	if len(r.group.members) == 0 {
		delete(g.active, groupID{r.stream, r.start.Group})
	}
}

// balance shares out the Shards. One that changes hands resumes at its first unacked record.
func (g *group) balance(shards int) {
	load := map[*reader]int{}
	for shard := range shards {
		var owner *reader
		for _, m := range g.members {
			if m.wants(shard) && (owner == nil || load[m] < load[owner] || load[m] == load[owner] && m.start.OneShard && !owner.start.OneShard) {
				owner = m
			}
		}
		for _, m := range g.members {
			if m != owner {
				m.drop(shard)
			}
		}
		if owner != nil {
			load[owner]++
			owner.resume(shard)
		}
	}
}

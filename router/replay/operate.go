package replay

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

// GroupStats describe a group.
type GroupStats struct {
	Name    string `json:"name"`
	Members int    `json:"members"`
	// Offsets has each Shard's first unacked record, and Backlog counts all from there on.
	Offsets []uint64 `json:"offsets"`
	Backlog uint64   `json:"backlog"`
}

// CountMembers tells how many of a group's members keep track themselves, with
// [Groups.CommitOffsets]. The function is called under the Groups' locks.
func (g *Groups) CountMembers(count func(streamName, group string) int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.selfCommitting = count
}

// checkNoSelfCommitting refuses a change that the next CommittedOffset would silently undo.
func (g *Groups) checkNoSelfCommitting(streamName, name string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.selfCommitting(streamName, name) > 0 {
		return fmt.Errorf("%w: group %s has members that commit their own offsets, and would undo this; stop them first", feed.ErrConflict, name)
	}
	return nil
}

// List describes a Stream's groups, by name.
func (g *Groups) List(s *stream.Stream) (list []GroupStats, err error) {
	prefix := g.key(s.Options().Name, "")
	all, err := g.storage.Control.Scan(prefix)
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		stats := GroupStats{Name: name, Members: g.selfCommitting(s.Options().Name, name)}
		if active := g.active[groupID{s, name}]; active != nil {
			stats.Members += len(active.members)
		}
		for shard, l := range s.Shards() {
			offset := g.offset(prefix+name, all[name], l, shard)
			stats.Offsets, stats.Backlog = append(stats.Offsets, offset), stats.Backlog+l.Bounds().Next-offset
		}
		list = append(list, stats)
	}
	return list, err
}

// Acked gives the offset up to which every group has acked a Shard of a Stream, which need not be open.
func (g *Groups) Acked(streamName string, l *wal.Log, shard int) (uint64, error) {
	prefix := g.key(streamName, "")
	all, err := g.storage.Control.Scan(prefix)
	acked := l.Bounds().Next
	for name, began := range all {
		acked = min(acked, g.offset(prefix+name, began, l, shard))
	}
	return acked, err
}

func (g *Groups) began(key string) ([]byte, error) {
	began, err := g.storage.Control.Get(key)
	if err == nil && began == nil {
		err = fmt.Errorf("%w: the Stream has no such group", feed.ErrNotFound)
	}
	return began, err
}

// Move puts the Start's group there, durably. Its members go on from the new place.
func (g *Groups) Move(ctx context.Context, s *stream.Stream, to feed.Start) error {
	if err := cmp.Or(checkStart(s, to), g.checkNoSelfCommitting(s.Options().Name, to.Group)); err != nil {
		return err
	}
	g.defining.Lock()
	defer g.defining.Unlock()
	key := g.key(s.Options().Name, to.Group)
	old, err := g.began(key)
	if err != nil {
		return err
	}
	began := make([]byte, max(len(old), len(s.Shards())*wal.PositionBytes))
	copy(began, old)
	moved := map[int][]byte{}
	for shard, l := range s.Shards() {
		if !to.OneShard || to.Shard == shard {
			offset, err := StartOf(s, shard, to)
			if err != nil {
				return err
			}
			moved[shard] = l.Position(offset).Append(nil)
			copy(began[shard*wal.PositionBytes:], moved[shard])
		}
	}
	g.place(groupID{s, to.Group}, key, moved)
	if err := g.storage.State.Save(); err != nil {
		return err
	}
	return g.storage.Control.Commit(ctx, control.Change{Key: key, Value: began})
}

// place sets positions while no member has their Shards, so that no late ack undoes them.
func (g *Groups) place(id groupID, key string, positions map[int][]byte) {
	g.mu.Lock()
	defer g.mu.Unlock()
	active := g.active[id]
	if active == nil {
		active = &group{}
	}
	for shard, position := range positions {
		for _, m := range active.members {
			m.drop(shard)
		}
		g.storage.State.Put(shardKey(key, shard), position)
	}
	active.balance(len(id.stream.Shards()))
}

// Delete forgets a group that has no members. Its Stream need not be open.
func (g *Groups) Delete(ctx context.Context, streamName, name string) error {
	g.defining.Lock()
	defer g.defining.Unlock()
	key := g.key(streamName, name)
	if _, err := g.began(key); err != nil {
		return err
	}
	if g.inUse(key) {
		return fmt.Errorf("%w: group %s has members; stop them first", feed.ErrConflict, name)
	}
	if err := g.checkNoSelfCommitting(streamName, name); err != nil {
		return err
	}
	// A namesake must not find this group's progress after a power cut.
	if err := g.forgetProgress(key); err != nil {
		return err
	}
	return g.storage.Control.Commit(ctx, control.Change{Key: key}, control.Change{Key: notesKey(key)})
}

func (g *Groups) inUse(key string) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(g.active)), func(active *group) bool { return active.key == key })
}

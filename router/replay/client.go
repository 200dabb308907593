package replay

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// In returns a Namespace's Groups.
func In(n *namespace.Namespace) *Groups {
	if g := namespace.Part[*Groups](n); g != nil {
		return g
	}
	return namespace.Attach(n, NewGroups(n.Storage(), n.Name()))
}

// A Client is an account that reads Streams.
type Client interface {
	stream.Reading
	MayConsume(kind, name string, filters ...string) error
}

// MayUseGroup reports why the account may not be in, or move, a group that reads Streams with these filters.
func MayUseGroup(c Client, group string, filters ...string) error {
	return c.MayConsume("group", group, filters...)
}

// Read opens a Feed on a Stream for a Client, narrowed by the filter unless that is empty.
func Read(ctx context.Context, c Client, name, filter string, from feed.Start, o feed.Options) (feed.Feed, error) {
	set := stream.Kind.In(c.Namespace())
	s, err := set.Find(name, filter)
	if err != nil {
		return nil, err
	}
	permit := func() error {
		if err := stream.MayView(c, name); err != nil || from.Group == "" {
			return err
		}
		return cmp.Or(MayUseGroup(c, from.Group, s.Options().Filters...), stream.MayReadAny(c, s))
	}
	return set.OpenFeed(c, s, o, permit, func(o feed.Options) (feed.Feed, error) { return In(c.Namespace()).read(ctx, s, filter, from, o) })
}

// Seek is [Groups.Move] for a Client that may use the group, which it makes if that is new.
func Seek(ctx context.Context, c Client, name string, to feed.Start) error {
	s, err := streamOfGroup(c, name, to)
	if err != nil {
		return err
	}
	g := In(c.Namespace())
	g.defining.Lock()
	_, err = g.define(ctx, s, to)
	g.defining.Unlock()
	if err != nil {
		return err
	}
	return g.Move(ctx, s, to)
}

// Commit durably notes that a group is done with all before an offset of one
// Shard, and makes the group if it is new. Its members read on undisturbed.
func Commit(ctx context.Context, c Client, name string, at feed.Start) error {
	s, err := streamOfGroup(c, name, at)
	if err != nil {
		return err
	}
	g := In(c.Namespace())
	if err := g.checkNoSelfCommitting(name, at.Group); err != nil {
		return err
	}
	l := s.Shards()[at.Shard]
	b := l.Bounds()
	if at.Epoch != 0 && l.Resolve(wal.Position{Epoch: at.Epoch, Offset: at.Offset}) < at.Offset {
		return fmt.Errorf("%w: the Shard has lost that record, and its offset is for another record now", feed.ErrConflict)
	}
	if at.Offset > b.Next {
		return fmt.Errorf("%w: the offset is past %d, the end of the Shard", feed.ErrConflict, b.Next)
	}
	g.defining.Lock()
	defer g.defining.Unlock()
	if _, err := g.define(ctx, s, at); err != nil {
		return err
	}
	g.storage.State.Put(shardKey(g.key(name, at.Group), at.Shard), l.Position(max(at.Offset, b.First)).Append(nil))
	return g.storage.State.Save()
}

// streamOfGroup finds a Stream that has the Start, and in which the account may move its group.
func streamOfGroup(c Client, name string, at feed.Start) (*stream.Stream, error) {
	s, err := stream.Kind.In(c.Namespace()).Find(name, "")
	if err := cmp.Or(topic.CheckName(name), topic.CheckName(at.Group), err); err != nil {
		return nil, err
	}
	return s, cmp.Or(stream.MayView(c, name), MayUseGroup(c, at.Group, s.Options().Filters...), checkStart(s, at))
}

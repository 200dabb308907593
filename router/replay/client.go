package replay

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/topic"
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

func find(c Client, name string) (*stream.Stream, error) {
	if s := stream.Kind.In(c.Namespace()).Get(name); s != nil {
		return s, nil
	}
	return nil, fmt.Errorf("%w: there is no Stream %s; define it in the config", feed.ErrNotFound, name)
}

// Read opens a Feed on a Stream for a Client, narrowed by the filter unless that is empty.
func Read(ctx context.Context, c Client, name, filter string, from feed.Start, o feed.Options) (feed.Feed, error) {
	if err := c.Namespace().CheckRequest(name, filter); err != nil {
		return nil, err
	}
	s, err := find(c, name)
	if err != nil {
		return nil, err
	}
	permit := func() error {
		if err := stream.MayView(c, name); err != nil || from.Group == "" {
			return err
		}
		return cmp.Or(MayUseGroup(c, from.Group, s.Options().Filters...), stream.MayReadAny(c, s))
	}
	return stream.Kind.In(c.Namespace()).OpenFeed(c, s, o, permit, func(o feed.Options) (feed.Feed, error) { return In(c.Namespace()).Read(ctx, s, filter, from, o) })
}

// Seek is [Groups.Seek] for a Client that may use the group.
func Seek(ctx context.Context, c Client, name string, to feed.Start) error {
	s, err := streamOfGroup(c, name, to.Group)
	if err != nil {
		return err
	}
	return In(c.Namespace()).Seek(ctx, s, to)
}

// Commit is [Groups.Commit] for a Client that may use the group.
func Commit(ctx context.Context, c Client, name string, at feed.Start) error {
	s, err := streamOfGroup(c, name, at.Group)
	if err != nil {
		return err
	}
	return In(c.Namespace()).Commit(ctx, s, at)
}

func streamOfGroup(c Client, name, group string) (*stream.Stream, error) {
	if err := cmp.Or(topic.CheckName(name), topic.CheckName(group)); err != nil {
		return nil, err
	}
	s, err := find(c, name)
	if err != nil {
		return nil, err
	}
	return s, cmp.Or(stream.MayView(c, name), MayUseGroup(c, group, s.Options().Filters...))
}

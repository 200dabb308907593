package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
)

// A Client is an account that consumes, makes or manages Queues.
type Client interface {
	namespace.Client
	MayConsume(kind, name string, filters ...string) error
	MayManage(kind, name string, want acl.Right, owns bool, filters ...string) error
	MayCollect(filter string) error
	MayUndefine(filter string) error
	Revoked() bool
}

// Consume opens a Feed on a Queue. Given a filter, it makes the Queue if
// there is none, durably, and refuses one that does not have that filter.
func Consume(ctx context.Context, c Client, name, filter string, o feed.Options) (feed.Feed, error) {
	set := Kind.In(c.Namespace())
	q, err := set.Find(name, filter)
	if errors.Is(err, feed.ErrNotFound) {
		if filter == "" {
			return nil, fmt.Errorf("%w: there is no Queue %s; give a filter to create it", feed.ErrNotFound, name)
		}
		if err = cmp.Or(c.MayConsume(kindName, name, filter), c.MayCollect(filter)); err == nil {
			q, err = Create(ctx, set, name, Terms{}, filter)
		}
	}
	if err != nil {
		return nil, err
	}
	permit := func() error { return c.MayConsume(kindName, name, q.current().Filters...) }
	return set.OpenFeed(c, q, o, permit, func(o feed.Options) (feed.Feed, error) {
		if own := q.current().Filters; filter != "" && !slices.Contains(own, filter) {
			return nil, fmt.Errorf("%w: Queue %s has the filters %q; give one of those or none, or use another name", feed.ErrConflict, name, own)
		}
		if err := q.checkHolder(0); err != nil {
			return nil, err
		}
		return q.Join(o, Shared)
	})
}

// A Publisher is an account that may send straight to a Queue.
type Publisher interface {
	Namespace() *namespace.Namespace
	MayWrite(topic string) error
	Publish(context.Context, *router.Publish) (wal.Ticket, error)
}

// PublishChecked is the Publisher's Publish for Messages that pass CheckAddress.
func PublishChecked(ctx context.Context, c Publisher, p *router.Publish) (wal.Ticket, error) {
	for _, m := range p.Messages {
		if err := CheckAddress(c, m); err != nil {
			return wal.Ticket{}, err
		}
	}
	return c.Publish(ctx, p)
}

// CheckAddress refuses a Message that is sent straight to a Queue which does not
// exist, and gives one for a Queue that does its exact Topic. It passes any other.
func CheckAddress(c Publisher, m *router.Message) error {
	name, straight := strings.CutPrefix(m.Topic, AddressPrefix)
	if !straight {
		return nil
	}
	if err := topic.CheckName(name); err != nil {
		return fmt.Errorf("after %s comes an %w", AddressPrefix, err)
	}
	q, err := Kind.In(c.Namespace()).Find(name, "")
	if err != nil {
		return cmp.Or(c.MayWrite(m.Topic), err)
	}
	m.Topic = q.Address()
	return nil
}

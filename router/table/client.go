package table

import (
	"fmt"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/namespace"
)

// A Client is an account that reads Tables.
type Client interface {
	namespace.Client
	MayView(kind, name string) error
}

// Read opens a Feed of a Table's rows and then of their changes, narrowed by the filter unless that is empty.
func Read(c Client, name, filter string, o feed.Options) (feed.Feed, error) {
	set := Kind.In(c.Namespace())
	t, err := set.Find(name, filter)
	if err != nil {
		return nil, err
	}
	permit := func() error { return c.MayView(Kind.Name, name) }
	return set.OpenFeed(c, t, o, permit, func(o feed.Options) (feed.Feed, error) { return t.read(filter, o, false), nil })
}

// ReadRetained opens a Feed of the retained Messages that match a filter, which ends
// with io.EOF. Opened after a Binding is made, it misses nothing that the Binding does.
func ReadRetained(c Client, filter string, o feed.Options) (feed.Feed, error) {
	if err := c.Namespace().Limits().CheckFilter(filter); err != nil {
		return nil, err
	}
	t := Retained(c.Namespace())
	if t == nil {
		return nil, fmt.Errorf("%w: retained messages are not kept", feed.ErrNotFound)
	}
	return RetainedKind.In(c.Namespace()).OpenFeed(c, t, o, func() error { return nil }, func(o feed.Options) (feed.Feed, error) { return t.Rows(filter, o), nil })
}

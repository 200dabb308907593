package stream

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"

	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/topic"
)

// Reading is what a Client needs in order to read Streams.
type Reading interface {
	namespace.Client
	MayView(kind, name string) error
	MayReadSome(stream string, filters []string) error
}

// A Client is an account that also makes and deletes Streams.
type Client interface {
	Reading
	MayWrite(topic string) error
	MayCollect(filter string) error
}

// MayView reports why the account may not use the named Stream.
func MayView(c Reading, name string) error { return c.MayView(kindName, name) }

// Find returns a Stream that the account may use. Whoever reads its records must ask MayRead for each.
func Find(c Reading, name string) (*Stream, error) {
	if err := cmp.Or(topic.CheckName(name), MayView(c, name)); err != nil {
		return nil, err
	}
	if s := Kind.In(c.Namespace()).Get(name); s != nil {
		return s, nil
	}
	return nil, fmt.Errorf("%w: there is no Stream %s", feed.ErrNotFound, name)
}

// MayReadAny reports why the account may be given none of a Stream's records. In a
// group it would take Shards from the other members, and pass what nobody was given.
func MayReadAny(c Reading, s *Stream) error { return c.MayReadSome(s.name, s.current().Filters) }

// Create makes a Stream durably, for an account that may write its Topic, and returns
// its Options. A dry run only says whether it could.
func Create(ctx context.Context, c Client, name string, d Definition, dryRun bool) (Options, error) {
	n := c.Namespace()
	if err := cmp.Or(topic.CheckName(name), n.Limits().Check(d.Topic), MayView(c, name), c.MayWrite(d.Topic)); err != nil {
		return Options{}, err
	}
	set := Kind.In(n)
	template := set.Template()
	d.Shards, d.Engine, d.ID = cmp.Or(d.Shards, template.Shards), template.Engine, fmt.Sprintf("%016x", rand.Uint64())
	definition, _ := json.Marshal(d) // strings and numbers always marshal
	if dryRun {
		return set.MayCreate(name, definition)
	}
	s, err := set.Create(ctx, name, definition)
	if err != nil {
		return Options{}, err
	}
	o := s.Options()
	n.Storage().Logger.Info("a client made a Stream", "event", "stream_created", "namespace", n.Name(), "stream", o.Name, "shards", o.Shards, "account", c.Account())
	return o, nil
}

// Delete removes a Stream that a client made, with its records and its
// groups, for an account that may read and write its Topic. It counts the records.
func Delete(ctx context.Context, c Client, name string) (records uint64, err error) {
	s, err := Find(c, name)
	if err != nil {
		return 0, err
	}
	if !s.current().Created {
		return 0, fmt.Errorf("%w: Stream %s is in the gateway's config, so clients cannot delete it", feed.ErrConflict, name)
	}
	n := c.Namespace()
	records, err = Kind.In(n).DeleteIf(ctx, name, func(s *Stream) error {
		own := s.current().Filters[0]
		return cmp.Or(c.MayWrite(own), c.MayCollect(own))
	})
	if err == nil {
		n.Storage().Logger.Warn("a Stream that a client made was deleted", "event", "stream_deleted", "namespace", n.Name(), "stream", name, "records", records, "account", c.Account())
	}
	return records, err
}

package stream

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"time"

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

// minShardBytes is the room in which a Shard can always roll. With less, a
// client could make a Stream that refuses other people's large Messages.
const minShardBytes = 4 << 20

// A Definition is what a client asks for, and the control Shard keeps. A zero
// field follows the template, and a size or an age cannot exceed the template's.
type Definition struct {
	// Topic is the Stream's one filter.
	Topic         string `json:"topic"`
	Shards        int    `json:"shards"`
	Engine        string `json:"engine"`
	MaxShardBytes int64  `json:"max_shard_bytes,omitempty"`
	MaxAgeMillis  int64  `json:"max_age_ms,omitempty"`
	// ID is as in [Options]. Create draws it.
	ID string `json:"id"`
}

func define(template Options, name string, definition []byte) (Options, error) {
	var d Definition
	err := json.Unmarshal(definition, &d)
	shards := int64(max(d.Shards, 1))
	o := Options{
		Namespace: template.Namespace, Name: name, Filters: []string{d.Topic}, Shards: int(shards), Engine: d.Engine,
		MaxBytes: template.MaxBytes, MaxAge: template.MaxAge, Created: true, ID: d.ID,
	}
	if d.MaxShardBytes > 0 && d.MaxShardBytes < o.MaxBytes/shards {
		o.MaxBytes = d.MaxShardBytes * shards
	}
	o.MaxBytes = max(o.MaxBytes, shards*minShardBytes)
	if d.MaxAgeMillis > 0 && d.MaxAgeMillis < cmp.Or(o.MaxAge, 1<<62).Milliseconds() {
		o.MaxAge = time.Duration(d.MaxAgeMillis) * time.Millisecond
	}
	return o, err
}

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

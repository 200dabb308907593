package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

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

// A definition is what the control Shard keeps of a Queue made at run time. The
// rest of its Options follow the template.
type definition struct {
	Filters []string `json:"filters"`
	Engine  string   `json:"engine"`
	Terms
	// Run is the Namespace's, if the Queue is Transient.
	Run string `json:"run,omitempty"`
}

// Terms are what a client may ask of a Queue that it creates.
type Terms struct {
	// Transient has the Queue deleted at the next start.
	Transient bool `json:"transient,omitempty"`
	// AutoDelete asks that it be deleted when its last consumer leaves.
	AutoDelete bool `json:"auto_delete,omitempty"`
	// MaxAge applies if it is shorter than the template's.
	MaxAge time.Duration `json:"max_age,omitempty"`
	// Holder, unless 0, stands for the one client that may use the Queue.
	Holder uint64 `json:"holder,omitempty"`
	// Private says that the gateway named the Queue, for the account Owner.
	Private bool   `json:"private,omitempty"`
	Owner   string `json:"owner,omitempty"`
}

func define(template Options, name string, stored []byte) (Options, error) {
	var d definition
	err := json.Unmarshal(stored, &d)
	o := template
	o.Name, o.Filters, o.Engine, o.Created, o.Terms = name, d.Filters, d.Engine, true, d.Terms
	if d.MaxAge > 0 && (o.MaxAge == 0 || d.MaxAge < o.MaxAge) {
		o.MaxAge = d.MaxAge
	}
	// Any account may make a private one, so a reader could otherwise stop the publishers.
	o.DropOldest = o.DropOldest || d.Private
	if o.DeadLetter == name {
		o.DeadLetter = ""
	}
	return o, err
}

func isStale(n *namespace.Namespace, stored []byte) bool {
	var d definition
	return json.Unmarshal(stored, &d) == nil && d.Transient && d.Run != n.Run()
}

// Create returns the named Queue, having made it durably if there was none.
func Create(ctx context.Context, set *Set, name string, terms Terms, filters ...string) (*Queue, error) {
	n := set.Namespace()
	err := topic.CheckName(name)
	for _, filter := range filters {
		err = cmp.Or(err, n.Limits().CheckFilter(filter))
	}
	if err != nil {
		return nil, err
	}
	d := definition{Filters: append([]string{}, filters...), Engine: set.Template().Engine, Terms: terms}
	if terms.Transient {
		d.Run = n.Run()
	}
	stored, _ := json.Marshal(d) // strings always marshal
	q, err := set.Create(ctx, name, stored)
	if errors.Is(err, namespace.ErrExists) {
		return q, nil
	}
	return q, err
}

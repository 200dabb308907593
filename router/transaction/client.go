package transaction

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/wal"
)

// In returns the Set that is attached to a Namespace, or nil.
func In(n *namespace.Namespace) *Set { return namespace.Part[*Set](n) }

// A Client is an account that sends transactions.
type Client interface {
	queue.Publisher
	Account() string
	CheckWrite(topic string) error
	Throttle(context.Context) error
}

// A Transactor is a [Session] within a Client's rights.
type Transactor struct {
	*Session
	client Client
}

// NewTransactor returns one, which is closed with its connection.
func NewTransactor(c Client) (*Transactor, error) {
	s := In(c.Namespace())
	if s == nil {
		return nil, fmt.Errorf("%w: transactions are not kept", feed.ErrNotFound)
	}
	return &Transactor{s.Session(c.Account()), c}, nil
}

// Prepare refuses what a publish would, so that the producer learns of it before it commits locally.
func (t *Transactor) Prepare(ctx context.Context, producer, id string, messages []*router.Message) (wal.Ticket, error) {
	c := t.client
	if err := c.Throttle(ctx); err != nil {
		return wal.Ticket{}, err
	}
	for _, m := range messages {
		if err := cmp.Or(c.Namespace().Limits().Check(m.Topic), queue.CheckAddress(c, m)); err != nil {
			return wal.Ticket{}, err
		}
		if err := c.CheckWrite(m.Topic); err != nil {
			return wal.Ticket{}, err
		}
	}
	return t.Session.Prepare(ctx, producer, id, messages)
}

// Commit publishes with the rights that the account has now.
func (t *Transactor) Commit(ctx context.Context, producer, id string) (wal.Ticket, error) {
	return t.Session.Commit(ctx, producer, id, func(ctx context.Context, p *router.Publish) (wal.Ticket, error) {
		return queue.PublishChecked(ctx, t.client, p)
	})
}

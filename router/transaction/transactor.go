package transaction

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/control"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/topic"
	"github.com/sluice-mq/sluice/wal"
	"github.com/sluice-mq/sluice/wal/pace"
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

// A Transactor is one connection's way to transactions, within its Client's rights. Its methods return
// as Publish does: acknowledge only once the Ticket has succeeded. Each may safely be repeated.
type Transactor struct {
	set     *Set
	client  Client
	account string
	sender  *pace.Sender
	closed  bool // guarded by Set.mu
}

// NewTransactor returns one, which is closed with its connection. The Sender is the connection's, and may be nil.
func NewTransactor(c Client, sender *pace.Sender) (*Transactor, error) {
	s := In(c.Namespace())
	if s == nil {
		return nil, fmt.Errorf("%w: transactions are not kept", feed.ErrNotFound)
	}
	return &Transactor{set: s, client: c, account: c.Account(), sender: sender}, nil
}

// lock is the Set's lockIdle for one of the account's transactions.
func (c *Transactor) lock(ctx context.Context, producer, id string) (name, error) {
	if err := topic.CheckName(producer); err != nil {
		return name{}, fmt.Errorf("the producer has an %w", err)
	}
	if err := topic.CheckName(id); err != nil {
		return name{}, fmt.Errorf("the transaction has an %w", err)
	}
	n := name{c.account, strings.Clone(producer), strings.Clone(id)}
	return n, c.set.lockIdle(ctx, n)
}

// mayPublish refuses what a publish would, so that the producer learns of it before it commits locally.
func mayPublish(c Client, messages []*router.Message) error {
	for _, m := range messages {
		if err := cmp.Or(c.Namespace().Limits().Check(m.Topic), queue.CheckAddress(c, m)); err != nil {
			return err
		}
		if err := c.CheckWrite(m.Topic); err != nil {
			return err
		}
	}
	return nil
}

// discardCheck returns one that fails if the client may not discard an open transaction, which may be nil. All anonymous clients are
// one account, though their listeners give them different rights. The caller holds mu, and runs the check in a step.
func (c *Transactor) discardCheck(t *transaction) func() error {
	foreign := t != nil && c.account == "" && t.owner != c
	return func() error {
		if !foreign {
			return nil
		}
		messages, err := c.set.bodies.get(t.body)
		if errors.Is(err, errDamaged) { // nobody can commit it
			return nil
		}
		for i := 0; i < len(messages) && err == nil; i++ {
			err = c.client.CheckWrite(messages[i].Topic)
		}
		return err
	}
}

// Prepare stores Messages, hidden. They replace those of an open namesake. The
// name of a committed transaction is refused, and that of a rolled back one is free.
func (c *Transactor) Prepare(ctx context.Context, producer, id string, messages []*router.Message) (wal.Ticket, error) {
	if err := c.client.Throttle(ctx); err != nil {
		return wal.Ticket{}, err
	}
	if err := mayPublish(c.client, messages); err != nil {
		return wal.Ticket{}, err
	}
	s := c.set
	t := &transaction{body: rand.Uint64(), messages: len(messages), prepared: s.storage.Clock.Now(), owner: c}
	t.askAt = t.prepared + s.options.CheckEvery.Microseconds()
	record := encodeBody(t.body, messages)
	n, err := c.lock(ctx, producer, id)
	if err != nil {
		return wal.Ticket{}, err
	}
	defer s.mu.Unlock()
	old, added := s.open[n], 0
	switch {
	case old != nil:
	case s.outcomes.of(n) == Committed:
		return wal.Ticket{}, &StateError{Committed}
	case len(s.open)+s.opening >= s.options.MaxOpen:
		return wal.Ticket{}, fmt.Errorf("%w: %d transactions are open; decide some, or raise transactions.max_open", feed.ErrLimit, len(s.open)+s.opening)
	default:
		added = 1
	}
	s.opening += added
	s.worker.Start()
	mayDiscard := c.discardCheck(old)
	return s.take(n, func() (wal.Ticket, error) {
		if err := mayDiscard(); err != nil {
			return wal.Ticket{}, err
		}
		return s.bodies.put(ctx, t.body, record, s.storage.Control.Entry(control.Change{Key: s.openKey(n), Value: t.encode()}), c.sender)
	}, func(stored bool) {
		s.opening -= added
		if !stored {
			s.bodies.drop(t.body)
			return
		}
		if old != nil {
			s.bodies.drop(old.body)
		} else {
			s.counts.Prepared++
		}
		s.bodies.confirm(t.body)
		s.open[n] = t
		if c.closed {
			t.owner, t.askAt = nil, 0
		}
	})
}

// Commit publishes a transaction's Messages, all or none, with the rights that the account
// has now. After any error but a [StateError] the transaction is still open.
func (c *Transactor) Commit(ctx context.Context, producer, id string) (wal.Ticket, error) {
	s := c.set
	n, err := c.lock(ctx, producer, id)
	if err != nil {
		return wal.Ticket{}, err
	}
	defer s.mu.Unlock()
	t := s.open[n]
	if t == nil {
		return wal.Ticket{}, s.outcomes.want(n, Committed)
	}
	ticket, err := s.decide(n, Committed, func(outcome wal.Entry) (wal.Ticket, error) {
		messages, err := s.bodies.get(t.body)
		if err != nil {
			return wal.Ticket{}, err
		}
		return queue.PublishChecked(ctx, c.client, &router.Publish{Messages: messages, AllOrNothing: true, Also: []wal.Entry{outcome}, Sender: c.sender})
	})
	if errors.Is(err, errDamaged) {
		_, _ = s.undo(ctx, n, Damaged) // or else at the next try, or at its timeout
		err = &StateError{Damaged}
	}
	return ticket, err
}

// Rollback discards a transaction's Messages.
func (c *Transactor) Rollback(ctx context.Context, producer, id string) (wal.Ticket, error) {
	s := c.set
	n, err := c.lock(ctx, producer, id)
	if err != nil {
		return wal.Ticket{}, err
	}
	defer s.mu.Unlock()
	if s.open[n] == nil {
		return wal.Ticket{}, s.outcomes.want(n, RolledBack, TimedOut, Damaged)
	}
	mayDiscard := c.discardCheck(s.open[n])
	return s.decide(n, RolledBack, func(outcome wal.Entry) (wal.Ticket, error) {
		if err := mayDiscard(); err != nil {
			return wal.Ticket{}, err
		}
		return s.storage.Store.Append(ctx, &wal.Write{Entries: []wal.Entry{outcome}, Sender: c.sender})
	})
}

// Close leaves the Transactor's undecided transactions to whoever asks for their producer.
func (c *Transactor) Close() {
	s := c.set
	s.lock()
	defer s.mu.Unlock()
	c.closed = true
	for _, t := range s.open {
		if t.owner == c {
			t.owner, t.askAt = nil, 0
		}
	}
	s.wakeAskers()
}

// undo rolls back on the gateway's own account. The caller is as that of decide.
func (s *Set) undo(ctx context.Context, n name, why State) (wal.Ticket, error) {
	return s.decide(n, why, func(outcome wal.Entry) (wal.Ticket, error) {
		return s.storage.Store.Append(ctx, &wal.Write{Entries: []wal.Entry{outcome}})
	})
}

// decide has write store the entry that ends an open transaction with no step.
// The caller holds mu, which it lets go of meanwhile.
func (s *Set) decide(n name, state State, write func(outcome wal.Entry) (wal.Ticket, error)) (wal.Ticket, error) {
	t, o := s.open[n], s.outcomes.next(n, state)
	entry := s.storage.Control.Entry(control.Change{Key: s.openKey(n)}, control.Change{Key: s.outcomeKey(o.serial), Value: o.encode()})
	return s.take(n, func() (wal.Ticket, error) { return write(entry) }, func(stored bool) {
		if !stored {
			s.outcomes.giveBack(o)
			return
		}
		delete(s.open, n)
		s.bodies.drop(t.body)
		s.outcomes.add(o)
		switch state {
		case Committed:
			s.counts.Committed++
		case TimedOut:
			s.counts.TimedOut++
			s.timedOut.Add(uint64(max(t.messages, 1)))
		case Damaged:
			s.counts.Damaged++
			s.damaged.Add(uint64(max(t.messages, 1)))
			s.storage.Logger.Error("rolled back a transaction whose messages are damaged", "event", "transaction",
				"namespace", s.options.Namespace, "account", n.account, "producer", n.producer, "ids", []string{n.id})
		default:
			s.counts.RolledBack++
		}
	})
}

package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/router/feed"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/topic"
)

// A QueueUser is one connection's way to declare and manage Queues. Only Consume
// may be called at the same time as another method.
type QueueUser struct {
	handle *Handle
	set    *queue.Set
	holder uint64
	held   []string
}

// QueueUser returns one that holds no Queue.
func (h *Handle) QueueUser() *QueueUser {
	return &QueueUser{handle: h, set: h.namespace.queues, holder: mathrand.Uint64() | 1}
}

// get does not take a Queue that a reload is replacing for one that is missing.
func (u *QueueUser) get(ctx context.Context, name string) (*queue.Queue, error) {
	q := u.set.Get(name)
	if q == nil {
		if err := u.handle.namespace.router.AwaitRelease(ctx); err != nil {
			return nil, err
		}
		q = u.set.Get(name)
	}
	if q == nil {
		return nil, fmt.Errorf("%w: there is no Queue %s; declare it first", feed.ErrNotFound, name)
	}
	return q, nil
}

func (u *QueueUser) owns(o *queue.Options) bool {
	return o.Terms.Private && o.Terms.Owner == u.handle.account
}

// may reports why the account lacks rights on a Queue. It has all of them on its own
// private Queues, and on those whose filters it may read and write. If want is 0, any will do.
func (u *QueueUser) may(o *queue.Options, want acl.Right) error {
	t := u.handle.current()
	if t.rights == nil {
		return nil
	}
	on := t.rights.On(queue.AddressPrefix + o.Name)
	foreign := func(filter string) bool { return !t.allow(acl.Read|acl.Write, filter) }
	if on&acl.Deny == 0 && (on != 0 && on&want == want || u.owns(o) || len(o.Filters) > 0 && !slices.ContainsFunc(o.Filters, foreign)) {
		return nil
	}
	return fmt.Errorf("%w: the account lacks the right on %s%s; grant it in auth.acl_file, where # alone does not cover $queue/", ErrDenied, queue.AddressPrefix, o.Name)
}

func (u *QueueUser) check(q *queue.Queue, want acl.Right) error {
	return cmp.Or(u.may(new(q.Options()), want), q.CheckHolder(u.holder))
}

func (u *QueueUser) find(ctx context.Context, name string, want acl.Right) (*queue.Queue, error) {
	q, err := u.get(ctx, name)
	if err != nil {
		return nil, cmp.Or(u.may(&queue.Options{Name: name}, 0), err)
	}
	return q, u.check(q, want)
}

// Inspect returns a Queue's figures.
func (u *QueueUser) Inspect(ctx context.Context, name string) (queue.Stats, error) {
	q, err := u.find(ctx, name, 0)
	if err != nil {
		return queue.Stats{}, err
	}
	return q.Stats(), nil
}

// A Declaration is what a client wants of a Queue. The fields are as in [queue.Terms].
type Declaration struct {
	Terms queue.Terms
	// Exclusive makes the Queue this QueueUser's alone, until Close.
	Exclusive bool
}

func (u *QueueUser) terms(d Declaration) queue.Terms {
	t := queue.Terms{Transient: d.Terms.Transient, AutoDelete: d.Terms.AutoDelete, MaxAge: d.Terms.MaxAge}
	if d.Exclusive {
		t.Transient, t.Holder = true, u.holder
	}
	return t
}

// Declare durably makes a Queue with no filters if there is none. It refuses one
// that a client made on other terms.
func (u *QueueUser) Declare(ctx context.Context, name string, d Declaration) (queue.Stats, error) {
	want := u.terms(d)
	q, err := u.find(ctx, name, 0)
	if errors.Is(err, feed.ErrNotFound) {
		if q, err = u.create(ctx, name, want); err == nil {
			err = u.check(q, 0) // another may have made it first
		}
	}
	if err != nil {
		return queue.Stats{}, err
	}
	has := q.Options().Terms
	want.Private, want.Owner = has.Private, has.Owner
	switch {
	case has.Holder != want.Holder:
		return queue.Stats{}, fmt.Errorf("%w, or differs in being exclusive", queue.ErrHeld)
	case has != want && q.Options().Created:
		return queue.Stats{}, fmt.Errorf("%w: Queue %s has durable=%t, auto-delete=%t and a maximum age of %v; declare it so, or delete it first",
			feed.ErrConflict, name, !has.Transient, has.AutoDelete, has.MaxAge)
	}
	return q.Stats(), nil
}

// DeclarePrivate makes a Queue for the account, with a name that nobody can guess.
// That name is also its filter, so that any protocol can reply to it.
func (u *QueueUser) DeclarePrivate(ctx context.Context, prefix string, d Declaration) (name string, err error) {
	name, terms := prefix+rand.Text(), u.terms(d)
	terms.Private, terms.Owner = true, u.handle.account
	if err = u.may(&queue.Options{Name: name, Terms: terms}, 0); err == nil {
		_, err = u.create(ctx, name, terms, name)
	}
	return name, err
}

func (u *QueueUser) create(ctx context.Context, name string, t queue.Terms, filters ...string) (*queue.Queue, error) {
	q, err := u.set.Declare(ctx, name, t, filters...)
	if q != nil && q.Options().Terms.Holder == u.holder {
		u.held = append(slices.DeleteFunc(u.held, func(old string) bool { return old == name || u.set.Get(old) == nil }), name)
	}
	return q, err
}

// Bind is [queue.Set.AddRule].
func (u *QueueUser) Bind(ctx context.Context, name string, r queue.Rule, limit int) error {
	_, err := u.find(ctx, name, acl.Read|acl.Write)
	if err = cmp.Or(err, u.handle.MayCollect(r.Filter())); err != nil {
		return err
	}
	return u.set.AddRule(ctx, name, r, limit)
}

// Unbind removes a Queue's Rule, if it has it.
func (u *QueueUser) Unbind(ctx context.Context, name, label string) error {
	if _, err := u.find(ctx, name, acl.Read|acl.Write); err != nil {
		return err
	}
	return u.set.RemoveRules(ctx, func(q, l string) bool { return q == name && l == label })
}

func labelled(prefix string) func(queue, label string) bool {
	return func(_, label string) bool { return strings.HasPrefix(label, prefix) }
}

// Bound reports whether any Queue has a Rule whose label has the prefix.
func (u *QueueUser) Bound(prefix string) bool { return u.set.HasRule(labelled(prefix)) }

// UnbindAll removes from every Queue the Rules whose labels have the prefix. The
// account must have both rights on the scope, a filter that covers them all.
func (u *QueueUser) UnbindAll(ctx context.Context, prefix, scope string) error {
	if !u.handle.current().allow(acl.Read|acl.Write, scope) {
		return fmt.Errorf("%w: the account needs readwrite on %s", ErrDenied, scope)
	}
	return u.set.RemoveRules(ctx, labelled(prefix))
}

// Purge is [queue.Queue.Purge].
func (u *QueueUser) Purge(ctx context.Context, name string) (uint64, error) {
	q, err := u.find(ctx, name, acl.Read|acl.Write)
	if err != nil {
		return 0, err
	}
	return q.Purge()
}

// Delete deletes an open Queue that is not in the config, unless the condition gives an error.
func (u *QueueUser) Delete(ctx context.Context, name string, condition func(queue.Stats) error) error {
	if _, err := u.find(ctx, name, acl.Read|acl.Write); err != nil {
		return err
	}
	return u.set.DeleteIf(ctx, name, func(q *queue.Queue) error { return cmp.Or(u.check(q, acl.Read|acl.Write), condition(q.Stats())) })
}

// Left deletes a Queue that a consumer has left, if that was the last and its Terms say so.
// A durable one outlasts a revoked login, which may be a mistake in the password file.
func (u *QueueUser) Left(name string) error {
	revoked := u.handle.Revoked()
	return u.deleteIf(name, func(q *queue.Queue) bool {
		terms := q.Options().Terms
		return terms.AutoDelete && (terms.Transient || !revoked) && q.Stats().Consumers == 0
	})
}

// Close deletes the exclusive Queues.
func (u *QueueUser) Close() (err error) {
	for _, name := range u.held {
		err = errors.Join(err, u.deleteIf(name, func(q *queue.Queue) bool { return q.Options().Terms.Holder == u.holder }))
	}
	u.held = nil
	return err
}

// deleteIf carries out a Queue's own Terms, and so asks for no right.
func (u *QueueUser) deleteIf(name string, due func(*queue.Queue) bool) error {
	ctx := context.Background()
	if q, _ := u.get(ctx, name); q == nil || !due(q) {
		return nil
	}
	err := u.set.DeleteIf(ctx, name, func(q *queue.Queue) error {
		if !due(q) {
			return feed.ErrConflict
		}
		return nil
	})
	if errors.Is(err, feed.ErrConflict) || errors.Is(err, feed.ErrNotFound) {
		return nil
	}
	return err
}

// Address gives the Topic and the Target of a publish that goes straight to a
// Queue. The Target is nil if there is no such Queue.
func (u *QueueUser) Address(ctx context.Context, name string) (topic string, target router.Destination, err error) {
	q, _ := u.get(ctx, name)
	if q == nil {
		return queue.AddressPrefix + name, nil, ctx.Err()
	}
	return q.Address(), q, nil
}

// checkAddress refuses a Message that is sent straight to a Queue which does not
// exist, and gives one for a Queue that does its exact Topic. It passes any other.
func (h *Handle) checkAddress(ctx context.Context, m *router.Message) error {
	name, straight := strings.CutPrefix(m.Topic, queue.AddressPrefix)
	if !straight {
		return nil
	}
	if err := topic.CheckName(name); err != nil {
		return fmt.Errorf("after %s comes an %w", queue.AddressPrefix, err)
	}
	q, err := (&QueueUser{handle: h, set: h.namespace.queues}).get(ctx, name)
	if errors.Is(err, feed.ErrNotFound) {
		err = fmt.Errorf("%w: there is no Queue %s; define it in the config", feed.ErrNotFound, name)
	}
	if err != nil {
		return cmp.Or(h.MayWrite(m.Topic), err)
	}
	m.Topic = q.Address()
	return nil
}

// Consume is [queue.Queue.Join] for what the account may read.
func (u *QueueUser) Consume(ctx context.Context, name string, o feed.Options, role queue.Role) (queue.Consumer, error) {
	q, err := u.find(ctx, name, acl.Read)
	if err != nil {
		return nil, err
	}
	options := q.Options()
	if o.Allow = u.handle.MayRead; u.owns(&options) {
		reply := q.Address()
		o.Allow = func(topic string) bool { return topic == name || topic == reply || u.handle.MayRead(topic) }
	}
	c, err := q.Join(o, role)
	if err != nil {
		return nil, err
	}
	return &guardedConsumer{c, func() error { return u.may(&options, acl.Read) }}, nil
}

// A guardedConsumer works only as long as its account has the right.
type guardedConsumer struct {
	queue.Consumer
	permit func() error
}

func (c *guardedConsumer) Next(d *feed.Delivery) (bool, error) {
	if err := c.permit(); err != nil {
		return false, err
	}
	return c.Consumer.Next(d)
}

func (c *guardedConsumer) Fetch(d *feed.Delivery) (bool, error) {
	if err := c.permit(); err != nil {
		return false, err
	}
	return c.Consumer.Fetch(d)
}

func (c *guardedConsumer) Settle(r feed.Receipt, o feed.Outcome) error {
	if err := c.permit(); err != nil {
		return err
	}
	return c.Consumer.Settle(r, o)
}

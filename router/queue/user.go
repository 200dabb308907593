package queue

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
)

// A User is one connection's way to declare and manage Queues.
type User struct {
	client Client
	set    *Set
	holder uint64
}

// NewUser returns one that holds no Queue.
func NewUser(c Client) *User {
	return &User{client: c, set: Kind.In(c.Namespace()), holder: mathrand.Uint64() | 1}
}

func (u *User) owns(o *Options) bool { return o.Terms.Private && o.Terms.Owner == u.client.Account() }

// may reports why the account lacks rights on a Queue. If want is 0, any will do.
func (u *User) may(o *Options, want acl.Right) error {
	return u.client.MayManage(kindName, o.Name, want, u.owns(o), o.Filters...)
}

func (u *User) check(q *Queue, want acl.Right) error {
	return cmp.Or(u.may(q.current(), want), q.checkHolder(u.holder))
}

func (u *User) find(name string, want acl.Right) (*Queue, error) {
	q := u.set.Get(name)
	if q == nil {
		return nil, cmp.Or(u.may(&Options{Name: name}, 0), fmt.Errorf("%w: there is no Queue %s; declare it first", feed.ErrNotFound, name))
	}
	return q, u.check(q, want)
}

// Inspect returns a Queue's figures.
func (u *User) Inspect(name string) (Stats, error) {
	q, err := u.find(name, 0)
	if err != nil {
		return Stats{}, err
	}
	return q.Stats(), nil
}

// A Declaration is what a client wants of a Queue. The fields are as in [Terms].
type Declaration struct {
	Terms Terms
	// Exclusive makes the Queue this User's alone, until Close.
	Exclusive bool
}

func (u *User) terms(d Declaration) Terms {
	t := Terms{Transient: d.Terms.Transient, AutoDelete: d.Terms.AutoDelete, MaxAge: d.Terms.MaxAge}
	if d.Exclusive {
		t.Transient, t.Holder = true, u.holder
	}
	return t
}

// Declare durably makes a Queue with no filters if there is none. It refuses one
// that a client made on other terms.
func (u *User) Declare(ctx context.Context, name string, d Declaration) (Stats, error) {
	want := u.terms(d)
	q, err := u.find(name, 0)
	if errors.Is(err, feed.ErrNotFound) {
		if q, err = Create(ctx, u.set, name, want); err == nil {
			err = u.check(q, 0) // another may have made it first
		}
	}
	if err != nil {
		return Stats{}, err
	}
	has := q.current().Terms
	want.Private, want.Owner = has.Private, has.Owner
	switch {
	case has.Holder != want.Holder:
		return Stats{}, fmt.Errorf("%w, or differs in being exclusive", ErrHeld)
	case has != want && q.current().Created:
		return Stats{}, fmt.Errorf("%w: Queue %s has durable=%t, auto-delete=%t and a maximum age of %v; declare it so, or delete it first",
			feed.ErrConflict, name, !has.Transient, has.AutoDelete, has.MaxAge)
	}
	return q.Stats(), nil
}

// DeclarePrivate makes a Queue for the account, with a name that nobody can guess.
// That name is also its filter, so that any protocol can reply to it.
func (u *User) DeclarePrivate(ctx context.Context, prefix string, d Declaration) (name string, err error) {
	name, terms := prefix+rand.Text(), u.terms(d)
	terms.Private, terms.Owner = true, u.client.Account()
	if err = u.may(&Options{Name: name, Terms: terms}, 0); err == nil {
		_, err = Create(ctx, u.set, name, terms, name)
	}
	return name, err
}

// Bind is [AddRule].
func (u *User) Bind(ctx context.Context, name string, r Rule, limit int) error {
	_, err := u.find(name, acl.Read|acl.Write)
	if err = cmp.Or(err, u.client.MayCollect(r.Filter())); err != nil {
		return err
	}
	return AddRule(ctx, u.set, name, r, limit)
}

// Unbind removes a Queue's Rule, if it has it.
func (u *User) Unbind(ctx context.Context, name, label string) error {
	if _, err := u.find(name, acl.Read|acl.Write); err != nil {
		return err
	}
	return removeRules(ctx, u.set, func(q, l string) bool { return q == name && l == label })
}

// Bound reports whether any Queue has a Rule whose label has the prefix.
func (u *User) Bound(prefix string) bool {
	labelled := func(r Rule) bool { return strings.HasPrefix(r.Label, prefix) }
	return slices.ContainsFunc(u.set.List(), func(q *Queue) bool { return slices.ContainsFunc(q.Rules(), labelled) })
}

// UnbindAll removes from every Queue the Rules whose labels have the prefix. The
// account must have both rights on the scope, a filter that covers them all.
func (u *User) UnbindAll(ctx context.Context, prefix, scope string) error {
	if err := u.client.MayUndefine(scope); err != nil {
		return err
	}
	return removeRules(ctx, u.set, func(_, label string) bool { return strings.HasPrefix(label, prefix) })
}

// Purge is [Queue.Purge].
func (u *User) Purge(name string) (uint64, error) {
	q, err := u.find(name, acl.Read|acl.Write)
	if err != nil {
		return 0, err
	}
	return q.Purge()
}

// Delete deletes an open Queue that is not in the config, unless the condition gives an error.
func (u *User) Delete(ctx context.Context, name string, condition func(Stats) error) error {
	if _, err := u.find(name, acl.Read|acl.Write); err != nil {
		return err
	}
	_, err := u.set.DeleteIf(ctx, name, func(q *Queue) error { return cmp.Or(u.check(q, acl.Read|acl.Write), condition(q.Stats())) })
	return err
}

// Left deletes a Queue that a consumer has left, if that was the last and its Terms say so.
// A durable one outlasts a revoked login, which may be a mistake in the password file.
func (u *User) Left(name string) error {
	revoked := u.client.Revoked()
	return u.deleteIf(name, func(q *Queue) bool {
		terms := q.current().Terms
		return terms.AutoDelete && (terms.Transient || !revoked) && q.Stats().Consumers == 0
	})
}

// Close deletes the exclusive Queues.
func (u *User) Close() (err error) {
	for _, q := range u.set.List() {
		err = errors.Join(err, u.deleteIf(q.owner.Name, func(q *Queue) bool { return q.current().Terms.Holder == u.holder }))
	}
	return err
}

// deleteIf carries out a Queue's own Terms, and so asks for no right.
func (u *User) deleteIf(name string, due func(*Queue) bool) error {
	if q := u.set.Get(name); q == nil || !due(q) {
		return nil
	}
	_, err := u.set.DeleteIf(context.Background(), name, func(q *Queue) error {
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
func (u *User) Address(name string) (topic string, target router.Destination) {
	q := u.set.Get(name)
	if q == nil {
		return AddressPrefix + name, nil
	}
	return q.Address(), q
}

// Consume is [Queue.Join] for what the account may read.
func (u *User) Consume(name string, o feed.Options, role Role) (*Consumer, error) {
	q, err := u.find(name, acl.Read)
	if err != nil {
		return nil, err
	}
	o.Allow = u.client.MayRead
	if u.owns(q.current()) {
		reply := q.Address()
		o.Allow = func(topic string) bool { return topic == name || topic == reply || u.client.MayRead(topic) }
	}
	return q.join(o, role, func() error { return u.may(q.current(), acl.Read) })
}

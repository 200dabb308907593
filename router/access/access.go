// Package access owns namespaces and accounts, and the Handle through which an
// adapter reaches a namespace. Whatever a client may do is decided here, for
// every protocol.
package access

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/wal"
)

// SystemPrefix starts the Topics on which only the gateway publishes.
const SystemPrefix = "$SYS/"

// ErrDenied says that an account lacks the right.
var ErrDenied = errors.New("not authorized")

// A Handle is one client's way into its Namespace. It follows each new Policy.
// It is safe for concurrent use.
type Handle struct {
	namespace       *Namespace
	account, client string
	system, trusted bool
	login           *login // nil unless the Gate made it
	terms           atomic.Pointer[terms]
}

// terms are what one Policy means for one Handle.
type terms struct {
	policy  *Policy
	rights  *acl.Rights   // nil for every right
	revoked error         // why the login no longer holds
	pace    *rate.Limiter // nil for no limit
	// usesID says that the ACL has a pattern with %c, and borrowedID that it was passed over.
	usesID, borrowedID bool
}

var unlimited = &terms{}

// Handle returns a Handle of an account. The empty name is the anonymous one.
func (n *Namespace) Handle(account string) *Handle { return n.ClientHandle(account, "") }

// ClientHandle is Handle for a client whose id an ACL's patterns may use.
func (n *Namespace) ClientHandle(account, client string) *Handle {
	return &Handle{namespace: n, account: account, client: client}
}

// System returns the gateway's own Handle, which has every right.
func (n *Namespace) System() *Handle { return &Handle{namespace: n, system: true} }

// Trusted returns a Handle that no ACL binds, for an operator or for what the
// config itself brings in. Its Messages are counted like any client's.
func (n *Namespace) Trusted() *Handle { return &Handle{namespace: n, trusted: true} }

// Namespace is the one that the Handle reaches.
func (h *Handle) Namespace() *Namespace { return h.namespace }

// Account is the name of the Handle's account.
func (h *Handle) Account() string { return h.account }

func (h *Handle) current() *terms {
	if h.system || h.trusted || h.namespace.gate == nil {
		return unlimited
	}
	p, t := h.namespace.gate.policy.Load(), h.terms.Load()
	if t == nil || t.policy != p || t.usesID && t.borrowedID != h.borrowsID() {
		t = &terms{policy: p}
		if p.ACL != nil {
			h.setRights(t)
		}
		if h.login != nil {
			if err := h.login.check(p, h); err != nil {
				t.revoked = fmt.Errorf("the login is no longer valid: %w", err)
			}
			if perSecond := p.rateOf(h.account); perSecond > 0 {
				t.pace = rate.NewLimiter(rate.Limit(perSecond), perSecond)
			}
		}
		h.terms.Store(t)
	}
	return t
}

func (h *Handle) setRights(t *terms) {
	withID, without := t.policy.ACL.For(h.account, h.client), t.policy.ACL.For(h.account, "")
	t.usesID = !reflect.DeepEqual(withID, without)
	t.borrowedID = t.usesID && h.borrowsID()
	t.rights = &withID
	if t.borrowedID {
		t.rights = &without
	}
}

func (t *terms) allow(want acl.Right, filter string) bool {
	return t.rights == nil || t.rights.Allow(want, filter)
}

// Revoked reports that the login behind the Handle would now fail, or lead to
// another Namespace. The adapter must then end the connection.
func (h *Handle) Revoked() bool { return h.Revocation() != nil }

// Revocation says why the Handle is Revoked, or is nil.
func (h *Handle) Revocation() error { return h.current().revoked }

// MayRead reports whether the account may be given a Message on a Topic. Bind
// asks by itself; whatever reads stored Messages must ask for each.
func (h *Handle) MayRead(topic string) bool {
	return h.current().allow(acl.Read, topic) && !h.deniedReportsIn(topic)
}

// MayWrite reports why the account may not publish to a Topic.
func (h *Handle) MayWrite(topic string) error {
	switch t := h.current(); {
	case t.revoked != nil:
		return fmt.Errorf("%w: %w", ErrDenied, t.revoked)
	case !h.system && strings.HasPrefix(topic, SystemPrefix):
		return fmt.Errorf("%w: only the gateway publishes under %s", ErrDenied, SystemPrefix)
	case t.borrowedID && !t.allow(acl.Write, topic):
		return fmt.Errorf("%w: the account may not write to %.200q; the ACL's %%c gives it nothing, since its client id or the start of it is another account's; see sluice sessions", ErrDenied, topic)
	case !t.allow(acl.Write, topic):
		return fmt.Errorf("%w: the account may not write to %.200q; see auth.acl_file", ErrDenied, topic)
	}
	return nil
}

// A Kind is a kind of thing that an ACL names as "$kind/NAME".
type Kind string

// The Kinds.
const (
	KindStream Kind = "stream"
	KindTable  Kind = "table"
	KindQueue  Kind = "queue"
	KindGroup  Kind = "group"
)

// MayUse reports why the account may not consume the named thing, which takes
// the given filters. Reading a Stream or a Table affects nobody else, so only a
// deny line forbids it. A Queue or a group needs a grant, or both rights on all
// its Topics.
func (h *Handle) MayUse(kind Kind, name string, filters ...string) error {
	if kind == KindStream && name == ledgerStream && h.deniedReports() {
		return errReports
	}
	t := h.current()
	if t.rights == nil {
		return nil
	}
	owns := len(filters) > 0
	for _, filter := range filters {
		owns = owns && t.allow(acl.Read|acl.Write, filter)
	}
	on := t.rights.On("$" + string(kind) + "/" + name)
	if on&acl.Deny == 0 && (kind == KindStream || kind == KindTable || on&acl.Read != 0 || owns) {
		return nil
	}
	return fmt.Errorf("%w: the account may not use this %s; see the lines for $%[2]s/%.256[3]s in auth.acl_file", ErrDenied, kind, name)
}

// MayCollect reports why the account may not make a Queue with this filter. A
// Queue of Messages that its maker cannot consume would fill, and hold up their senders.
func (h *Handle) MayCollect(filter string) error {
	if h.deniedReportsIn(filter) {
		return errReports
	}
	if !h.current().allow(acl.Read, filter) {
		return fmt.Errorf("%w: the account may not read all that the filter matches; narrow it, or see auth.acl_file", ErrDenied)
	}
	return nil
}

// CheckWrite is MayWrite for an attempt to publish, whose refusal it counts and logs.
func (h *Handle) CheckWrite(topic string) error {
	err := h.MayWrite(topic)
	if err != nil {
		h.noteDenied(topic)
	}
	return err
}

// Publish is [router.Router.Publish] in the account's name. It holds back a
// client that is over its rate.
func (h *Handle) Publish(ctx context.Context, p *router.Publish) (wal.Ticket, error) {
	return h.publish(ctx, p, false)
}

// PublishUnthrottled is Publish for a caller that holds what other clients need, and so
// cannot be held back now. It must wait out the ThrottleTime before it takes more from the client.
func (h *Handle) PublishUnthrottled(ctx context.Context, p *router.Publish) (wal.Ticket, error) {
	return h.publish(ctx, p, true)
}

// ThrottleTime is how long the client must pause to be within its rate again.
func (h *Handle) ThrottleTime() time.Duration {
	pace := h.current().pace
	if pace == nil {
		return 0
	}
	return time.Duration(max(-pace.Tokens(), 0) / float64(pace.Limit()) * float64(time.Second))
}

func (h *Handle) publish(ctx context.Context, p *router.Publish, onCredit bool) (wal.Ticket, error) {
	p.Own = h.system
	pace := h.current().pace
	for _, m := range p.Messages {
		if pace != nil && onCredit {
			pace.Reserve()
		} else if pace != nil {
			if err := pace.Wait(ctx); err != nil {
				return wal.Ticket{}, err
			}
		}
		if err := h.CheckWrite(m.Topic); err != nil {
			return wal.Ticket{}, err
		}
		m.Account = h.account
	}
	return h.namespace.router.Publish(ctx, p)
}

// Bind is [router.Router.Bind] for only what the account may read. As in
// Mosquitto any filter is granted, so that rights given later apply to it.
func (h *Handle) Bind(d router.Destination, filter string, data any) (*router.Binding, error) {
	return h.namespace.router.BindFor(h, d, filter, data)
}

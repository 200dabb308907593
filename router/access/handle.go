// Package access owns logins, accounts and their rights. Whatever a client may do is decided
// here, for every protocol: its Handle publishes and binds within its rights, and answers
// the package of each kind of Destination, which asks before it acts for a client.
package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/wal"
)

// SystemPrefix starts the Topics on which only the gateway publishes.
const SystemPrefix = "$SYS/"

// CertificatePrefix starts the Topics on which the gateway retains Sparkplug's births. No client publishes there.
const CertificatePrefix = "$sparkplug/certificates/"

// ErrDenied says that an account lacks the right.
var ErrDenied = errors.New("not authorized")

// A Handle is one client's way into its Namespace. It follows each new Policy.
// It is safe for concurrent use.
type Handle struct {
	realm           *realm
	account, client string
	// givenName and listener are as in Origin.
	givenName, listener string
	system, trusted     bool
	login               *login // nil unless the Gate made it
	terms               atomic.Pointer[terms]
}

// terms are what one Policy means for one Handle.
type terms struct {
	policy  *Policy
	rights  *acl.Rights   // nil for every right
	revoked error         // why the login no longer holds
	limiter *rate.Limiter // nil for no limit
	// usesID says that the ACL has a pattern with %c, and borrowedID that it was passed over.
	usesID, borrowedID bool
}

var unlimited = &terms{}

// NewHandle returns a Handle of an account, for a client whose id an ACL's patterns may use.
// The empty account is the anonymous one.
func NewHandle(n *namespace.Namespace, account, client string) *Handle {
	return &Handle{realm: realmOf(n), account: account, client: client}
}

// An Origin is all that a client's rights depend on, besides its id.
type Origin struct {
	Account string
	// GivenName is the account that an anonymous client said it had, with nothing to prove it.
	GivenName string
	// Listener is the one that it came through, if that has a name.
	Listener string
}

// HandleFor is NewHandle with the ACL of the client's listener. If that listener is unknown, no ACL
// binds the Handle: a stored session must go on collecting, and each delivery is checked against its next client's rights.
func HandleFor(n *namespace.Namespace, o Origin, client string) *Handle {
	return &Handle{realm: realmOf(n), account: o.Account, givenName: o.GivenName, listener: o.Listener, client: client}
}

// System returns the gateway's own Handle, which has every right.
func System(n *namespace.Namespace) *Handle { return &Handle{realm: realmOf(n), system: true} }

// Trusted returns a Handle that no ACL binds, for an operator or for what the
// config itself brings in. Its Messages are counted like any client's.
func Trusted(n *namespace.Namespace) *Handle { return &Handle{realm: realmOf(n), trusted: true} }

// Namespace is the one that the Handle reaches.
func (h *Handle) Namespace() *namespace.Namespace { return h.realm.namespace }

// Account is the name of the Handle's account.
func (h *Handle) Account() string { return h.account }

// Listener is as in Origin.
func (h *Handle) Listener() string { return h.listener }

func (h *Handle) current() *terms {
	if h.system || h.trusted || h.realm.gate == nil {
		return unlimited
	}
	p, t := h.realm.gate.policy.Load(), h.terms.Load()
	if t == nil || t.policy != p || t.usesID && t.borrowedID != h.borrowsID() {
		t = &terms{policy: p}
		if rules := h.realm.gate.rulesOf(p, h.listener); rules.ACL != nil {
			h.setRights(t, rules)
		}
		if h.login != nil {
			if err := h.login.check(p, h); err != nil {
				t.revoked = fmt.Errorf("the login is no longer valid: %w", err)
			}
			if perSecond := cmp.Or(p.Accounts[h.account].Rate, p.Rate); perSecond > 0 {
				t.limiter = rate.NewLimiter(rate.Limit(perSecond), perSecond)
			}
		}
		h.terms.Store(t)
	}
	return t
}

func (h *Handle) setRights(t *terms, rules Rules) {
	user := h.account
	if user == "" && rules.trustsNames() {
		user = h.givenName
	}
	withID, without := rules.ACL.For(user, h.client), rules.ACL.For(user, "")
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

// CheckWrite is MayWrite for an attempt to publish, whose refusal it counts, and logs unless there have been many lately.
func (h *Handle) CheckWrite(topic string) error {
	err := h.MayWrite(topic)
	if err == nil {
		return nil
	}
	h.realm.denied.Add(1)
	if g := h.realm.gate; g != nil && g.denials.Allow() {
		h.realm.namespace.Storage().Logger.Warn("refused a publish that the account has no right to", "event", "denied",
			"account", h.account, "client", fmt.Sprintf("%.256s", h.client), "topic", fmt.Sprintf("%.256s", topic))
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
	if limiter := h.current().limiter; limiter != nil {
		return time.Duration(max(-limiter.Tokens(), 0) / float64(limiter.Limit()) * float64(time.Second))
	}
	return 0
}

// Throttle holds back a client that is over its rate, for a request that counts as one Message.
func (h *Handle) Throttle(ctx context.Context) error {
	if limiter := h.current().limiter; limiter != nil {
		return limiter.Wait(ctx)
	}
	return nil
}

func (h *Handle) publish(ctx context.Context, p *router.Publish, unthrottled bool) (wal.Ticket, error) {
	p.Own = h.system
	limiter := h.current().limiter
	for _, m := range p.Messages {
		if limiter != nil && unthrottled {
			limiter.Reserve()
		} else if limiter != nil {
			if err := limiter.Wait(ctx); err != nil {
				return wal.Ticket{}, err
			}
		}
		if err := h.CheckWrite(m.Topic); err != nil {
			return wal.Ticket{}, err
		}
		m.Account = h.account
	}
	return h.realm.namespace.Router().Publish(ctx, p)
}

// Bind is [router.Router.Bind] for only what the account may read. As in
// Mosquitto any filter is granted, so that rights given later apply to it.
func (h *Handle) Bind(d router.Destination, filter string, data any) (*router.Binding, error) {
	return h.realm.namespace.Router().BindFor(h, d, filter, data)
}

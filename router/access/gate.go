package access

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/router/access/passwd"
	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/namespace"
)

// Errors of logging in, besides ErrDenied.
var (
	ErrLogin = errors.New("wrong account name or password")
	ErrBusy  = errors.New("too many logins; try again shortly")
)

// A Policy says who may log in and what they may do. It is never changed once in use.
type Policy struct {
	// Anonymous admits or refuses clients with no account. If nil, loopback listeners admit them.
	Anonymous *bool
	// Passwords is nil if there is no password file, and ACL if everyone has every right.
	Passwords map[string]passwd.Hash
	ACL       *acl.File
	// Accounts holds those that differ from the zero Account.
	Accounts map[string]Account
	// Rate caps the Messages a second of each client. 0 is no cap.
	Rate int
	// Trusts has those of each protocol that asks for certificates. If it is nil, what TLS verified stands.
	Trusts map[string]*Trust
}

// An Account's settings.
type Account struct {
	Namespace string // the default one if empty
	Rate      int    // the Policy's if 0
	Admin     bool
	// ClientIDs are those whose Sessions it takes over from other accounts. One may end in *.
	ClientIDs []string
}

func (p *Policy) namespaceOf(account string) string {
	return cmp.Or(p.Accounts[account].Namespace, namespace.Default)
}

func (p *Policy) admitsAnonymous(loopback bool) bool { return *cmp.Or(p.Anonymous, &loopback) }

// Credentials are what a client presented.
type Credentials struct {
	Name        string
	Password    []byte
	HasPassword bool
	ClientID    string
	// TLS names the listener's protocol, if the client came through TLS.
	TLS string
	// Certificate is the client's, if TLS verified one, and Chains lead from it to an authority.
	Certificate *x509.Certificate
	Chains      [][]*x509.Certificate
	Remote      net.Addr
	// Loopback says that the listener is bound to a loopback address.
	Loopback bool
}

// A Gate logs clients in to the gateway's Namespaces.
type Gate struct {
	policy  atomic.Pointer[Policy]
	checker *checker
	failed  atomic.Uint64
	denials *rate.Limiter
	shared  atomic.Bool // see HideReports

	mu         sync.Mutex // guards namespaces; nothing is taken under it
	namespaces map[string]*namespace.Namespace
}

// A realm is what access keeps for each Namespace.
type realm struct {
	namespace *namespace.Namespace
	gate      *Gate // nil gives everyone every right
	denied    *loss.Counter
}

func realmOf(n *namespace.Namespace) *realm {
	if r := namespace.Part[*realm](n); r != nil {
		return r
	}
	denied := n.Storage().Losses.Counter(namespace.Qualified(n.Name(), "publishers"), loss.Refused, loss.Denied)
	return namespace.Attach(n, &realm{namespace: n, denied: denied})
}

// NewGate returns a Gate with no Namespaces.
func NewGate(p *Policy) *Gate {
	g := &Gate{checker: newChecker(), denials: rate.NewLimiter(rate.Every(10*time.Second), 10), namespaces: map[string]*namespace.Namespace{}}
	g.policy.Store(p)
	return g
}

// Govern puts a Namespace, which is not yet in use, under the Gate's Policy. It leaves the Gate as it is.
func (g *Gate) Govern(n *namespace.Namespace) {
	if r := realmOf(n); r.gate != g {
		r.gate = g
	}
}

// Add is Govern that also lets clients log in to the Namespace.
func (g *Gate) Add(n *namespace.Namespace) {
	g.Govern(n)
	if n.Name() != namespace.Default {
		g.HideReports()
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.namespaces[n.Name()] = n
}

// Namespace returns the named Namespace, or nil.
func (g *Gate) Namespace(name string) *namespace.Namespace {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.namespaces[name]
}

// Namespaces lists the Namespaces by name.
func (g *Gate) Namespaces() []*namespace.Namespace {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.SortedFunc(maps.Values(g.namespaces), func(a, b *namespace.Namespace) int { return cmp.Compare(a.Name(), b.Name()) })
}

// SetPolicy applies at once to every Handle. Adapters must then look for those that are Revoked.
func (g *Gate) SetPolicy(p *Policy) {
	g.policy.Store(p)
	g.checker.keep(p.Passwords)
}

// Login returns a client's Handle. It may take some seconds after failed logins.
func (g *Gate) Login(c Credentials) (*Handle, error) {
	h, err := g.login(g.policy.Load(), c)
	if err != nil {
		g.failed.Add(1)
	}
	return h, err
}

func (g *Gate) login(p *Policy, c Credentials) (*Handle, error) {
	account, l := "", newLogin(c)
	if err := l.checkCertificate(p); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDenied, err)
	}
	switch certified := p.Trusts[c.TLS].accountOf(c.Certificate); {
	case c.Name != "" && p.Passwords != nil && (c.HasPassword || c.Certificate == nil):
		if err := g.checker.check(p.Passwords, c); err != nil {
			return nil, err
		}
		account, l.Password, l.hash = strings.Clone(c.Name), true, p.Passwords[c.Name]
	case certified != "":
		account = certified
	case !p.admitsAnonymous(c.Loopback):
		// A name that nothing vouches for counts for nothing.
		return nil, fmt.Errorf("%w: this listener needs an account; see [auth] in the config", ErrDenied)
	}
	if account == "" && len(c.Name) <= maxGivenName {
		l.givenName = strings.Clone(c.Name)
	}
	n := g.Namespace(p.namespaceOf(account))
	if n == nil {
		return nil, fmt.Errorf("%w: the account's namespace is not open", ErrDenied)
	}
	h := NewHandle(n, account, strings.Clone(c.ClientID))
	h.login = l
	if h.Revoked() { // by a Policy that came while the password was checked
		return nil, ErrBusy
	}
	return h, nil
}

// Admin reports whether the account may see and manage the whole gateway.
func (h *Handle) Admin() bool {
	t := h.current()
	return t.revoked == nil && t.policy != nil && t.policy.Accounts[h.account].Admin
}

// Refusals counts failed logins, and publishes that an account had no right to.
func (g *Gate) Refusals() (logins, publishes uint64) {
	for _, n := range g.Namespaces() {
		publishes += realmOf(n).denied.Load()
	}
	return g.failed.Load(), publishes
}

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

	"github.com/sluice-mq/sluice/router/loss"
	"github.com/sluice-mq/sluice/router/namespace"
)

// Errors of logging in, besides ErrDenied.
var (
	ErrLogin = errors.New("wrong account name or password")
	ErrBusy  = errors.New("too many logins; try again shortly")
)

// Credentials are what a client presented.
type Credentials struct {
	Name        string
	Password    []byte
	HasPassword bool
	ClientID    string
	// Listener is the name of the one that it came through, if that has a name.
	Listener string
	// TLS is the listener's TrustName, if the client came through TLS.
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
	// lastRules has those of every named listener since the start. They go on binding the clients and sessions of one that has left.
	lastRules sync.Map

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
	g.SetPolicy(p)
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
	for name, rules := range p.Listeners {
		g.lastRules.Store(name, rules)
	}
	g.policy.Store(p)
	g.checker.keep(p)
}

// rulesOf gives no ACL for a listener that left the config before the start.
func (g *Gate) rulesOf(p *Policy, listener string) Rules {
	rules, found := p.RulesOf(listener)
	if last, known := g.lastRules.Load(listener); !found && known {
		return last.(Rules)
	}
	return rules
}

// Login returns a client's Handle. It may take some seconds after failed logins.
func (g *Gate) Login(c Credentials) (*Handle, error) {
	h, err := g.TryLogin(c)
	if err != nil {
		g.CountFailedLogin()
	}
	return h, err
}

// CountFailedLogin is for a TryLogin that proves to be all that the client had to offer.
func (g *Gate) CountFailedLogin() { g.failed.Add(1) }

// HasPasswords reports whether a listener has a password file.
func (g *Gate) HasPasswords(listener string) bool {
	rules, _ := g.policy.Load().RulesOf(listener)
	return rules.Passwords != nil
}

// TryLogin is a Login whose failure is not counted, for a client that may send its password once it is asked.
func (g *Gate) TryLogin(c Credentials) (*Handle, error) {
	p := g.policy.Load()
	rules, l, err := beginLogin(p, c)
	if err != nil {
		return nil, err
	}
	account, err := l.AccountFrom.accountOf(c.Certificate)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDenied, err)
	}
	hasOnlyCertificate := c.Certificate != nil && l.AccountFrom != FromPassword && (!c.HasPassword || l.AccountFrom.ignoresPasswords())
	switch {
	case c.Name != "" && rules.Passwords != nil && !hasOnlyCertificate:
		err := g.checker.check(rules.Passwords, c)
		if errors.Is(err, errNoAccount) && c.Listener != "" && rules.admitsAnonymous(c.Loopback) {
			err = errNeedlessName
		}
		if err != nil {
			return nil, err
		}
		account, l.Password, l.hash = strings.Clone(c.Name), true, rules.Passwords[c.Name]
	case account != "":
	case !rules.admitsAnonymous(c.Loopback):
		// A name that nothing vouches for counts for nothing.
		return nil, fmt.Errorf("%w: %s", ErrDenied, rules.whyNotAnonymous(c))
	case len(c.Name) <= maxGivenName:
		l.GivenName = strings.Clone(c.Name)
	case rules.trustsNames(): // or it would have the rights of those who give none
		return nil, fmt.Errorf("%w: the user name has %d bytes; use at most %d", ErrDenied, len(c.Name), maxGivenName)
	}
	return g.finishLogin(p, account, strings.Clone(c.ClientID), l)
}

// beginLogin checks what the connection itself has shown.
func beginLogin(p *Policy, c Credentials) (Rules, *login, error) {
	rules, found := p.RulesOf(c.Listener)
	if !found { // a reload has opened its port, and is about to set the Policy
		return rules, nil, ErrBusy
	}
	l := newLogin(p, c)
	if err := l.checkCertificate(p); err != nil {
		return rules, nil, fmt.Errorf("%w: %w", ErrDenied, err)
	}
	return rules, l, nil
}

func (g *Gate) finishLogin(p *Policy, account, client string, l *login) (*Handle, error) {
	rules, _ := p.RulesOf(l.Listener)
	name, err := p.NamespaceOf(account, rules)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDenied, err)
	}
	n := g.Namespace(name)
	if n == nil {
		return nil, fmt.Errorf("%w: the account's namespace is not open", ErrDenied)
	}
	h := HandleFor(n, Origin{account, l.GivenName, l.Listener}, client)
	h.login = l
	if h.Revoked() { // by a Policy that came while the password was checked
		return nil, ErrBusy
	}
	return h, nil
}

func (r Rules) whyNotAnonymous(c Credentials) string {
	const needs = "this listener needs an account"
	switch {
	case r.Passwords != nil:
		return fmt.Sprintf("%s, and the client gave no user name; give it a name and a password, or set allow_anonymous = true under [%s]", needs, r.Table)
	case c.Name != "":
		return fmt.Sprintf("%s, and has no password file to check the client's name in; set password_file, or allow_anonymous = true, under [%s]", needs, r.Table)
	}
	return fmt.Sprintf("%s; set password_file and give the client an account, or set allow_anonymous = true, under [%s]", needs, r.Table)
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

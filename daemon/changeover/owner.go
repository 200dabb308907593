package changeover

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-mq/sluice/daemon/changeover/mosquittodb"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/session"
)

// An endpoint is one address of a listener in the config.
type endpoint struct {
	listener, mountPoint string
	port                 int
	rules                access.Rules
	admitsAnonymous      bool
	// namesByCertificate says that the name which Mosquitto stored is an account, with no password file.
	namesByCertificate bool
}

// owners work out whose a session is. Mosquitto stores a name and a port, but many versions leave out
// the port of a client that is away, and some write another client's name.
type owners struct {
	policy    *access.Policy
	endpoints []endpoint
	old       []Listener
}

// newOwners takes a config that is nil for one that admits everybody.
func newOwners(c *config.Config, old []Listener) owners {
	if c == nil {
		return owners{new(access.Policy), []endpoint{{admitsAnonymous: true}}, old}
	}
	o := owners{policy: c.Policy(), old: old}
	for _, t := range c.ListenerTablesOf("mqtt") {
		rules, _ := o.policy.RulesOf(t.Name)
		trust := o.policy.Trusts[access.TrustName(t.Protocol, t.Name)]
		for _, address := range t.Listen {
			_, digits, _ := net.SplitHostPort(address.Address)
			port, _ := strconv.Atoi(digits)
			o.endpoints = append(o.endpoints, endpoint{
				listener: t.Name, mountPoint: mountPointOf(c, t.Name), port: port, rules: rules,
				admitsAnonymous:    *cmp.Or(rules.Anonymous, new(t.IsLoopback(address))),
				namesByCertificate: address.TLS() && trust != nil && trust.AccountFrom != access.FromPassword,
			})
		}
	}
	return o
}

func mountPointOf(c *config.Config, listener string) string {
	for _, l := range c.MQTT.Listeners {
		if l.Name == listener {
			return l.MountPoint
		}
	}
	return ""
}

// at gives the endpoints that stand for a port of Mosquitto's. If there are none, leftOut says whether that is meant.
func (o owners) at(port int) (found []endpoint, leftOut bool) {
	matching := func(match func(endpoint) bool) []endpoint {
		return slices.DeleteFunc(slices.Clone(o.endpoints), func(e endpoint) bool { return !match(e) })
	}
	if found = matching(func(e endpoint) bool { return port != 0 && e.port == port }); len(found) > 0 {
		return found, false
	}
	kept := false
	for _, old := range o.old { // the listener may have been given another port since
		if port != 0 && old.Port == port {
			leftOut, kept = leftOut || old.LeftOut, kept || !old.LeftOut
			found = append(found, matching(func(e endpoint) bool { return !old.LeftOut && e.listener == old.Name })...)
		}
	}
	return found, leftOut && !kept
}

// identities lists whom a client that gave a name could be at an endpoint.
func (e endpoint) identities(c mosquittodb.Client) (all []session.Owner) {
	_, hasPassword := e.rules.Passwords[c.User]
	if c.User != "" && (e.namesByCertificate || hasPassword) {
		all = append(all, session.Owner{Account: c.User, Listener: e.listener})
	}
	if e.namesByCertificate || !e.admitsAnonymous {
		return all
	}
	// With the name kept, an account of that name can take the session over.
	if c.User == "" || c.UserInDoubt || e.rules.Passwords == nil {
		all = append(all, session.Owner{Name: c.User, Listener: e.listener})
	}
	if c.UserInDoubt && e.rules.Passwords == nil {
		all = append(all, session.Owner{Listener: e.listener})
	}
	return all
}

// readable counts the filters of which an owner may read something, and those of which it may read all.
func (e endpoint) readable(owner session.Owner, id string, filters []string) (some, all int) {
	if e.rules.ACL == nil {
		return len(filters), len(filters)
	}
	user := owner.Account
	if e.rules.TrustsNames && e.rules.Passwords == nil {
		user = cmp.Or(user, owner.Name)
	}
	rights := e.rules.ACL.For(user, id)
	for _, filter := range filters {
		some += count(rights.ReadsAny(filter))
		all += count(rights.Allow(acl.Read, filter))
	}
	return some, all
}

func count(is bool) int {
	if is {
		return 1
	}
	return 0
}

// A home is where a session goes.
type home struct {
	session.Owner
	namespace string
}

// homeOf picks the one that may read the most of a client's filters, so that the session misses nothing while it is away.
// If the client may have been anonymous then so is the session, since that shuts out no device: it belongs to the
// first account that connects with its name.
func (o owners) homeOf(c mosquittodb.Client, filters []string) (best home, why *reason) {
	atPort, leftOut := o.at(c.Port)
	candidates := atPort
	if leftOut && !c.PortInDoubt {
		return best, listenerLeftOut
	} else if len(atPort) == 0 || c.PortInDoubt {
		candidates = o.endpoints
	}
	var bestRank []int
	anonymousIn := map[string]bool{}
	for _, e := range candidates {
		mounted := !slices.ContainsFunc(filters, func(f string) bool { return !strings.HasPrefix(f, e.mountPoint) })
		hasPort := slices.ContainsFunc(atPort, func(other endpoint) bool { return other.listener == e.listener })
		for _, owner := range e.identities(c) {
			name, err := o.policy.NamespaceOf(owner.Account, e.rules)
			if err != nil {
				continue
			}
			anonymousIn[name] = anonymousIn[name] || mounted && owner.Account == ""
			some, all := e.readable(owner, c.ID, filters)
			rank := []int{count(mounted), some, count(hasPort), all, len(e.mountPoint), count(owner.Account == "")}
			if slices.Compare(rank, bestRank) > 0 {
				best, bestRank = home{owner, name}, rank
			}
		}
	}
	if bestRank == nil {
		return best, notAdmitted
	}
	if best.Account != "" && anonymousIn[best.namespace] {
		best.Owner = session.Owner{Name: best.Account, Listener: best.Listener, Presumed: true}
	}
	return best, nil
}

// senderOf is homeOf for a message. One whose sender is not known is in the default namespace.
func (o owners) senderOf(m *mosquittodb.Message) home {
	h, why := o.homeOf(mosquittodb.Client{ID: m.Sender, User: m.User, Port: m.Port}, []string{m.Topic})
	if why != nil {
		return home{namespace: namespace.Default}
	}
	return h
}

package access

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/topic"
)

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
	case !h.system && strings.HasPrefix(topic, SystemPrefix) && !isBridgeState(topic):
		return fmt.Errorf("%w: only the gateway publishes under %s", ErrDenied, SystemPrefix)
	case !h.system && !h.trusted && strings.HasPrefix(topic, CertificatePrefix):
		return fmt.Errorf("%w: only the gateway publishes under %s", ErrDenied, CertificatePrefix)
	case t.borrowedID && !t.allow(acl.Write, topic):
		return fmt.Errorf("%w: the account may not write to %.200q; the ACL's %%c gives it nothing, since its client id or the start of it is another account's; see sluice sessions", ErrDenied, topic)
	case !t.allow(acl.Write, topic):
		return fmt.Errorf("%w: the account may not write to %.200q; if it should, grant that in %s", ErrDenied, topic, h.aclKey())
	}
	return nil
}

// aclKey is the one of the config that names the Handle's ACL file.
func (h *Handle) aclKey() string {
	p := h.realm.gate.policy.Load()
	if rules := h.realm.gate.rulesOf(p, h.listener); rules.ACL != p.ACL {
		return rules.Table + ".acl_file"
	}
	return "auth.acl_file"
}

// isBridgeState reports whether a Topic is one on which, as in Mosquitto, another broker's bridge tells of its link.
func isBridgeState(name string) bool {
	return topic.Match(SystemPrefix+"broker/connection/+/state", name)
}

// An ACL names a Destination or a group as "$KIND/NAME".

func (h *Handle) errUse(kind, name string) error {
	return fmt.Errorf("%w: the account may not use this %s; see the lines for $%[2]s/%.256[3]s in %[4]s", ErrDenied, kind, name, h.aclKey())
}

// MayView reports why the account may not read the named thing, whose reading affects
// nobody else. Only a deny line forbids that, and MayRead still applies to each Message.
func (h *Handle) MayView(kind, name string) error {
	if kind == "stream" && name == ledgerStream && h.deniedReports() {
		return errReports
	}
	if t := h.current(); t.rights != nil && t.rights.On("$"+kind+"/"+name)&acl.Deny != 0 {
		return h.errUse(kind, name)
	}
	return nil
}

// MayConsume reports why the account may not take Messages away from the other
// consumers of the named thing. It needs a grant, or both rights on all its filters.
func (h *Handle) MayConsume(kind, name string, filters ...string) error {
	if !h.current().allowOn(kind, name, acl.Read, false, filters) {
		return h.errUse(kind, name)
	}
	return nil
}

// MayManage reports why the account lacks rights on the named thing. It has all of them on what it owns,
// and on a thing whose filters it may read and write. If want is 0, any right will do.
func (h *Handle) MayManage(kind, name string, want acl.Right, owns bool, filters ...string) error {
	if !h.current().allowOn(kind, name, want, owns, filters) {
		return fmt.Errorf("%w: the account lacks the right on $%s/%s; grant it in %s, where # alone does not cover $%[2]s/", ErrDenied, kind, name, h.aclKey())
	}
	return nil
}

func (t *terms) allowOn(kind, name string, want acl.Right, owns bool, filters []string) bool {
	if t.rights == nil {
		return true
	}
	on := t.rights.On("$" + kind + "/" + name)
	foreign := func(filter string) bool { return !t.allow(acl.Read|acl.Write, filter) }
	return on&acl.Deny == 0 && (on != 0 && on&want == want || owns || len(filters) > 0 && !slices.ContainsFunc(filters, foreign))
}

// MayReadSome reports why the account may be given none of the records of a Stream with these filters.
// A route can store any Topic, so a grant on the Stream's own name overrules its filters.
func (h *Handle) MayReadSome(stream string, filters []string) error {
	rights := h.current().rights
	if rights == nil {
		return nil
	}
	if len(filters) == 0 {
		filters = []string{"#", SystemPrefix + "#"}
	}
	// The second is the Topic of what a Kafka client produces to it.
	if slices.ContainsFunc(filters, rights.ReadsAny) || h.MayRead(strings.ReplaceAll(stream, ".", "/")) || h.MayRead("$stream/"+stream) {
		return nil
	}
	return fmt.Errorf("%w: the account may read none of the Topics of Stream %s; add a topic read line for them to %s", ErrDenied, stream, h.aclKey())
}

// MaySubscribe reports why a new subscription is of no use: a deny line covers all of its filter.
func (h *Handle) MaySubscribe(filter string) error {
	if t := h.current(); t.rights != nil && t.rights.Denies(filter) {
		return fmt.Errorf("%w: the account is denied all that the filter matches", ErrDenied)
	}
	return nil
}

// MayDefine reports why the account may not define something that stands for all
// the Topics of a filter. Either right on them will do.
func (h *Handle) MayDefine(filter string) error {
	if t := h.current(); !t.allow(acl.Read, filter) && !t.allow(acl.Write, filter) {
		return fmt.Errorf("%w: the account needs read or write on %s", ErrDenied, filter)
	}
	return nil
}

// MayUndefine reports why the account may not remove what others have built on the Topics of a filter.
func (h *Handle) MayUndefine(filter string) error {
	if !h.current().allow(acl.Read|acl.Write, filter) {
		return fmt.Errorf("%w: the account needs readwrite on %s", ErrDenied, filter)
	}
	return nil
}

// MayCollect reports why the account may not make a Destination with this filter.
// One of Messages that its maker cannot consume would fill, and hold up their senders.
func (h *Handle) MayCollect(filter string) error {
	if h.deniedReportsIn(filter) {
		return errReports
	}
	if !h.current().allow(acl.Read, filter) {
		return fmt.Errorf("%w: the account may not read all that the filter matches; narrow it, or see %s", ErrDenied, h.aclKey())
	}
	return nil
}

// The heartbeat and the ledger's events are in the default Namespace, and tell of all
// Namespaces. So on a gateway that has another, they are for admins only.
const (
	heartbeatTopic = SystemPrefix + "sluice/heartbeat"
	eventsFilter   = SystemPrefix + "sluice/events/#"
	ledgerStream   = "sluice.ledger"
)

var errReports = fmt.Errorf("%w: the heartbeat and the ledger are for admin accounts, since they tell of the whole gateway", ErrDenied)

// HideReports says that the gateway has a Namespace besides the default one, if only in the
// data folder: the heartbeat names what is left of one that has left the config.
func (g *Gate) HideReports() { g.shared.Store(true) }

func (h *Handle) deniedReports() bool {
	g := h.realm.gate
	return g != nil && g.shared.Load() && h.realm.namespace.Name() == namespace.Default && !h.system && !h.trusted && !h.Admin()
}

// deniedReportsIn reports whether a Topic or a filter takes in reports that the account may not have.
func (h *Handle) deniedReportsIn(filter string) bool {
	return strings.HasPrefix(filter, SystemPrefix) &&
		(topic.Overlap(filter, heartbeatTopic) || topic.Overlap(filter, eventsFilter)) && h.deniedReports()
}

package daemon

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/stream"
)

// A Question asks where a Topic would go if a client sent it. It is also the arguments of sluice explain.
type Question struct {
	Topic     string `json:"topic" arg:"" help:"A Topic, without wildcards."`
	Account   string `json:"account,omitempty" placeholder:"NAME" help:"The account that would send it. The default is an anonymous client."`
	Client    string `json:"client,omitempty" placeholder:"ID" help:"Its client id, for ACL patterns."`
	Namespace string `json:"namespace,omitempty" placeholder:"NAME" help:"The namespace, if not the account's."`
	Listener  string `json:"listener,omitempty" placeholder:"NAME" help:"The named listener that it would come through. The default is the first that admits it."`
}

// An Explanation answers a Question.
type Explanation struct {
	Namespace string `json:"namespace"`
	// Listener is the named one whose rules were applied, if any.
	Listener string `json:"listener,omitempty"`
	// Refusal says why the account may not send it, or is empty.
	Refusal      string    `json:"refusal"`
	MayRead      bool      `json:"may_read"`
	Destinations []Reached `json:"destinations"`
}

// A Reached is a Destination that would store a Message, or a Route or decoder that would take it, and where it would go from there.
type Reached struct {
	Kind   string   `json:"kind"`
	Name   string   `json:"name"`
	Filter string   `json:"filter"`
	Onward []Onward `json:"onward"`
}

// An Onward is an uplink, a bridge or a Route's target, and the topic that a Message has there.
type Onward struct {
	Kind  string `json:"kind"`
	Name  string `json:"name"`
	Topic string `json:"topic"`
}

func (d *Daemon) explain(_ context.Context, q Question) (*Explanation, error) {
	c := d.reloader.live.Load()
	policy := c.Policy()
	admitting := c.TablesAdmitting(q.Account)
	if q.Listener == "" && len(admitting) > 0 {
		reaching := slices.IndexFunc(admitting, func(t config.ListenerTable) bool { return isUnder(q.Topic, mountPointOf(c, t.Name)) })
		q.Listener = admitting[max(reaching, 0)].Name
	}
	rules, found := policy.RulesOf(q.Listener)
	if !found {
		return nil, fmt.Errorf("there is no listener %q; give the NAME of a table [mqtt.listeners.NAME]", q.Listener)
	}
	home, misplaced := policy.NamespaceOf(q.Account, rules)
	home = cmp.Or(home, rules.Namespace)
	n := d.gate.Namespace(cmp.Or(q.Namespace, home))
	if n == nil {
		return nil, fmt.Errorf("there is no namespace %q", q.Namespace)
	}
	reaches, err := n.Reaches(q.Topic)
	if err != nil {
		return nil, err
	}
	// Where no password is needed, the ACL goes by the name that an anonymous client gives.
	origin := access.Origin{Account: q.Account, Listener: q.Listener}
	isListener := func(t config.ListenerTable) bool { return t.Name == q.Listener }
	admitted := slices.ContainsFunc(admitting, isListener)
	if !admitted && rules.TrustsNames && rules.Passwords == nil {
		origin.Account, origin.GivenName = "", q.Account
		admitted = slices.ContainsFunc(c.TablesAdmitting(""), isListener)
	}
	h := access.HandleFor(n, origin, q.Client)
	e := &Explanation{Namespace: n.Name(), Listener: q.Listener, Destinations: []Reached{}}
	switch mount := mountPointOf(c, q.Listener); {
	case misplaced != nil:
		e.Refusal = misplaced.Error()
	case n.Name() != home:
		e.Refusal = "the account belongs to the namespace " + home
	case !admitted && len(admitting) > 0:
		e.Refusal = "this listener does not admit it"
	case !admitted && q.Account == "":
		e.Refusal = "no listener admits anonymous clients"
	case !admitted:
		e.Refusal = "there is no such account"
	case !isUnder(q.Topic, mount):
		e.Refusal = fmt.Sprintf("this listener's clients reach only its mount_point; what they call %s is %s%[1]s", q.Topic, mount)
	default:
		e.MayRead = h.MayRead(q.Topic)
		if err := h.MayWrite(q.Topic); err != nil {
			e.Refusal = err.Error()
		}
	}
	for _, r := range reaches {
		reached := Reached{r.Kind, r.Name, r.Filter, []Onward{}}
		if r.Kind == stream.Kind.Name {
			reached.Onward = append(reached.Onward, d.linksOnward(c, r.Name, q.Topic)...)
		}
		e.Destinations = append(e.Destinations, reached)
	}
	e.Destinations = append(e.Destinations, routesReached(c, n.Name(), q.Topic, reaches)...)
	e.Destinations = append(e.Destinations, decoderReached(c, n.Name(), q.Topic)...)
	return e, nil
}

func mountPointOf(c *config.Config, listener string) string {
	for _, l := range c.MQTT.Listeners {
		if l.Name == listener {
			return l.MountPoint
		}
	}
	return ""
}

func isUnder(topic, mount string) bool {
	return len(topic) > len(mount) && strings.HasPrefix(topic, mount)
}

package daemon

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/stream"
)

// A Question asks where a Topic would go if a client sent it. It is also the arguments of sluice explain.
type Question struct {
	Topic     string `json:"topic" arg:"" help:"A Topic, without wildcards."`
	Account   string `json:"account,omitempty" placeholder:"NAME" help:"The account that would send it. The default is an anonymous client."`
	Client    string `json:"client,omitempty" placeholder:"ID" help:"Its client id, for ACL patterns."`
	Namespace string `json:"namespace,omitempty" placeholder:"NAME" help:"The namespace, if not the account's."`
}

// An Explanation answers a Question.
type Explanation struct {
	Namespace string `json:"namespace"`
	// Refusal says why the account may not send it, or is empty.
	Refusal      string    `json:"refusal"`
	MayRead      bool      `json:"may_read"`
	Destinations []Reached `json:"destinations"`
}

// A Reached is a Destination that would store a Message, or a Route that would take it, and where it would go from there.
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
	home := cmp.Or(policy.Accounts[q.Account].Namespace, namespace.Default)
	n := d.gate.Namespace(cmp.Or(q.Namespace, home))
	if n == nil {
		return nil, fmt.Errorf("there is no namespace %q", q.Namespace)
	}
	reaches, err := n.Reaches(q.Topic)
	if err != nil {
		return nil, err
	}
	h := access.NewHandle(n, q.Account, q.Client)
	e := &Explanation{Namespace: n.Name(), Destinations: []Reached{}}
	switch _, known := policy.Passwords[q.Account]; {
	case n.Name() != home:
		e.Refusal = "the account belongs to the namespace " + home
	case q.Account == "" && !c.AdmitsAnonymous():
		e.Refusal = "no listener admits anonymous clients"
	case q.Account != "" && !known && !c.TakesCertificates():
		e.Refusal = "there is no such account"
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
	return e, nil
}

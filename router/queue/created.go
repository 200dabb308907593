package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/topic"
)

// A definition is what the control Shard keeps of a Queue made at run time. The
// rest of its Options follow the template.
type definition struct {
	Filters []string `json:"filters"`
	Engine  string   `json:"engine"`
	Terms
	// Run is the Namespace's, if the Queue is Transient.
	Run string `json:"run,omitempty"`
}

// Terms are what a client may ask of a Queue that it creates.
type Terms struct {
	// Transient has the Queue deleted at the next start.
	Transient bool `json:"transient,omitempty"`
	// AutoDelete asks that it be deleted when its last consumer leaves.
	AutoDelete bool `json:"auto_delete,omitempty"`
	// MaxAge applies if it is shorter than the template's.
	MaxAge time.Duration `json:"max_age,omitempty"`
	// Holder, unless 0, stands for the one client that may use the Queue.
	Holder uint64 `json:"holder,omitempty"`
	// Private says that the gateway named the Queue, for the account Owner.
	Private bool   `json:"private,omitempty"`
	Owner   string `json:"owner,omitempty"`
}

func define(template Options, name string, stored []byte) (Options, error) {
	var d definition
	err := json.Unmarshal(stored, &d)
	o := template
	o.Name, o.Filters, o.Engine, o.Created, o.Terms = name, d.Filters, d.Engine, true, d.Terms
	if d.MaxAge > 0 && (o.MaxAge == 0 || d.MaxAge < o.MaxAge) {
		o.MaxAge = d.MaxAge
	}
	// Any account may make a private one, so a reader could otherwise stop the publishers.
	o.DropOldest = o.DropOldest || d.Private
	if o.DeadLetter == name {
		o.DeadLetter = ""
	}
	return o, err
}

func isStale(n *namespace.Namespace, stored []byte) bool {
	var d definition
	return json.Unmarshal(stored, &d) == nil && d.Transient && d.Run != n.Run()
}

// Create returns the named Queue, having made it durably if there was none.
func Create(ctx context.Context, set *Set, name string, terms Terms, filters ...string) (*Queue, error) {
	n := set.Namespace()
	err := topic.CheckName(name)
	for _, filter := range filters {
		err = cmp.Or(err, n.Limits().CheckFilter(filter))
	}
	if err != nil {
		return nil, err
	}
	d := definition{Filters: append([]string{}, filters...), Engine: set.Template().Engine, Terms: terms}
	if terms.Transient {
		d.Run = n.Run()
	}
	stored, _ := json.Marshal(d) // strings always marshal
	q, err := set.Create(ctx, name, stored)
	if errors.Is(err, namespace.ErrExists) {
		return q, nil
	}
	return q, err
}

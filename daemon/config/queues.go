package config

import (
	"errors"
	"slices"
	"time"
)

// Queue is [queues.NAME].
type Queue struct {
	Name      string
	Namespace string   `toml:"namespace" default:"default"`
	Filters   []string `toml:"filters"`
	Engine    string   `toml:"engine" oneof:"$engines"`
	MaxSize   Size     `toml:"max_size" default:"1GiB" min:"4MiB"`
	QueueRules
	OrderByKey bool `toml:"order_by_key" default:"false"`
	LastValue  bool `toml:"last_value" default:"false"`
}

// QueueRules are the keys that [queues.NAME] and [runtime_queues] have alike.
type QueueRules struct {
	WhenFull      string        `toml:"when_full" default:"reject" oneof:"reject drop_oldest"`
	MaxAge        time.Duration `toml:"max_age" default:"off" min:"1ms"`
	AckTimeout    time.Duration `toml:"ack_timeout" default:"5m" min:"100ms"`
	MaxDeliveries int           `toml:"max_deliveries" default:"off" min:"1" max:"1000000"`
	DeadLetter    string        `toml:"dead_letter"`
	MaxInFlight   int           `toml:"max_in_flight" default:"1000" min:"1" max:"10000"`
	Dispatch      string        `toml:"dispatch" default:"round_robin" oneof:"round_robin least_in_flight"`
}

func (q *Queue) check(c *Config, at place) {
	c.chooseEngine(at, &q.Engine)
	shrinkInMemory(at, q.Engine, &q.MaxSize)
	c.checkNamespace(at, q.Namespace)
	checkFilters(c, at.child("filters"), q.Filters)
}

// RuntimeQueues is [runtime_queues]: the settings of the Queues that clients create.
type RuntimeQueues struct {
	MaxCount int    `toml:"max_count" default:"64" min:"0" max:"1000"`
	Engine   string `toml:"engine" oneof:"$engines"`
	MaxSize  Size   `toml:"max_size" default:"256MiB" min:"4MiB"`
	QueueRules
}

func (r *RuntimeQueues) check(c *Config, at place) {
	c.chooseEngine(at, &r.Engine)
	shrinkInMemory(at, r.Engine, &r.MaxSize)
}

// Template gives the settings as those of a Queue with no name, namespace or filters.
func (r RuntimeQueues) Template() Queue {
	return Queue{Engine: r.Engine, MaxSize: r.MaxSize, QueueRules: r.QueueRules}
}

// checkDeadLetters runs once every Queue is known.
func (c *Config) checkDeadLetters(root place) {
	c.checkDeadLetter(root.child("runtime_queues"), c.RuntimeQueues.Template())
	takers := map[string]bool{c.RuntimeQueues.DeadLetter: true}
	for _, q := range c.Queues {
		c.checkDeadLetter(root.child("queues").child(q.Name), q)
		takers[q.DeadLetter] = true
	}
	for _, q := range c.Queues {
		if at := root.child("queues").child(q.Name); !at.child("filters").isSet() && !takers[q.Name] && !c.isRouted("", q.Name) {
			at.warn(`it gets only what is sent straight to it; set filters, for example to ["jobs/#"], or to [] if that is meant`)
		}
	}
}

func (c *Config) checkDeadLetter(table place, q Queue) {
	at := table.child("dead_letter")
	switch i := slices.IndexFunc(c.Queues, func(other Queue) bool { return other.Name == q.DeadLetter }); {
	case q.DeadLetter == "" && q.MaxDeliveries > 0:
		table.child("max_deliveries").warn("a message that reaches this limit is dropped; set dead_letter to keep it")
	case q.DeadLetter == "":
	case q.DeadLetter == q.Name:
		at.refuse(errors.New("a Queue cannot take its own dead letters; name another"))
	case i < 0:
		at.refuse(errors.New("there is no such Queue; define it as [queues.NAME], which needs no filters, or correct the name"))
	case q.Namespace != "" && c.Queues[i].Namespace != q.Namespace:
		at.refuse(errors.New("that Queue is in another namespace; name one in the same"))
	case c.Queues[i].Engine == "memory" && q.Engine != "memory":
		at.warn("that Queue is on the memory engine, so a restart loses the dead letters; give it another engine")
	}
}

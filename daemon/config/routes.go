package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/route"
	"github.com/sluice-mq/sluice/router/route/formula"
	"github.com/sluice-mq/sluice/router/topic"
)

const (
	maxStages = 32
	// deadStreamSize is small, as a route that fails every message fills it.
	deadStreamSize = 16 << 20
	// aggregateMaxState holds 10,000 windows whose Topic and key have up to 250 bytes.
	aggregateMaxState = 8 << 20
	// inboxMaxAge is how long an inbox keeps what its route is done with.
	inboxMaxAge = time.Minute
)

// Route is [routes.NAME].
type Route struct {
	Name        string
	Namespace   string        `toml:"namespace" default:"default"`
	From        []string      `toml:"from"`
	FromStream  string        `toml:"from_stream"`
	FromQueue   string        `toml:"from_queue"`
	Where       string        `toml:"where" formula:"condition"`
	Stages      []route.Stage `toml:"stage"`
	To          string        `toml:"to"`
	ToStream    string        `toml:"to_stream"`
	ToQueue     string        `toml:"to_queue"`
	ToNamespace string        `toml:"to_namespace"`
	Retain      bool          `toml:"retain" default:"false"`
	DeadLetter  string        `toml:"dead_letter"`
	MaxState    Size          `toml:"max_state" default:"2MiB" min:"4KiB" max:"64MiB"`
	MaxSize     Size          `toml:"max_size" default:"64MiB" min:"4MiB"`
}

// RouteOptions defines the Routes.
func (c *Config) RouteOptions() (all []route.Options) {
	for i := range c.Routes {
		all = append(all, c.Routes[i].options(c))
	}
	return all
}

func (r *Route) options(c *Config) route.Options {
	o := route.Options{
		Namespace: r.Namespace, Name: r.Name, Gateway: c.Gateway.ID, From: r.From, FromStream: r.FromStream, FromQueue: r.FromQueue,
		To: r.To, ToStream: r.ToStream, ToQueue: r.ToQueue, ToNamespace: r.ToNamespace, Retain: r.Retain,
		DeadQueue: r.DeadLetter, MaxStateBytes: int(r.MaxState), MaxBytes: int(c.MQTT.MaxPacketSize),
	}
	if r.Where != "" {
		o.Stages = append(o.Stages, route.Stage{Where: r.Where})
	}
	o.Stages = append(o.Stages, r.Stages...)
	if r.FromStream+r.FromQueue == "" && slices.ContainsFunc(o.Stages, route.Stage.Waits) {
		o.Inbox = "route." + r.Name
	}
	if r.DeadLetter == "" {
		o.DeadStream = DeadStreamOf(r.Namespace)
	}
	return o
}

func (r *Route) check(c *Config, at place) {
	c.checkNamespace(at, r.Namespace)
	r.ToNamespace = cmp.Or(r.ToNamespace, r.Namespace)
	if at.child("to_namespace").isSet() && !slices.Contains(c.NamespaceNames(), r.ToNamespace) {
		at.child("to_namespace").refuse(errors.New("there is no such namespace; define it as [namespaces.NAME], or correct the name"))
	}
	checkFilters(c, at.child("from"), r.From)
	checkTemplate(c, at.child("to"), &r.To)
	switch sources := setAmong(at, "from", "from_stream", "from_queue"); {
	case len(sources) > 1 && at.child("from_queue").isSet():
		at.child("from_queue").fail("a route that reads a Queue takes all of it; remove %s, and narrow it with where", sources[0])
	case len(r.From) == 0 && len(setAmong(at, "from_stream", "from_queue")) == 0:
		at.child("from").fail(`the route has no source; set from, for example to ["factory/+/temp"], or from_stream or from_queue`)
	}
	switch direct := setAmong(at, "to_stream", "to_queue"); {
	case len(direct) > 1:
		at.child("to_queue").fail("a route has one target; remove to_stream, or send it to a Topic that both match")
	case len(direct) > 0 && r.Retain:
		at.child("retain").fail("only what goes to a Topic can be retained; remove this, or %s", direct[0])
	case len(direct)+len(setAmong(at, "to", "to_namespace")) == 0:
		at.child("to").fail(`the route has no target; set to, for example to "alarms/hot", or to_stream or to_queue`)
	}
	if len(r.Stages) > maxStages {
		at.child("stage").fail("a route has at most %d stages; divide them between two routes", maxStages)
	}

	if !at.child("max_state").isSet() && slices.ContainsFunc(r.Stages, func(s route.Stage) bool { return s.Aggregate != nil }) {
		r.MaxState = aggregateMaxState
	}

	o := r.options(c)
	if o.Inbox != "" {
		c.addRouteStream(at, Stream{Name: o.Inbox, Namespace: r.Namespace, MaxSize: r.MaxSize, MaxAge: inboxMaxAge, WhenFull: "reject"})
	} else if at.child("max_size").isSet() {
		at.child("max_size").warn("this route has no inbox, so the setting does nothing; remove it")
	}
	if o.DeadStream != "" {
		c.addDeadStream(at, r.Namespace)
	}
}

func checkTemplate(c *Config, at place, template *string) {
	if *template != "" {
		_, err := formula.ParseTemplate(*template)
		c.fillGateway(template)
		at.refuse(cmp.Or(err, checkNotSystem(*template)))
	}
}

func checkNotSystem(name string) error {
	if strings.HasPrefix(name, access.SystemPrefix) {
		return fmt.Errorf("only the gateway publishes under %s; choose another Topic", access.SystemPrefix)
	}
	return nil
}

// addRouteStream adds a Stream that only routes write to. Being among the others,
// it can be read, forwarded and exported as they can.
func (c *Config) addRouteStream(at place, s Stream) {
	s.Shards, s.Engine, s.Internal = 1, "wal", true
	i, exists := slices.BinarySearchFunc(c.Streams, s.Name, func(s Stream, name string) int { return strings.Compare(s.Name, name) })
	switch twin := slices.IndexFunc(c.Streams, func(other Stream) bool { return strings.EqualFold(other.Name, s.Name) }); {
	case topic.CheckName(s.Name) != nil && topic.CheckName(strings.TrimPrefix(s.Name, "route.")) == nil:
		at.fail("the name is too long for that of its Stream; shorten it")
	case twin >= 0 && at.doc.root.child("streams").child(c.Streams[twin].Name).isSet():
		at.fail("it needs a Stream called %s, and [streams] has one; rename that", s.Name)
	case !exists:
		c.Streams = slices.Insert(c.Streams, i, s)
	}
}

// sizeDeadStreams makes room for the largest Message that any listener or link takes in.
// A Stream refuses what is over half its size, and a dead letter has nowhere else to go.
func (c *Config) sizeDeadStreams() {
	largest := max(c.MQTT.MaxPacketSize, c.Kafka.MaxBatchSize, c.AMQP.MaxMessageSize, c.HTTP.MaxMessageSize)
	for _, b := range c.Bridges {
		largest = max(largest, b.MaxPacketSize)
	}
	for _, u := range c.Uplinks {
		for _, d := range u.Downlinks {
			largest = max(largest, d.MaxBatchSize)
		}
	}
	for i, s := range c.Streams {
		if s.HoldsDeadLetters() {
			c.Streams[i].MaxSize = max(deadStreamSize, 4*largest)
		}
	}
}

// checkRoutes runs once every Stream is known, also those that routes add.
func (c *Config) checkRoutes(root place) {
	c.sizeDeadStreams()
	streams, queues, tables := map[string]string{LedgerStream: namespace.Default}, map[string]string{}, map[string]string{}
	for _, s := range c.Streams {
		streams[s.Name] = s.Namespace
	}
	for _, q := range c.Queues {
		queues[q.Name] = q.Namespace
	}
	for _, t := range c.Tables {
		tables[t.Name] = t.Namespace
	}
	for _, r := range c.Routes {
		at := root.child("routes").child(r.Name)
		checkNamed(at.child("from_stream"), "Stream", r.FromStream, streams, r.Namespace, "namespace")
		checkNamed(at.child("from_queue"), "Queue", r.FromQueue, queues, r.Namespace, "namespace")
		checkNamed(at.child("dead_letter"), "Queue", r.DeadLetter, queues, r.Namespace, "namespace")
		checkNamed(at.child("to_stream"), "Stream", r.ToStream, streams, r.ToNamespace, "to_namespace")
		checkNamed(at.child("to_queue"), "Queue", r.ToQueue, queues, r.ToNamespace, "to_namespace")
		if r.ToStream == LedgerStream {
			at.child("to_stream").refuse(errors.New("only the gateway writes to its ledger; name another Stream"))
		}
		for i, s := range r.Stages {
			if s.Join != nil && len(r.From) > 0 {
				checkJoinIsFed(at.child("stage").item(i).child("join").child("topics"), s.Join.Topics, r.From)
			}
			if s.Enrich != nil {
				checkNamed(at.child("stage").item(i).child("enrich").child("table"), "Table", s.Enrich.Table, tables, r.Namespace, "namespace")
			}
		}
	}
	if len(root.doc.problems) == 0 {
		c.checkCycles(root.child("routes"))
	}
}

// checkJoinIsFed rests on no stage changing a message's Topic.
func checkJoinIsFed(at place, parts, from []string) {
	for i, part := range parts {
		if !slices.ContainsFunc(from, func(filter string) bool { return topic.Overlap(filter, part) }) {
			at.item(i).refuse(errors.New("the route's from takes in no such Topic, so no set would be complete; correct it, or add it to from"))
		}
	}
}

// checkNamed takes the namespace of each Destination of a kind, and the key that sets the wanted one.
func checkNamed(at place, kind, name string, namespaces map[string]string, wanted, key string) {
	switch namespace, ok := namespaces[name]; {
	case name == "" || namespace == wanted:
	case ok:
		at.refuse(fmt.Errorf("that %s is in another namespace; set %s = %q, or name another", kind, key, namespace))
	default:
		remedy := "define it as [" + strings.ToLower(kind) + "s.NAME], or correct the name"
		at.refuse(noSuch(kind, name, slices.Sorted(maps.Keys(namespaces)), remedy))
	}
}

// exemptRoutedStreams lets a Stream that is a route's target go without filters.
func exemptRoutedStreams(root place) {
	routes, _ := root.child("routes").value.(map[string]any)
	for name := range routes {
		target, _ := root.child("routes").child(name).child("to_stream").value.(string)
		if filters := root.child("streams").child(target).child("filters"); isEmpty(filters.value) {
			filters.ignoreProblems()
		}
	}
}

// isRouted reports whether a route writes straight to a Stream or a Queue.
func (c *Config) isRouted(stream, queue string) bool {
	return slices.ContainsFunc(c.RouteOptions(), func(o route.Options) bool {
		return stream != "" && (o.ToStream == stream || o.DeadStream == stream || o.Inbox == stream) || queue != "" && (o.ToQueue == queue || o.DeadQueue == queue)
	})
}

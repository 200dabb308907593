package daemon

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/queue"
	"github.com/sluice-mq/sluice/router/route"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/router/topic"
)

// RoutesPath is where the API lists the Routes.
const RoutesPath = "/api/v1/routes"

// inboxPrefix, before a Route's name, is the name of its inbox.
const inboxPrefix = "route."

// A RouteStatus is a Route's condition.
type RouteStatus struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	route.Stats
	// DeadLettersIn is where its dead letters go.
	DeadLettersIn string `json:"dead_letters_in"`
	// Error says why the Route is held up.
	Error string `json:"error"`
}

// routeSet holds the open Routes. Only a commit and a stop change it.
type routeSet struct {
	open atomic.Pointer[[]*route.Route]
}

func (s *routeSet) list() []*route.Route {
	if open := s.open.Load(); open != nil {
		return *open
	}
	return nil
}

// prepare opens a config's Routes, unbound. One goes on counting where its namesake is.
func (s *routeSet) prepare(c *config.Config, namespaces []*namespace.Namespace) (next []*route.Route, err error) {
	named := func(name string) *namespace.Namespace {
		return namespaces[slices.IndexFunc(namespaces, func(n *namespace.Namespace) bool { return n.Name() == name })]
	}
	for _, o := range c.RouteOptions() {
		var namesake *route.Route
		if i := slices.IndexFunc(s.list(), func(r *route.Route) bool { return r.Options().Name == o.Name }); i >= 0 {
			namesake = s.list()[i]
		}
		r, openErr := route.Open(named(o.Namespace), named(o.ToNamespace), o, namesake)
		next, err = append(next, r), errors.Join(err, openErr)
	}
	return next, err
}

func (s *routeSet) same(next []*route.Route) bool {
	return slices.EqualFunc(s.list(), next, func(a, b *route.Route) bool { return reflect.DeepEqual(a.Options(), b.Options()) })
}

// replace runs while publishers are held back. It costs a Route nothing, since its state is on flash.
func (s *routeSet) replace(next []*route.Route) {
	for _, r := range s.list() {
		r.Close()
	}
	for _, r := range next {
		r.Bind()
	}
	s.open.Store(&next)
}

// routeReaders names the Routes that read a Stream.
func routeReaders(c *config.Config, name string) (readers []stream.Reader) {
	for _, o := range c.RouteOptions() {
		if o.Stream() == name {
			r := stream.Reader{Name: route.Reader(o.Name), Local: true}
			if o.Inbox == "" {
				r.Filters = o.From
			}
			readers = append(readers, r)
		}
	}
	return readers
}

// routeWorkers runs the workers of the Routes that read a Shard. They stop while any Destination changes.
type routeWorkers struct{ base }

func newRoutes(d *Daemon) component {
	w := &routeWorkers{base{d: d}}
	admin.Handle(d.api, "GET "+RoutesPath, func(context.Context, struct{}) ([]RouteStatus, error) { return w.statuses(), nil })
	return w
}

func (w *routeWorkers) routes() []*route.Route { return only[*destinations](w.d).routes.list() }

func (w *routeWorkers) prepare(r *reload) (change, error) {
	retire := func() {
		if only[*destinations](w.d).altering {
			w.finishLeaving(r.config)
			_ = w.close()
		}
	}
	return change{retire: retire, commit: func() {
		for _, r := range w.routes() {
			r.Start()
		}
		left, _ := route.Tidy(context.Background(), w.d.storage, r.config.RouteOptions()) // on a failing disk, at the next start
		for name, sets := range left {
			w.d.log.Warn("a route was removed while its stages held messages, which are kept until it returns", "event", "abandoned", "route", name, "sets", sets)
		}
	}}, nil
}

// finishLeaving lets the Routes that are leaving a Stream catch up.
func (w *routeWorkers) finishLeaving(c *config.Config) {
	var leaving []*stream.Cursor
	for _, r := range w.routes() {
		was := r.Options()
		stays := func(o route.Options) bool {
			return o.Name == was.Name && o.Namespace == was.Namespace && o.Stream() == was.Stream()
		}
		if was.Stream() != "" && !slices.ContainsFunc(c.RouteOptions(), stays) {
			r.Finish()
			leaving = append(leaving, w.d.stream(was.Stream()).Cursor(route.Reader(was.Name)))
		}
	}
	finish(leaving)
}

func (w *routeWorkers) close() error {
	for _, r := range w.routes() {
		r.Stop()
	}
	return nil
}

func (w *routeWorkers) report(s *Status) {
	s.Routes = w.statuses()
	for _, r := range s.Routes {
		s.addProblemIf(r.Error != "", "route %s is held up: %s", r.Name, r.Error)
		s.addProblemIf(r.StateFull, "the state of route %s is full, so duplicates may pass, and joins and windows end early; raise its max_state or the gateway's memory, or shorten its windows", r.Name)
	}
}

func (w *routeWorkers) statuses() []RouteStatus {
	all := []RouteStatus{}
	for _, r := range w.routes() {
		o := r.Options()
		status := RouteStatus{Namespace: o.Namespace, Name: o.Name, Stats: r.Stats(), DeadLettersIn: "stream " + o.DeadStream}
		if o.DeadQueue != "" {
			status.DeadLettersIn = "queue " + o.DeadQueue
		}
		status.Error = errorText(status.Err)
		all = append(all, status)
	}
	return all
}

func (*routeWorkers) metrics(s *Status, p *metrics.Page) {
	for _, r := range s.Routes {
		m := p.About("namespace", r.Namespace, "route", r.Name)
		m.Add("route_received_total", float64(r.Received), "Messages that the route has taken from its source.")
		m.Add("route_sent_total", float64(r.Sent), "Messages that reached its target.")
		m.Add("route_dropped_total", float64(r.Dropped), "Messages that a stage was set to drop.")
		m.Add("route_dead_letters_total", float64(r.DeadLetters), "Messages that failed a stage.")
		m.Add("route_backlog_records", float64(r.Backlog), "Records that it has yet to read.")
		m.Add("route_open_sets", float64(r.OpenSets), "Joins that wait for a part, and open windows of aggregates.")
		m.Add("route_state_bytes", float64(r.StateBytes), "The memory that its stages' state takes.")
		m.Add("route_evicted_total", float64(r.Evicted), "Entries of state that max_state pushed out early.")
		m.Flag("route_held_up", r.Error != "", "1 while it cannot read its source or write its target.")
	}
}

// routesReached lists the Routes that would take a Topic: by their own filters,
// or from one of the Destinations that it reaches.
func routesReached(c *config.Config, home, name string, reaches []namespace.Reach) (found []Reached) {
	for _, o := range c.RouteOptions() {
		own := slices.IndexFunc(o.From, func(filter string) bool { return topic.Match(filter, name) })
		via := slices.IndexFunc(reaches, func(r namespace.Reach) bool {
			return r.Kind == stream.Kind.Name && r.Name == o.FromStream || r.Kind == queue.Kind.Name && r.Name == o.FromQueue
		})
		switch {
		case o.Namespace != home || via < 0 && o.FromStream+o.FromQueue != "":
		case own >= 0:
			found = append(found, Reached{"route", o.Name, o.From[own], []Onward{targetOf(o, name)}})
		case len(o.From) == 0:
			found = append(found, Reached{"route", o.Name, reaches[via].Filter, []Onward{targetOf(o, name)}})
		}
	}
	return found
}

// targetOf leaves a template as it is, since its values may come from the payload.
func targetOf(o route.Options, name string) Onward {
	to := cmp.Or(o.To, name)
	switch {
	case o.ToStream != "":
		return Onward{"stream", o.ToStream, to}
	case o.ToQueue != "":
		return Onward{"queue", o.ToQueue, to}
	}
	return Onward{"namespace", o.ToNamespace, to}
}

func (d *Daemon) routesTaking(home, name string, reaches []namespace.Reach) (names []string) {
	for _, r := range routesReached(d.reloader.live.Load(), home, name, reaches) {
		names = append(names, r.Name)
	}
	return names
}

// isRoutesOwn reports whether a Stream is an inbox or holds dead letters, and so has no table in the config.
func isRoutesOwn(c *config.Config, name string) bool {
	s, _ := c.Stream(name)
	return s.HoldsDeadLetters() || slices.ContainsFunc(c.RouteOptions(), func(o route.Options) bool { return o.Inbox == name })
}

package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router/route"
	"github.com/sluice-mq/sluice/router/route/formula"
	"github.com/sluice-mq/sluice/router/topic"
)

// A routeInputs is all the ways into a route, and all the Topics that it may then see.
type routeInputs struct {
	filters, streams, queues []string
	topics                   []string
}

var everyTopic = []string{"#", formula.AnyTopic}

func (c *Config) inputsOf(o route.Options) routeInputs {
	in := routeInputs{filters: o.From, topics: o.From}
	if o.Stream() != "" {
		in.streams = []string{o.Stream()}
	}
	switch {
	case o.FromStream != "":
		s, _ := c.Stream(o.FromStream) // it has been checked
		in.filters = s.Filters
		if len(o.From) == 0 {
			in.topics = in.filters
			if c.isRouted(o.FromStream, "") {
				in.topics = everyTopic
			}
		}
	case o.FromQueue != "":
		// A Queue also gets what those that have it for their dead letters get.
		in.queues = []string{o.FromQueue}
		for i := 0; i < len(in.queues); i++ {
			in.filters = append(in.filters, "$queue/"+in.queues[i])
			for _, q := range c.Queues {
				if q.Name == in.queues[i] {
					in.filters = append(in.filters, q.Filters...)
				} else if q.DeadLetter == in.queues[i] && !slices.Contains(in.queues, q.Name) {
					in.queues = append(in.queues, q.Name)
				}
			}
		}
		in.topics = in.filters
		if slices.ContainsFunc(in.queues, func(q string) bool { return c.isRouted("", q) }) {
			in.topics = everyTopic
		}
	}
	return in
}

// feeds reports whether anything that one route writes could reach another. It
// goes by Topics alone, as what an expression lets through is not known.
func feeds(a, b *route.Options, aIn, bIn routeInputs, templates map[string]*formula.Template) bool {
	reaches := func(template string, filters []string) bool {
		t := templates[template]
		if t == nil {
			t, _ = formula.ParseTemplate(cmp.Or(template, "{topic}")) // it has been checked
			templates[template] = t
		}
		return slices.ContainsFunc(aIn.topics, func(from string) bool {
			return slices.ContainsFunc(filters, func(filter string) bool { return t.MayMatch(from, filter) })
		})
	}
	wanted := func(template string) bool { return b.FromStream == "" || len(b.From) == 0 || reaches(template, b.From) }
	published := func(template string) bool { return reaches(template, bIn.filters) && wanted(template) }

	if a.ToNamespace == b.Namespace {
		if slices.Contains(bIn.queues, a.ToQueue) || slices.Contains(bIn.streams, a.ToStream) && wanted(a.To) || a.ToStream+a.ToQueue == "" && published(a.To) {
			return true
		}
	}
	if a.Namespace != b.Namespace {
		return false
	}
	reply := route.ReplyTopic(a.Name)
	return slices.Contains(bIn.queues, a.DeadQueue) || slices.Contains(bIn.streams, a.DeadStream) && wanted("") ||
		slices.ContainsFunc(a.Stages, func(s route.Stage) bool {
			return s.RPC != nil && (published(s.RPC.Topic) || slices.ContainsFunc(bIn.filters, func(f string) bool { return topic.Match(f, reply) }))
		})
}

func (c *Config) checkCycles(at place) {
	routes := c.RouteOptions()
	inputs := make([]routeInputs, len(routes))
	for i, o := range routes {
		inputs[i] = c.inputsOf(o)
	}
	cleared, templates := make([]bool, len(routes)), map[string]*formula.Template{}
	var path []string
	var visit func(i int)
	visit = func(i int) {
		name := routes[i].Name
		if start := slices.Index(path, name); start >= 0 {
			at.child(name).fail("what it sends, asks or gives up on could come back to it (%s -> %s); "+
				"use a Topic, a Stream or a dead_letter that its source does not take in", strings.Join(path[start:], " -> "), name)
			return
		} else if cleared[i] {
			return
		}
		path = append(path, name)
		for next := range routes {
			if !cleared[next] && feeds(&routes[i], &routes[next], inputs[i], inputs[next], templates) {
				visit(next)
			}
		}
		path, cleared[i] = path[:len(path)-1], true
	}
	for i := range routes {
		visit(i)
	}
}

//go:build !core

package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/adapters/sparkplug"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/route"
	"github.com/sluice-mq/sluice/router/route/formula"
	"github.com/sluice-mq/sluice/router/topic"
)

// Sparkplug is [sparkplug].
type Sparkplug struct {
	// To has {gateway} filled in.
	To        string `toml:"to" default:"plant/{group}/{node}/{device}/{name}"`
	Namespace string `toml:"namespace" default:"default"`
	Retain    bool   `toml:"retain" default:"false"`
	Rebirth   bool   `toml:"rebirth" default:"false"`
	MaxState  Size   `toml:"max_state" default:"16MiB" min:"64KiB" max:"256MiB"`
}

// SparkplugOptions needs a config that has [sparkplug].
func (c *Config) SparkplugOptions() sparkplug.Options {
	s := c.Sparkplug
	return sparkplug.Options{
		To: sparkplug.Template(s.To), Retain: s.Retain, Rebirth: s.Rebirth, DeadStream: DeadStreamOf(s.Namespace),
		MaxStateBytes: int64(s.MaxState), MaxBytes: int(c.MQTT.MaxPacketSize),
	}
}

func (s *Sparkplug) check(c *Config, at place) {
	c.checkNamespace(at, s.Namespace)
	s.To = strings.ReplaceAll(s.To, "{gateway}", cmp.Or(c.Gateway.ID, "g"))
	if err := sparkplug.Template(s.To).Check(c.Limits.Topic()); err != nil {
		at.child("to").refuse(err)
	} else if !strings.Contains(s.To, "{node}") || !strings.Contains(s.To, "{device}") {
		at.child("to").warn("metrics of the same name on different nodes or devices share a Topic; add {node} and {device}")
	}
	readings := sparkplug.Template(s.To).Filter()
	takes := func(filter string) bool { return topic.Overlap(filter, readings) }
	if len(at.doc.problems) == 0 && !s.Retain && !slices.ContainsFunc(c.filtersIn(s.Namespace), takes) {
		at.child("to").warn("no Stream, Queue, Table or route takes %q, so only subscribers get the readings; add a filter for it, or change this key", readings)
	}
	c.addDeadStream(at, s.Namespace)
}

// checkSparkplugCycles refuses routes by which a reading, a certificate or a dead letter could come back to be decoded.
func (c *Config) checkSparkplugCycles(root place) {
	s := c.Sparkplug
	if s == nil || len(root.doc.problems) > 0 {
		return
	}
	type step struct {
		route.Options
		in   routeInputs
		path []string
	}
	dead := DeadStreamOf(s.Namespace)
	var routes []step
	for _, o := range c.RouteOptions() {
		in := c.inputsOf(o)
		if o.FromStream == dead && len(o.From) == 0 {
			in.topics = append(slices.Clip(in.topics), sparkplug.Filters()...)
		}
		routes = append(routes, step{Options: o, in: in})
	}
	// The decoder is like two routes that keep their Topics: one for what it publishes, and one for its dead letters.
	decoder := route.Options{Namespace: s.Namespace, ToNamespace: s.Namespace}
	reached := []step{
		{Options: decoder, in: routeInputs{topics: []string{sparkplug.Template(s.To).Filter(), access.CertificatePrefix + "#"}}},
		{Options: route.Options{ToNamespace: s.Namespace, ToStream: dead}, in: routeInputs{topics: sparkplug.Filters()}},
	}
	templates := map[string]*formula.Template{}
	for ; len(reached) > 0; reached = reached[1:] {
		from := reached[0]
		if from.path != nil && feeds(&from.Options, &decoder, from.in, routeInputs{filters: sparkplug.Filters()}, templates) {
			root.child("routes").child(from.Name).fail("what [sparkplug] makes could come back to it (sparkplug -> %s -> sparkplug); "+
				"send it to a Topic that is not under %s, or narrow the route's source", strings.Join(from.path, " -> "), sparkplug.Prefix)
			return
		}
		for i := range routes {
			if to := &routes[i]; to.path == nil && feeds(&from.Options, &to.Options, from.in, to.in, templates) {
				to.path = append(slices.Clip(from.path), to.Name)
				reached = append(reached, *to)
			}
		}
	}
}

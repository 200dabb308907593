//go:build !core

package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router/topic"
)

// SourceKeys are those that [modbus.NAME] and [opcua.NAME] share.
type SourceKeys struct {
	Interval time.Duration `toml:"interval" default:"1s" min:"10ms" max:"1d"`
	// Topic has all but {name} filled in.
	Topic      string        `toml:"topic"`
	Namespace  string        `toml:"namespace" default:"default"`
	Retain     bool          `toml:"retain" default:"false"`
	OnChange   bool          `toml:"on_change" default:"false"`
	MaxSilence time.Duration `toml:"max_silence" default:"off" min:"1s"`
	// PointsFile has been read: its rows are the last of the source's points.
	PointsFile Path `toml:"points_file"`
}

// PointKeys are those that their points share.
type PointKeys struct {
	Name string `toml:"name" required:"\"temp\""`
	// OnChange is as the point, its deadband or its source asks.
	OnChange bool    `toml:"on_change" default:"false"`
	Deadband float64 `toml:"deadband" default:"0"`
}

// TopicOf is where a point's readings are published.
func (k *SourceKeys) TopicOf(point string) string {
	return strings.ReplaceAll(k.Topic, "{name}", point)
}

// checkSource takes the keys of each item of the source's points.
func (k *SourceKeys) checkSource(c *Config, at place, kind, name string, points []*PointKeys) {
	c.checkNamespace(at, k.Namespace)
	list := at.child("points")
	if len(points) == 0 {
		list.fail("the source has no points; list them here, or in a points_file")
	}
	if !k.checkTopic(c, at.child("topic"), kind, name, len(points)) {
		return
	}
	if at.doc.pointTopics == nil {
		at.doc.pointTopics = map[pointTopic]string{}
	}
	filters, source := c.filtersIn(k.Namespace), kind+"."+joinKey(name)
	var untaken []string
	for i, p := range points {
		item := list.item(i)
		p.checkOnChange(item, k.OnChange)
		if p.Name == "" {
			continue
		}
		to := pointTopic{k.Namespace, k.TopicOf(p.Name)}
		switch other, err := at.doc.pointTopics[to], cmp.Or(checkNotSystem(to.topic), c.Limits.Topic().Check(to.topic)); {
		case strings.TrimSpace(p.Name) != p.Name:
			item.child("name").refuse(errors.New("the name starts or ends with a space; remove it"))
		case err != nil:
			item.child("name").refuse(fmt.Errorf("the name is part of a Topic: %w", err))
		case other == source:
			item.child("name").refuse(errors.New("another point has this name; rename one of them"))
		case other != "":
			item.child("name").refuse(fmt.Errorf("a point of %s has the same Topic; put {source} in topic, or rename one of them", other))
		case !slices.ContainsFunc(filters, func(filter string) bool { return topic.Match(filter, to.topic) }):
			untaken = append(untaken, to.topic)
		}
		at.doc.pointTopics[to] = source
	}
	if len(untaken) == len(points) && len(points) > 0 && !k.Retain {
		at.child("topic").warn("no Stream, Queue, Table or route takes %q, so only subscribers get the readings; add a filter for it, or change topic", untaken[0])
	}
}

func (k *SourceKeys) checkTopic(c *Config, at place, kind, name string, points int) (ok bool) {
	k.Topic = cmp.Or(k.Topic, kind+"/{source}/{name}")
	k.Topic = strings.NewReplacer("{source}", name, "{gateway}", cmp.Or(c.Gateway.ID, "g")).Replace(k.Topic)
	switch example := k.TopicOf("x"); {
	case strings.ContainsAny(example, "{}"):
		at.refuse(errors.New("unknown placeholder or stray brace; use {name}, {source} or {gateway}"))
	case example == k.Topic && points > 1:
		at.refuse(errors.New("all points would share this Topic; end it with /{name}"))
	default:
		at.refuse(cmp.Or(checkNotSystem(example), c.Limits.Topic().Check(example)))
	}
	return !at.failed()
}

func (p *PointKeys) checkOnChange(at place, sourceOnChange bool) {
	if !at.child("on_change").isSet() {
		p.OnChange = sourceOnChange || p.Deadband > 0
	} else if !p.OnChange && p.Deadband > 0 {
		at.child("deadband").fail("a deadband leaves out small changes, but on_change is false; remove one of them")
	}
}

// filtersIn lists the filters by which a namespace's Destinations and routes take Messages.
func (c *Config) filtersIn(namespace string) (all []string) {
	add := func(in string, filters []string) {
		if in == namespace {
			all = append(all, filters...)
		}
	}
	for _, s := range c.Streams {
		add(s.Namespace, s.Filters)
	}
	for _, q := range c.Queues {
		add(q.Namespace, q.Filters)
	}
	for _, t := range c.Tables {
		add(t.Namespace, t.Filters)
	}
	for _, r := range c.Routes {
		if r.FromStream == "" {
			add(r.Namespace, r.From)
		}
	}
	return all
}

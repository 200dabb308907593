package config

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router/route"
	"github.com/sluice-mq/sluice/router/route/formula"
	"github.com/sluice-mq/sluice/router/topic"
)

// An Expression is a formula, which may span lines.
type Expression string

func (e *Expression) parse(text string) error {
	*e = Expression(text)
	_, err := formula.Compile(text)
	return err
}

// A Condition is an Expression that is true or false.
type Condition string

func (c *Condition) parse(text string) error {
	*c = Condition(text)
	_, err := formula.Condition(text)
	return err
}

// An Amount is a number that may have a fraction, and is not negative.
type Amount float64

func (a *Amount) parse(text string) error {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil || n < 0 || math.IsNaN(n) || math.IsInf(n, 0) {
		return errors.New("out of range; use a number that is 0 or more")
	}
	*a = Amount(n)
	return nil
}

// Stage is [[routes.NAME.stage]].
type Stage struct {
	Where       Condition         `toml:"where"`
	Map         *MapStage         `toml:"map"`
	Deduplicate *DeduplicateStage `toml:"deduplicate"`
	Deadband    *DeadbandStage    `toml:"deadband"`
	Join        *JoinStage        `toml:"join"`
	Enrich      *EnrichStage      `toml:"enrich"`
	RPC         *RPCStage         `toml:"rpc"`
}

func (s *Stage) check(_ *Config, at place) {
	switch kinds := setAmong(at, "where", "map", "deduplicate", "deadband", "join", "enrich", "rpc"); {
	case len(kinds) > 1:
		at.fail("a stage does one thing, and this has %s; give each a [[routes.NAME.stage]] of its own", strings.Join(kinds, " and "))
	case len(kinds) == 0:
		at.fail("the stage does nothing; set one of where, map, deduplicate, deadband, join, enrich and rpc")
	}
}

func setAmong(at place, keys ...string) []string {
	return slices.DeleteFunc(keys, func(key string) bool { return !at.child(key).isSet() })
}

func (s *Stage) options() (o route.Stage) {
	o.Where = string(s.Where)
	if m := s.Map; m != nil {
		o.Map = &route.Map{Payload: string(m.Payload), Key: string(m.Key), Tags: string(m.Tags), Headers: string(m.Headers), ContentType: m.ContentType}
	}
	if d := s.Deduplicate; d != nil {
		o.Deduplicate = &route.Deduplicate{By: string(d.By), Window: d.Window}
	}
	if d := s.Deadband; d != nil {
		o.Deadband = &route.Deadband{By: string(d.By), Value: string(d.Value), Change: float64(d.Change), MaxSilence: d.MaxSilence}
	}
	if j := s.Join; j != nil {
		o.Join = &route.Join{Topics: j.Topics, Names: j.Names, By: string(j.By), Window: j.Window, Incomplete: route.Rule(j.Incomplete)}
	}
	if e := s.Enrich; e != nil {
		o.Enrich = &route.Enrich{Table: e.Table, By: string(e.By), Into: cmp.Or(e.Into, e.Table), Missing: route.Rule(e.Missing)}
	}
	if r := s.RPC; r != nil {
		o.RPC = &route.RPC{Topic: r.Topic, Into: r.Into, Timeout: r.Timeout, Retries: r.Retries, Concurrency: r.Concurrency}
	}
	return o
}

// MapStage is a Stage's map.
type MapStage struct {
	Payload     Expression `toml:"payload"`
	Key         Expression `toml:"key"`
	Tags        Expression `toml:"tags"`
	Headers     Expression `toml:"headers"`
	ContentType string     `toml:"content_type"`
}

func (m *MapStage) check(_ *Config, at place) {
	if keys, _ := keysOf(at, at.key); len(keys) == 0 {
		at.fail("it rewrites nothing; set payload, key, tags or headers")
	}
}

// DeduplicateStage is a Stage's deduplicate.
type DeduplicateStage struct {
	By     Expression    `toml:"by" required:"\"json.serial\""`
	Window time.Duration `toml:"window" required:"\"1m\"" min:"1ms"`
}

// DeadbandStage is a Stage's deadband.
type DeadbandStage struct {
	Value      Expression    `toml:"value" required:"\"json.celsius\""`
	Change     Amount        `toml:"change" default:"0"`
	By         Expression    `toml:"by" default:"topic"`
	MaxSilence time.Duration `toml:"max_silence" default:"off" min:"1ms"`
}

// JoinStage is a Stage's join.
type JoinStage struct {
	Topics     []string      `toml:"topics" required:"[\"press/+/force\", \"press/+/vision\"]"`
	Names      []string      `toml:"names"`
	By         Expression    `toml:"by" default:"key"`
	Window     time.Duration `toml:"window" required:"\"30s\"" min:"1ms"`
	Incomplete string        `toml:"incomplete" default:"dead_letter" oneof:"dead_letter send drop"`
}

const maxJoined = 32

func (j *JoinStage) check(c *Config, at place) {
	checkFilters(c, at.child("topics"), j.Topics)
	if len(j.Topics) < 2 || len(j.Topics) > maxJoined {
		at.child("topics").fail("a join takes from 2 to %d filters, one for each part", maxJoined)
		return
	}
	names := at.child("names")
	for i, filter := range j.Topics {
		if !names.isSet() {
			j.Names = append(j.Names, filter[strings.LastIndex(filter, "/")+1:])
		}
		if slices.ContainsFunc(j.Topics[:i], func(earlier string) bool { return topic.Covers(earlier, filter) }) {
			at.child("topics").item(i).refuse(errors.New("an earlier filter takes all its messages, so no set would be complete; put the narrower one first"))
		}
	}
	if distinct := slices.Compact(slices.Sorted(slices.Values(j.Names))); len(j.Names) != len(j.Topics) || len(distinct) != len(j.Names) ||
		slices.Contains(j.Names, "+") || slices.Contains(j.Names, "#") {
		names.fail(`each part needs a name of its own, which is otherwise its filter's last level; give one for each filter, as in ["force", "vision"]`)
	}
}

// EnrichStage is a Stage's enrich.
type EnrichStage struct {
	Table   string     `toml:"table" required:"\"orders\""`
	By      Expression `toml:"by" default:"key"`
	Into    string     `toml:"into"`
	Missing string     `toml:"missing" default:"dead_letter" oneof:"dead_letter send drop"`
}

// RPCStage is a Stage's rpc.
type RPCStage struct {
	Topic       string        `toml:"topic" required:"\"vision/classify\""`
	Into        string        `toml:"into"`
	Timeout     time.Duration `toml:"timeout" default:"5s" min:"10ms" max:"10m"`
	Retries     int           `toml:"retries" default:"2" min:"0" max:"100"`
	Concurrency int           `toml:"concurrency" default:"8" min:"1" max:"64"`
}

func (r *RPCStage) check(_ *Config, at place) { checkTemplate(at.child("topic"), r.Topic) }

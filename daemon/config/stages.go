package config

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sluice-mq/sluice/router/route"
	"github.com/sluice-mq/sluice/router/topic"
)

// checkStagePart is check for the tables under [[routes.NAME.stage]], which are the route package's own types.
func checkStagePart(c *Config, at place, table any) {
	switch t := table.(type) {
	case *route.Stage:
		if kinds := setAmong(at, "where", "map", "deduplicate", "deadband", "join", "enrich", "rpc", "split", "aggregate"); len(kinds) > 1 {
			at.fail("a stage does one thing, and this has %s; give each a [[routes.NAME.stage]] of its own", strings.Join(kinds, " and "))
		} else if len(kinds) == 0 {
			at.fail("the stage does nothing; set one of where, map, deduplicate, deadband, join, enrich, rpc, split and aggregate")
		} else if kinds[0] == "split" && t.Split == "" {
			at.child("split").fail(`it is empty; name a list, as in "json.readings"`)
		}
	case *route.Aggregate:
		if t.Window%time.Millisecond != 0 {
			at.child("window").fail("a window is a whole number of milliseconds; round it")
		}
	case *route.Map:
		if keys, _ := keysOf(at, at.key, nil); len(keys) == 0 {
			at.fail("it rewrites nothing; set payload, key, tags or headers")
		}
	case *route.Join:
		checkJoin(c, at, t)
	case *route.RPC:
		checkTemplate(c, at.child("topic"), &t.Topic)
	}
}

func setAmong(at place, keys ...string) []string {
	return slices.DeleteFunc(keys, func(key string) bool { return !at.child(key).isSet() })
}

const maxJoined = 32

func checkJoin(c *Config, at place, j *route.Join) {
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

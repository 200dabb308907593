//go:build !core

package config

import (
	"strings"
	"testing"
)

const (
	sourceGateway = "[gateway]\nid = 'line-1'\n[streams.all]\nfilters = ['modbus/#']\n"
	press         = "[modbus.press]\nurl = 'tcp://127.0.0.1:502'\n"
	twoPoints     = "points = [{name = 'a', holding = 0}, {name = 'b/c', holding = 1}]\n"
)

func TestAPointsTopic(t *testing.T) {
	t.Chdir(t.TempDir())
	for keys, want := range map[string]string{"": "modbus/press/b/c", "topic = '{gateway}/{source}/{name}/now'\n": "line-1/press/b/c/now"} {
		c := mustLoad(t, sourceGateway+press+keys+twoPoints)
		if got := c.Modbus[0].TopicOf("b/c"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if warned := strings.Contains(strings.Join(c.Warnings(), ""), "only subscribers get the readings"); warned != (keys != "") {
			t.Errorf("%q gave the warnings %q", keys, c.Warnings())
		}
	}
}

func TestAPointTakesOnChangeFromItsSourceOrItsDeadband(t *testing.T) {
	t.Chdir(t.TempDir())
	const points = "points = [{name = 'a', holding = 0}, {name = 'b', holding = 1, on_change = false}, {name = 'c', holding = 2, deadband = 1}]"
	for keys, want := range map[string][3]bool{"": {false, false, true}, "on_change = true\n": {true, false, true}} {
		p := mustLoad(t, sourceGateway+press+keys+points).Modbus[0].Points
		if got := [3]bool{p[0].OnChange, p[1].OnChange, p[2].OnChange}; got != want {
			t.Errorf("%q gave %v", keys, got)
		}
	}
}

func TestBadSourcesAreExplained(t *testing.T) {
	t.Chdir(t.TempDir())
	for text, want := range map[string]string{
		"":                                       "no points",
		"topic = 'a/{nam}'\n" + twoPoints:        "unknown placeholder",
		"topic = 'a'\n" + twoPoints:              "would share this Topic",
		"topic = 'a/#/{name}'\n" + twoPoints:     "wildcards",
		"topic = '$SYS/{name}'\n" + twoPoints:    "only the gateway",
		"namespace = 'none'\n" + twoPoints:       "namespace",
		"points = [{name = 'a+b', holding = 0}]": "part of a Topic",
		"points = [{name = 'a ', holding = 0}]":  "space",
		"points = [{name = 'a', holding = 0}, {name = 'a', holding = 1}]":                                       "points[2].name",
		"points = [{name = 'a', holding = 0, deadband = 1, on_change = false}]":                                 "remove one",
		twoPoints + "[modbus.second]\nurl = 'tcp://127.0.0.1:503'\ntopic = 'modbus/press/{name}'\n" + twoPoints: "a point of modbus.press has the same Topic",
	} {
		if _, err := load(t, sourceGateway+press+text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v; want %q", text, err, want)
		}
	}
}

//go:build !core

package config

import "testing"

func TestTheAdviceForAMisplacedKeyCanBeFollowed(t *testing.T) {
	t.Chdir(t.TempDir())
	const (
		unit  = "[modbus.p]\nurl = 'tcp://127.0.0.1:502'\n"
		route = "[routes.m]\nfrom = ['a']\nto = 'b'\n"
		stage = route + "[[routes.m.stage]]\n"
	)
	refusals(t, map[string]string{
		unit + "points = [{name = 'a', coil = 0, address = 0}]": "3: modbus.p.points[1].address: unknown key; …holding, input",
		unit + "points = [{name = 'a', holding = 0, unit = 2}]": "3: modbus.p.points[1].unit: unknown key here; move it under [modbus.NAME]",
		unit + "points = ['temp']":                              `3: modbus.p.points[1]: …in braces, as in { name = "temp" }`,
		"[[modbus.p]]":                                          "1: modbus.p: …single brackets",
		"[sparkplug]\nenabled = true":                           "2: sparkplug.enabled: unknown key; remove it",
		route + "aggregate = {value = 'json.v', window = '1m'}": "4: routes.m.aggregate: …move it under [[routes.m.stage]]",
		route + "split = 'json'":                                "4: routes.m.split: …move it under [[routes.m.stage]]",
		stage + "aggregate = 'json.value'":                      `5: routes.m.stage[1].aggregate: …in braces, as in { value = "…, window = "`,
	})
}

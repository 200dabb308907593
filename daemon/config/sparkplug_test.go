//go:build !core

package config

import (
	"strings"
	"testing"
)

func TestABareSparkplugTableTurnsItOn(t *testing.T) {
	t.Chdir(t.TempDir())
	if mustLoad(t, stream).Sparkplug != nil {
		t.Error("it is on without the table")
	}
	c := mustLoad(t, "[sparkplug]\n[mqtt]\nmax_packet_size = '8MiB'")
	o := c.SparkplugOptions()
	if dead, _ := c.Stream(o.DeadStream); o.To != "plant/{group}/{node}/{device}/{name}" || o.Rebirth || o.Retain || dead.MaxSize < 32<<20 {
		t.Errorf("%+v, with the Stream %+v", o, dead)
	}
	c = mustLoad(t, "[gateway]\nid = 'gw'\n[namespaces.b]\n[sparkplug]\nnamespace = 'b'\nto = '{gateway}/{node}/{device}/{name}'")
	if o := c.SparkplugOptions(); o.To != "gw/{node}/{device}/{name}" || o.DeadStream != "routes.dead.b" {
		t.Errorf("%+v", o)
	}
}

func TestSparkplugReadingsThatNothingTakesGetAWarning(t *testing.T) {
	t.Chdir(t.TempDir())
	for text, want := range map[string]bool{
		"[streams.s]\nfilters = ['spBv1.0/#']":     true,
		"retain = true":                            false,
		"[streams.s]\nfilters = ['plant/hall/#']":  false,
		"[routes.r]\nfrom = ['plant/#']\nto = 'x'": false,
	} {
		warnings := strings.Join(mustLoad(t, "[sparkplug]\n"+text).Warnings(), "\n")
		if strings.Contains(warnings, `takes "plant/+/+/#", so only subscribers`) != want {
			t.Errorf("%q gave the warnings %q", text, warnings)
		}
	}
}

func TestBadSparkplugTablesAreExplained(t *testing.T) {
	t.Chdir(t.TempDir())
	const on, back = "[sparkplug]\n[routes.r]\n", "to = 'spBv1.0/g/NDATA/n'"
	refusals(t, map[string]string{
		"[sparkplug]\nto = 'p/{metric}'":                                              "2: sparkplug.to: …unknown placeholder",
		"[sparkplug]\nto = 'p/{node}'":                                                "2: sparkplug.to: …{name}",
		"[sparkplug]\nto = '{group}/{name}'":                                          "2: sparkplug.to: …fixed level",
		"[sparkplug]\nto = 'spBv1.0/{name}'":                                          "2: sparkplug.to: …cannot go under",
		"[sparkplug]\nto = '$SYS/{name}'":                                             "2: sparkplug.to: …cannot go under",
		"[sparkplug]\nto = 'p/+/{name}'":                                              "2: sparkplug.to: …wildcards",
		"[sparkplug]\nnamespace = 'b'":                                                "2: sparkplug.namespace: …no such namespace",
		on + "from = ['plant/+/+/x']\n" + back:                                        "2: routes.r: …(sparkplug -> r -> sparkplug)",
		on + "from = ['$sparkplug/#']\n" + back:                                       "2: routes.r: …could come back",
		on + "from_stream = 'routes.dead'\nto='{topic}'\ndead_letter='q'\n[queues.q]": "2: routes.r: …could come back",
		on + "from = ['x']\n" + back + "\n[routes.s]\nfrom = ['plant/#']\nto = 'x'":   "2: routes.r: …(sparkplug -> s -> r -> sparkplug)",
	})
	mustLoad(t, on+"from = ['plant/#']\nto = 'spBv1.0/g/NCMD/n'\n[routes.s]\nfrom = ['other/#']\n"+back)
}

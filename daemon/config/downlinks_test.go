package config

import (
	"strings"
	"testing"
)

const downlinked = bridgeLine + "[uplinks.u]\nbrokers = ['k:9092']\n[[uplinks.u.downlink]]\n"

func TestDownlinkAloneMakesAnUplinkUseful(t *testing.T) {
	t.Chdir(t.TempDir())
	c := mustLoad(t, downlinked+"topic = 'commands.{gateway}'")
	want := Downlink{Topic: "commands.line-1", To: "{topic}", Namespace: "default", Start: "auto", MaxBatchSize: 2 << 20}
	if got := c.Uplinks[0].Downlinks[0]; got != want || strings.Contains(strings.Join(c.Warnings(), ""), "sends nothing") {
		t.Errorf("got %+v and the warnings %q", got, c.Warnings())
	}
}

func TestBadDownlinksAreExplained(t *testing.T) {
	t.Chdir(t.TempDir())
	for text, want := range map[string]string{
		"to = 'a'":                                         "downlink[1].topic",
		"topic = 'a/b'":                                    "with '.' in place of '/'",
		"topic = '{key}'":                                  "the only one here is {gateway}",
		"topic = 'sluice.state'":                           "state_topic",
		"topic = 'a'\nto = '{kye}'":                        "unknown placeholder",
		"topic = 'a'\nto = 'a/{key'":                       "stray brace",
		"topic = 'a'\nto = '{header:}'":                    "unknown placeholder",
		"topic = 'a'\nto = 'a/#'":                          "wildcards",
		"topic = 'a'\nto = '$SYS/{key}'":                   "only the gateway",
		"topic = 'a'\nnamespace = 'none'":                  "namespace",
		"topic = 'a'\n[[uplinks.u.downlink]]\ntopic = 'a'": "already",
		"topic = 'a'" + strings.Repeat("\n[[uplinks.u.downlink]]\ntopic = 'a'", 16): "at most 16",
	} {
		write(t, "sluice.toml", downlinked+text)
		if _, err := Load("sluice.toml"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v; want %q", text, err, want)
		}
	}
}

func TestOneQueueForEveryDevicesCommandsIsWarnedOf(t *testing.T) {
	t.Chdir(t.TempDir())
	for filter, want := range map[string]bool{"commands/#": true, "commands/press-1": false} {
		c := mustLoad(t, downlinked+"topic = 'a'\nto = 'commands/{key}'\n[queues.commands]\nfilters = ['"+filter+"']")
		if got := strings.Contains(strings.Join(c.Warnings(), ""), "give each device a Queue"); got != want {
			t.Errorf("%s gave the warnings %q", filter, c.Warnings())
		}
	}
}

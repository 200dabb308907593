package config

import (
	"strings"
	"testing"
)

func TestForwardFiltersThatCanMatchNothingAreWarnedOf(t *testing.T) {
	t.Chdir(t.TempDir())
	const stream = "streams.t.filters = ['plant/+/alarm', 'plant/+/temp']\n"
	for _, link := range []string{"[uplinks.u]\nbrokers = ['127.0.0.1:1']\n", "[bridges.b]\nurl = 'tcp://127.0.0.1:1'\n"} {
		for filters, want := range map[string]string{
			"['plant/+/alarm', '#', 'plant/a/#', 't']": "",
			"['plant/+/alarm', 'plant/+/alarms']":      "takes in no such Topic",
			"[]":                                       "the whole Stream is sent",
		} {
			got := strings.Join(mustLoad(t, stream+link+"forward = [{stream = 't', filters = "+filters+"}]").Warnings(), "\n")
			if (got == "") != (want == "") || !strings.Contains(got, want) {
				t.Errorf("%s gives the warnings %q", filters, got)
			}
		}
		routed := stream + "routes.r = {from = ['in/#'], to_stream = 't'}\n" + link + "forward = [{stream = 't', filters = ['in/a']}]"
		if got := mustLoad(t, routed).Warnings(); len(got) > 0 {
			t.Errorf("a Stream that a route fills gives %q", got)
		}
	}
}

func TestBadForwardFiltersAreRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	const uplink = "streams.t.filters = ['#']\n[uplinks.u]\nbrokers = ['127.0.0.1:1']\nforward = "
	for forwards, want := range map[string]string{
		"[{stream = 't', filters = ['a/#/b']}]":                                           "filters",
		"[{stream = 't', filters = ['a']}, {stream = 't', filters = ['b'], topic = 'b'}]": "give them a Stream of their own",
	} {
		if _, err := load(t, uplink+forwards); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v", forwards, err)
		}
	}
}

package config

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/route"
)

const namedGateway = "gateway.id = 'line-1'\nstreams.site.filters = ['site/{gateway}/#']\n"

func TestExpressionsAndTemplatesKnowTheGateway(t *testing.T) {
	t.Chdir(t.TempDir())
	c := mustLoad(t, namedGateway+`[routes.r]
from = ["in/{gateway}"]
where = 'gateway == "line-1"'
to = "site/{gateway}/{ gateway }/{upper(gateway)}"
stage = [{map.payload = '{gw: gateway}'}]`)
	steps, err := route.DryRun{}.Run(t.Context(), c.RouteOptions()[0], c.Limits.Topic(), []*router.Message{{Topic: "in/line-1"}})
	if err != nil {
		t.Fatal(err)
	}
	last := steps[len(steps)-1]
	if m := last.Message; m == nil || m.Topic != "site/line-1/line-1/LINE-1" || string(m.Payload) != `{"gw":"line-1"}` {
		t.Errorf("the route ends with %+v, %+v", last, m)
	}
}

func TestTheTestForCyclesKnowsTheGateway(t *testing.T) {
	t.Chdir(t.TempDir())
	const routed = namedGateway + "[routes.r]\nto = 'site/{gateway}/x'\n"
	mustLoad(t, routed+"from = ['site/line-2/#']")
	if _, err := load(t, routed+"from = ['site/line-1/#']"); err == nil || !strings.Contains(err.Error(), "could come back") {
		t.Errorf("a route that feeds itself gives %v", err)
	}
}

func TestTopicsFiltersAndPrefixesMayNameTheGateway(t *testing.T) {
	t.Chdir(t.TempDir())
	c := mustLoad(t, namedGateway+`hardware.inputs.door = {line = "GPIO1", topic = "{gateway}/door"}
hardware.outputs.horn = {line = "GPIO2", topic = "{gateway}/horn"}
[bridges.b]
url = "tcp://127.0.0.1:1"
client_id = "{gateway}"
notification_topic = "{gateway}/up"
forward = [{stream = "site", filters = ["site/{gateway}/a"], strip_prefix = "site/{gateway}/", add_prefix = "{gateway}/", remap = [{filter = "{gateway}/#", add_prefix = "{gateway}/"}]}]
subscribe = [{filter = "{gateway}/#", strip_prefix = "{gateway}/", add_prefix = "{gateway}/", remap = [{filter = "#", strip_prefix = "{gateway}/"}]}]`)
	b := c.Bridges[0]
	f, s := b.Forwards[0], b.Sources[0]
	all := []string{
		c.Streams[0].Filters[0], c.Hardware.Inputs[0].Topic, c.Hardware.Outputs[0].Topic, b.ClientID, b.NotificationTopic,
		f.Filters[0], f.StripPrefix, f.AddPrefix, f.Remaps[0].Filter, f.Remaps[0].AddPrefix, s.Filter, s.StripPrefix, s.AddPrefix, s.Remaps[0].StripPrefix,
	}
	if slices.ContainsFunc(all, func(text string) bool { return !strings.Contains(text, "line-1") }) {
		t.Errorf("not all have the id: %q", all)
	}
}

//go:build system

package system

import (
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"
)

func TestASecondChangeoverLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	s := newChangeoverSite(t)
	s.whileDown = func() {}
	publish := func(args string) { s.mustRun("mosquitto_pub", "machine", "-q 1 "+args) }
	office := func() *stepClient { return dialSteps(t, s.addrs["machines"], "office", "") }
	c := office()
	c.subscribe(nil, packets.SubOptions{Topic: "orders/#", QoS: 1})
	c.leave()
	publish("-t orders/first -m first")

	s.follow("# Moving from Mosquitto")
	c = office()
	wantList(t, "the first try", c.takeUntil("first"), []string{"orders/first=first qos 1"})
	c.leave()
	publish("-t orders/c -m sluice")
	publish("-r -t state/oven -m sluice")
	s.mustRun("mosquitto_pub", "press", "-q 1 -r -t devices/press/state -m sluice")
	// This packet id is still held when Sluice stops, and the client then uses it for a new message.
	plc := dialSteps(t, s.addrs["machines"], "plc", "")
	plc.send(&packets.Publish{Topic: "other", QoS: 2, PacketID: 1, Properties: &packets.Properties{}})
	_ = plc.next().(*packets.Pubrec)
	plc.leave()

	s.follow("## The way back")
	dialSteps(t, s.addrs["machines"], "plc", "").leave()
	publish("-t orders/d -m mosquitto")
	publish("-r -t state/oven -m mosquitto")

	if printed := s.follow("## Changing over again"); !strings.Contains(printed, "Sluice has run in this data folder") || strings.Contains(printed, "lost because the import") {
		t.Errorf("the commands said:\n%s", printed)
	}
	dialSteps(t, s.addrs["machines"], "plc", "").publish(packets.Publish{Topic: "orders/e", QoS: 2, Payload: []byte("again")})
	publish("-t orders/last -m last")
	wantList(t, "a session that was used", office().takeUntil("last"),
		[]string{"orders/c=sluice qos 1", "orders/d=mosquitto qos 1", "orders/e=again qos 1", "orders/last=last qos 1"})
	wantList(t, "a session that was not", s.mustRun("mosquitto_sub", "machine", screenSession+" -t none -v -C 7"),
		[]string{"orders/a before", "orders/secret before", "orders/b before", "orders/first first", "orders/c sluice", "orders/d mosquitto", "orders/e again"})
	wantList(t, "a value that Mosquitto had last", s.mustRun("mosquitto_sub", "machine", "-t state/oven -C 1"), []string{"mosquitto"})
	wantList(t, "a value that Sluice had last", s.mustRun("mosquitto_sub", "press", "-t devices/press/state -C 1"), []string{"sluice"})
}

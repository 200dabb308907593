package mqtt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/acl"
	"github.com/sluice-mq/sluice/router/access/lines"
)

func (r *rig) setACL(text string) {
	r.t.Helper()
	rules, err := acl.Parse(text, lines.Check)
	must(r.t, err)
	r.gate.SetPolicy(&access.Policy{ACL: rules})
	r.server.Recheck()
}

// losses gives all of the gateway's, as "PLACE CAUSE COUNT PROBLEM".
func (r *rig) losses() string {
	var all []string
	for _, l := range r.Storage().Losses.List() {
		all = append(all, fmt.Sprint(l.Where, " ", l.Cause, " ", l.Count, " ", l.Problem))
	}
	return strings.Join(all, "; ")
}

func TestRightsToAWillCountWhenItFallsDue(t *testing.T) {
	r := start(t)
	r.setACL("topic read #\ntopic write taken\n")
	watcher := r.connect(v5, "watcher").subscribe("#", 0)
	taken, given := r.connect(v311, "taken", withWill("taken", "taken")), r.connect(v5, "given", withWill("given", "given"))
	wantText(t, r.Log(), "whose will cannot be published")
	r.setACL("topic read #\ntopic write given\n")
	taken.Close()
	r.awaitGone("taken")
	given.Close()
	watcher.receive("given")
	want(t, "losses", r.losses(), "publishers denied 1 false")
	wantText(t, r.Log(), "a will was not published")
}

func TestAWillThatCannotBePublishedKeepsNobodyOut(t *testing.T) {
	r := start(t)
	watcher := r.connect(v5, "watcher").subscribe("$SYS/#", 0)
	for id, name := range map[string]string{"system": "$SYS/sluice/heartbeat", "deep": strings.Repeat("a/", 1000)} {
		r.connect(v311, id, withWill(name, "x")).Close()
		r.awaitGone(id)
	}
	watcher.ping()
	wantText(t, r.losses(), "denied 1")
	wantText(t, r.losses(), "invalid 1")
}

func TestTakeoverPublishesTheWillOnlyIfTheSessionEnds(t *testing.T) {
	clean := func(*packets.Packet) {}
	eachVersion(t, func(t *testing.T, version byte) {
		r := start(t)
		watcher := r.connect(v5, "watcher").subscribe("state", 0)
		for id, c := range map[string]struct {
			first, second option
			will          bool
		}{
			"resumes": {persistent, persistent, false}, "ends": {persistent, clean, true},
			"begins": {clean, persistent, true}, "has none": {clean, clean, true},
		} {
			old := r.connect(version, id, c.first, withWill("state", "offline"))
			device := r.connect(version, id, c.second, withWill("state", "gone"))
			old.expectEnd(codeTakenOver)
			device.publish("state", "online", 0)
			if c.will {
				watcher.receive("offline")
			}
			watcher.receive("online")
			device.Close()
			watcher.receive("gone")
			r.connect(version, id).leave() // which would publish a will that was still waiting
			watcher.ping()
		}
	})
}

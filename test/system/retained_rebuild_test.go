//go:build system

package system

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestRetainedMessagesAreServedAfterAPowerCutEvenOnAFullDisk(t *testing.T) {
	t.Parallel()
	const topics, lines = 30_000, 100
	volume := newDisk(t, 96<<20)
	daemon := startDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: unforwarded("")})
	device := accessLogin{}.connect(t, daemon)
	for _, i := range seeded(t).Perm(topics) {
		_, err := device.Publish(t.Context(), &paho.Publish{Topic: fmt.Sprintf("state/%d/%d", i%lines, i), Payload: []byte("old"), Retain: true})
		must(t, err)
	}
	must(t, device.publish("factory/x", "syncs them"))

	wantLiveAndRetained := func() {
		t.Helper()
		must(t, daemon.Start())
		screen := accessLogin{}.connect(t, daemon).subscribe("state/7/+")
		_, err := accessLogin{}.connect(t, daemon).Publish(t.Context(), &paho.Publish{Topic: "state/7/7", Payload: []byte("new")})
		must(t, err)
		for values := map[string]string{}; len(values) < topics/lines || values["state/7/7"] != "new"; {
			p := screen.next()
			if values[p.Topic] == "new" {
				t.Fatalf("%s had %q after its live value", p.Topic, p.Payload)
			}
			values[p.Topic] = string(p.Payload)
		}
	}
	cutPower(t, volume, daemon)
	wantLiveAndRetained()

	cutPower(t, volume, daemon)
	must(t, os.RemoveAll(filepath.Join(daemon.DataDir, "index")))
	must(t, os.RemoveAll(filepath.Join(daemon.DataDir, "reserve")))
	must(t, volume.Fill(0))
	wantLiveAndRetained()
	wantProblem(t, daemon, "the index of default/retained", "no room")
	must(t, volume.Free())
	awaitStatus(t, daemon, "the index to be rebuilt", func(s sluice.Status) bool { return !s.HasProblem("the index of") })
}

package mqtt

import (
	"fmt"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"
)

// delayRetained retains an old value on a/1 and a/2, and keeps their Table waiting for the disk until release.
func (r *rig) delayRetained() (device *peer, release func(error)) {
	device = r.connect(v5, "device")
	device.publish("a/1", "old 1", 1, retain)
	device.publish("a/2", "old 2", 1, retain)
	entered, release := r.holdSyncs()
	r.connect(v5, "other").post("b", "unsynced", 1, retain)
	<-entered
	return device, release
}

func TestLiveMessagesPassRetainedOnesThatAreDelayed(t *testing.T) {
	eachVersion(t, func(t *testing.T, version byte) {
		r := start(t)
		device, release := r.delayRetained()
		screen := r.connect(version, "screen").subscribe("a/#", 1)
		device.publish("a/1", "new 1", 0)
		screen.receive("new 1")
		release(nil)
		want(t, "retain", screen.receive("old 2").FixedHeader.Retain, true)
		device.publish("a/3", "later", 0)
		screen.receive("later")
		want(t, "memory in use", r.server.pending.Used(), 0)

		screen.subscribe("a/1", 1).receive("old 1")
	})
}

func TestDelayedRetainedMessagesDoNotFollowAnUnsubscribe(t *testing.T) {
	r := start(t)
	device, release := r.delayRetained()
	screen := r.connect(v5, "screen").subscribe("a/1", 1).subscribe("a/2", 1).subscribe("live", 0)
	device.publish("live", "now", 0)
	screen.receive("now")
	screen.unsubscribe("a/1")
	release(nil)
	screen.receive("old 2")
}

func TestLiveMessagesWaitOnceTooManyTopicsHavePassed(t *testing.T) {
	const passing = 200
	r := start(t, func(o *Options) { o.MaxPendingBytes = 2 * passing * sentBytes })
	device, release := r.delayRetained()
	screen := r.connect(v5, "screen").subscribe("a/#", 0)
	for i := range passing + 1 {
		device.publish(fmt.Sprint("a/live/", i), "live", 0)
		screen.expect(packets.Publish)
	}
	device.publish("a/1", "new 1", 0)
	device.ping()
	release(nil)
	screen.receive("old 1", "old 2", "new 1")
}

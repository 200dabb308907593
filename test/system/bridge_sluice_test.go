//go:build system

package system

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestBridgeConsumesAnotherSluicesQueue(t *testing.T) {
	t.Parallel()
	const count = 2000
	hub := startDaemon(t, sluice.Options{ID: "hub", TOML: "[queues.jobs]\nfilters = ['t/#']"})
	bridgePublish(t, hub.Addr, "t/0", counting("", count)...)

	// The ordinary filters match the Queue's Topics too, so only identifiers tell them apart.
	line := newBridgeLink(t, hub.Addr)
	line.Throttle(4000)
	daemon := startDaemon(t, sluice.Options{TOML: bridging("tcp://"+line.Addr(), "5", `
[[bridges.b.subscribe]]
filter = "$queue/jobs/t/#"
add_prefix = "jobs/"
[[bridges.b.subscribe]]
filter = "t/#"
add_prefix = "live/"
[[bridges.b.subscribe]]
filter = "t/+"
add_prefix = "also/"`)})
	awaitBridge(t, daemon, "some jobs", func(s bridgeStatus) bool { return s.ready() && s.Subscriptions[0].Received > 100 })
	daemon.Kill()
	line.Throttle(0)
	must(t, daemon.Start())
	here := startRecorder(t, daemon.Addr, "+/t/last")
	bridgePublish(t, hub.Addr, "t/last", "x")
	for _, prefix := range []string{"jobs", "live", "also"} {
		here.until(t, prefix+"/t/last=x")
	}

	got, want := withoutRepeats(streamOf(t, daemon, "all")), append(counting("jobs/t/0=", count), "jobs/t/last=x", "live/t/last=x", "also/t/last=x")
	slices.Sort(got)
	slices.Sort(want)
	wantList(t, "the Stream", got, want)

	next := startRecorder(t, hub.Addr, "$queue/jobs")
	bridgePublish(t, hub.Addr, "t/new", "x")
	wantList(t, "the Queue", next.until(t, "t/new=x"), []string{"t/new=x"})
}

func TestTwoSluicesThatBridgeEachOtherDoNotLoop(t *testing.T) {
	t.Parallel()
	for name, ways := range map[string]string{"outward": forwardAll, "inward": subscribeAll} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// Both have the same gateway id, as two fresh installs may.
			pair := []*sluice.Daemon{newDaemon(t, sluice.Options{}), newDaemon(t, sluice.Options{})}
			for i, daemon := range pair {
				must(t, daemon.Configure(bridging("tcp://"+pair[1-i].Addr, "5", ways)))
			}
			var want []string
			for round := range 2 {
				for _, daemon := range pair {
					must(t, daemon.Start())
				}
				for _, daemon := range pair {
					awaitBridge(t, daemon, "the link", bridgeStatus.ready)
				}
				// Each batch is behind any echo of the one before.
				for i, from := range []int{0, 1, 0} {
					topic := fmt.Sprint("round/", round, "/", i)
					other := startRecorder(t, pair[1-from].Addr, topic)
					bridgePublish(t, pair[from].Addr, topic, counting("", 50)...)
					other.until(t, topic+"=49")
					want = append(want, counting(topic+"=", 50)...)
				}
				for _, daemon := range pair {
					if strings.Contains(ways, "forward") {
						awaitBridge(t, daemon, "the backlog to go", bridgeStatus.drained)
					}
				}
				for i, daemon := range pair {
					wantList(t, fmt.Sprint("gateway ", i), streamOf(t, daemon, "all"), want)
				}
			}
		})
	}
}

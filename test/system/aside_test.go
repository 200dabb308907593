//go:build system

package system

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

const asideImageBytes = 500_000

// startRefusingImages starts a gateway with a Stream of 16 MiB, whose topic takes no image.
func startRefusingImages(t *testing.T, whenFull string) (daemon *sluice.Daemon, cluster *kfake.Cluster, config string) {
	t.Helper()
	cluster, addr := fakeKafka(t, "cloud")
	must(t, cluster.CreateTopic("telemetry", 1, map[string]string{"max.message.bytes": "20000"}))
	config = "[storage]\nfull_wait = '0s'\n" + forwarding(addr, "at_least_once", fmt.Sprintf("max_size = '16MiB'\nwhen_full = %q", whenFull))
	config = strings.Replace(config, "delivery =", "compression = 'none'\ndelivery =", 1)
	return startDaemon(t, sluice.Options{TOML: config}), cluster, config
}

// publishImages sends four images and then a reading, and waits until the uplink has dealt with them.
func publishImages(t *testing.T, daemon *sluice.Daemon, camera, sensor *load.Fleet) {
	t.Helper()
	must(t, startLoad(t, camera, daemon, load.Options{Each: 4, Size: asideImageBytes, V5: true}).Wait())
	must(t, startLoad(t, sensor, daemon, load.Options{Each: 1, V5: true}).Wait())
	must(t, daemon.AwaitDrained())
}

func asideCounts(t *testing.T, daemon *sluice.Daemon) (kept, dropped int) {
	t.Helper()
	var status struct {
		Uplinks []struct {
			Forwards []struct {
				Kept    int `json:"set_aside"`
				Dropped int `json:"set_aside_dropped"`
			}
		}
	}
	must(t, json.Unmarshal([]byte(operate(t, daemon, "status", "--json")), &status))
	f := status.Uplinks[0].Forwards[0]
	return f.Kept, f.Dropped
}

func TestRefusedRecordsAreKeptUntilPublishersAreRefused(t *testing.T) {
	t.Parallel()
	daemon, cluster, config := startRefusingImages(t, "reject")
	addr := cluster.ListenAddrs()[0]
	camera, sensor := load.NewFleet("factory/camera", 1), load.NewFleet("factory/sensor", 1)
	for range 10 {
		publishImages(t, daemon, camera, sensor)
		if kept, _ := asideCounts(t, daemon); kept != camera.Acked() {
			t.Fatalf("%d images were acknowledged, and %d are kept", camera.Acked(), kept)
		}
	}
	if bytes := camera.Acked() * asideImageBytes; camera.Refused() == 0 || bytes < 12<<20 || bytes > 16<<20 {
		t.Fatalf("a Stream of 16 MiB took %d bytes of images, and refused %d", bytes, camera.Refused())
	}
	readings := 0
	must(t, kafka.Read(addr, "telemetry", func(*kgo.Record) { readings++ }))
	if readings != sensor.Acked() || readings < 6 {
		t.Fatalf("%d of %d readings arrived", readings, sensor.Acked())
	}

	_, err := daemon.Run("aside", "discard")
	wantExitCode(t, 1, err)
	// The uplink is commented out, and comes back under another name with a topic that takes the images.
	without, _, _ := strings.Cut(config, "[uplinks.cloud]")
	renamed := strings.NewReplacer("[uplinks.cloud]", "[uplinks.hq]\nrenamed_from = 'cloud'", "uplinks.cloud", "uplinks.hq").Replace(config)
	for _, edit := range []string{without, renamed + "topic = 'images'"} {
		must(t, daemon.Configure(edit))
		operate(t, daemon, "reload")
	}
	awaitStatus(t, daemon, "the link", func(s sluice.Status) bool { return s.Uplinks[0].State == "up" })
	operate(t, daemon, "aside", "retry")
	tally := camera.Tally()
	must(t, kafka.Read(addr, "images", func(r *kgo.Record) { tally.Add(r.Value) }))
	must(t, tally.Counts().AtLeastOnce())

	refused := camera.Refused()
	publishImages(t, daemon, camera, sensor)
	if camera.Refused() != refused {
		t.Error("publishers are still refused")
	}
}

func TestRefusedRecordsThatAFullStreamDropsAreCounted(t *testing.T) {
	t.Parallel()
	daemon, _, _ := startRefusingImages(t, "drop_oldest")
	camera, sensor := load.NewFleet("factory/camera", 1), load.NewFleet("factory/sensor", 1)
	for range 10 {
		publishImages(t, daemon, camera, sensor)
	}
	must(t, daemon.Stop())
	must(t, daemon.Start())
	kept, dropped := asideCounts(t, daemon)
	if bytes := kept * asideImageBytes; camera.Acked() != 40 || kept+dropped != 40 || bytes < 12<<20 || bytes > 16<<20 {
		t.Fatalf("of %d images, %d are kept and %d are counted as dropped", camera.Acked(), kept, dropped)
	}
	awaitStatus(t, daemon, "the drops to be a problem", func(s sluice.Status) bool { return s.HasProblem("has dropped", fmt.Sprint(dropped)) })
	totals, err := daemon.AuditTotals()
	if err != nil || totals != (sluice.Accounts{Arrived: 10, InGaps: 40}) {
		t.Errorf("the audit found %+v (%v)", totals, err)
	}
}

func TestBridgeKeepsWhatTheRemoteRefusedWhileItsStreamRolls(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"5", "3.1.1"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			addr := bridgeAddr(t)
			remote := startRemote(t, addr, "max_packet_size 1000")
			daemon := startDaemon(t, sluice.Options{TOML: fmt.Sprintf(`
[streams.all]
filters = ["t"]
max_age = "1s"

[bridges.b]
url = "tcp://%s"
protocol = %q
forward = [{stream = "all"}]
`, addr, protocol)})
			large := strings.Repeat("x", 2000)
			bridgePublish(t, daemon.Addr, "t", "before", large, "after")
			status := awaitStatus(t, daemon, "the Stream to empty", func(s sluice.Status) bool { return s.Stream("all").Records == 0 })
			if !status.HasProblem("bridge b has set aside 1 record") {
				t.Fatalf("the problems are %q", status.Problems)
			}
			if out, _ := daemon.Run("aside", "retry"); !strings.Contains(out, "0 sent, 1 refused") {
				t.Fatalf("the retry said %q", out)
			}

			must(t, daemon.Stop())
			remote.Kill()
			startRemote(t, addr, "")
			there := startRecorder(t, addr, "#")
			must(t, daemon.Start())
			awaitBridge(t, daemon, "the link", bridgeStatus.ready)
			operate(t, daemon, "aside", "retry", "--bridge", "b")
			there.until(t, "t="+large)
			awaitStatus(t, daemon, "the problem to end", func(s sluice.Status) bool { return !s.HasProblem("set aside") })
		})
	}
}

package cli

import (
	"archive/zip"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/test/rig/kafka"
	sluicerig "github.com/sluice-mq/sluice/test/rig/sluice"
)

// testdata/format1.zip is the data folder of a gateway with this config. It is
// never made again: a later format adds a folder and a test of its own.
const format1Config = `
[streams.appended]
filters = ["factory/#"]
engine = "file"
shards = 2
max_size = "4MiB"
[queues.jobs]
filters = ["factory/#"]
[tables.state]
filters = ["factory/#"]
[uplinks.cloud]
brokers = [%q]
forward = [{stream = "telemetry"}]
`

func forever(id string) func(*paho.Connect) {
	return func(c *paho.Connect) {
		persistent(id)(c)
		c.Properties.SessionExpiryInterval = new(^uint32(0))
	}
}

// factory/0 had been sent to Kafka and acked by each consumer. The two after it had not.
func TestFormat1OpensWhole(t *testing.T) {
	t.Parallel()
	cloud, err := kfake.NewCluster(kfake.NumBrokers(1))
	must(t, err)
	defer cloud.Close()
	folder, err := zip.OpenReader("testdata/format1.zip")
	must(t, err)
	defer folder.Close()
	p := &plant{T: t, dir: t.TempDir()}
	p.config = writeConfig(t, p.dir, testConfig+fmt.Sprintf(format1Config, cloud.ListenAddrs()[0]))
	must(t, os.CopyFS(p.path("data"), folder))

	p.sluice("verify").expect(t, 0, "ok")
	p.sluice("export", "--stream", "telemetry").expect(t, 0, "read 3 of 3",
		`"topic":"factory/2","key":"k","tags":["t"],"headers":[["unit","°C"]],"content_type":"text/plain","reply_to":"replies","correlation":"c","sender":"press","payload":"two"}`)
	p.sluice("export", "--stream", "appended").expect(t, 0, "read 3 of 3")
	p.sluice("export", "--stream", "sluice.ledger").expect(t, 0, "events/start", "events/stop")

	p.start()
	p.connect("", forever("hmi")).gets("factory/1", "factory/2")
	for _, subscription := range [][]string{{"factory/#"}, {"$queue/jobs"}, {"$queue/made"}, {"$stream/telemetry", "sluice-group", "mes"}} {
		d := p.connect("", nil)
		d.subscribe(subscription[0], subscription[1:]...)
		d.gets("factory/1", "factory/2")
	}
	if rows := payloads(t, p.sluice("tables", "rows", "state", "--json")); rows != "zero one two" {
		t.Errorf("the Table has %q", rows)
	}
	p.await("the backlog to go", func(s daemon.Status) bool { return s.Uplinks[0].Forwards[0].Backlog == 0 })
	var sent []string
	must(t, kafka.Read(cloud.ListenAddrs()[0], "telemetry", func(r *kgo.Record) { sent = append(sent, kafka.Header(r, "sluice-id")) }))
	slices.Sort(sent) // their keys differ, and so may their partitions
	if got := strings.Join(sent, " "); got != "line-1/default/telemetry/0/de3672358b9ad307/1 line-1/default/telemetry/0/de3672358b9ad307/2" {
		t.Errorf("Kafka has %s", got)
	}
	if log := p.stop().stderr; strings.Contains(log, "event=repair") || strings.Contains(log, "event=gap") {
		t.Error(log)
	}
	must(t, sluicerig.SegmentsKept(folder, p.path("data")))
}

package surface

import (
	"archive/zip"
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// testdata/format2.zip is never made again. In three runs, 50 devices sent 4,003 retained readings, of which
// Kafka, the Queue's consumer and the group "mes" got the first ten. The last run ended with a kill, so the
// newest records are only in the journal. The others are in blocks, in sealed segments and in open ones.
const (
	format2Records = 4003
	format2Digest  = "b9b51e9bd28b497e014f1f1086b414aa70150679ebe994149aa1a67f7bd2ddb6" // of their payloads, in order
)

func TestFormat2OpensWholeAfterAKill(t *testing.T) {
	t.Parallel()
	cloud, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.ClusterID("cloud"))
	must(t, err)
	defer cloud.Close()
	g := &gateway{T: t, protocols: list{}}
	text, err := os.ReadFile("testdata/format2.toml")
	must(t, err)
	g.daemon = g.newDaemon("line-1", strings.ReplaceAll(string(text), "REMOTE", cloud.ListenAddrs()[0]))
	folder, err := zip.OpenReader("testdata/format2.zip")
	must(t, err)
	defer folder.Close()
	must(t, os.CopyFS(g.path(""), folder))

	g.equal("verify finds a bad page", strings.Contains(g.do("verify"), "bad page"), false)
	stored := exportFormat2(g, "readings")
	exportFormat2(g, "appended")
	must(t, g.daemon.Start())
	g.awaitEvent("unclean_stop", "")
	keptFormat2Consumers(g, stored)
	must(t, g.daemon.AwaitDrained())
	sent := map[string]string{}
	must(t, kafka.Read(cloud.ListenAddrs()[0], "readings", func(r *kgo.Record) { sent[kafka.Header(r, "sluice-id")] = string(r.Value) }))
	g.equal("the records in Kafka", len(sent), format2Records-10)
	for offset, epoch := range map[int]string{10: "ee59f598c9becdab", 1000: "ad66b0dc01e9acee", format2Records - 1: "ad66b0dc01e9acee"} {
		id := fmt.Sprintf("line-1/default/readings/0/%s/%d", epoch, offset)
		g.equal(id, sent[id], stored[offset].Payload)
	}

	must(t, g.daemon.Stop())
	exportFormat2(g, "readings")
	exportFormat2(g, "appended")
	if log, _ := os.ReadFile(g.daemon.Log); strings.Contains(string(log), "event=repair") || strings.Contains(string(log), "event=gap") {
		t.Errorf("%s", log)
	}
	keptFormat2Parity(g)
}

func exportFormat2(g *gateway, stream string) []message {
	g.Helper()
	stored, digest := g.messages(g.do("export", "--stream", stream)), sha256.New()
	for _, m := range stored {
		digest.Write([]byte(m.Payload))
	}
	g.equal("the Stream "+stream, fmt.Sprintf("%d %x", len(stored), digest.Sum(nil)), fmt.Sprint(format2Records, " ", format2Digest))
	return stored
}

func keptFormat2Consumers(g *gateway, stored []message) {
	g.await("the Queue", func(s sluice.Status) bool { return s.Queued("jobs") == format2Records-10 })
	for _, subscription := range [][]string{{"$queue/jobs"}, {"$stream/readings", "sluice-group", "mes"}} {
		d := g.connect("").mustSubscribe(subscription[0], subscription[1:]...)
		for _, want := range stored[10:] {
			if got := d.next(subscription[0]); string(got.Payload) != want.Payload {
				g.Fatalf("%s gave %s, not %s", subscription[0], got.Payload, want.Payload)
			}
		}
	}

	hmi := g.connect("", persistent("hmi"))
	g.equal("the session's messages", []string{string(hmi.next("a session").Payload), string(hmi.next("a session").Payload)}, []string{"in a segment", "in the journal"})

	want, got := map[string]string{}, map[string]string{}
	for _, m := range stored {
		want[m.Topic] = m.Payload
	}
	d := g.connect("").mustSubscribe("factory/#")
	for range want {
		p := d.next("retained messages")
		got[p.Topic] = string(p.Payload)
	}
	g.equal("the retained messages", got, want)
}

// keptFormat2Parity zeroes a page of a sealed segment on each engine.
func keptFormat2Parity(g *gateway) {
	for stream, name := range map[string]string{
		"readings": "wal/default/streams/readings/0/0000000002-00000000000000000010-ee59f598c9becdab.seg",
		"appended": "file/default/streams/appended/0/0000000002-00000000000000000010-de4f4b9808a0363d.seg/00000000000000000001",
	} {
		segment, err := os.ReadFile(g.path("data/" + name))
		must(g.T, err)
		clear(segment[4096:8192])
		must(g.T, os.WriteFile(g.path("data/"+name), segment, 0o600))
		exportFormat2(g, stream)
	}
	g.equal("the pages that verify can rebuild", strings.Count(g.do("verify"), "bad page at byte 4096"), 2)
}

//go:build system

package system

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestEdgeNodesMessagesStayInOrderInOneShardAndPartition(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	broker.Link.Cut() // a backlog is sent Shard by Shard, which would show any disorder
	toml := strings.Replace(forwarding(broker.Link.Addr(), "exactly_once", "shards = 4"), "factory/#", "spBv1.0/#", 1)
	daemon := startDaemon(t, sluice.Options{TOML: toml + "[tables.latest]\nfilters = ['spBv1.0/#']"})
	const nodes = 6
	kinds := []string{"NBIRTH/%s", "DBIRTH/%s/press", "NDATA/%s", "DDATA/%s/press", "NCMD/%s", "DCMD/%s/press", "DDEATH/%s/press", "NDEATH/%s"}
	for seq, kind := range kinds {
		for node := range nodes {
			publishWithMosquitto(t, daemon, "-q", "1", "-t", "spBv1.0/plant/"+fmt.Sprintf(kind, fmt.Sprint("edge-", node)), "-m", fmt.Sprint(seq))
		}
	}
	const host = "spBv1.0/STATE/scada"
	publishWithMosquitto(t, daemon, "-q", "1", "-t", host, "-m", "0")
	broker.Link.Restore()
	must(t, daemon.AwaitDrained())

	order, places := map[string]string{}, map[string]string{}
	shards, partitions := map[string]bool{}, map[int32]bool{}
	must(t, kafka.Read(broker.Addr, "telemetry", func(record *kgo.Record) {
		key, shard := string(record.Key), strings.Split(kafka.Header(record, "sluice-id"), "/")[3]
		place := fmt.Sprintf("Shard %s and partition %d", shard, record.Partition)
		if first, seen := places[key]; seen && first != place {
			t.Errorf("%s is in %s, and in %s", key, first, place)
		}
		places[key], shards[shard], partitions[record.Partition] = place, true, true
		order[key] += string(record.Value)
	}))
	for node := range nodes {
		if got := order[fmt.Sprint("plant/edge-", node)]; got != "01234567" {
			t.Errorf("the messages of node %d came as %q", node, got)
		}
	}
	if order[host] != "0" || len(shards) < 2 || len(partitions) < 2 {
		t.Errorf("the keys are placed so: %v", places)
	}
	rows := fmt.Sprintf(`"rows":%d`, nodes*len(kinds)+1)
	if tables := strings.Join(strings.Fields(operate(t, daemon, "tables", "--json")), ""); !strings.Contains(tables, rows) {
		t.Errorf("the Table lacks a row for each Topic: %s", tables)
	}
}

//go:build system

package system

import (
	"context"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestARefusalNamesNoDestinationOfAnotherNamespace(t *testing.T) {
	t.Parallel()
	daemon := startDaemon(t, sluice.Options{TOML: `
[storage]
full_wait = "0s"
[namespaces.packing]
[queues.recipes]
namespace = "packing"
filters = ["orders"]
max_size = "4MiB"
[routes.over]
from = ["orders"]
to_namespace = "packing"`})
	client := accessLogin{}.connect(t, daemon)
	for range 100 {
		ack, err := client.Publish(context.Background(), &paho.Publish{Topic: "orders", QoS: 1, Payload: shardtest.Noise(0, 200<<10)})
		if err == nil {
			continue
		}
		if ack == nil || ack.ReasonCode != 0x97 || strings.Contains(ack.Properties.ReasonString, "recipes") {
			t.Fatalf("the refusal is %v", err)
		}
		wantText(t, accessRun(t, daemon, "status"), "because", "recipes is full")
		return
	}
	t.Fatal("the Queue never filled")
}

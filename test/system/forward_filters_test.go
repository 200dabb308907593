//go:build system

package system

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

func TestForwardSendsWhatItsFiltersTakeAndTheAuditAccountsForTheRest(t *testing.T) {
	t.Parallel()
	eachDelivery(t, func(t *testing.T, delivery string) {
		broker := startKafka(t)
		broker.Link.Cut()
		whole := forwarding(broker.Link.Addr(), delivery, "shards = 2")
		daemon := startDaemon(t, sluice.Options{TOML: whole + "filters = ['factory/0', 'factory/5']"})
		fleet := load.NewFleet("factory", 8)
		must(t, fleet.Publish(daemon.Addr, load.Options{Each: 100, InFlight: 4}))
		if refusal := tryEdit(t, daemon, whole+"filters = ['factory/0']"); removalsIn(refusal) != 100 || !strings.Contains(refusal, "uplinks.cloud.forward.filters") {
			t.Fatalf("narrowing the filters over a backlog gives %q", refusal)
		}
		edit(t, daemon, whole+"filters = ['factory/0', 'factory/5']")
		if !strings.Contains(operate(t, daemon, "explain", "factory/5"), "uplink cloud") || strings.Contains(operate(t, daemon, "explain", "factory/1"), "uplink cloud") {
			t.Error("explain does not go by the filters")
		}
		broker.Link.Restore()
		must(t, daemon.AwaitDrained())
		if status := operate(t, daemon, "status"); !strings.Contains(status, "left out 600 of telemetry") {
			t.Error(status)
		}
		edit(t, daemon, whole+"filters = ['factory/0']")
		must(t, fleet.Publish(daemon.Addr, load.Options{Each: 100, InFlight: 4}))
		must(t, daemon.AwaitDrained())
		must(t, daemon.Stop())

		cloud := []string{"--brokers", broker.Addr}
		wantAudited(t, auditTotal{Stored: 1600, Arrived: 300}, daemon, "--config", daemon.Config)
		out, err := process.Output(daemon.CLI(append([]string{"audit", "--strict"}, cloud...)...))
		if err != nil || !strings.Contains(string(out), "LEFT OUT") || !strings.Contains(string(out), "1,300 left out by filters") {
			t.Fatalf("the audit gave %v and printed %s", err, out)
		}

		must(t, broker.Remove("telemetry", func(record *kgo.Record) bool {
			_, seq, _ := load.Identify(record.Value)
			return kafka.Header(record, "sluice-topic") == "factory/0" && (seq == 7 || seq >= 150 && seq < 154)
		}))
		wantAudited(t, auditTotal{Stored: 1600, Arrived: 295, Unexplained: 5}, daemon, cloud...)
		must(t, daemon.Start())
		awaitStatus(t, daemon, "the link", func(s sluice.Status) bool { return s.Uplinks[0].State == "up" })
		operate(t, daemon, "audit", "--mend")
		wantAudited(t, auditTotal{Stored: 1600, Arrived: 300, Resent: 5}, daemon, cloud...)
	})
}

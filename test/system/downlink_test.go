//go:build system

package system

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

type downlinkStatus struct {
	Topic, Paused          string
	Lag, Received, Expired int
}

func awaitDownlinks(t *testing.T, daemon *sluice.Daemon, what string, ok func([]downlinkStatus) bool) {
	t.Helper()
	must(t, daemon.Await(what, func() error {
		var s struct{ Downlinks []downlinkStatus }
		out, _ := process.Output(daemon.CLI("status", "--json", "--config", daemon.Config))
		if err := json.Unmarshal(out, &s); err != nil || !ok(s.Downlinks) {
			return fmt.Errorf("the downlinks are %+v (%w)", s.Downlinks, err)
		}
		return nil
	}))
}

func TestDownlinkBringsEachCommandOnceAndSendsNoneBack(t *testing.T) {
	t.Parallel()
	const topic = "commands.line-1"
	broker := startKafka(t)
	config := forwarding(broker.Link.Addr(), "exactly_once", "") +
		"[[uplinks.cloud.downlink]]\ntopic = 'commands.{gateway}'\nto = 'factory/commands/{key}'\nmax_age = '1h'\n"
	daemon := startDaemon(t, sluice.Options{TOML: config})
	must(t, load.LeaveSession(daemon.Addr, "press", "factory/commands/press"))
	must(t, daemon.Await("the topic to be created", func() error {
		return kafka.Read(broker.Addr, topic, func(*kgo.Record) {})
	}))

	// Kafka's own producer, while the link is up.
	java := process.Command(broker.Java("org.apache.kafka.tools.ConsoleProducer", "--bootstrap-server", broker.Addr, "--topic", topic,
		"--compression-codec", "zstd", "--reader-property", "parse.key=true")...)
	java.Stdin = strings.NewReader("press\tfirst\n")
	_, err := process.Output(java)
	must(t, err)
	awaitDownlinks(t, daemon, "the first command", func(d []downlinkStatus) bool { return d[0].Received == 1 })
	fleet := load.NewFleet("factory", 2)
	must(t, fleet.Publish(daemon.Addr, load.Options{Each: 50}))

	// An outage and a crash, with commands that go stale and a transaction that is aborted.
	broker.Link.Cut()
	awaitDownlinks(t, daemon, "the outage to show", func(d []downlinkStatus) bool { return d[0].Paused != "" })
	daemon.Kill()
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr), kgo.TransactionalID("mes"), kgo.DefaultProduceTopic(topic))
	must(t, err)
	defer client.Close()
	send := func(end kgo.TransactionEndTry, age time.Duration, values ...string) {
		var records []*kgo.Record
		for _, v := range values {
			records = append(records, &kgo.Record{Key: []byte("press"), Value: []byte(v), Timestamp: time.Now().Add(-age)})
		}
		must(t, client.BeginTransaction())
		must(t, client.ProduceSync(t.Context(), records...).FirstErr())
		must(t, client.EndTransaction(t.Context(), end))
	}
	want := []string{"first"}
	for i := range 600 {
		want = append(want, fmt.Sprint("command ", i))
	}
	send(kgo.TryCommit, 2*time.Hour, "stale", "stale")
	send(kgo.TryAbort, 0, "aborted")
	send(kgo.TryCommit, 0, want[1:]...)
	must(t, daemon.Start())
	broker.Link.Restore()
	awaitDownlinks(t, daemon, "the backlog", func(d []downlinkStatus) bool {
		return d[0] == downlinkStatus{Topic: topic, Received: 600, Expired: 2}
	})
	var got []string
	must(t, load.ResumeSession(daemon.Addr, "press", len(want), func(payload []byte) { got = append(got, string(payload)) }))
	if !slices.Equal(got, want) {
		t.Errorf("the device got %q", got)
	}
	if log, _ := os.ReadFile(daemon.Log); strings.Contains(string(log), "cannot tell the time") {
		t.Error("ages were not measured by Kafka's clock")
	}

	// A reload has the uplink consume what it forwards, which must not come round again.
	must(t, daemon.Configure(config+"[[uplinks.cloud.downlink]]\ntopic = 'telemetry'\nto = '{header:sluice-topic}'\nstart = 'oldest'\n"))
	operate(t, daemon, "reload")
	must(t, drained(t, daemon, broker, fleet).ExactlyOnce())
	must(t, daemon.Await("its own records to be skipped", func() error {
		if status := operate(t, daemon, "status", "--json"); !strings.Contains(strings.ReplaceAll(status, " ", ""), `"echoed":100`) {
			return fmt.Errorf("status is %s", status)
		}
		return nil
	}))
	totals, err := daemon.AuditTotals()
	must(t, err)
	if totals != (sluice.Accounts{Arrived: 100, InGaps: len(want)}) {
		t.Errorf("the audit found %+v", totals)
	}
	t.Logf("%s\n%s", operate(t, daemon, "status"), audit(t, daemon))
}

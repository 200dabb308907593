//go:build system

package system

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/load"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
	"github.com/sluice-mq/sluice/test/rig/wait"
)

// auditTotal is part of the total in `sluice audit --json`.
type auditTotal struct {
	Stored, Arrived, Unexplained, Resent int
	AgedOut                              int `json:"aged_out"`
}

// auditedTotal runs an audit, whose exit code must go with what it found.
func auditedTotal(t *testing.T, daemon *sluice.Daemon, args ...string) (total auditTotal, warnings []string) {
	t.Helper()
	out, err := process.Output(daemon.CLI(append([]string{"audit", "--json"}, args...)...))
	var reports []struct {
		Total    auditTotal
		Warnings []string
	}
	if json.Unmarshal(out, &reports) != nil || len(reports) != 1 || (err == nil) != (reports[0].Total.Unexplained == 0) {
		t.Fatalf("the audit gave %v and printed %s", err, out)
	}
	return reports[0].Total, reports[0].Warnings
}

func wantAudited(t *testing.T, want auditTotal, daemon *sluice.Daemon, args ...string) {
	t.Helper()
	if got, _ := auditedTotal(t, daemon, args...); got != want {
		t.Fatalf("the audit found %+v, want %+v", got, want)
	}
}

func operate(t *testing.T, daemon *sluice.Daemon, args ...string) string {
	t.Helper()
	out, err := process.Output(daemon.CLI(append(args, "--config", daemon.Config)...))
	must(t, err)
	return string(out)
}

func alterTelemetryTopic(t *testing.T, broker *kafka.Broker, key, value string) {
	t.Helper()
	must(t, broker.Admin(func(ctx context.Context, admin *kadm.Client) error {
		altered, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: key, Value: &value}}, "telemetry")
		for _, a := range altered {
			err = errors.Join(err, a.Err)
		}
		return err
	}))
}

func TestCloudAuditCoversEveryGatewayAndResendMendsAHole(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	var daemon *sluice.Daemon
	for i, delivery := range []string{"at_least_once", "exactly_once"} {
		daemon = startDaemon(t, sluice.Options{ID: fmt.Sprint("line-", i), TOML: forwarding(broker.Link.Addr(), delivery, "shards = 2")})
		must(t, load.NewFleet("factory", 8).Publish(daemon.Addr, load.Options{Each: 250, InFlight: 16}))
		must(t, daemon.AwaitDrained())
		must(t, daemon.Stop())
	}
	cloud := []string{"--brokers", broker.Addr}
	wantAudited(t, auditTotal{Stored: 4000, Arrived: 4000}, daemon, cloud...)

	must(t, broker.Remove("telemetry", func(record *kgo.Record) bool {
		id := kafka.Header(record, "sluice-id")
		return strings.HasPrefix(id, "line-1/default/telemetry/1/") && strings.HasSuffix(id, "/7")
	}))
	wantAudited(t, auditTotal{Stored: 4000, Arrived: 3999, Unexplained: 1}, daemon, cloud...)
	wantAudited(t, auditTotal{Stored: 2000, Arrived: 1999, Unexplained: 1}, daemon, "--config", daemon.Config)

	must(t, daemon.Start())
	awaitStatus(t, daemon, "the link", func(s sluice.Status) bool { return s.Uplinks[0].State == "up" })
	operate(t, daemon, "resend", "--stream", "telemetry", "--shard", "1", "--from", "6", "--to", "8")
	wantAudited(t, auditTotal{Stored: 4000, Arrived: 4000, Resent: 3}, daemon, cloud...)
}

func TestAuditKnowsWhatKafkasRetentionTook(t *testing.T) {
	t.Parallel()
	broker := startKafka(t, "log.retention.check.interval.ms=200", "log.initial.task.delay.ms=0")
	daemon := startDaemon(t, sluice.Options{TOML: forwarding(broker.Link.Addr(), "exactly_once", "")})
	must(t, load.NewFleet("factory", 8).Publish(daemon.Addr, load.Options{Each: 50, InFlight: 16}))
	must(t, daemon.AwaitDrained())
	must(t, daemon.Stop())
	alterTelemetryTopic(t, broker, "retention.ms", "1")
	must(t, wait.Until("the records to age out", func() error {
		if got, _ := auditedTotal(t, daemon, "--brokers", broker.Addr); got != (auditTotal{Stored: 400, AgedOut: 400}) {
			return fmt.Errorf("the audit found %+v", got)
		}
		return nil
	}))
}

func TestRecordSetAsideArrivesOnceTheTopicTakesIt(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	createTelemetryTopic(t, broker, map[string]*string{"max.message.bytes": new("20000")})
	daemon := startDaemon(t, sluice.Options{TOML: forwarding(broker.Link.Addr(), "exactly_once", "")})
	fleet := load.NewFleet("factory", 2)
	must(t, fleet.Publish(daemon.Addr, load.Options{Each: 1, Size: 100_000}))
	must(t, daemon.AwaitDrained())
	if list := operate(t, daemon, "aside", "list"); !strings.Contains(list, "2 set aside") {
		t.Fatal(list)
	}
	alterTelemetryTopic(t, broker, "max.message.bytes", "200000")
	// The broker applies a setting a moment after it has accepted it.
	must(t, daemon.Await("the retry to succeed", func() error {
		_, err := process.Output(daemon.CLI("aside", "retry", "--config", daemon.Config))
		return err
	}))
	must(t, drained(t, daemon, broker, fleet).ExactlyOnce())
	wantAudited(t, auditTotal{Stored: 2, Arrived: 2, Resent: 2}, daemon, "--config", daemon.Config)
}

func TestTopicTemplateGivesEveryTopicAHomeInKafka(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	daemon := startDaemon(t, sluice.Options{TOML: forwarding(broker.Link.Addr(), "at_least_once", "") + "topic = '{gateway}.{topic}'"})
	// Kafka takes the second name for the first, and the last is too long for it.
	topics := []string{"factory/a/b", "factory/a_b", "factory/Ofen 1/温度", "factory/" + strings.Repeat("x", 300)}
	for _, topic := range topics {
		publishWithMosquitto(t, daemon, "-q", "1", "-t", topic, "-m", "1")
	}
	must(t, daemon.AwaitDrained())
	for name, want := range map[string]string{"line-1.factory.a.b": topics[0], "line-1.factory.Ofen_1.__": topics[2]} {
		var got []string
		must(t, kafka.Read(broker.Addr, name, func(record *kgo.Record) { got = append(got, kafka.Header(record, "sluice-topic")) }))
		if len(got) != 1 || got[0] != want {
			t.Errorf("%s holds %q", name, got)
		}
	}
	wantAudited(t, auditTotal{Stored: 4, Arrived: 4}, daemon, "--config", daemon.Config)
}

func TestGatewaysWithOneIDAreReported(t *testing.T) {
	t.Parallel()
	broker := startKafka(t)
	fleet := load.NewFleet("factory", 2)
	var twins []*sluice.Daemon
	for range 2 {
		daemon := startDaemon(t, sluice.Options{TOML: forwarding(broker.Link.Addr(), "exactly_once", "")})
		must(t, fleet.Publish(daemon.Addr, load.Options{Each: 10}))
		must(t, daemon.AwaitDrained())
		twins = append(twins, daemon)
	}
	must(t, fleet.Publish(twins[0].Addr, load.Options{Each: 10}))
	status := awaitStatus(t, twins[0], "the twin to be noticed", func(s sluice.Status) bool {
		return strings.Contains(s.Uplinks[0].Error, "another gateway is using the same id")
	})
	if status.Backlog() != 20 {
		t.Errorf("the backlog is %d, want all 20 that came since", status.Backlog())
	}
	// The other was fenced by the discovery, and carries on.
	must(t, fleet.Publish(twins[1].Addr, load.Options{Each: 10}))
	must(t, twins[1].AwaitDrained())
}

func TestClusterWithoutTransactionsIsNamed(t *testing.T) {
	t.Parallel() // most of the time goes in waiting for a coordinator
	// This is Kafka's own default, with which a lone broker never gets a coordinator.
	broker := startKafka(t, "transaction.state.log.replication.factor=3")
	daemon := startDaemon(t, sluice.Options{TOML: forwarding(broker.Link.Addr(), "exactly_once", "")})
	status := awaitStatus(t, daemon, "the cause", func(s sluice.Status) bool { return strings.Contains(s.Uplinks[0].Error, "no working transactions") })
	t.Log(status.Uplinks[0].Error)
}

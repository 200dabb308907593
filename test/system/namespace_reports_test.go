//go:build system

package system

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

const reportsConfig = `
[heartbeat]
interval = "1s"
[auth]
password_file = "passwd"
[accounts.boss]
admin = true
[streams.heartbeat]
filters = ["$SYS/sluice/heartbeat", "end"]
`

// reportsOtherNamespace has a Stream whose name no client outside it may learn.
const reportsOtherNamespace = `
[namespaces.packing]
[accounts.packer]
namespace = "packing"
[streams.recipes]
namespace = "packing"
filters = ["#"]
`

func startReporting(t *testing.T, config string) *sluice.Daemon {
	t.Helper()
	daemon := newDaemon(t, sluice.Options{TOML: reportsConfig + config})
	accessAccounts(t, daemon, "boss", "packer", "panel")
	must(t, daemon.Start())
	return daemon
}

// awaitReport takes messages until one has the text.
func awaitReport(c *accessClient, text string) {
	for !strings.Contains(string(c.next().Payload), text) {
	}
}

// wantNoReports has an anonymous client listen while an admin gets a heartbeat and an event of the other namespace.
func wantNoReports(t *testing.T, daemon *sluice.Daemon) {
	t.Helper()
	for _, filter := range []string{"$SYS/sluice/#", "$share/g/$SYS/sluice/#", "$stream/heartbeat"} {
		client := accessLogin{}.connect(t, daemon).subscribe(filter)
		if filter != "$stream/heartbeat" {
			client.subscribe("end")
		}
		boss := accessLogin{account: "boss"}.connect(t, daemon).subscribe("$SYS/sluice/#")
		accessRun(t, daemon, "reload")
		awaitReport(boss, "reloaded")
		awaitReport(boss, "recipes")
		must(t, boss.publish("end", "end"))
		if got := client.next(); string(got.Payload) != "end" {
			t.Fatalf("%s gives %s: %s", filter, got.Topic, got.Payload)
		}
		_ = client.Disconnect(&paho.Disconnect{})
	}
}

func TestAClientLearnsOnlyOfItsOwnNamespace(t *testing.T) {
	t.Parallel()
	cloud, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "heartbeat", "sluice.ledger"))
	must(t, err)
	defer cloud.Close()
	kafkaAddr, kafkaTable := listenerTable(t, "kafka")
	amqpAddr, amqpTable := listenerTable(t, "amqp")
	daemon := startReporting(t, reportsOtherNamespace+kafkaTable+amqpTable+`
[uplinks.cloud]
brokers = ["`+cloud.ListenAddrs()[0]+`"]
forward = [{stream = "heartbeat"}, {stream = "sluice.ledger"}]`)
	packer := accessLogin{account: "packer"}.connect(t, daemon)
	if packer.publish("$SYS/recipes", "") == nil {
		t.Fatal("the publish that was to be an event was allowed")
	}

	t.Run("by subscribing", func(t *testing.T) { wantNoReports(t, daemon) })
	t.Run("from the ledger or a Queue", func(t *testing.T) {
		client := accessLogin{}.connect(t, daemon)
		for _, filter := range []string{"$stream/sluice.ledger", "$queue/spy/$SYS/#"} {
			ack, _ := client.Subscribe(context.Background(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: filter, QoS: 1}}})
			if ack == nil || ack.Reasons[0] != 0x87 {
				t.Errorf("%s is answered with %+v", filter, ack)
			}
		}
		accessLogin{account: "boss"}.connect(t, daemon).subscribe("$stream/sluice.ledger")
	})
	t.Run("over Kafka", func(t *testing.T) {
		client, err := kgo.NewClient(kgo.SeedBrokers(kafkaAddr), kgo.ConsumeTopics("heartbeat"))
		must(t, err)
		defer client.Close()
		topics, err := kadm.NewClient(client).ListTopicsWithInternal(t.Context())
		must(t, err)
		if got := topics.Names(); !slices.Equal(got, []string{"heartbeat"}) {
			t.Errorf("the topics are %q", got)
		}
		must(t, accessLogin{}.connect(t, daemon).publish("end", "end"))
		fetched := client.PollRecords(t.Context(), 1)
		must(t, fetched.Err())
		if got := fetched.Records()[0].Value; string(got) != "end" {
			t.Errorf("the first record is %s", got)
		}
	})
	t.Run("over AMQP", func(t *testing.T) {
		channel := amqpChannel(t, "panel:secret@"+amqpAddr)
		queue, err := channel.QueueDeclare("", false, false, true, false, nil)
		must(t, err)
		err = channel.QueueBind(queue.Name, "$SYS.#", "amq.topic", false, nil)
		if err == nil {
			t.Fatal("a queue was bound to the reports")
		}
		wantText(t, err.Error(), "for admin accounts")
	})
	t.Run("while an uplink forwards it all", func(t *testing.T) {
		must(t, daemon.AwaitDrained())
		for _, topic := range []string{"heartbeat", "sluice.ledger"} {
			var all strings.Builder
			must(t, kafka.Read(cloud.ListenAddrs()[0], topic, func(r *kgo.Record) { all.Write(r.Value) }))
			wantText(t, all.String(), "recipes")
		}
	})
}

func TestARemovedNamespaceStaysHiddenWhileItHasRecords(t *testing.T) {
	t.Parallel()
	daemon := startReporting(t, reportsOtherNamespace)
	must(t, accessLogin{account: "packer"}.connect(t, daemon).publish("a", "stored"))
	must(t, daemon.Stop())
	must(t, daemon.Configure(reportsConfig))
	must(t, daemon.Start())
	wantNoReports(t, daemon)
}

func TestWithOneNamespaceAnyClientGetsTheHeartbeat(t *testing.T) {
	t.Parallel()
	awaitReport(accessLogin{}.connect(t, startReporting(t, "")).subscribe("$SYS/sluice/heartbeat"), "uptime_seconds")
}

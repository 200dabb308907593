//go:build system

package system

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// unportableSub runs mosquitto_sub, which hangs up on text that it does not like, and returns its lines.
func unportableSub(t *testing.T, daemon *sluice.Daemon, args string) []string {
	t.Helper()
	argv := []string{"mosquitto_sub", "-h", "127.0.0.1", "-p", portNumber(daemon.Addr), "-q", "1", "-W", "30"}
	out, err := process.Output(process.Command(append(argv, strings.Fields(args)...)...))
	must(t, err)
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func TestNoMessageLocksASubscriberOut(t *testing.T) {
	t.Parallel()
	must(t, install.Programs("mosquitto_sub"))
	for name, writer := range map[string]func() (string, error){"stored now": hostBinary, "stored by the last release": releasedBinary} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			binary, err := writer()
			must(t, err)
			amqpAddr, amqpTable := listenerTable(t, "amqp")
			kafkaAddr, kafkaTable := listenerTable(t, "kafka")
			daemon := startDaemon(t, sluice.Options{Command: []string{binary}, TOML: amqpTable + kafkaTable + `
[queues.jobs]
filters = ["cc/#"]
[streams.all]
filters = ["cc/#"]`})
			subscribers := []string{"-V 311 -c -i old -t cc/#", "-V 5 -c -i new -t cc/#"}
			for _, args := range subscribers {
				unportableSub(t, daemon, args+" -E")
			}

			device := accessLogin{id: "device"}.connect(t, daemon)
			for _, p := range []*paho.Publish{
				{Topic: "cc/a\r", Retain: true},
				{Topic: "cc/\u0085\uFFFF\uFDD0ü"},
				{Topic: "cc/user", Properties: &paho.PublishProperties{User: paho.UserProperties{{Key: "a\t", Value: "b\n"}, {Key: "sluice-key", Value: "\x7f"}, {}}}},
				{Topic: "cc/type", Properties: &paho.PublishProperties{ContentType: "text/plain\r\n", ResponseTopic: "reply\n"}},
			} {
				p.QoS, p.Payload = 1, []byte("x")
				_, err := device.Publish(t.Context(), p)
				must(t, err)
			}
			confirm, err := amqpChannel(t, amqpAddr).PublishWithDeferredConfirm("amq.topic", "cc.amqp\n", false, false, amqp.Publishing{Headers: amqp.Table{"trace": "a\nb"}})
			if err != nil || !confirm.Wait() {
				t.Fatalf("the AMQP publish was refused: %v", err)
			}
			producer, err := kgo.NewClient(kgo.SeedBrokers(kafkaAddr), kgo.AllowAutoTopicCreation())
			must(t, err)
			defer producer.Close()
			record := &kgo.Record{Topic: "cc.kafka", Key: []byte{1, 2}, Headers: []kgo.RecordHeader{{Key: "long", Value: []byte(strings.Repeat("\n", 30_000))}}}
			must(t, producer.ProduceSync(t.Context(), record).FirstErr())
			accessRun(t, daemon, "pub", "cc/last", "x")
			must(t, daemon.Stop())

			binary, err = hostBinary()
			must(t, err)
			daemon.UseBinary(binary)
			must(t, daemon.Start())
			want := []string{"cc/a%0D", "cc/%C2%85%EF%BF%BF%EF%B7%90ü", "cc/user", "cc/type", "cc/amqp%0A", "cc/kafka", "cc/last"}
			for _, args := range append(subscribers, "-V 5 -t $queue/jobs", "-V 5 -t $stream/all -D subscribe user-property stream-offset earliest") {
				if got := unportableSub(t, daemon, args+" -F %t -C "+strconv.Itoa(len(want))); !slices.Equal(got, want) {
					t.Errorf("%s: got %q", args, got)
				}
			}
			if got := unportableSub(t, daemon, "-t cc/# -F %t,%r -C 1"); got[0] != "cc/a%0D,1" {
				t.Errorf("the retained message is %q", got)
			}
			if got := (accessLogin{id: "firmware"}).connect(t, daemon).subscribe("cc/a\r").next(); got.Topic != "cc/a\r" {
				t.Errorf("a client that asked for the very Topic got %q", got.Topic)
			}
		})
	}
}

func TestPayloadThatIsNotUTF8IsNotFlaggedAsText(t *testing.T) {
	t.Parallel()
	daemon := startDaemon(t, sluice.Options{})
	c := accessLogin{id: "c"}.connect(t, daemon).subscribe("a")
	for payload, want := range map[string]bool{"Müller": true, "M\xfcller": false} {
		_, err := c.Publish(t.Context(), &paho.Publish{Topic: "a", QoS: 1, Payload: []byte(payload), Properties: &paho.PublishProperties{PayloadFormat: new(byte(1))}})
		must(t, err)
		if got := c.next(); string(got.Payload) != payload || (got.Properties.PayloadFormat != nil) != want {
			t.Errorf("%q came as %q, with %+v", payload, got.Payload, got.Properties)
		}
	}
}

func TestHeaderNamesReachOtherProtocolsAsUTF8(t *testing.T) {
	t.Parallel()
	amqpAddr, amqpTable := listenerTable(t, "amqp")
	kafkaAddr, kafkaTable := listenerTable(t, "kafka")
	startDaemon(t, sluice.Options{TOML: amqpTable + kafkaTable + "[queues.jobs]\nfilters = ['a']\n[streams.a]\nfilters = ['a']"})
	client, err := kgo.NewClient(kgo.SeedBrokers(kafkaAddr), kgo.ConsumeTopics("a"))
	must(t, err)
	defer client.Close()
	must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "a", Headers: []kgo.RecordHeader{{Key: "gr\xf6\xdfe", Value: []byte("1")}}}).FirstErr())

	const want = "gr%F6%DFe"
	headers := client.PollRecords(t.Context(), 1).Records()[0].Headers
	if got := headers[len(headers)-1].Key; got != want {
		t.Errorf("Kafka: %q", got)
	}
	deliveries, err := amqpChannel(t, amqpAddr).Consume("jobs", "", true, false, false, false, nil)
	must(t, err)
	if got := (<-deliveries).Headers; got[want] != "1" {
		t.Errorf("AMQP: %q", got)
	}
}

func TestABridgeSendsMosquittoATopicWithAControlCharacter(t *testing.T) {
	t.Parallel()
	remote := bridgeAddr(t)
	startRemote(t, remote, "")
	there := startRecorder(t, remote, "#")
	daemon := startDaemon(t, sluice.Options{TOML: "[streams.all]\nfilters = ['cc/#']\n[bridges.b]\nurl = 'tcp://" + remote + "'\nforward = [{stream = 'all'}]"})
	for _, name := range []string{"cc/a\r", "cc/end"} {
		_, err := daemon.Run("pub", name, "1")
		must(t, err)
	}
	wantList(t, "the remote's messages", withoutRepeats(there.until(t, "cc/end=1")), []string{"cc/a%0D=1", "cc/end=1"})
}

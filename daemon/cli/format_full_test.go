package cli

import (
	"archive/zip"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
	"github.com/google/go-cmp/cmp"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/sluice-mq/sluice/daemon"
	"github.com/sluice-mq/sluice/test/rig/kafka"
	sluicerig "github.com/sluice-mq/sluice/test/rig/sluice"
)

// testdata/format1-full.zip is the data folder and the password file of a gateway
// with this config. Like format1.zip, it is never made again. A stop counts for
// seven days at most, so on no date has a year's window or timeout run out.
const format1FullConfig = otherListeners + `
[auth]
allow_anonymous = true
password_file = "passwd"
[namespaces.packing]
[accounts.packer]
namespace = "packing"
[streams.boxes]
namespace = "packing"
filters = ["factory/#"]

[streams.bolted]
filters = ["engines/#"]
engine = "bolt"
[streams.moved]
filters = ["engines/#"]
[queues.shifted]
filters = ["engines/#"]

[streams.parts]
filters = ["parts/#"]
index_keys = true
index_tags = true

[transactions]
timeout = "365d"
[streams.orders]
filters = ["orders/#"]

[streams.readings]
filters = ["readings/#"]
[streams.results]
[routes.copies]
from_stream = "readings"
to_stream = "results"
[routes.scans]
from = ["scans"]
to_stream = "results"
stage = [{deduplicate = {by = "payload", window = "365d"}}]
[routes.levels]
from = ["levels"]
to_stream = "results"
stage = [{deadband = {value = "json", change = 5}}]
[routes.quality]
from = ["press/+"]
to_stream = "results"
stage = [{join = {topics = ["press/force", "press/vision"], window = "365d"}}]

[streams.commands]
filters = ["commands"]
[uplinks.cloud]
brokers = [%q]
compression = "none"
downlink = [{topic = "commands"}]
forward = [{stream = "images"}]
[streams.images]
filters = ["images"]

[streams.reports]
filters = ["reports"]
[bridges.hq]
url = "tcp://%s"
forward = [{stream = "reports", add_prefix = "factory/"}]
`

func TestFormat1OpensWholeWithEveryFeature(t *testing.T) {
	t.Parallel()
	// The downlink had read two records, from a cluster too old to give its topics ids.
	cloud, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.ClusterID("cloud"), kfake.SeedTopics(1, "commands"))
	must(t, err)
	defer cloud.Close()
	sendCommands(t, cloud, "read before", "read before", "three")
	hq := newPlant(t, "", nil)

	folder, err := zip.OpenReader("testdata/format1-full.zip")
	must(t, err)
	defer folder.Close()
	p := &plant{T: t, dir: t.TempDir()}
	must(t, os.CopyFS(p.dir, folder))
	p.config = writeConfig(t, p.dir, testConfig+fmt.Sprintf(format1FullConfig, cloud.ListenAddrs()[0], hq.address))
	p.sluice("verify").expect(t, 0, "ok")

	p.start()
	for name, check := range map[string]func(*plant){
		"Kafka records": keptKafkaRecords, "Kafka producer": keptKafkaProducer, "Kafka group": keptKafkaGroup,
		"AMQP": keptAMQP, "engines": keptEngines, "index": keptIndex, "transactions": keptTransactions,
		"routes": keptRoutes, "namespace": keptNamespace,
		"downlink": func(p *plant) { p.holds("commands", "one", "two", "three") },
		"aside":    func(p *plant) { keptAside(p, cloud) },
		"bridge":   func(p *plant) { keptBridge(p, hq) },
	} {
		t.Run(name, func(t *testing.T) { check(&plant{T: t, dir: p.dir, config: p.config, address: p.address}) })
	}
	if log := p.stop().stderr; strings.Contains(log, "event=repair") || strings.Contains(log, "event=gap") {
		t.Error(log)
	}
	must(t, sluicerig.SegmentsKept(folder, p.dir))
}

func sendCommands(t *testing.T, cloud *kfake.Cluster, values ...string) {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(cloud.ListenAddrs()...), kgo.DefaultProduceTopic("commands"))
	must(t, err)
	defer client.Close()
	for _, value := range values {
		must(t, client.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr())
	}
}

func (p *plant) equal(what string, got, want any, options ...cmp.Option) {
	p.Helper()
	if diff := cmp.Diff(want, got, options...); diff != "" {
		p.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// holds waits for a Stream to have that many records, and checks their payloads.
func (p *plant) holds(stream string, want ...string) {
	p.Helper()
	p.await("the records of "+stream, func(s daemon.Status) bool {
		return slices.ContainsFunc(s.Streams, func(s daemon.StreamStatus) bool { return s.Name == stream && s.Records >= uint64(len(want)) })
	})
	p.equal(stream, payloads(p.T, p.sluice("tail", "--stream", stream, "--no-follow", "--json", "-n", "100")), strings.Join(want, " "))
}

func (p *plant) kafkaAddress() string {
	return strings.TrimPrefix(p.status().Kafka.Listeners[0], "tcp://")
}

func (p *plant) kafkaClient(options ...kgo.Opt) *kgo.Client {
	p.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(p.kafkaAddress()))...)
	must(p.T, err)
	p.Cleanup(client.Close)
	return client
}

var format1Records = []kgo.Record{
	{Partition: 1, Offset: 0, Value: []byte("no key"), Timestamp: time.UnixMilli(1_700_000_000_123)},
	{Partition: 1, Offset: 1, Key: []byte("no value"), Timestamp: time.UnixMilli(1_600_000_000_000)},
	{Partition: 1, Offset: 2, Key: []byte{}, Value: []byte{}, Timestamp: time.UnixMilli(-1),
		Headers: []kgo.RecordHeader{{Key: "null"}, {Key: "empty", Value: []byte{}}, {Key: "bytes", Value: []byte{0, 0xff}}}},
}

func keptKafkaRecords(p *plant) {
	var got []kgo.Record
	must(p.T, kafka.Read(p.kafkaAddress(), "made.here", func(r *kgo.Record) {
		own := kgo.Record{Partition: r.Partition, Offset: r.Offset, Key: r.Key, Value: r.Value, Timestamp: r.Timestamp}
		if arrival, _ := strconv.ParseInt(kafka.Header(r, "sluice-time"), 10, 64); arrival/1000 == r.Timestamp.UnixMilli() {
			own.Timestamp = time.UnixMilli(-1) // one that was sent with none has its arrival
		}
		for _, h := range r.Headers {
			if !strings.HasPrefix(h.Key, "sluice-") {
				own.Headers = append(own.Headers, h)
			}
		}
		got = append(got, own)
	}))
	p.equal("the records", got, format1Records, cmp.AllowUnexported(kgo.RecordAttrs{}))
	configs, err := kadm.NewClient(p.kafkaClient()).DescribeTopicConfigs(p.Context(), "made.here")
	must(p.T, err)
	settings := map[string]string{}
	for _, c := range configs[0].Configs {
		settings[c.Key] = c.MaybeValue()
	}
	p.equal("retention", settings["retention.ms"]+" "+settings["retention.bytes"], "31536000000 8388608")
	p.sluice("explain", "made/here").expect(p.T, 0, "stream made.here")
}

// produce sends one record as an idempotent producer, and returns its offset.
func (p *plant) produce(sequence int32, value string) (int64, error) {
	p.Helper()
	record := kmsg.Record{Value: []byte(value)}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	batch := kmsg.RecordBatch{Magic: 2, ProducerID: 4711, ProducerEpoch: 3, FirstSequence: sequence, NumRecords: 1, Records: record.AppendTo(nil)}
	batch.Length = int32(len(batch.AppendTo(nil)) - 12)
	raw := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[17:], crc32.Checksum(raw[21:], crc32.MakeTable(crc32.Castagnoli)))
	request := kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "once", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: raw}}},
	}}
	response, err := request.RequestWith(p.Context(), p.kafkaClient().SeedBrokers()[0])
	must(p.T, err)
	answer := response.Topics[0].Partitions[0]
	return answer.BaseOffset, kerr.ErrorForCode(answer.ErrorCode)
}

// The producer had stored the sequence numbers 0 and 1.
func keptKafkaProducer(p *plant) {
	_, err := p.produce(5, "early")
	p.equal("a skipped number", fmt.Sprint(err), kerr.OutOfOrderSequenceNumber.Error())
	for sequence, value := range []string{"zero", "one", "two"} {
		offset, err := p.produce(int32(sequence), value)
		must(p.T, err)
		p.equal("the offset of "+value, offset, int64(sequence))
	}
	p.holds("once", "zero", "one", "two")
}

func keptKafkaGroup(p *plant) {
	offsets, err := kadm.NewClient(p.kafkaClient()).FetchOffsets(p.Context(), "line 1")
	must(p.T, err)
	got, _ := offsets.Lookup("made.here", 1)
	p.equal("the commit", fmt.Sprint(got.At, " ", got.Metadata), "2 night shift")
	if got, ok := offsets.Lookup("made.here", 0); ok && got.At >= 0 {
		p.Errorf("a partition with no commit has %+v", got)
	}
}

func (p *plant) amqpChannel() *amqp.Channel {
	p.Helper()
	conn, err := amqp.DialConfig("amqp"+strings.TrimPrefix(p.status().AMQP.Listeners[0], "tcp"), amqp.Config{Properties: amqp.Table{"connection_name": "mes"}})
	must(p.T, err)
	p.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	must(p.T, err)
	must(p.T, ch.Confirm(false))
	return ch
}

func (p *plant) amqpPublish(ch *amqp.Channel, exchange, key string, m amqp.Publishing) {
	p.Helper()
	confirm, err := ch.PublishWithDeferredConfirm(exchange, key, false, false, m)
	must(p.T, err)
	p.equal("the confirm", confirm.Wait(), true)
}

var (
	format1QueueArguments = amqp.Table{"x-message-ttl": int64(365 * 24 * 3600 * 1000)}
	format1Publishing     = amqp.Publishing{
		ContentType: "text/plain", ContentEncoding: "identity", DeliveryMode: 2, Priority: 4, CorrelationId: "c", ReplyTo: "replies",
		Expiration: "2592000000", MessageId: "m", Timestamp: time.Unix(1_700_000_000, 0), Type: "reading", UserId: "guest", AppId: "press",
		Headers: amqp.Table{"unit": "°C", "count": int32(7), "ok": true, "raw": []byte{0, 0xff}, "limits": amqp.Table{"range": []any{1.5, nil}}},
		Body:    []byte("waiting"),
	}
)

// One message had been acked, and one was waiting.
func keptAMQP(p *plant) {
	ch := p.amqpChannel()
	for _, kind := range []string{"direct", "fanout", "topic"} {
		must(p.T, ch.ExchangeDeclarePassive("plant."+kind, kind, true, false, false, false, nil))
		must(p.T, ch.ExchangeDeclare("plant."+kind, kind, true, false, false, false, nil)) // refused if it differs
	}
	_, err := ch.QueueDeclare("mes inbox", true, false, false, false, format1QueueArguments)
	must(p.T, err)
	m, _, err := ch.Get("mes inbox", true)
	must(p.T, err)
	p.equal("where it was published", m.Exchange+" "+m.RoutingKey, "plant.topic a.b.z")
	p.equal("the message", amqp.Publishing{
		ContentType: m.ContentType, ContentEncoding: m.ContentEncoding, DeliveryMode: m.DeliveryMode, Priority: m.Priority,
		CorrelationId: m.CorrelationId, ReplyTo: m.ReplyTo, Expiration: m.Expiration, MessageId: m.MessageId, Timestamp: m.Timestamp,
		Type: m.Type, UserId: m.UserId, AppId: m.AppId, Headers: m.Headers, Body: m.Body,
	}, format1Publishing)

	for _, to := range []struct {
		exchange, key string
		bound         bool
	}{
		{"plant.direct", "press", true}, {"plant.direct", "oven", false}, {"plant.fanout", "any", true},
		{"plant.topic", "a.b.c.z", true}, {"plant.topic", "a.b", false}, {"amq.topic", "hall.1", true},
	} {
		p.amqpPublish(ch, to.exchange, to.key, amqp.Publishing{})
		_, got, err := ch.Get("mes inbox", true)
		must(p.T, err)
		p.equal(to.exchange+" "+to.key, got, to.bound)
	}
}

// The config was not edited after the migrations, so only the folder knows of them.
func keptEngines(p *plant) {
	s, engines := p.status(), map[string]string{}
	for _, stream := range s.Streams {
		engines[stream.Name] = stream.Engine
	}
	for _, queue := range s.Queues {
		engines[queue.Name] = queue.Engine
	}
	p.equal("the engines", []string{engines["bolted"], engines["moved"], engines["shifted"]}, []string{"bolt", "file", "bolt"})
	p.sluice("pub", "engines/3", "new").expect(p.T, 0)
	p.holds("bolted", "before", "after", "new")
	p.holds("moved", "before", "after", "new")
	d := p.connect("", nil)
	d.subscribe("$queue/shifted")
	d.gets("engines/1", "engines/2", "engines/3")
}

// Record N of 100 has the key SN-(N mod 40) and the tag lot-(N div 3). The index has a run of the first 95.
func keptIndex(p *plant) {
	p.await("the index", func(s daemon.Status) bool {
		return slices.ContainsFunc(s.Streams, func(s daemon.StreamStatus) bool { return s.Index != nil && s.Index.Behind == 0 })
	})
	p.equal("by key", payloads(p.T, p.sluice("lookup", "parts", "--json", "--key", "SN-19")), "99 59 19")
	p.equal("by tag", payloads(p.T, p.sluice("lookup", "parts", "--json", "--tag", "lot-2")), "8 7 6")
}

func keptTransactions(p *plant) {
	d := p.connect("", nil)
	d.subscribe("$txn/check/mes")
	p.equal("the question", string(d.next().Payload), "open")
	for step, want := range map[string]string{"rollback/mes/done": "committed", "commit/mes/undone": "rolled_back"} {
		ack, err := d.client.Publish(p.Context(), &paho.Publish{Topic: "$txn/" + step, QoS: 1})
		if ack == nil || ack.Properties == nil {
			p.Fatalf("%s was not refused: %v", step, err)
		}
		p.equal(step, ack.Properties.User.Get("sluice-outcome"), want)
	}
	d.publish(&paho.Publish{Topic: "$txn/commit/mes/done"})
	d.publish(&paho.Publish{Topic: "$txn/commit/mes/open"})
	p.holds("orders", "done-1", "done-2", "open-1", "open-2")
}

// Each route's last message below passes, so whatever it wrongly passed or repeated comes before.
func keptRoutes(p *plant) {
	want := []string{"first", "S-17", "60"}
	sends := func(result string, messages ...[]string) {
		p.Helper()
		for _, m := range messages {
			p.sluice(append([]string{"pub"}, m...)...).expect(p.T, 0)
		}
		want = append(want, result)
		p.holds("results", want...)
	}
	sends("second", []string{"readings/a", "second"})
	sends("S-18", []string{"scans", "S-17"}, []string{"scans", "S-18"})
	sends("65", []string{"levels", "64"}, []string{"levels", "65"})
	sends(`{"force":48,"vision":true}`, []string{"press/vision", "true", "--key", "7"})
	p.holds("routes.dead", "unreadable")
	p.sluice("tail", "--stream", "routes.dead", "--no-follow", "--json").expect(p.T, 0, `["sluice-dead-route","levels"]`)
}

func keptNamespace(p *plant) {
	d := p.connect("packer", nil)
	d.subscribe("factory/#")
	d.gets("factory/box")
	client := p.kafkaClient(kgo.SASL(scram.Auth{User: "packer", Pass: "packer"}.AsSha512Mechanism()))
	ends, err := kadm.NewClient(client).ListEndOffsets(p.Context(), "boxes")
	must(p.T, err)
	p.equal("the end of its Stream", ends["boxes"][0].Offset, int64(1))
	p.holds("telemetry")
}

// Kafka had refused one record as too large.
func keptAside(p *plant, cloud *kfake.Cluster) {
	p.sluice("aside", "list").expect(p.T, 0, "1 set aside", "line-1/default/images/0/", "max.message.bytes")
	p.await("the link", func(s daemon.Status) bool { return s.Uplinks[0].State == "up" })
	p.sluice("aside", "retry").expect(p.T, 0, "1 sent")
	var sent []string
	must(p.T, kafka.Read(cloud.ListenAddrs()[0], "images", func(r *kgo.Record) { sent = append(sent, string(r.Value)) }))
	p.equal("what Kafka has", sent, []string{strings.Repeat("large", 1000)})
}

// The bridge had sent one report, which must not go again.
func keptBridge(p, hq *plant) {
	p.sluice("pub", "reports", "new").expect(p.T, 0)
	p.holds("reports", "sent", "new")
	(&plant{T: p.T, config: hq.config}).holds("telemetry", "new")
}

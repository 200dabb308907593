//go:build system

package system

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/certs"
	"github.com/sluice-mq/sluice/test/rig/install"
	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/loopback"
	"github.com/sluice-mq/sluice/test/rig/process"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// kafkaListener returns an address, and the config that serves it and keeps factory/# in the Stream "telemetry".
func kafkaListener(t *testing.T) (addr, toml string) {
	t.Helper()
	addr, err := loopback.Addr()
	must(t, err)
	return addr, fmt.Sprintf("[streams.telemetry]\nfilters = ['factory/#']\n[kafka]\nlisten = ['tcp://%s']\n", addr)
}

// runWith gives a program its input, and a minute.
func runWith(input string, argv ...string) (string, error) {
	cmd := process.Command(append([]string{"timeout", "60"}, argv...)...)
	cmd.Stdin = strings.NewReader(input)
	out, err := process.Output(cmd)
	return string(out), err
}

// wantOutput fails unless the program succeeds and prints each of the parts, whatever the spacing.
func wantOutput(t *testing.T, input string, argv []string, parts ...string) {
	t.Helper()
	out, err := runWith(input, argv...)
	must(t, err)
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(out), " "), part) {
			t.Fatalf("%s printed no %q:\n%s", argv, part, out)
		}
	}
}

func TestKafkaListenerWithKcatAndMosquittosClients(t *testing.T) {
	t.Parallel()
	must(t, install.Programs("kcat", "mosquitto_pub"))
	addr, toml := kafkaListener(t)
	daemon := startDaemon(t, sluice.Options{TOML: toml})
	kcat := func(args string) []string { return strings.Fields("kcat -b " + addr + " " + args) }
	mqtt := func(args string) []string {
		return strings.Fields(args + " -V 5 -q 1 -p " + daemon.Addr[strings.LastIndex(daemon.Addr, ":")+1:] + " -h 127.0.0.1")
	}

	wantOutput(t, "", mqtt("mosquitto_pub -t factory/line-1/telemetry -m 21.5 -D publish user-property unit C"))
	wantOutput(t, "", kcat("-C -e -t telemetry -f %k=%s;%h"), "factory/line-1/telemetry=21.5;sluice-topic=factory/line-1/telemetry,sluice-id=line-1/default/telemetry/0/", ",unit=C")

	wantOutput(t, "", mqtt("mosquitto_sub -c -x 600 -i hmi -t factory/line-1/# -E"))
	wantOutput(t, "hot\n", kcat("-P -t factory.line-1.alerts -H level=2"))
	wantOutput(t, "", mqtt("mosquitto_sub -c -x 600 -i hmi -t factory/line-1/# -C 1 -F %t=%p;%P"), "factory/line-1/alerts=hot;level:2")
	wantOutput(t, "", mqtt("mosquitto_pub -t factory/line-1/alerts -m cold"))
	wantOutput(t, "", kcat("-C -e -t factory.line-1.alerts"), "hot cold")

	var sent []string
	for _, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		lines := slices.Repeat([]string{strings.Repeat(codec, 50)}, 2000)
		wantOutput(t, strings.Join(lines, "\n"), kcat("-P -t packed -X enable.idempotence=true -z "+codec))
		sent = append(sent, lines...)
	}
	wantOutput(t, "", kcat("-G readers -o beginning -e packed"), strings.Join(sent, " "))
	must(t, daemon.Stop())
	must(t, daemon.Start())
	wantOutput(t, "last\n", kcat("-P -t packed"))
	wantOutput(t, "", kcat("-G readers -c 1 -f <%o:%s> packed"), "<10000:last>")
	wantOutput(t, "", kcat("-Q -t packed:0:1"), "offset 0")
	wantOutput(t, "", daemon.CLI("clients", "--config", daemon.Config).Args, "rdkafka")
	wantOutput(t, "", daemon.CLI("status", "--config", daemon.Config).Args, "connected; tcp://"+addr, "readers")
}

func TestKafkaListenerLoginsTLSAndReloads(t *testing.T) {
	t.Parallel()
	must(t, install.Programs("kcat", "mosquitto", "mosquitto_passwd"))
	dir := scratchDir(t)
	set, err := certs.New(dir)
	must(t, err)
	passwords := filepath.Join(dir, "passwd")
	auth := fmt.Sprintf("[auth]\nallow_anonymous = false\npassword_file = %q\n", passwords)
	daemon := newDaemon(t, sluice.Options{TOML: auth})
	wantOutput(t, "secret\n", daemon.CLI("passwd", passwords, "mes").Args)
	wantOutput(t, "", []string{"mosquitto_passwd", "-b", passwords, "other", "secret"})
	must(t, daemon.Start())

	// The listener comes on by a reload.
	addr, toml := kafkaListener(t)
	reload := daemon.CLI("reload", "--config", daemon.Config).Args
	must(t, daemon.Configure(auth+strings.Replace(toml, "tcp:", "tls:", 1)+fmt.Sprintf("[kafka.tls]\ncert_file = %q\nkey_file = %q\n", set.Server.Cert, set.Server.Key)))
	wantOutput(t, "", reload)
	kcat := func(mechanism, account, args string) []string {
		return strings.Fields(fmt.Sprintf("kcat -b %s -m 1 -X security.protocol=sasl_ssl -X ssl.ca.location=%s -X sasl.mechanism=%s -X sasl.username=%s -X sasl.password=secret %s",
			addr, set.CA, mechanism, account, args))
	}
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		wantOutput(t, mechanism, kcat(mechanism, "mes", "-m 30 -P -t logins"))
	}
	set, err = certs.New(dir)
	must(t, err)
	wantOutput(t, "", reload)
	wantOutput(t, "", kcat("PLAIN", "other", "-m 30 -C -e -t logins"), "PLAIN SCRAM-SHA-256 SCRAM-SHA-512")

	// Mosquitto still reads the file.
	peerAddr, err := loopback.Addr()
	must(t, err)
	host, port, _ := strings.Cut(peerAddr, ":")
	must(t, os.WriteFile(filepath.Join(dir, "mosquitto.conf"), fmt.Appendf(nil, "user root\nlistener %s %s\npassword_file %s\n", port, host, passwords), 0o600))
	peer, err := process.Start(filepath.Join(dir, "mosquitto.log"), "mosquitto", "-c", filepath.Join(dir, "mosquitto.conf"))
	must(t, err)
	defer peer.Kill()
	must(t, peer.Await("Mosquitto to take the account", func() error {
		return process.Run("mosquitto_pub", "-h", host, "-p", port, "-u", "mes", "-P", "secret", "-t", "a", "-n")
	}))

	wantOutput(t, "", []string{"mosquitto_passwd", "-b", passwords, "mes", "changed"})
	wantOutput(t, "", reload)
	must(t, daemon.Await("the old password to be refused", func() error {
		if _, err := runWith("", kcat("SCRAM-SHA-512", "mes", "-L")...); err == nil || !strings.Contains(err.Error(), "wrong account name or password") {
			return fmt.Errorf("kcat ended with %w", err)
		}
		return nil
	}))
}

func TestKafkaListenerWithTheJavaTools(t *testing.T) {
	t.Parallel()
	addr, toml := kafkaListener(t)
	startDaemon(t, sluice.Options{TOML: toml})
	tool := func(class, args string) []string {
		argv, err := kafka.Tool(t.TempDir(), class, strings.Fields("--bootstrap-server "+addr+" "+args)...)
		must(t, err)
		return argv
	}
	const topics, groups = "TopicCommand", "consumer.group.ConsumerGroupCommand"
	wantOutput(t, "", tool(topics, "--create --topic orders --partitions 3 --config retention.ms=86400000"), "Created topic orders")
	wantOutput(t, "", tool(topics, "--describe"), "PartitionCount: 3", "retention.ms=86400000", "Topic: telemetry")
	wantOutput(t, "a\tone\na\ttwo\n", tool("ConsoleProducer", "--topic orders --reader-property parse.key=true --compression-codec snappy"))
	wantOutput(t, "", tool("consumer.ConsoleConsumer", "--topic orders --group mes --from-beginning --max-messages 2"), "one two")
	wantOutput(t, "", tool(groups, "--describe --all-groups"), "mes orders 1 2 2 0")
	wantOutput(t, "", tool(groups, "--reset-offsets --group mes --topic orders --to-earliest --execute"), "mes orders 1 0")
	wantOutput(t, "", tool(topics, "--delete --topic orders"))
	wantOutput(t, "", strings.Fields("kcat -L -b "+addr), `2 topics: topic "`)
}

// A saramaReader passes on what it consumes.
type saramaReader chan *sarama.ConsumerMessage

func (saramaReader) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaReader) Cleanup(sarama.ConsumerGroupSession) error { return nil }
func (r saramaReader) ConsumeClaim(s sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		s.MarkMessage(m, "")
		r <- m
	}
	return nil
}

func TestKafkaListenerWithSarama(t *testing.T) {
	t.Parallel()
	addr, toml := kafkaListener(t)
	startDaemon(t, sluice.Options{TOML: toml})
	closing := func(c io.Closer, err error) {
		t.Helper()
		must(t, err)
		t.Cleanup(func() { c.Close() })
	}
	config := sarama.NewConfig()
	config.Producer.Return.Successes, config.Consumer.Offsets.Initial = true, sarama.OffsetOldest
	admin, err := sarama.NewClusterAdmin([]string{addr}, config)
	closing(admin, err)
	must(t, admin.CreateTopic("orders", &sarama.TopicDetail{NumPartitions: 2, ReplicationFactor: 1}, false))
	producer, err := sarama.NewSyncProducer([]string{addr}, config)
	closing(producer, err)

	// The second round must begin where the first ended.
	for _, round := range []string{"first", "second"} {
		var messages []*sarama.ProducerMessage
		for range 500 {
			messages = append(messages, &sarama.ProducerMessage{
				Topic: "orders", Value: sarama.ByteEncoder(make([]byte, 8<<10)), Headers: []sarama.RecordHeader{{Key: []byte("round"), Value: []byte(round)}},
			})
		}
		must(t, producer.SendMessages(messages))
		group, err := sarama.NewConsumerGroup([]string{addr}, "mes", config)
		must(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		reader, ended := make(saramaReader, 1000), make(chan error, 1)
		go func() { ended <- group.Consume(ctx, []string{"orders"}, reader) }()
		for range messages {
			select {
			case m := <-reader:
				if got := string(m.Headers[3].Value); got != round || m.Key != nil {
					t.Fatalf("in the %s round, a record of the %s with the key %q", round, got, m.Key)
				}
			case err := <-ended:
				t.Fatalf("the consumer ended early: %v", err)
			}
		}
		cancel()
		must(t, <-ended)
		must(t, group.Close())
	}
	topics, err := admin.ListTopics()
	must(t, err)
	groups, err := admin.ListConsumerGroups()
	must(t, err)
	if topics["orders"].NumPartitions != 2 || groups["mes"] != "consumer" {
		t.Errorf("topics %v and groups %v", topics, groups)
	}
	must(t, admin.DeleteTopic("orders"))
}

// The producer outlives every cut and sends again what it has no answer to, as it would in a plant.
func TestKafkaProducersLoseAndRepeatNothingThroughPowerCuts(t *testing.T) {
	t.Parallel()
	random, volume := seeded(t), newDisk(t, 2<<30)
	addr, toml := kafkaListener(t)
	daemon := startDaemon(t, sluice.Options{DataDir: filepath.Join(volume.Dir, "data"), TOML: toml + "[runtime_streams]\nshards = 3\nmax_size = '1GiB'"})
	soon := func(int) time.Duration { return 10 * time.Millisecond }
	client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.DefaultProduceTopic("factory.orders"), kgo.AllowAutoTopicCreation(),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.ProducerBatchMaxBytes(2<<10), kgo.MaxBufferedRecords(500),
		kgo.RetryBackoffFn(soon), kgo.MetadataMinAge(10*time.Millisecond))
	must(t, err)
	defer client.Close()

	var sent int
	var acked atomic.Int64
	var stop atomic.Bool
	var producing sync.WaitGroup
	defer stop.Store(true)
	producing.Go(func() {
		for ; !stop.Load(); sent++ {
			n := sent
			client.Produce(t.Context(), &kgo.Record{Partition: int32(n % 3), Value: strconv.AppendInt(nil, int64(n), 10)}, func(r *kgo.Record, err error) {
				acked.Add(1)
				if !stop.Load() && (err != nil || r.Offset != int64(n/3)) {
					t.Errorf("record %d is at offset %d: %v", n, r.Offset, err)
					stop.Store(true)
				}
			})
		}
	})
	for range scaled(15, 200) {
		awaitMore(t, daemon, 1+random.Int64N(3000), "acks", acked.Load)
		cutPower(t, volume, daemon)
		must(t, daemon.Start())
	}
	stop.Store(true)
	producing.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, client.Flush(ctx))

	read, routed := 0, 0
	must(t, kafka.Read(addr, "factory.orders", func(r *kgo.Record) {
		read++
		if string(r.Value) != strconv.FormatInt(3*r.Offset+int64(r.Partition), 10) {
			t.Fatalf("partition %d has record %s at offset %d", r.Partition, r.Value, r.Offset)
		}
	}))
	must(t, kafka.Read(addr, "telemetry", func(*kgo.Record) { routed++ }))
	t.Logf("%d records", sent)
	if read != sent || routed != sent {
		t.Errorf("of %d records, the topic has %d and the Stream that matches %d", sent, read, routed)
	}
}

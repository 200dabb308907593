package surface

import (
	"errors"
	"hash/crc32"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice-mq/sluice/test/rig/kafka"
	"github.com/sluice-mq/sluice/test/rig/sluice"
)

// addRecords notes the keys and headers of a topic's records.
func (g *gateway) addRecords(what, addr, topic string) {
	must(g.T, kafka.Read(addr, topic, func(r *kgo.Record) {
		g.kafka.add("%s %s: key %q and value %q", what, topic, r.Key, r.Value[:min(len(r.Value), 10)])
		for _, h := range r.Headers {
			g.kafka.add("%s %s: header %s is %s", what, topic, h.Key, general(string(h.Value)))
		}
	}))
}

func useKafka(g *gateway) {
	ctx, client := g.Context(), g.kafkaClient(g.addr["KAFKA"])
	admin := kadm.NewClient(client)
	for _, topic := range []string{"made.here", "unmade"} {
		_, err := admin.CreateTopic(ctx, 1, 1, map[string]*string{"retention.ms": new("31536000000"), "retention.bytes": new("8388608")}, topic)
		must(g.T, err)
	}
	_, err := admin.DeleteTopic(ctx, "unmade")
	must(g.T, err)

	record := &kgo.Record{Topic: "made.here", Key: []byte("k"), Value: []byte("v")}
	for _, name := range []string{"sluice-tag", "sluice-content-type", "sluice-reply-to", "sluice-correlation"} {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: name, Value: []byte("own")})
	}
	must(g.T, client.ProduceSync(ctx, record).FirstErr())
	offsets := kadm.Offsets{}
	offsets.Add(kadm.Offset{Topic: "made.here", At: 1, LeaderEpoch: -1, Metadata: "night shift"})
	must(g.T, admin.CommitAllOffsets(ctx, "line", offsets))
	g.addRecords("listener", g.addr["KAFKA"], "made.here")
	g.addRecords("listener", g.addr["KAFKA"], "telemetry")
	g.output.addJSON("tail", g.do(append(tail("made.here"), "--json")...))
}

func useLinks(g *gateway) {
	commands := g.kafkaClient(g.cloud, kgo.DefaultProduceTopic("commands"))
	must(g.T, commands.ProduceSync(g.Context(), kgo.StringRecord("stop")).FirstErr())
	g.addHeaders("a downlink's message", g.awaitMessages(g.daemon, 1, tail("commands")...))

	g.addHeaders("a bridge's message, at the remote", g.awaitMessages(g.hq, 1, tail("all")...))
	clients, err := g.hq.Run("clients")
	must(g.T, err)
	g.protocols.addIf(strings.Contains(clients, "sluice-line-1-hq"), "a bridge's client id: sluice-GATEWAY-NAME")
	_, err = g.hq.Run("pub", "orders/new", "4711", "--retain")
	must(g.T, err)
	g.addHeaders("a bridge's message, from the remote", g.awaitMessages(g.daemon, 1, tail("orders")...))

	g.do("pub", "images", strings.Repeat("large", 1000))
	g.do("pub", "rows", "waiting")
	g.do("pub", "factory/bare", "no key")
	g.await("the uplinks to send or set aside all", func(s sluice.Status) bool {
		aside := 0
		for _, forward := range s.Uplinks[0].Forwards {
			aside += forward.SetAside
		}
		return aside == 1 && s.Backlog() == 0 && s.Routed() && s.Database.Error != ""
	})
}

func readCloud(g *gateway) {
	g.addRecords("uplink", g.cloud, "telemetry")
	g.addRecords("uplink", g.cloud, "parts.a")
	admin := kadm.NewClient(g.kafkaClient(g.cloud))
	topics, err := admin.ListTopics(g.Context(), "sluice.state")
	configs, configsErr := admin.DescribeTopicConfigs(g.Context(), "sluice.state")
	must(g.T, errors.Join(err, configsErr))
	for _, c := range configs[0].Configs {
		g.kafka.addIf(c.Source.String() == "DYNAMIC_TOPIC_CONFIG", "sluice.state: setting %s is %s", c.Key, c.MaybeValue())
	}
	own := int32(crc32.ChecksumIEEE([]byte("line-1")) % uint32(len(topics["sluice.state"].Partitions)))
	must(g.T, kafka.Read(g.cloud, "sluice.state", func(r *kgo.Record) {
		if r.Partition != own && r.Value != nil {
			g.Errorf("%s is in partition %d, not %d", r.Key, r.Partition, own)
		}
		g.kafka.add("sluice.state: key %s", general(string(r.Key)))
		g.kafka.addJSON("sluice.state "+strings.Split(string(r.Key), "/")[2], string(r.Value))
	}))
	transactions, err := admin.ListTransactions(g.Context(), nil, nil)
	must(g.T, err)
	for id := range transactions {
		g.kafka.add("transactional id %s", id)
	}
}

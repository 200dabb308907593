package kafka

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

func TestCreatedTopicsLastUntilDeleted(t *testing.T) {
	r := start(t)
	_, err := r.admin().CreateTopic(r.ctx(), 2, 1, map[string]*string{"retention.ms": new("3600000"), "retention.bytes": new("8388608")}, "a.b")
	must(t, err)
	r.Send("a/b", "kept")
	definition, err := r.Storage().Control.Get("stream/default/a.b")
	must(t, err)
	equal(t, "the stored form", string(definition), `{"topic":"a/b","shards":2,"engine":"wal","max_shard_bytes":8388608,"max_age_ms":3600000,"id":"`+r.Stream("a.b").Options().ID+`"}`)

	r = startIn(t, r.Cut(1))
	admin, o := r.admin(), r.Stream("a.b").Options()
	equal(t, "after a cut", fmt.Sprint(o.Filters, o.Shards, o.MaxBytes>>20, o.MaxAge, r.count("a.b")), "[a/b] 2 16 1h0m0s 1")
	configs, err := admin.DescribeTopicConfigs(r.ctx(), "a.b")
	must(t, err)
	equal(t, "retention.ms", configs[0].Configs[5].MaybeValue(), "3600000")
	wantCode(t, "committing", r.dial().commit("g", "", -1, "a.b", 1, ""), nil)

	_, err = admin.DeleteTopic(r.ctx(), "plant")
	wantError(t, "deleting the config's", err, kerr.PolicyViolation)
	_, err = admin.DeleteTopic(r.ctx(), "a.b")
	must(t, err)
	r = startIn(t, r.Cut(1))
	topics, err := r.admin().ListTopics(r.ctx())
	must(t, err)
	equal(t, "topics", fmt.Sprint(topics.Names()), "[plant]")
	groups, err := r.Groups().Streams()
	must(t, err)
	equal(t, "groups", len(groups), 0)
}

func TestCreatingIsCheckedAndCapped(t *testing.T) {
	r := start(t)
	admin := r.admin()
	for _, c := range []struct {
		name       string
		partitions int32
		replicas   int16
		configs    map[string]*string
		want       error
	}{
		{"plant", 1, 1, nil, kerr.TopicAlreadyExists},
		{"PLANT", 1, 1, nil, kerr.PolicyViolation},
		{"a b", 1, 1, nil, kerr.InvalidTopicException},
		{"..", 1, 1, nil, kerr.InvalidTopicException},
		{"a", 0, 1, nil, kerr.InvalidPartitions},
		{"a", 17, 1, nil, kerr.PolicyViolation},
		{"a", 1, 3, nil, kerr.InvalidReplicationFactor},
		{"a", 1, 1, map[string]*string{"cleanup.policy": new("compact")}, kerr.InvalidConfig},
		{"a", -1, -1, nil, nil}, {"b", 1, 1, nil, nil}, {"c", 1, 1, nil, nil}, {"d", 1, 1, nil, nil},
		{"e", 1, 1, nil, kerr.PolicyViolation},
	} {
		_, err := admin.CreateTopic(r.ctx(), c.partitions, c.replicas, c.configs, c.name)
		wantError(t, c.name, err, c.want)
	}
	wantCode(t, "past the cap", r.dial().produce("e", numbered(-1, -1, 0, 1)).ErrorCode, kerr.PolicyViolation)
}

func TestOnlyAClientThatAsksMakesATopic(t *testing.T) {
	r := start(t)
	p := r.dial()
	code := func(name string, allow bool) int16 {
		return ask[*kmsg.MetadataResponse](p, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}, AllowAutoTopicCreation: allow}).Topics[0].ErrorCode
	}
	wantCode(t, "describing", code("a", false), kerr.UnknownTopicOrPartition)
	wantCode(t, "asking", code("a", true), nil)
	wantCode(t, "one of Kafka's own", code("__consumer_offsets", true), kerr.UnknownTopicOrPartition)
}

func TestTheConfigTakesOverAClientsStream(t *testing.T) {
	r := start(t)
	p := r.dial()
	p.wantOffset("t", numbered(-1, -1, 0, 1), 0)
	must(t, r.SetStreams(append(configured(), stream.Options{Namespace: "default", Name: "t", Shards: 1, Engine: "wal", MaxBytes: 8 << 20}), limits))
	p.wantOffset("t", numbered(-1, -1, 0, 1), 1)
	must(t, r.SetStreams(configured(), limits))
	wantCode(t, "with records left over", p.produce("t", numbered(-1, -1, 0, 1)).ErrorCode, kerr.PolicyViolation)
}

func TestAClientsStreamGivesWayOnAFullDisk(t *testing.T) {
	r := start(t)
	r.dial().wantOffset("hog", numbered(-1, -1, 0, 1), 0)
	r.Disk.SetSize(shardtest.Usage(r.Dir) + 20<<20)
	for _, name := range []string{"hog", "hog", "hog", "factory/1"} {
		for i := range uint64(40) {
			must(t, r.Try(&router.Message{Topic: name, Payload: shardtest.Noise(i, 256<<10)}))
		}
	}
	equal(t, "the config's records", r.count("plant"), 40)
	equal(t, "it was logged", strings.Contains(r.Log(), "giving up its oldest"), true)
}

func TestClientsAreSentToTheAddressTheyCameBy(t *testing.T) {
	r := start(t)
	broker := func() string {
		b := ask[*kmsg.MetadataResponse](r.dial(), &kmsg.MetadataRequest{}).Brokers[0]
		return fmt.Sprint(b.Host, ":", b.Port)
	}
	first, second := listen.Address{URL: url.URL{Scheme: "tcp", Host: "127.0.0.1:0"}, Loopback: true}, listen.Address{URL: url.URL{Scheme: "tcp", Host: "127.0.0.2:0"}, Loopback: true}
	must(t, r.server.Set(first, second))
	for _, address := range r.server.Stats().Listeners {
		r.addr = strings.TrimPrefix(address, "tcp://")
		equal(t, "the broker", broker(), r.addr)
	}
	const advertised = "gateway.example.com:19092"
	r.server.Advertise(map[url.URL]string{second.URL: advertised})
	must(t, r.server.Set(first, second))
	equal(t, "the broker", broker(), advertised)
}

func TestClosingEndsLongPolls(t *testing.T) {
	r := start(t)
	p := r.dial()
	p.send(fetchRequest("plant", 0, time.Hour))
	eventually(t, "the login", func() bool { return r.server.Stats().Clients == 1 })
	r.server.Close()
	p.wantClosed()
}

func TestAskingForATopicThatAStreamKeepsIsExplained(t *testing.T) {
	r := start(t)
	out := ask[*kmsg.MetadataResponse](r.dial(), &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("factory.line-1")}}})
	wantCode(t, "the topic", out.Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
	equal(t, "the log names the Stream", strings.Contains(r.Log(), "consume plant"), true)
}

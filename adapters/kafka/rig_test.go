package kafka

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/access/accesstest"
	"github.com/sluice-mq/sluice/router/namespace"
	"github.com/sluice-mq/sluice/router/stream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testTimeout = time.Minute

var limits = namespace.Allowance[stream.Options]{MaxCount: 4, MaxShards: 16, Template: stream.Options{Shards: 1, Engine: "wal", MaxBytes: 64 << 20}}

// configured has the Stream "plant", with three Shards, which keeps factory/#.
func configured() []stream.Options {
	return []stream.Options{{Namespace: "default", Name: "plant", Filters: []string{"factory/#"}, Shards: 3, Engine: "wal", MaxBytes: 64 << 20}}
}

type rig struct {
	*accesstest.Gateway
	t      testing.TB
	gate   *access.Gate
	server *Server
	addr   string
}

func start(t testing.TB) *rig { return startIn(t, "") }

func startIn(t testing.TB, dir string) *rig {
	t.Helper()
	return startWith(t, accesstest.Options{Dir: dir})
}

func startWith(t testing.TB, gateway accesstest.Options) *rig {
	t.Helper()
	r := &rig{Gateway: accesstest.Start(t, gateway), t: t, gate: access.NewGate(&access.Policy{})}
	r.gate.Add(r.Namespace)
	r.Groups().SetLimit(10)
	must(t, r.SetStreams(configured(), limits))
	r.server = New(Options{
		Options: listen.Options{Ports: new(listen.Ports), Gate: r.gate, MaxConnections: 64, Logger: r.Storage().Logger},
		Gateway: "line-1", AutoCreate: true, MaxBatchBytes: 1 << 20,
	})
	t.Cleanup(func() {
		r.server.Close()
		if t.Failed() {
			t.Log(r.Log())
		}
	})
	must(t, r.server.Set(listen.Address{URL: url.URL{Scheme: "tcp", Host: "127.0.0.1:0"}, Loopback: true}))
	r.addr = strings.TrimPrefix(r.server.Stats().Listeners[0], "tcp://")
	return r
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantCode(t testing.TB, what string, got int16, want error) {
	t.Helper()
	wantError(t, what, kerr.ErrorForCode(got), want)
}

func wantError(t testing.TB, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

func (r *rig) ctx() context.Context {
	ctx, cancel := context.WithTimeout(r.t.Context(), testTimeout)
	r.t.Cleanup(cancel)
	return ctx
}

func (r *rig) client(options ...kgo.Opt) *kgo.Client {
	r.t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(r.addr), kgo.MetadataMinAge(10*time.Millisecond))...)
	must(r.t, err)
	r.t.Cleanup(client.Close)
	return client
}

func (r *rig) admin(options ...kgo.Opt) *kadm.Client { return kadm.NewClient(r.client(options...)) }

func (r *rig) poll(client *kgo.Client, count int) (records []*kgo.Record) {
	r.t.Helper()
	for ctx := r.ctx(); len(records) < count; {
		fetches := client.PollFetches(ctx)
		must(r.t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	equal(r.t, "records", len(records), count)
	return records
}

func (r *rig) count(name string) int { return len(r.Stored(r.Stream(name))) }

// A peer speaks the protocol by hand, in the latest versions that are served.
type peer struct {
	net.Conn
	rig *rig
	in  *bufio.Reader
}

func (r *rig) dial() *peer {
	r.t.Helper()
	socket, err := net.Dial("tcp", r.addr)
	must(r.t, err)
	r.t.Cleanup(func() { socket.Close() })
	must(r.t, socket.SetDeadline(time.Now().Add(testTimeout)))
	return &peer{socket, r, bufio.NewReader(socket)}
}

func encodeRequest(request kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("peer")).AppendRequest(nil, request, 7)
}

func (p *peer) send(request kmsg.Request) {
	p.rig.t.Helper()
	a, _ := p.rig.server.findAPI(kmsg.Key(request.Key()), 0)
	if request.GetVersion() == 0 {
		request.SetVersion(a.max)
	}
	_, err := p.Write(encodeRequest(request))
	must(p.rig.t, err)
}

func (p *peer) readFrame() ([]byte, error) {
	var size uint32
	if err := binary.Read(p.in, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	body := make([]byte, size)
	_, err := io.ReadFull(p.in, body)
	return body, err
}

func receive[Out kmsg.Response](p *peer, request kmsg.Request) Out {
	p.rig.t.Helper()
	body, err := p.readFrame()
	must(p.rig.t, err)
	response := request.ResponseKind()
	body = body[4:]
	if response.IsFlexible() && request.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:]
	}
	must(p.rig.t, response.ReadFrom(body))
	return response.(Out)
}

func ask[Out kmsg.Response](p *peer, request kmsg.Request) Out {
	p.rig.t.Helper()
	p.send(request)
	return receive[Out](p, request)
}

func (p *peer) wantClosed() {
	p.rig.t.Helper()
	_, err := p.in.ReadByte()
	if timeout, ok := errors.AsType[net.Error](err); err == nil || ok && timeout.Timeout() {
		p.rig.t.Fatalf("the connection is still open: %v", err)
	}
}

// numbered is a batch whose values count from its sequence number. A producer below 0 is none.
func numbered(producer int64, epoch int16, first, count int32) kmsg.RecordBatch {
	b := kmsg.RecordBatch{Magic: 2, ProducerID: producer, ProducerEpoch: epoch, FirstSequence: first, NumRecords: count, LastOffsetDelta: count - 1, FirstTimestamp: 1000}
	for i := range count {
		r := kmsg.Record{OffsetDelta: i, Value: fmt.Append(nil, first+i)}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records = r.AppendTo(b.Records)
	}
	return b
}

func seal(b kmsg.RecordBatch) []byte {
	b.Length = int32(49 + len(b.Records))
	data := b.AppendTo(nil)
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

func produceRequest(topic string, partition int32, data []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: data}}},
	}}
}

func (p *peer) produce(topic string, b kmsg.RecordBatch) kmsg.ProduceResponseTopicPartition {
	p.rig.t.Helper()
	return ask[*kmsg.ProduceResponse](p, produceRequest(topic, 0, seal(b))).Topics[0].Partitions[0]
}

func (p *peer) wantOffset(topic string, b kmsg.RecordBatch, offset int64) {
	p.rig.t.Helper()
	answer := p.produce(topic, b)
	wantCode(p.rig.t, "producing", answer.ErrorCode, nil)
	equal(p.rig.t, "the batch's offset", answer.BaseOffset, offset)
}

func fetchRequest(topic string, offset int64, wait time.Duration) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	p := kmsg.NewFetchRequestTopicPartition()
	p.FetchOffset, p.PartitionMaxBytes = offset, 1<<20
	request.MinBytes, request.MaxWaitMillis = 1, int32(wait.Milliseconds())
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return request
}

// lost gives the listener's own losses, as "PLACE CAUSE COUNT".
func (r *rig) lost() string {
	var lines []string
	for _, l := range r.Storage().Losses.List() {
		if strings.HasPrefix(l.Where, "kafka ") {
			lines = append(lines, fmt.Sprint(l.Where, " ", l.Cause, " ", l.Count))
		}
	}
	return strings.Join(lines, "; ")
}

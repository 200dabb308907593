package kafka

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/adapters/kafka/internal/batch"
	"github.com/sluice-mq/sluice/router"
)

func TestEveryAdvertisedVersionIsAnswered(t *testing.T) {
	r := start(t)
	for _, a := range ask[*kmsg.ApiVersionsResponse](r.dial(), &kmsg.ApiVersionsRequest{}).ApiKeys {
		for version := a.MinVersion; version <= a.MaxVersion; version++ {
			p, request := r.dial(), kmsg.RequestForKey(a.ApiKey)
			if a.ApiKey == kmsg.Produce.Int16() {
				request = produceRequest("plant", 0, seal(numbered(-1, -1, 0, 1)))
			}
			request.SetVersion(version)
			_, err := p.Write(encodeRequest(request))
			must(t, err)
			receive[kmsg.Response](p, request)
			must(t, p.Close())
		}
		eventually(t, "the clients to go", func() bool { return r.server.Stats().Clients == 0 })
	}
	equal(t, "records", r.count("plant"), 10)
}

func TestWhatIsUnsupportedGetsKafkasError(t *testing.T) {
	r := start(t)
	p := r.dial()
	p.send(&kmsg.ApiVersionsRequest{Version: 99})
	versions := receive[*kmsg.ApiVersionsResponse](p, &kmsg.ApiVersionsRequest{})
	wantCode(t, "a later ApiVersions", versions.ErrorCode, kerr.UnsupportedVersion)
	equal(t, "requests listed", len(versions.ApiKeys), len(apis()))
	wantCode(t, "EndTxn", ask[*kmsg.EndTxnResponse](p, &kmsg.EndTxnRequest{}).ErrorCode, kerr.UnsupportedVersion)
	added := ask[*kmsg.AddPartitionsToTxnResponse](p, &kmsg.AddPartitionsToTxnRequest{Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "t", Partitions: []int32{3}}}})
	wantCode(t, "AddPartitionsToTxn", added.Topics[0].Partitions[0].ErrorCode, kerr.UnsupportedVersion)
	equal(t, "its partition", added.Topics[0].Partitions[0].Partition, 3)
	wantCode(t, "InitProducerID", ask[*kmsg.InitProducerIDResponse](p, &kmsg.InitProducerIDRequest{TransactionalID: new("t")}).ErrorCode, kerr.UnsupportedVersion)
	wantError(t, "a transaction", r.client(kgo.TransactionalID("t")).BeginTransaction(), kerr.UnsupportedVersion)
}

func TestOversizedAndMalformedRequestsEndTheConnectionCheaply(t *testing.T) {
	r := start(t)
	announce := func(request kmsg.Request, size uint32) []byte {
		b := encodeRequest(request)
		binary.BigEndian.PutUint32(b, size)
		return b
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, data := range [][]byte{
		[]byte("GET / HTTP/1.1\r\n\r\n"),
		{0xff, 0xff, 0xff, 0xff},
		{0, 0, 0, 1, 0},
		[]byte("\x00\x00\x00\x0a\x7f\x00\x00\x00\x00\x00\x00\x01\x00\x00"),
		[]byte("\x00\x00\x00\x0e\x00\x03\x00\x01\x00\x00\x00\x01\x00\x00\x7f\xff\xff\xff"),
		announce(&kmsg.MetadataRequest{}, maxFrameBytes),
		announce(&kmsg.ApiVersionsRequest{}, 1<<20),
		announce(&kmsg.ProduceRequest{}, maxFrameBytes+1),
		encodeRequest(&kmsg.DescribeGroupsRequest{Groups: make([]string, maxItems+1)}),
		encodeRequest(&kmsg.ProduceRequest{Acks: 1, Topics: make([]kmsg.ProduceRequestTopic, maxItems+1)}),
	} {
		p := r.dial()
		_, _ = p.Write(data) // it may be cut short
		p.wantClosed()
	}
	runtime.ReadMemStats(&after)
	if after.TotalAlloc-before.TotalAlloc > 4<<20 {
		t.Errorf("they cost %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
	r.dial().wantOffset("plant", numbered(-1, -1, 0, 1), 0)
}

// FuzzConnection wants every connection to give back all that it took.
func FuzzConnection(f *testing.F) {
	r := start(f)
	for _, request := range []kmsg.Request{
		produceRequest("plant", 0, seal(numbered(1, 0, 0, 2))), fetchRequest("plant", 0, 0), joinRequest("g", "", "plant"),
		&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("a.b")}}},
		&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "a", NumPartitions: 1, ReplicationFactor: 1}}},
		&kmsg.OffsetCommitRequest{Group: "g", Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "plant", Partitions: make([]kmsg.OffsetCommitRequestTopicPartition, 1)}}},
		&kmsg.AlterConfigsRequest{Resources: make([]kmsg.AlterConfigsRequestResource, 1)},
	} {
		a, _ := r.server.findAPI(kmsg.Key(request.Key()), 0)
		for _, version := range []int16{a.min, a.max} {
			request.SetVersion(version)
			f.Add(encodeRequest(request))
		}
	}
	f.Add(bytes.Join([][]byte{
		encodeRequest(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: scram256}),
		encodeRequest(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("n,,n=a,r=b")}),
		encodeRequest(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("c=biws,r=b,p=AAAA")}),
	}, nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		socket, err := net.Dial("tcp", r.addr)
		must(t, err)
		defer socket.Close()
		must(t, socket.(*net.TCPConn).SetLinger(0))
		// A request behind a long poll would keep the connection open, as it should.
		must(t, socket.SetDeadline(time.Now().Add(time.Second)))
		_, _ = socket.Write(data)
		_ = socket.(*net.TCPConn).CloseWrite()
		_, _ = io.Copy(io.Discard, socket)
		for _, b := range []*pool{r.server.wide, r.server.incoming, r.server.staged, r.server.decoded, r.server.fetching, r.server.outgoing} {
			eventually(t, "a budget to be whole", func() bool { return b.Try(int64(b.size)) })
			b.Give(int64(b.size))
		}
	})
}

// FuzzBatch starts behind the checksum, which a fuzzer cannot pass.
func FuzzBatch(f *testing.F) {
	records := numbered(-1, -1, 0, 3).Records
	f.Add(int16(0), int32(3), records)
	for _, codec := range codecs {
		if compressor, _ := kgo.DefaultCompressor(codec); compressor != nil {
			data, kind := compressor.Compress(new(bytes.Buffer), records)
			f.Add(int16(kind), int32(3), data)
		}
	}
	var inflater batch.Inflater
	f.Fuzz(func(t *testing.T, attributes int16, count int32, records []byte) {
		var b, again batch.Batch
		if b.Read(seal(kmsg.RecordBatch{Magic: 2, Attributes: attributes, NumRecords: count, LastOffsetDelta: count - 1, Records: records})) != nil ||
			b.Compressed() && inflater.Inflate(&b, make([]byte, 4<<10)) != nil || b.Check() != nil {
			return
		}
		var m router.Message
		w, rest := batch.NewWriter(nil, 0, ""), b.Start()
		for offset := range uint64(count) {
			must(t, rest.Next(&m))
			w.Add(1, offset, &m)
		}
		must(t, again.Read(w.Finish(uint64(count))))
		equal(t, "records", again.NumRecords, count)
	})
}

package kafka

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal/shardtest"
)

var codecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

func TestRecordsComeBackAsSentWithEveryCodec(t *testing.T) {
	r := start(t)
	var sent []*kgo.Record
	for _, codec := range codecs {
		records := []*kgo.Record{
			{Key: []byte("k"), Value: bytes.Repeat([]byte("abc"), 300_000), Timestamp: time.UnixMilli(1_700_000_000_123)},
			{Key: nil, Value: nil, Timestamp: time.UnixMilli(5)},
			{Key: []byte{}, Value: []byte{}, Headers: []kgo.RecordHeader{
				{Key: "a", Value: []byte{0xff}}, {Key: "a"}, {Key: "", Value: []byte{}},
			}},
		}
		client := r.client(kgo.ProducerBatchCompression(codec), kgo.DefaultProduceTopic("a.b"), kgo.AllowAutoTopicCreation())
		must(t, client.ProduceSync(r.ctx(), records...).FirstErr())
		sent = append(sent, records...)
	}
	for i, got := range r.poll(r.client(kgo.ConsumeTopics("a.b")), len(sent)) {
		view := func(r *kgo.Record, own []kgo.RecordHeader) []any {
			return []any{r.Offset, r.Key, string(r.Value), r.Value == nil, r.Timestamp.UnixMilli(), append([]kgo.RecordHeader{}, own...)}
		}
		if diff := cmp.Diff(view(sent[i], sent[i].Headers), view(got, got.Headers[3:])); diff != "" {
			t.Fatalf("record %d: %.2000s", i, diff)
		}
	}
}

// The Java client and librdkafka compress as a stream, so their frames do not say how large they are.
func TestFramesWithoutASizeAreTriedInMoreRoom(t *testing.T) {
	p := start(t).dial()
	var packed bytes.Buffer
	packer, err := zstd.NewWriter(&packed, zstd.WithEncoderConcurrency(1))
	must(t, err)
	record := kmsg.Record{Value: bytes.Repeat([]byte("abc"), 100_000)}
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	_, err = packer.Write(record.AppendTo(nil))
	must(t, errors.Join(err, packer.Close()))
	b := numbered(-1, -1, 0, 1)
	b.Records, b.Attributes = packed.Bytes(), 4
	p.wantOffset("t", b, 0)
}

func TestProducingFillsThePartitionAndRoutesTheTopic(t *testing.T) {
	r := start(t)
	client := r.client(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.AllowAutoTopicCreation())
	must(t, client.ProduceSync(r.ctx(), &kgo.Record{Topic: "plant", Partition: 2}).FirstErr())
	equal(t, "records in Shard 2", r.Stream("plant").Shards()[2].Bounds().Next, 1)

	var headers []kgo.RecordHeader
	for _, name := range []string{"id", "key", "tag", "content-type", "reply-to", "correlation"} {
		headers = append(headers, kgo.RecordHeader{Key: "sluice-" + name, Value: []byte(name)})
	}
	must(t, client.ProduceSync(r.ctx(), &kgo.Record{Topic: "factory.line-1.alerts", Headers: headers}, &kgo.Record{Topic: "factory/line-1/alerts"}).FirstErr())
	equal(t, "records in the topic's own Stream", r.count("factory.line-1.alerts"), 2)
	equal(t, "records in the Stream that matches", r.count("plant"), 3)
	for _, m := range r.Stored(r.Stream("factory.line-1.alerts")) {
		got := fmt.Sprint(m.Topic, m.Key == nil, m.Headers, m.Tags, m.ContentType, m.ReplyTo, string(m.Correlation))
		if len(m.Tags) > 0 {
			equal(t, "the Message", got, "factory/line-1/alertstrue [] [tag]content-typereply-tocorrelation")
		}
	}
}

func TestAMegabyteOfTinyRecordsKeepsItsOffsets(t *testing.T) {
	r := start(t)
	p := r.dial()
	p.wantOffset("t", numbered(1, 0, 0, 3*partRecords+1), 0)
	p.wantOffset("t", numbered(1, 0, 0, 3*partRecords+1), 0)
	for i, record := range r.poll(r.client(kgo.ConsumeTopics("t")), 3*partRecords+1) {
		equal(t, "value", string(record.Value), strconv.Itoa(i))
	}
}

func TestResponseWaitsForTheSync(t *testing.T) {
	r := start(t)
	p := r.dial()
	p.wantOffset("t", numbered(-1, -1, 0, 1), 0)
	record, large := kmsg.Record{Value: shardtest.Noise(0, 256<<10)}, numbered(-1, -1, 0, 1)
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	large.Records = record.AppendTo(nil)
	// A small batch is synced in the journal, and a large one in its Stream.
	for folder, batch := range map[string]kmsg.RecordBatch{"/journal/": numbered(-1, -1, 0, 1), "/streams/": large} {
		for _, acks := range []int16{1, -1} {
			syncing, resume := make(chan struct{}, 16), make(chan struct{})
			r.Disk.OnSync(func(path string) error {
				if strings.Contains(path, folder) {
					syncing <- struct{}{}
					<-resume
				}
				return nil
			})
			request := produceRequest("t", 0, seal(batch))
			request.Acks = acks
			p.send(request)
			eventually(t, "a sync in "+folder, func() bool { return len(syncing) > 0 })
			must(t, p.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
			_, err := p.in.Peek(1)
			close(resume)
			wantError(t, "reading before the sync", err, os.ErrDeadlineExceeded)
			must(t, p.SetReadDeadline(time.Now().Add(testTimeout)))
			wantCode(t, "after the sync", receive[*kmsg.ProduceResponse](p, request).Topics[0].Partitions[0].ErrorCode, nil)
		}
	}
}

func TestWithoutAcksNothingIsAnsweredAndAnErrorHangsUp(t *testing.T) {
	r := start(t)
	p, request := r.dial(), produceRequest("plant", 0, seal(numbered(-1, -1, 0, 1)))
	request.Acks = 0
	p.send(request)
	p.wantOffset("plant", numbered(-1, -1, 0, 1), 1)
	request.Topics[0].Partitions[0].Partition = 3
	p.send(request)
	p.wantClosed()
}

func TestRepeatsAreKnownAfterAPowerCut(t *testing.T) {
	r := start(t)
	p := r.dial()
	p.wantOffset("t", numbered(7, 0, 0, 2), 0)
	r.Send("t", "another's")
	p.wantOffset("t", numbered(7, 0, 2, 3), 3)
	for seed := range uint64(3) {
		after := startIn(t, r.Cut(seed))
		p := after.dial()
		p.wantOffset("t", numbered(7, 0, 2, 3), 3)
		p.wantOffset("t", numbered(7, 0, 0, 2), 0)
		wantCode(t, "a gap", p.produce("t", numbered(7, 0, 6, 1)).ErrorCode, kerr.OutOfOrderSequenceNumber)
		p.wantOffset("t", numbered(7, 0, 5, 1), 6)
		wantCode(t, "a new epoch's gap", p.produce("t", numbered(7, 1, 6, 1)).ErrorCode, kerr.OutOfOrderSequenceNumber)
		p.wantOffset("t", numbered(7, 1, 0, 1), 7)
		wantCode(t, "an old epoch", p.produce("t", numbered(7, 0, 6, 1)).ErrorCode, kerr.InvalidProducerEpoch)
		p.wantOffset("t", numbered(8, 0, math.MaxInt32, 1), 8)
		p.wantOffset("t", numbered(8, 0, 0, 1), 9)
		equal(t, "records", after.count("t"), 10)
	}
}

func TestABatchThatACutInterruptsIsStoredOnce(t *testing.T) {
	for _, count := range []int32{3, 2*partRecords + 1} {
		r := start(t)
		p := r.dial()
		p.wantOffset("t", numbered(7, 0, 0, 1), 0)
		var mu sync.Mutex
		var cuts []string
		r.Disk.OnSync(func(string) error {
			mu.Lock()
			defer mu.Unlock()
			for i := 0; i < 3 && len(cuts) < 12; i++ {
				cuts = append(cuts, r.Cut(uint64(len(cuts))))
			}
			return nil
		})
		p.wantOffset("t", numbered(7, 0, 1, count), 1)
		r.Disk.OnSync(nil)
		mu.Lock()
		for _, dir := range cuts {
			after := startIn(t, dir)
			after.dial().wantOffset("t", numbered(7, 0, 1, count), 1)
			stored := after.Stored(after.Stream("t"))
			equal(t, "records", len(stored), int(count)+1)
			for i, m := range stored {
				equal(t, "value", string(m.Payload), strconv.Itoa(i))
			}
		}
		mu.Unlock()
	}
}

func TestNothingPassesABatchThatTheDiskFailed(t *testing.T) {
	r := start(t)
	p := r.dial()
	r.Disk.OnSync(func(string) error { return syscall.EIO })
	wantCode(t, "on a failing disk", p.produce("plant", numbered(7, 0, 0, 2)).ErrorCode, kerr.KafkaStorageError)
	r.Disk.OnSync(nil)
	eventually(t, "the disk to heal", func() bool { return r.Storage().Store.Err() == nil })
	wantCode(t, "the next batch", p.produce("plant", numbered(7, 0, 2, 1)).ErrorCode, kerr.OutOfOrderSequenceNumber)
	p.wantOffset("plant", numbered(7, 0, 0, 2), 0)
	p.wantOffset("plant", numbered(7, 0, 2, 1), 2)
}

func TestProducersAreCapped(t *testing.T) {
	r := start(t)
	request := produceRequest("plant", 0, nil)
	for round := range int64(3) {
		request.Topics[0].Partitions = nil
		for id := range int64(maxProducers / 2) {
			request.Topics[0].Partitions = append(request.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Records: seal(numbered(round<<32+id, 0, 0, 1))})
		}
		ask[*kmsg.ProduceResponse](r.dial(), request)
	}
	notes, err := r.Storage().Control.Scan("producer/")
	must(t, err)
	equal(t, "notes", len(notes), maxProducers)
}

func TestProducerNoteIsVersion1(t *testing.T) {
	s := sequence{}.with(2, sent{first: 3, count: 4, done: 4, offset: 5, exact: true})
	const want = "\x01\x02\x00\x09\x00\x00\x00\x00\x00\x00\x00\x03\x00\x00\x00\x04\x00\x00\x00\x04\x00\x00\x00\x05\x00\x00\x00\x00\x00\x00\x00\x01"
	equal(t, "bytes", string(s.encode(9)), want)
	decoded, written := decodeSequence([]byte(want))
	equal(t, "decoded", fmt.Sprint(decoded, written), "{2 7 [{3 4 4 5 true}]} 9")
}

func TestBadBatchesAreRefusedWholeAndTheConnectionGoesOn(t *testing.T) {
	r := start(t)
	p := r.dial()
	altered := func(change func(*kmsg.RecordBatch)) []byte {
		b := numbered(-1, -1, 0, 2)
		change(&b)
		return seal(b)
	}
	flipped := seal(numbered(-1, -1, 0, 2))
	flipped[len(flipped)-2] ^= 1
	cases := map[*[]byte]error{
		&flipped:                            kerr.CorruptMessage,
		new([]byte{}):                       kerr.InvalidRecord,
		new(bytes.Repeat([]byte{2}, 3<<20)): kerr.MessageTooLarge,
		new(altered(func(b *kmsg.RecordBatch) { b.Magic = 1 })):                                        kerr.UnsupportedForMessageFormat,
		new(altered(func(b *kmsg.RecordBatch) { b.Attributes = 1 << 4 })):                              kerr.UnsupportedVersion,
		new(altered(func(b *kmsg.RecordBatch) { b.Attributes = 5 })):                                   kerr.UnsupportedCompressionType,
		new(altered(func(b *kmsg.RecordBatch) { b.Attributes = 1 })):                                   kerr.InvalidRecord,
		new(altered(func(b *kmsg.RecordBatch) { b.Records = b.Records[:len(b.Records)-1] })):           kerr.InvalidRecord,
		new(altered(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 1<<31-1, 1<<31-2 })): kerr.InvalidRecord,
	}
	for _, codec := range codecs {
		if compressor, _ := kgo.DefaultCompressor(codec); compressor != nil {
			bomb, kind := compressor.Compress(new(bytes.Buffer), make([]byte, 3<<20))
			cases[new(altered(func(b *kmsg.RecordBatch) { b.Records, b.Attributes = bomb, int16(kind) }))] = kerr.MessageTooLarge
		}
	}
	for data, want := range cases {
		answer := ask[*kmsg.ProduceResponse](p, produceRequest("plant", 0, *data)).Topics[0].Partitions[0]
		if !errors.Is(kerr.ErrorForCode(answer.ErrorCode), want) {
			t.Errorf("%.30x: got %d (%s), want %v", *data, answer.ErrorCode, deref(answer.ErrorMessage), want)
		}
	}
	p.wantOffset("plant", numbered(-1, -1, 0, 1), 0)
}

func TestReopeningAStreamNeitherRepeatsNorRefusesABatch(t *testing.T) {
	r := start(t)
	withShards := func(n int) error {
		return r.SetStreams(append(configured(), stream.Options{Namespace: "default", Name: "t", Shards: n, Engine: "wal", MaxBytes: 8 << 20}), limits)
	}
	must(t, withShards(1))
	stop := make(chan struct{})
	var reloading sync.WaitGroup
	reloading.Go(func() {
		for i := 0; ; i++ {
			if err := withShards(1 + i%2); err != nil {
				t.Error(err)
			}
			select {
			case <-stop:
				return
			case <-time.After(100 * time.Microsecond):
			}
		}
	})
	defer reloading.Wait()
	defer close(stop)
	p := r.dial()
	for i := range int32(300) {
		p.wantOffset("t", numbered(7, 0, i, 1), int64(i))
	}
}

func TestOnlyRecordsThatTheRouterNeverSawAreTheListenersLosses(t *testing.T) {
	r := start(t)
	r.guard("user a\ntopic write plant", "a")
	p := r.dialAs("a")
	wantCode(t, "a forbidden topic", p.produce("other", numbered(-1, -1, 0, 1)).ErrorCode, kerr.TopicAuthorizationFailed)
	p.wantOffset("plant", numbered(7, 0, 0, 1), 0)
	wantCode(t, "a gap", p.produce("plant", numbered(7, 0, 5, 3)).ErrorCode, kerr.OutOfOrderSequenceNumber)
	equal(t, "lost", r.lost(), "kafka producers invalid 3")
}

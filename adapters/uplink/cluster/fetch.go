package cluster

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fetchBytes caps an answer to Fetch, but a broker sends its first batch whatever the size.
const fetchBytes = 256 << 10

// ErrBatchTooLarge says that a batch is over the limit given to Fetching.
var ErrBatchTooLarge = errors.New("a batch is too large")

// Fetching returns the options that Fetch needs, with a cap on a batch, packed or not.
func Fetching(batchBytes int) []kgo.Opt {
	return []kgo.Opt{
		kgo.FetchMaxBytes(fetchBytes), kgo.BrokerMaxReadBytes(int32(batchBytes + fetchBytes)), kgo.MaxDecompressBatchBytes(batchBytes),
	}
}

// A Layout says where a topic's partitions are.
type Layout struct {
	Name, Cluster string
	// ID differs for a topic that was made anew. It is zero before Kafka 2.8.
	ID [16]byte
	// Leaders holds each partition's broker, or -1.
	Leaders []int32
}

// Locate reads a topic's Layout, past the library's cache.
func (c *Client) Locate(name string) (Layout, error) {
	resp, err := c.metadata(kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}})
	if err != nil {
		return Layout{}, err
	}
	if len(resp.Topics) != 1 {
		return Layout{}, kerr.UnknownTopicOrPartition
	}
	t := resp.Topics[0]
	if err := kerr.ErrorForCode(t.ErrorCode); err != nil {
		return Layout{}, err
	}
	if len(t.Partitions) == 0 {
		return Layout{}, kerr.LeaderNotAvailable
	}
	l := Layout{Name: name, ID: t.TopicID, Leaders: make([]int32, len(t.Partitions))}
	if resp.ClusterID != nil {
		l.Cluster = *resp.ClusterID
	}
	for _, p := range t.Partitions {
		if p.Partition < 0 || int(p.Partition) >= len(l.Leaders) {
			return Layout{}, kerr.LeaderNotAvailable
		}
		l.Leaders[p.Partition] = p.Leader
	}
	return l, nil
}

// A Place is an offset in a partition.
type Place struct {
	Partition int32
	Offset    int64
}

// Fetch asks a broker for committed records, which it may wait for. They come
// packed, as the library's consumer would unpack all of an answer at once.
func (c *Client) Fetch(ctx context.Context, l Layout, broker int32, from []Place, wait time.Duration) ([]kmsg.FetchResponseTopicPartition, error) {
	topic := kmsg.FetchRequestTopic{Topic: l.Name, TopicID: l.ID}
	for _, place := range from {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = place.Partition, place.Offset, fetchBytes
		topic.Partitions = append(topic.Partitions, p)
	}
	req := kmsg.NewPtrFetchRequest()
	req.Topics, req.IsolationLevel = []kmsg.FetchRequestTopic{topic}, 1
	req.MinBytes, req.MaxBytes, req.MaxWaitMillis = 1, fetchBytes, int32(wait.Milliseconds())
	c.Progress()
	resp, err := req.RequestWith(ctx, c.Broker(int(broker)))
	if err != nil {
		if strings.Contains(err.Error(), "BrokerMaxReadBytes") { // the library does not export it
			return nil, ErrBatchTooLarge
		}
		return nil, err
	}
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil || len(resp.Topics) == 0 {
		return nil, err
	}
	return resp.Topics[0].Partitions, nil
}

// Unpack gives a batch's records, within the limit given to Fetching.
func (c *Client) Unpack(records []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	records, err := c.OptValue(kgo.WithDecompressor).(kgo.Decompressor).Decompress(records, codec)
	if errors.Is(err, kgo.ErrMaxDecompress) {
		return nil, ErrBatchTooLarge
	}
	return records, err
}

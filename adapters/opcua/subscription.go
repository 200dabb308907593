package opcua

import (
	"context"
	"time"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"

	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
)

const (
	// longestPublishing keeps a long interval from holding back a value that has been sampled.
	longestPublishing = time.Second
	// A server with nothing to report says so once an interval, within these bounds.
	shortestKeepAlive, longestKeepAlive = 250 * time.Millisecond, 5 * time.Second
	// maxValuesPerMessage keeps the usual message within one chunk.
	maxValuesPerMessage = 2000

	// queueFor is the pause of the gateway that a default queue covers, within the bounds that follow.
	queueFor           = 20 * time.Second
	minQueue, maxQueue = 20, 1000
)

// A subscription has some of the points. There are several only if the server limits their size.
type subscription struct {
	id uint32
	// publishing and keepAlive are as the server has revised them.
	publishing, keepAlive time.Duration
	items                 int
	// full says that the server took no more items for it, since the last retry.
	full bool

	// next is the sequence number that is due. Those from gapStart to gapEnd have been taken, or counted as lost.
	next, gapStart, gapEnd uint32
	heard                  time.Time
	// overdue counts the server's answers to a probe, while this was silent for too long.
	overdue int
	// drained says that it has had nothing more to send, since the source was last told so.
	drained bool
}

func (s *Session) subscribe(ctx context.Context, interval time.Duration) (*subscription, error) {
	publishing := min(interval, longestPublishing)
	r, err := s.call(ctx, &ua.CreateSubscriptionRequest{
		RequestedPublishingInterval: milliseconds(publishing),
		RequestedLifetimeCount:      uint32(2 * sessionTimeout / publishing),
		RequestedMaxKeepAliveCount:  uint32(min(max(interval, shortestKeepAlive), longestKeepAlive) / publishing),
		MaxNotificationsPerPublish:  maxValuesPerMessage,
		PublishingEnabled:           true,
	}, id.CreateSubscriptionResponse_Encoding_DefaultBinary)
	if err != nil {
		return nil, err
	}
	const longest, mostCycles = time.Hour, 1 << 16 // these keep the product in range
	sub := &subscription{id: r.Uint32(), publishing: min(max(r.Milliseconds(), time.Millisecond), longest), next: 1, heard: time.Now()}
	r.Uint32() // the lifetime
	sub.keepAlive = min(sub.publishing*time.Duration(min(max(r.Uint32(), 1), mostCycles)), longest)
	return sub, r.Err()
}

func (o *Options) queueSize() uint32 {
	if o.QueueSize > 0 {
		return uint32(o.QueueSize)
	}
	return uint32(min(max(queueFor/o.Interval, minQueue), maxQueue))
}

// itemRequest has the server report a node under a handle.
func (o *Options) itemRequest(node *ua.NodeID, handle int) *ua.MonitoredItemCreateRequest {
	return &ua.MonitoredItemCreateRequest{
		ItemToMonitor: readValueID(node, ua.AttributeIDValue), MonitoringMode: ua.MonitoringModeReporting,
		RequestedParameters: &ua.MonitoringParameters{
			ClientHandle: uint32(handle), SamplingInterval: milliseconds(o.Interval), QueueSize: o.queueSize(), DiscardOldest: true,
		},
	}
}

// An itemResult is the server's answer to an itemRequest.
type itemResult struct {
	status    ua.StatusCode
	id        uint32
	sampling  time.Duration
	queueSize uint32
}

func (s *Session) monitor(ctx context.Context, sub *subscription, items []*ua.MonitoredItemCreateRequest) ([]itemResult, error) {
	request := &ua.CreateMonitoredItemsRequest{SubscriptionID: sub.id, TimestampsToReturn: ua.TimestampsToReturnBoth, ItemsToCreate: items}
	r, err := s.call(ctx, request, id.CreateMonitoredItemsResponse_Encoding_DefaultBinary)
	if err != nil {
		return nil, err
	}
	if r.Length() != len(items) {
		return nil, wire.ErrMalformed
	}
	results := make([]itemResult, len(items))
	for i := range results {
		results[i] = itemResult{wire.CodeOf(r.Status()), r.Uint32(), r.Milliseconds(), r.Uint32()}
		r.ExtensionObject() // the filter's result
	}
	return results, r.Err()
}

package opcua

import (
	"context"
	"slices"
	"time"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"

	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
	"github.com/sluice-mq/sluice/adapters/source"
)

const (
	// A point that the server refuses is tried again after firstRetry, and then up to retryGrowth times as seldom.
	firstRetry  = 4 * time.Second
	retryGrowth = 8
)

// An item is what the server has of a point.
type item struct {
	// in is nil unless the server reports it.
	in *subscription
	id uint32
	// renew says that it must be made anew, which has the server send its present value.
	renew bool
}

// monitorSome makes one request for the points that are pending, so that the others' values flow meanwhile.
func (s *subscriber) monitorSome(ctx context.Context) error {
	sub, err := s.withRoom(ctx)
	if err != nil {
		return err
	}
	if sub == nil {
		for _, point := range s.pending {
			s.refuse(point, StatusName(ua.StatusBadTooManyMonitoredItems))
		}
		s.pending = nil
		return nil
	}
	var points []int
	var requests []*ua.MonitoredItemCreateRequest
	for ; len(s.pending) > 0 && len(points) < s.batch; s.pending = s.pending[1:] {
		point := s.pending[0]
		if node, whyNot := s.indexes.resolve(s.options.Points[point].Node, s.session.namespaces); node != nil {
			points, requests = append(points, point), append(requests, s.options.itemRequest(node, point))
		} else {
			s.refuse(point, whyNot)
		}
	}
	if len(points) == 0 {
		return nil
	}
	results, err := s.session.monitor(ctx, sub, requests)
	switch {
	case isTooMuch(err) && len(points) > 1:
		s.session.monitorBatch = len(points) / 2
		s.batch, s.pending = s.session.monitorBatch, append(points, s.pending...)
		return nil
	case isTooMuch(err), codeOf(err) == ua.StatusBadTooManyMonitoredItems:
		results = slices.Repeat([]itemResult{{status: codeOf(err)}}, len(points))
	case err != nil:
		return err
	}
	s.takeResults(sub, points, results)
	return nil
}

func (s *subscriber) takeResults(sub *subscription, points []int, results []itemResult) {
	var surplus []int
	for i, point := range points {
		switch result := results[i]; {
		case result.status == ua.StatusBadTooManyMonitoredItems:
			surplus = append(surplus, point)
		case wire.IsBad(result.status):
			s.refuse(point, StatusName(result.status))
		default:
			s.items[point] = item{in: sub, id: result.id}
			sub.items++
		}
	}
	if len(surplus) == 0 {
		return
	}
	s.pending = append(surplus, s.pending...)
	if len(surplus) == len(points) && len(points) > 1 { // some servers take all of a request or nothing
		s.batch = len(points) / 2
	} else {
		sub.full, s.batch = true, s.session.monitorBatch
	}
}

// withRoom gives a subscription that may take more items, or nil if the server has no room in any.
func (s *subscriber) withRoom(ctx context.Context) (*subscription, error) {
	for _, sub := range s.subscriptions {
		if !sub.full {
			return sub, nil
		}
	}
	if slices.ContainsFunc(s.subscriptions, func(sub *subscription) bool { return sub.items == 0 }) {
		return nil, nil // so the limit is the whole server's
	}
	sub, err := s.session.subscribe(ctx, s.options.Interval)
	if err != nil {
		if len(s.subscriptions) > 0 && codeOf(err) == ua.StatusBadTooManySubscriptions {
			return nil, nil
		}
		return nil, err
	}
	s.subscriptions = append(s.subscriptions, sub)
	return sub, nil
}

func (s *subscriber) refuse(point int, reason string) {
	s.to.Publish(point, source.Reading{Quality: source.Bad, Reason: reason})
	s.retryLater()
}

func (s *subscriber) retryLater() {
	if s.retryAt.IsZero() {
		s.retryAt = time.Now().Add(s.retryDelay)
		s.retryDelay = min(2*s.retryDelay, s.longestRetry)
	}
}

// retry makes pending the points that the server does not report, and those to renew.
func (s *subscriber) retry(ctx context.Context) error {
	s.retryAt = time.Time{}
	if err := s.session.readNamespaces(ctx); err != nil { // a server may add one as it loads a program
		return err
	}
	s.noteNamespaces()
	old := map[*subscription][]uint32{}
	for point, it := range s.items {
		if it.renew {
			old[it.in] = append(old[it.in], it.id)
			it.in.items--
			s.items[point] = item{}
		}
		if s.items[point].in == nil {
			s.pending = append(s.pending, point)
		}
	}
	for _, sub := range s.subscriptions {
		sub.full = false
		for ids := range slices.Chunk(old[sub], s.session.monitorBatch) {
			request := &ua.DeleteMonitoredItemsRequest{SubscriptionID: sub.id, MonitoredItemIDs: ids}
			if _, err := s.session.call(ctx, request, id.DeleteMonitoredItemsResponse_Encoding_DefaultBinary); err != nil {
				return err
			}
		}
	}
	return nil
}

package opcua

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"

	"github.com/sluice-mq/sluice/adapters/opcua/internal/channel"
	"github.com/sluice-mq/sluice/adapters/opcua/internal/wire"
)

const (
	// maxFaults are the publish requests in a row that may fail in a way that usually passes.
	maxFaults = 10
	// maxRepublish caps the messages of one gap that are asked for again. A server keeps only a few.
	maxRepublish = 32
)

// takeResponse handles the answer to a publish request.
func (s *subscriber) takeResponse(ctx context.Context, m channel.Message) error {
	r, err := m.Open(id.PublishResponse_Encoding_DefaultBinary)
	if err != nil {
		return s.takeFault(err)
	}
	subscriptionID := r.Uint32()
	r.Each(func() { r.Uint32() }) // the messages that it could send again
	more, message := r.Byte() != 0, r.Rest()
	sequence, _, isKeepAlive := r.Uint32(), r.Timestamp(), r.Length() == 0
	if r.Err() != nil {
		return r.Err()
	}
	i := slices.IndexFunc(s.subscriptions, func(sub *subscription) bool { return sub.id == subscriptionID })
	if i < 0 {
		return s.takeFault(wire.ErrorOf(ua.StatusBadSubscriptionIDInvalid))
	}
	sub := s.subscriptions[i]
	if !s.up {
		s.up = true
		s.to.SetUp()
	}
	// A keep-alive has the number of the next message.
	if int32(sequence-sub.next) > 0 {
		message = slices.Clone(message)
		if err := s.fillGap(ctx, sub, sequence); err != nil {
			return err
		}
	}
	if isLate := sequence-sub.gapStart < sub.gapEnd-sub.gapStart; !isKeepAlive && !isLate {
		if err := s.takeMessage(sub, wire.NewReader(message)); err != nil {
			return err
		}
		sub.next = following(sequence)
		if sub.next == 1 {
			sub.gapStart, sub.gapEnd = 0, 0
		}
	}
	s.faults, s.heard = 0, time.Now()
	sub.heard, sub.overdue, sub.drained = s.heard, 0, !more
	s.confirm()
	return nil
}

// following is the next sequence number, which is never 0.
func following(sequence uint32) uint32 { return max(sequence+1, 1) }

// takeFault passes over what costs only the request. If it cost a message too, the next one shows the gap.
func (s *subscriber) takeFault(err error) error {
	s.faults++
	switch code := codeOf(err); {
	case s.faults > maxFaults:
		return err
	case code == ua.StatusBadTooManyPublishRequests:
		s.window = max(s.window-1, 1)
	case code != ua.StatusBadTimeout && code != ua.StatusBadRequestTimeout && !isTooMuch(err):
		return err
	}
	return nil
}

// fillGap asks again for the messages before a sequence number, and counts one value for each that the server no longer has.
func (s *subscriber) fillGap(ctx context.Context, sub *subscription, end uint32) error {
	if sub.gapStart == sub.gapEnd { // or else a message of an earlier gap may still come
		sub.gapStart = sub.next
	}
	sub.gapEnd = end
	if missed := end - sub.next; missed > maxRepublish && end > maxRepublish {
		s.noteLost(sub, missed-maxRepublish)
		sub.next = end - maxRepublish
	}
	for tries := 0; sub.next != end && tries < maxRepublish; tries++ {
		request := &ua.RepublishRequest{SubscriptionID: sub.id, RetransmitSequenceNumber: sub.next}
		r, err := call(ctx, s.session.channel, request, id.RepublishResponse_Encoding_DefaultBinary, s.session.timeout)
		if err == nil && isMessage(r, sub.next) {
			err = s.takeMessage(sub, r)
		} else {
			s.noteLost(sub, 1)
		}
		if err != nil && codeOf(err) == ua.StatusGood {
			return err
		}
		sub.next = following(sub.next)
	}
	if sub.next != end {
		s.noteLost(sub, end-sub.next)
		sub.next = end
	}
	return nil
}

// isMessage looks ahead, since some servers answer with an empty message for one that they lack.
func isMessage(r *wire.Reader, sequence uint32) bool {
	ahead := wire.NewReader(r.Rest())
	got, _, parts := ahead.Uint32(), ahead.Timestamp(), ahead.Length()
	return got == sequence && parts > 0
}

// noteLost has each point renewed that no later message brings, or its last change might never be known.
func (s *subscriber) noteLost(sub *subscription, messages uint32) {
	s.lost.Add(uint64(messages))
	s.unsure = true
	for point := range s.items {
		if s.items[point].in == sub {
			s.items[point].renew = true
		}
	}
}

// takeMessage publishes the values of a NotificationMessage.
func (s *subscriber) takeMessage(sub *subscription, r *wire.Reader) error {
	sequence := r.Uint32()
	r.Timestamp()
	for parts := r.Length(); parts > 0 && r.Err() == nil; parts-- {
		kind, body := r.ExtensionObject()
		part := wire.NewReader(body)
		switch kind {
		case id.DataChangeNotification_Encoding_DefaultBinary:
			part.Each(func() {
				if handle, value := part.Uint32(), part.DataValue(); part.Err() == nil {
					s.takeValue(sub, handle, value)
				}
			})
		case id.StatusChangeNotification_Encoding_DefaultBinary:
			if code := wire.CodeOf(part.Status()); wire.IsBad(code) || code == ua.StatusGoodSubscriptionTransferred {
				return fmt.Errorf("the server ended the subscription (%s); if this lasts, see its log", StatusName(code))
			}
		}
		if part.Err() != nil {
			return part.Err()
		}
	}
	s.acks = append(s.acks, &ua.SubscriptionAcknowledgement{SubscriptionID: sub.id, SequenceNumber: sequence})
	return r.Err()
}

func (s *subscriber) takeValue(sub *subscription, handle uint32, value wire.DataValue) {
	if handle >= uint32(len(s.items)) || s.items[handle].in != sub {
		return // its item has been deleted, and the new one will bring the present value
	}
	if value.Overflowed() {
		s.lost.Add(1)
	}
	// A node that a new program has put back does not revive the old item on every server.
	s.items[handle].renew = wire.CodeOf(value.Status) == ua.StatusBadNodeIDUnknown
	if s.items[handle].renew {
		s.retryLater()
	}
	s.to.Publish(int(handle), value.Reading)
}

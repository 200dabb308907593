package opcua

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"

	"github.com/sluice-mq/sluice/adapters/source"
	"github.com/sluice-mq/sluice/router/loss"
)

const (
	// publishRequests wait at the server, so that it can send while the last message is being stored.
	publishRequests = 3
	// A silent server is probed within these bounds.
	shortestQuiet, longestQuiet = 500 * time.Millisecond, 10 * time.Second
)

var errSubscriptionSilent = errors.New("the server answers, but its subscription has stopped; if this lasts, see its log")

// A subscriber has a Session report the points, until something fails.
type subscriber struct {
	session *Session
	options Options
	to      *source.Source
	lost    *loss.Counter
	indexes *indexes

	subscriptions []*subscription
	// items are by point. pending are the points to ask for next, batch at a time.
	items   []item
	pending []int
	batch   int
	// retryAt is zero while no point needs it.
	retryAt                  time.Time
	retryDelay, longestRetry time.Duration

	// window is how many publish requests the server takes at once.
	window int
	acks   []*ua.SubscriptionAcknowledgement
	// faults counts the publish requests in a row that failed.
	faults int
	// heard is when the server last showed that it works.
	heard time.Time
	// unsure says that a message was lost, and that its points have yet to be renewed.
	unsure bool
	up     bool
}

func newSubscriber(session *Session, o Options, to *source.Source, retryDelay time.Duration) *subscriber {
	s := &subscriber{
		session: session, options: o, to: to, lost: to.Losses(loss.Missing), indexes: recallIndexes(to.Memo()),
		items: make([]item, len(o.Points)), pending: make([]int, len(o.Points)), batch: session.monitorBatch,
		retryDelay: retryDelay, longestRetry: retryGrowth * retryDelay, window: publishRequests, heard: time.Now(),
	}
	for point := range s.pending {
		s.pending[point] = point
	}
	s.noteNamespaces()
	return s
}

func (s *subscriber) noteNamespaces() {
	s.to.Warn(s.indexes.update(s.options.Points, s.session.namespaces))
	s.to.SetMemo(s.indexes.memo())
}

// run returns why it can go no further.
func (s *subscriber) run(ctx context.Context) error {
	for ctx.Err() == nil {
		if err := s.maintain(ctx); err != nil {
			return err
		}
		if err := s.receive(ctx); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *subscriber) maintain(ctx context.Context) error {
	if len(s.pending) > 0 {
		return s.monitorSome(ctx)
	}
	if s.unsure || !s.retryAt.IsZero() && !time.Now().Before(s.retryAt) {
		s.unsure = false
		return s.retry(ctx)
	}
	return nil
}

// receive takes the next message, and all those that came during a call.
func (s *subscriber) receive(ctx context.Context) error {
	c := s.session.channel
	for more := true; more; more = c.HasEarly() && ctx.Err() == nil {
		for c.Outstanding() < s.window {
			if err := c.Send(&ua.PublishRequest{SubscriptionAcknowledgements: s.acks}); err != nil {
				return err
			}
			s.acks = s.acks[:0]
		}
		m, ok, err := c.Receive(ctx, s.nextDuty())
		if ok {
			err = s.takeResponse(ctx, m)
		}
		if err != nil {
			return err
		}
	}
	return s.checkAlive(ctx)
}

// nextDuty is when there is something else to do than wait.
func (s *subscriber) nextDuty() time.Time {
	due := s.heard.Add(s.quiet())
	switch {
	case len(s.pending) > 0 || s.unsure:
		return time.Now()
	case !s.retryAt.IsZero() && s.retryAt.Before(due):
		return s.retryAt
	}
	return due
}

// quiet is how long the server may be silent before it is probed. A probe also keeps the Session.
func (s *subscriber) quiet() time.Duration {
	quiet := longestQuiet
	if s.session.lifetime > 0 {
		quiet = min(quiet, s.session.lifetime/3)
	}
	for _, sub := range s.subscriptions {
		quiet = min(quiet, 2*sub.keepAlive)
	}
	return max(quiet, shortestQuiet)
}

// checkAlive judges by a probe and not by the clock alone, since it may be the gateway that has paused.
func (s *subscriber) checkAlive(ctx context.Context) error {
	isOverdue := func(sub *subscription) bool {
		// Some servers count a cycle or two more than they have agreed to.
		allowed := 2*(sub.keepAlive+2*sub.publishing) + s.session.timeout
		return time.Since(sub.heard) > allowed+time.Duration(sub.overdue)*s.session.timeout
	}
	if time.Since(s.heard) < s.quiet() && !slices.ContainsFunc(s.subscriptions, isOverdue) {
		return nil
	}
	state := readValueID(ua.NewNumericNodeID(0, id.Server_ServerStatus_State), ua.AttributeIDValue)
	request := &ua.ReadRequest{NodesToRead: []*ua.ReadValueID{state}}
	_, err := call(ctx, s.session.channel, request, id.ReadResponse_Encoding_DefaultBinary, s.session.timeout)
	if err != nil && codeOf(err) != ua.StatusBadUserAccessDenied {
		return err
	}
	s.heard = time.Now()
	for _, sub := range s.subscriptions {
		if !s.session.channel.HasEarly() && isOverdue(sub) {
			sub.overdue++
		}
		if sub.overdue > 1 {
			return errSubscriptionSilent
		}
	}
	return nil
}

// confirm lets unchanged values be repeated, once every subscription has shown that it has no newer ones.
func (s *subscriber) confirm() {
	if s.unsure || len(s.pending) > 0 || slices.ContainsFunc(s.subscriptions, func(sub *subscription) bool { return !sub.drained }) {
		return
	}
	for _, sub := range s.subscriptions {
		sub.drained = false
	}
	s.to.Confirm()
}

package route

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/route/formula"
	"github.com/sluice-mq/sluice/wal/pace"
)

// ReplyTopic is where responders answer a Route.
func ReplyTopic(route string) string { return "replies/$route/" + route }

// errorHeader marks an answer as a failure, and gives the reason.
const errorHeader = "reply-error"

func (p *pipeline) rpc(o *RPC) stage {
	to := compiled(p, formula.ParseTemplate, o.Topic)
	p.width, p.calls, p.asks = max(p.width, o.Concurrency), true, true
	ask := func(ctx context.Context, it *item) (err error) {
		request := it.Message
		if request.Topic, err = p.topicOf(to, it); err != nil {
			return err
		}
		answer, err := p.outside.call(ctx, o, request)
		switch {
		case tooLarge(err):
			return err
		case err != nil:
			return fmt.Errorf("%w on a request: %w", errStalled, err)
		case answer == nil:
			return fmt.Errorf("no answer came on %.200s within %v (requests sent: %d)", request.Topic, o.Timeout, o.Retries+1)
		case len(answer.Headers) > 0:
			return fmt.Errorf("the responder failed: %.200q", answer.Headers[0].Value)
		case o.Into != "":
			return p.setMember(it, o.Into, answer.Payload)
		}
		it.Payload, it.ContentType, it.Text = answer.Payload, answer.ContentType, answer.Text
		return nil
	}
	return stage{apply: func(ctx context.Context, items []*item, verdict func(*item, error)) {
		var calls errgroup.Group
		calls.SetLimit(o.Concurrency)
		verdicts := make([]error, len(items))
		for i, it := range items {
			calls.Go(func() error { verdicts[i] = ask(ctx, it); return nil })
		}
		_ = calls.Wait()
		for i, it := range items {
			verdict(it, verdicts[i])
		}
	}}
}

// replies is the Destination of a Route's ReplyTopic.
type replies struct {
	mu      sync.Mutex
	awaited map[string]chan *router.Message // by correlation data
}

func (*replies) Role(*router.Message) router.Role { return router.Subscriber }

func (*replies) Stage(*router.Publish, *router.Message, []*router.Binding) error { return nil }

func (r *replies) Deliver(m *router.Message, _ []*router.Binding) {
	caller := r.take(string(m.Correlation))
	if caller == nil {
		return
	}
	answer := &router.Message{Payload: bytes.Clone(m.Payload), ContentType: strings.Clone(m.ContentType), Text: m.Text}
	if i := slices.IndexFunc(m.Headers, func(h router.Header) bool { return h.Name == errorHeader }); i >= 0 {
		answer.Headers = []router.Header{{Name: errorHeader, Value: strings.Clone(m.Headers[i].Value)}}
	}
	caller <- answer
}

func (r *replies) await(id string) <-chan *router.Message {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.awaited[id] = make(chan *router.Message, 1)
	return r.awaited[id]
}

func (r *replies) take(id string) chan *router.Message {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer delete(r.awaited, id)
	return r.awaited[id]
}

// call gives every try the same correlation data, so that a late answer counts.
// That is random, so that only who may read the request can answer it.
func (r *Route) call(ctx context.Context, o *RPC, request router.Message) (*router.Message, error) {
	id := rand.Text()
	answer := r.replies.await(id)
	defer r.replies.take(id)
	request.ReplyTo, request.Correlation, request.Retain = ReplyTopic(r.options.Name), []byte(id), false
	request.QoS, request.Sender, request.Native = router.AtLeastOnce, Reader(r.options.Name), nil
	for range o.Retries + 1 {
		// A request that waits in a Queue is of no use once it is given up on.
		request.Expires = r.storage.Clock.Now() + o.Timeout.Microseconds()
		// A responder that reads a Queue sees the request only once it is stored.
		p := router.Publish{Messages: []*router.Message{&request}, AllOrNothing: true, Retried: true, Sender: r.newSender(), Pace: pace.AtOnce}
		if _, err := access.System(r.home).Publish(ctx, &p); err != nil {
			return nil, err
		}
		select {
		case m := <-answer:
			return m, nil
		case <-time.After(o.Timeout):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, nil
}

package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	defaultTimeout = 2 * time.Second
	// failureHeader turns a reply into a failure, and has the reason.
	failureHeader  = "reply-error"
	maxReasonBytes = 1000
)

// ErrTimeout says that a request left and no reply came in time. It may still have been acted on.
var ErrTimeout = fmt.Errorf("no reply came: %w", context.DeadlineExceeded)

// A ResponderError is a responder's answer that it failed.
type ResponderError struct{ Reason string }

func (e *ResponderError) Error() string { return "the responder failed: " + e.Reason }

// A requester sends on the connection that awaits the replies, so that after an outage no
// request leaves before its reply can come. It connects at the first request.
type requester struct {
	client  *Client
	replyTo string

	opening *semaphore.Weighted // guards link
	link    *link

	mu      sync.Mutex
	waiting map[string]chan *Delivery // by correlation
}

// Request sends a message and waits for the first reply, until ctx's deadline or, if it has none, for 2 s.
// It sets ReplyTo, and unless they are set, a random Correlation and an Expiry that ends with the wait.
//
// The error is [ErrTimeout] if no reply came, a [*ResponderError] if the responder failed,
// and otherwise as from [Client.Send].
func (c *Client) Request(ctx context.Context, m Message) (*Delivery, error) {
	if _, ok := ctx.Deadline(); !ok {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, defaultTimeout)
		defer cancel()
	}
	r := &c.requests
	deadline, _ := ctx.Deadline()
	m.ReplyTo, m.Expiry = r.replyTo, cmp.Or(m.Expiry, max(time.Until(deadline), 1))
	if len(m.Correlation) == 0 {
		m.Correlation = []byte(rand.Text()) // AMQP takes only text
	}
	pb, err := m.packet(1)
	if err != nil {
		return nil, err
	}
	l, err := r.open(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	replies, forget, err := r.expect(string(m.Correlation))
	if err != nil {
		return nil, err
	}
	defer forget()
	p := &Pending{packet: pb}
	if err := l.start(ctx, p); err != nil {
		return nil, err
	}
	reply, err := await(ctx, p, replies)
	if errors.Is(err, ErrTimeout) {
		err = fmt.Errorf("%w; check that a responder takes %.200q, and that it may write and this account may read %.200q", err, m.Topic, r.replyTo)
	}
	return reply, err
}

// await takes a reply that overtakes the request's PUBACK, as that of a live subscriber does.
func await(ctx context.Context, p *Pending, replies <-chan *Delivery) (*Delivery, error) {
	defer p.canceled.Store(true)
	for acked := p.done; ; acked = nil {
		select {
		case reply := <-replies:
			for _, h := range reply.Headers {
				if h.Name == failureHeader {
					return nil, &ResponderError{h.Value}
				}
			}
			return reply, nil
		case <-acked:
			if p.err != nil {
				return nil, p.err
			}
		case <-p.link.ctx.Done():
			p.canceled.Store(true)
			return nil, p.failure(context.Cause(p.link.ctx))
		case <-ctx.Done():
			p.canceled.Store(true)
			if p.written.Load() && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				return nil, p.link.explain(ErrTimeout)
			}
			return nil, p.failure(p.link.explain(ctx.Err()))
		}
	}
}

func (r *requester) open(ctx context.Context) (*link, error) {
	if err := r.opening.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer r.opening.Release(1)
	if r.link != nil && r.link.ctx.Err() == nil {
		return r.link, nil
	}
	r.client.removeChild(r.link)
	l := &link{client: r.client, subscribe: subscribeTo(r.replyTo, nil), receive: r.receive}
	if err := l.open(ctx); err != nil {
		return nil, err
	}
	r.link = l
	return addChild(r.client, l)
}

func (r *requester) expect(correlation string) (replies chan *Delivery, forget func(), err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting[correlation] != nil {
		return nil, nil, invalid("another request with this Correlation still awaits its reply")
	}
	replies = make(chan *Delivery, 1)
	r.waiting[correlation] = replies
	return replies, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.waiting, correlation)
	}, nil
}

// receive drops replies that are late, repeated or for someone else.
func (r *requester) receive(_ context.Context, d *Delivery) {
	correlation := d.Correlation
	if find := r.client.options.Correlate; find != nil {
		correlation = find(d)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	select {
	case r.waiting[string(correlation)] <- d:
	default:
	}
}

// Responder returns a Handler that sends respond's answer to the requester, filling in its Topic
// and Correlation. An error or a panic is an answer too: the requester gets its text as a
// [*ResponderError], and the request is acked. A message with no ReplyTo is handled and not answered.
func (c *Client) Responder(respond func(ctx context.Context, request *Delivery) (Message, error)) Handler {
	return func(ctx context.Context, d *Delivery) error {
		var reply Message
		topic, replyTo, correlation := d.Topic, d.ReplyTo, d.Correlation
		err := guarded(func() (err error) {
			reply, err = respond(ctx, d)
			return err
		})
		if replyTo == "" {
			return err
		}
		if err == nil {
			reply.Topic, reply.Correlation = replyTo, correlation
			// A reply that can never be sent is a failure, and no cause to do the work again.
			if err = c.Send(ctx, reply); !isPermanent(err) {
				return err
			}
		}
		c.logFailure(topic, err)
		reason := err.Error()
		reason = strings.ToValidUTF8(strings.ReplaceAll(reason[:min(len(reason), maxReasonBytes)], "\x00", "?"), "?")
		err = c.Send(ctx, Message{Topic: replyTo, Correlation: correlation, Headers: []Header{{failureHeader, reason}}})
		if isPermanent(err) {
			return nil // there is nowhere to answer
		}
		return err
	}
}

// isPermanent reports whether a refusal will stand however often it is asked.
func isPermanent(err error) bool { return errors.Is(err, ErrInvalid) || errors.Is(err, ErrDenied) }

package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/eclipse/paho.golang/paho"
)

// User properties of a SUBSCRIBE.
const (
	ackProperty      = "sluice-ack"
	prefetchProperty = "sluice-prefetch"
)

const (
	defaultPrefetch = 16
	maxPrefetch     = 1000
	streamPrefix    = "$stream/"
	ackPrefix       = "$ack/"
	nackPrefix      = "$nack/"
	rejectPrefix    = "$reject/"
)

// ErrReceipt says that a delivery is settled already, or that its connection or its time has gone.
// A message that was not acked comes again.
var ErrReceipt = errors.New("the receipt is no longer good")

// PullOptions are a [PullConsumer]'s settings.
type PullOptions struct {
	// Prefetch caps a Queue's messages that the consumer holds unsettled, received or not.
	// It is at most 1,000, and 16 by default.
	Prefetch int
}

// A PullConsumer receives when it is asked to.
type PullConsumer struct {
	link *link
	// deliveries has no buffer. What waits does so in paho, and goes with its connection and its receipt.
	deliveries chan *Delivery
}

// Pull subscribes to a source, which is one of:
//
//   - a [Queue], whose consumers compete for its messages, and settle each;
//   - a Topic filter such as "factory/+/temp", which gives what is published while connected;
//   - anything else that an MQTT client may subscribe to, such as "$table/state", but for a
//     Stream, which is for [Client.Read].
func (c *Client) Pull(ctx context.Context, source string, options *PullOptions) (*PullConsumer, error) {
	p, err := c.pull(ctx, source, cmp.Or(orZero(options).Prefetch, defaultPrefetch))
	if err != nil {
		return nil, err
	}
	return addChild(c, p)
}

func (c *Client) pull(ctx context.Context, source string, prefetch int) (*PullConsumer, error) {
	if prefetch < 1 || prefetch > maxPrefetch {
		return nil, invalid("Prefetch must be from 1 to 1,000")
	}
	if strings.HasPrefix(source, streamPrefix) {
		return nil, invalid("a consumer would lose its place in a Stream at each reconnect; use Read")
	}
	var properties paho.UserProperties
	if strings.HasPrefix(source, Queue("")) {
		properties.Add(ackProperty, "manual").Add(prefetchProperty, strconv.Itoa(prefetch))
	}
	p := &PullConsumer{deliveries: make(chan *Delivery)}
	p.link = &link{
		client:    c,
		subscribe: subscribeTo(source, properties),
		receive: func(ctx context.Context, d *Delivery) {
			select {
			case p.deliveries <- d:
			case <-ctx.Done():
			}
		},
	}
	return p, p.link.open(ctx)
}

// subscribeTo returns a hook that subscribes to a source.
func subscribeTo(source string, properties paho.UserProperties) func(context.Context, *conn) error {
	return func(ctx context.Context, c *conn) error {
		_, err := c.subscribe(ctx, source, properties)
		return subscribeError(source, err)
	}
}

// subscribeError names the source, and marks a refusal that will stand.
func subscribeError(source string, err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("subscribing to %.200q: %w", source, err)
	if isPermanent(err) {
		return finalError{err}
	}
	return err
}

// Receive waits for a message, also through an outage. Apart from ctx's errors it gives only
// final ones: [ErrClosed], or why the source can no longer be had.
func (p *PullConsumer) Receive(ctx context.Context) (*Delivery, error) {
	select {
	case d := <-p.deliveries:
		return d, nil
	case <-p.link.ctx.Done():
		return nil, context.Cause(p.link.ctx)
	case <-ctx.Done():
		return nil, p.link.explain(ctx.Err())
	}
}

// Ack removes a message from its Queue. Deliveries may be settled in any order, at any time within
// the Queue's ack_timeout. The empty receipt, which other sources give, needs no settling.
func (p *PullConsumer) Ack(ctx context.Context, receipt string) error {
	return p.link.settle(ctx, ackPrefix, receipt)
}

// Nack gives a message back to its Queue, to be delivered again.
func (p *PullConsumer) Nack(ctx context.Context, receipt string) error {
	return p.link.settle(ctx, nackPrefix, receipt)
}

// Reject gives up on a message, which its Queue then treats as a dead letter.
func (p *PullConsumer) Reject(ctx context.Context, receipt string) error {
	return p.link.settle(ctx, rejectPrefix, receipt)
}

// Close gives back what is not settled.
func (p *PullConsumer) Close() error {
	defer p.link.client.removeChild(p)
	return p.link.close()
}

func (l *link) settle(ctx context.Context, prefix, receipt string) error {
	if receipt == "" {
		return nil
	}
	pb, err := (&Message{Topic: prefix + receipt}).packet(1)
	if err == nil {
		_, err = l.call(ctx, pb)
	}
	if r, ok := err.(*refusalError); ok && r.code == codeNotAccepted { //nolint:errorlint // a wrapped one is why the link ended
		return fmt.Errorf("%w (%s)", ErrReceipt, r.reason)
	}
	return err
}

// settleOneWay does not wait, since the only remedy for a failure is the redelivery that follows it.
func (l *link) settleOneWay(prefix, receipt string) {
	if pb, err := (&Message{Topic: prefix + receipt}).packet(0); err == nil && receipt != "" {
		_ = l.start(l.ctx, &Pending{packet: pb})
	}
}

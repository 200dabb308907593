package bridge

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/router/stream"
)

// retryPoll is how often a retry looks whether it is done.
const retryPoll = 20 * time.Millisecond

func (b *Bridge) forwardOf(stream string) (*forwarder, error) {
	return forward.Find(b.forwards, b.where(), stream)
}

// Asides lists the oldest records of a Stream that are set aside, and counts them all.
func (b *Bridge) Asides(name string) (list []stream.AsideRecord, total uint64, err error) {
	f, err := b.forwardOf(name)
	if err != nil {
		return nil, 0, err
	}
	return f.Aside.List()
}

// DiscardAsides deletes a Stream's records that were set aside, and counts them.
func (b *Bridge) DiscardAsides(name string) (uint64, error) {
	f, err := b.forwardOf(name)
	if err != nil {
		return 0, err
	}
	return f.DiscardAside(), nil
}

// RetryAsides offers the remote a Stream's records that were set aside. Those that
// it still refuses stay. If the wait is cut short, the Bridge goes on with them.
func (b *Bridge) RetryAsides(ctx context.Context, name string) (sent, refused uint64, err error) {
	f, err := b.forwardOf(name)
	if err != nil {
		return 0, 0, err
	}
	if cause := b.link.Fault.Cause(); cause != "" {
		return 0, 0, fmt.Errorf("bridge %s is down: %s", b.options.Name, cause)
	}
	sentBefore, refusedBefore, end := f.resent.Load(), f.refusedAgain.Load(), f.Aside.Span().Next
	f.retryEnd.Store(end)
	b.link.Wake()
	for f.Aside.Span().First < end {
		select {
		case <-time.After(retryPoll):
		case <-ctx.Done():
			return 0, 0, ctx.Err()
		case <-b.link.Stopping().Done():
			return 0, 0, errors.New("the bridge was stopped before all were sent; try again")
		}
	}
	return f.resent.Load() - sentBefore, f.refusedAgain.Load() - refusedBefore, nil
}

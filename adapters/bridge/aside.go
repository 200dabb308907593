package bridge

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

// retryPoll is how often a retry looks whether it is done.
const retryPoll = 20 * time.Millisecond

// keep copies a record that the remote refused, so that the Stream may roll past it.
func (s *session) keep(ctx context.Context, f *flight, cause string) error {
	l, page := f.lane, wal.Page{MaxRecords: 1}
	if err := l.log.Read(f.offset, &page); err != nil {
		return err
	}
	if len(page.Records) == 0 || page.Records[0].Offset != f.offset {
		return nil // the Stream has dropped it
	}
	data := page.Records[0].Data
	if l.retries {
		head, message := stream.SplitAside(data)
		return l.aside.AddAgain(ctx, head.ID, cause, message)
	}
	o := l.Stream.Options()
	return l.aside.Add(ctx, fmt.Sprintf("%s/%s/%s/%d/%s/%d", s.options.Gateway, o.Namespace, o.Name, l.shard, f.epoch, f.offset), cause, data)
}

// readAside is a read of the records that are set aside, as their Stream had them.
func (l *lane) readAside(from uint64, p *wal.Page) error {
	p.MaxRecords = int(min(uint64(p.MaxRecords), l.end()-from))
	err := l.log.Read(from, p)
	for i := range p.Records {
		_, p.Records[i].Data = stream.SplitAside(p.Records[i].Data)
	}
	return err
}

// Name is the Bridge's.
func (b *Bridge) Name() string { return b.options.Name }

func (b *Bridge) forwardOf(name string) (*forward, error) {
	for _, f := range b.forwards {
		if f.name == name {
			return f, nil
		}
	}
	return nil, fmt.Errorf("bridge %s does not forward a Stream called %q", b.options.Name, name)
}

// Asides lists the oldest records of a Stream that are set aside, and counts them all.
func (b *Bridge) Asides(name string) (list []stream.AsideRecord, total uint64, err error) {
	f, err := b.forwardOf(name)
	if err != nil {
		return nil, 0, err
	}
	return f.aside.List()
}

// DiscardAsides deletes a Stream's records that were set aside, and counts them.
func (b *Bridge) DiscardAsides(name string) (uint64, error) {
	f, err := b.forwardOf(name)
	if err != nil {
		return 0, err
	}
	discarded := f.aside.Discard()
	if discarded > 0 {
		b.log.Warn("discarded what was set aside", "event", "discard", "stream", f.name, "records", discarded)
	}
	return discarded, nil
}

// RetryAsides offers the remote a Stream's records that were set aside. Those that
// it still refuses stay. If the wait is cut short, the Bridge goes on with them.
func (b *Bridge) RetryAsides(ctx context.Context, name string) (sent, refused uint64, err error) {
	f, err := b.forwardOf(name)
	if err != nil {
		return 0, 0, err
	}
	if cause := b.Status().Error; cause != "" {
		return 0, 0, fmt.Errorf("bridge %s is down: %s", b.options.Name, cause)
	}
	sentBefore, refusedBefore, end := f.resent.Load(), f.refusedAgain.Load(), f.aside.Span().Next
	f.retryEnd.Store(end)
	b.nudge()
	for f.aside.Span().First < end {
		select {
		case <-time.After(retryPoll):
		case <-ctx.Done():
			return 0, 0, ctx.Err()
		case <-b.stopping.Done():
			return 0, 0, errors.New("the bridge was stopped before all were sent; try again")
		}
	}
	return f.resent.Load() - sentBefore, f.refusedAgain.Load() - refusedBefore, nil
}

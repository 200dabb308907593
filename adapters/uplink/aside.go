package uplink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/adapters/internal/link"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

// Asides lists the oldest records of a Stream that are set aside, and counts them all.
func (u *Uplink) Asides(name string) (list []stream.AsideRecord, total uint64, err error) {
	f, err := u.forwardOf(name)
	if err != nil {
		return nil, 0, err
	}
	return f.Aside.List()
}

// RetryAsides sends a Stream's records that were set aside, marked as resent.
// Those that Kafka still refuses stay.
func (u *Uplink) RetryAsides(ctx context.Context, stream string) (Replayed, error) {
	f, err := u.forwardOf(stream)
	if err != nil {
		return Replayed{}, err
	}
	span := f.Aside.Span()
	if span.Len() == 0 {
		return Replayed{}, nil
	}
	u.link.Log.Info("trying what was set aside again", "event", "resend", "stream", f.Name, "records", span.Len())
	return u.replay(&replay{Source: f.AsideSource(), ctx: ctx}, f, span)
}

// DiscardAsides deletes a Stream's records that were set aside, and counts them. Their Gaps stay declared.
func (u *Uplink) DiscardAsides(stream string) (uint64, error) {
	f, err := u.forwardOf(stream)
	if err != nil {
		return 0, err
	}
	if !f.replaying.CompareAndSwap(false, true) {
		return 0, f.busy()
	}
	defer f.replaying.Store(false)
	discarded := f.DiscardAside()
	if discarded > 0 {
		f.freed.Store(true)
		u.link.Wake()
	}
	return discarded, nil
}

// reject passes a record that will not be sent. One that there is no room to set
// aside stays in the Stream, and its forward waits in front of it.
func (s *session) reject(l *sender, r wal.Record, cause stream.Cause, detail string) error {
	f := l.forward
	err := l.source.reject(s.ctx, r, cause, detail)
	if errors.Is(err, wal.ErrFull) {
		// Kafka is asked again after the pause, as the topic may take it by then.
		l.rejection, f.noRoom = "", true
		f.pauseFor(fmt.Sprintf("there is no room to set a record aside (%v); sluice aside discard makes room, or have Kafka take it: %s", err, detail),
			max(link.MaxRefusedDelay, time.Duration(len(r.Data)/probeRate)*time.Second))
		return errPaused
	} else if err != nil {
		return s.localFailure(l, err)
	}
	if f.noRoom {
		f.resume()
	}
	return s.pass(l, forward.After(r), 0)
}

package bridge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/internal/forward"
	"github.com/sluice-mq/sluice/adapters/internal/link"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// failure is the lowest reason code that is one.
	failure = 0x80
	// An isolation sends a probe after failuresAlone, and gives up after failuresAfterProbe more.
	failuresAlone      = 3
	failuresAfterProbe = 2
	// recently is how long a repeat of a Message surprises nobody.
	recently = time.Minute
	// keptGaps caps a Cursor's Gaps. Older ones are in the ledger.
	keptGaps        = 32
	maxExcerptBytes = 100
	// retryPoll is how often a retry looks whether it is done.
	retryPoll = 20 * time.Millisecond
)

// An isolation finds out why the remote refuses a record without saying, as an MQTT
// 3.1.1 broker must by hanging up. The record is sent alone, and is set aside only
// if it keeps failing just after another, the probe, was taken. A remote that
// is full or a link that flaps fails the probe too, and costs nothing.
type isolation struct {
	offset uint64
	// failures counts the tries alone, and afterProbe those that followed a probe.
	failures, afterProbe int
	probe                uint64
	// probeNext says that the probe goes next, and probeTaken that it has just been taken.
	probeNext, probeTaken bool
}

func newIsolation(f *pending) *isolation {
	// Repeating the last Message keeps the order. Failing that, the next must go early.
	if l := f.sender; time.Since(l.takenAt) < recently {
		return &isolation{offset: f.Offset, probe: l.taken}
	}
	return &isolation{offset: f.Offset, probe: f.Offset + 1}
}

// classifyHangup deals with what was in flight when the remote hung up.
func (s *session) classifyHangup(code byte, cause string) {
	s.hangups.note(s.republish.unacked)
	s.noteExtraHangup()
	switch {
	case len(s.requests) > 0: // a SUBSCRIBE may be the cause
	case s.alone != nil && s.alone.probe:
		s.probeAnswered(s.alone, false)
	case s.alone != nil:
		s.refused(s.alone, code, cause)
		s.commit()
	default:
		for _, l := range s.senders {
			if l.Len() > 0 {
				l.isolation = newIsolation(l.Oldest())
			}
		}
	}
}

// refused deals with a sender's oldest record, which the remote did not take.
func (s *session) refused(f *pending, code byte, cause string) {
	l, final, wait := f.sender, false, true
	switch code {
	case packets.ErrTopicNameInvalid.Code, packets.ErrPayloadFormatInvalid.Code, packets.ErrPacketTooLarge.Code, packets.ErrRetainNotSupported.Code:
		final = true
	case packets.ErrNotAuthorized.Code:
		if final = l.forward.options.SetAsideDenied; !final {
			cause += `; grant the right, or set when_denied = "set_aside"`
		}
	case 0, packets.ErrUnspecifiedError.Code, packets.ErrMalformedPacket.Code, packets.ErrProtocolViolation.Code, packets.ErrImplementationSpecificError.Code:
		if l.isolation == nil || l.isolation.offset != f.Offset {
			l.isolation = newIsolation(f)
		}
		t := l.isolation
		t.failures++
		if t.probeTaken {
			t.afterProbe++
		}
		// With no pause before the probe, a remote that recovers is met by the record itself.
		t.probeNext = t.failures >= failuresAlone
		final, wait = t.afterProbe >= failuresAfterProbe, !t.probeNext
		if l.retries() { // it stays set aside, so a mistake costs nothing
			final, t.probeNext = t.probeNext, false
		}
	}
	if final {
		err := s.setAside(l, wal.Record{Epoch: f.epoch, Offset: f.Offset}, f.topic, cause, code != packets.ErrNotAuthorized.Code || l.retries())
		if err == nil {
			s.finish(l, false)
			return
		}
		cause, wait = err.Error(), true
	}
	l.rewind()
	if wait {
		l.Pause.Begin(fmt.Sprintf("%q: %s", f.topic, cause), 0)
	}
}

// sendProbe sends an isolation's probe or, if that record cannot be sent, picks another.
func (s *session) sendProbe(l *sender) {
	t := l.isolation
	err := io.EOF
	if t.probe < l.End() {
		err = l.Peek(t.probe, &s.page)
	}
	if errors.Is(err, wal.ErrNotYet) {
		return
	} else if err != nil {
		t.probeNext = false
		t.probe = min(t.probe, t.offset+1)
		l.Pause.Delay() // with no probe to be had, only the record can be tried
		return
	}
	if len(s.page.Records) == 1 && s.page.Records[0].Offset == t.probe {
		if p, err := s.prepare(l, s.page.Records[0]); err == nil {
			s.alone = s.publish(l, s.page.Records[0], p)
			s.alone.probe, t.probeNext = true, false
			return
		}
	}
	t.probe = max(t.probe, t.offset) + 1
}

func (s *session) probeAnswered(f *pending, taken bool) {
	l, t := f.sender, f.sender.isolation
	if taken {
		s.taken(f)
	}
	if t == nil {
		return // the Stream has dropped the record
	}
	t.probeTaken = taken
	if !taken {
		t.afterProbe = 0
		if t.probe > t.offset {
			t.probe++ // it may be as bad as the record
		}
		l.Pause.Delay()
	}
}

// setAside declares that a record has not reached the remote. It is kept unless the config gives it up.
func (s *session) setAside(l *sender, r wal.Record, topic, cause string, kept bool) error {
	// The connection may be gone, which is how some remotes refuse.
	ctx, cancel := context.WithTimeout(context.Background(), link.StopGrace)
	defer cancel()
	if kept {
		if err := l.keep(ctx, r, cause); err != nil {
			return fmt.Errorf("it cannot be set aside (%w); sluice aside discard makes room, or have the remote take it: %s", err, cause)
		}
	}
	if l.retries() {
		l.forward.refusedAgain.Add(1)
		return nil
	}
	if err := l.shard.Declare(ctx, r, stream.SetAside, fmt.Sprintf("%q: %s", excerpt(topic), cause)); err != nil {
		return err
	}
	if gaps := l.forward.Cursor.Gaps(); len(gaps) > keptGaps {
		_ = l.forward.Cursor.Forget(ctx, gaps[0]) // else it is only kept longer
	}
	return nil
}

// keep copies a record into the Aside, so that the Stream may roll past it. One with no Data is read again.
func (l *sender) keep(ctx context.Context, r wal.Record, cause string) error {
	if r.Data == nil {
		page := wal.Page{MaxRecords: 1}
		if err := l.Source.Log().ReadContext(ctx, r.Offset, &page); err != nil {
			return err
		}
		if len(page.Records) == 0 || page.Records[0].Offset != r.Offset {
			return nil // the Stream has dropped it
		}
		r = page.Records[0]
	}
	return l.Source.Keep(ctx, r, cause)
}

// RetryAsides offers the remote a Stream's records that were set aside. Those that
// it still refuses stay. If the wait is cut short, the Bridge goes on with them.
func (b *Bridge) RetryAsides(ctx context.Context, name string) (outcome forward.Replayed, err error) {
	f, err := b.Find(name)
	if err != nil {
		return outcome, err
	}
	if cause := b.link.Fault.Cause(); cause != "" {
		return outcome, fmt.Errorf("bridge %s is down: %s", b.options.Name, cause)
	}
	sentBefore, refusedBefore, end := f.resent.Load(), f.refusedAgain.Load(), f.Aside.Span().Next
	f.retryEnd.Store(end)
	b.link.Wake()
	for f.Aside.Span().First < end {
		select {
		case <-time.After(retryPoll):
		case <-ctx.Done():
			return outcome, ctx.Err()
		case <-b.link.Stopping().Done():
			return outcome, errors.New("the bridge was stopped before all were sent; try again")
		}
	}
	return forward.Replayed{Sent: f.resent.Load() - sentBefore, Refused: f.refusedAgain.Load() - refusedBefore}, nil
}

// excerpt cuts a Topic down to what a report needs.
func excerpt(topic string) string {
	if len(topic) <= maxExcerptBytes {
		return topic
	}
	return strings.ToValidUTF8(topic[:maxExcerptBytes-3], "") + "..."
}

package bridge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/sluice-mq/sluice/adapters/internal/link"
	"github.com/sluice-mq/sluice/router/stream"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// failure is the lowest reason code that is one.
	failure = 0x80
	// A trial calls a witness after failuresAlone, and gives up after failuresVouched more.
	failuresAlone   = 3
	failuresVouched = 2
	// recently is how long a repeat of a Message surprises nobody.
	recently = time.Minute
	// keptGaps caps a Cursor's Gaps. Older ones are in the ledger.
	keptGaps        = 32
	maxExcerptBytes = 100
)

// A trial finds out why the remote refuses a record without saying, as an MQTT
// 3.1.1 broker must by hanging up. The record is sent alone, and is set aside only
// if it keeps failing just after another, the witness, was taken. A remote that
// is full or a link that flaps fails the witness too, and costs nothing.
type trial struct {
	offset uint64
	// failures counts the tries alone, and strikes those that followed a witness.
	failures, strikes int
	witness           uint64
	// call says that the witness goes next, and vouched that it has just been taken.
	call, vouched bool
}

func newTrial(f *flight) *trial {
	// Repeating the last Message keeps the order. Failing that, the next must go early.
	if l := f.lane; time.Since(l.takenAt) < recently {
		return &trial{offset: f.Offset, witness: l.taken}
	}
	return &trial{offset: f.Offset, witness: f.Offset + 1}
}

// blame deals with what was in flight when the remote hung up.
func (s *session) blame(code byte, cause string) {
	switch {
	case len(s.requests) > 0: // a SUBSCRIBE may be the cause
	case s.solo != nil && s.solo.witness:
		s.heardWitness(s.solo, false)
	case s.solo != nil:
		s.refused(s.solo, code, cause)
		s.settle()
	default:
		for _, l := range s.lanes {
			if l.Len() > 0 {
				l.trial = newTrial(l.Oldest())
			}
		}
	}
}

// refused deals with a lane's first flight, which the remote did not take.
func (s *session) refused(f *flight, code byte, cause string) {
	l, final, wait := f.lane, false, true
	switch code {
	case packets.ErrTopicNameInvalid.Code, packets.ErrPayloadFormatInvalid.Code, packets.ErrPacketTooLarge.Code, packets.ErrRetainNotSupported.Code:
		final = true
	case packets.ErrNotAuthorized.Code:
		if final = l.forward.options.SetAsideDenied; !final {
			cause += `; grant the right, or set when_denied = "set_aside"`
		}
	case 0, packets.ErrUnspecifiedError.Code, packets.ErrMalformedPacket.Code, packets.ErrProtocolViolation.Code, packets.ErrImplementationSpecificError.Code:
		if l.trial == nil || l.trial.offset != f.Offset {
			l.trial = newTrial(f)
		}
		t := l.trial
		if t.failures++; t.vouched {
			t.strikes++
		}
		// With no pause before the witness, a remote that recovers is met by the record itself.
		t.call = t.failures >= failuresAlone
		final, wait = t.strikes >= failuresVouched, !t.call
		if l.retries() { // it stays set aside, so a wrong verdict costs nothing
			final, t.call = t.call, false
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

// sendWitness reports whether it has used the lane's turn.
func (s *session) sendWitness(l *lane) bool {
	t := l.trial
	if !t.call {
		return false
	}
	s.page.MaxRecords = 1
	err := io.EOF
	if t.witness < l.End() {
		err = l.Peek(t.witness, &s.page)
	}
	if errors.Is(err, wal.ErrNotYet) {
		return true
	} else if err != nil {
		t.call = false
		t.witness = min(t.witness, t.offset+1)
		l.Pause.Delay() // with no witness to be had, only the record can be tried
		return true
	}
	if len(s.page.Records) == 1 && s.page.Records[0].Offset == t.witness {
		if p, err := s.prepare(l, s.page.Records[0]); err == nil {
			s.solo = s.launch(l, s.page.Records[0], p)
			s.solo.witness, t.call = true, false
			return true
		}
	}
	t.witness = max(t.witness, t.offset) + 1
	return true
}

func (s *session) heardWitness(f *flight, taken bool) {
	l, t := f.lane, f.lane.trial
	if taken {
		s.taken(f)
	}
	if t == nil {
		return // the Stream has dropped the record
	}
	if t.vouched = taken; !taken {
		t.strikes = 0
		if t.witness > t.offset {
			t.witness++ // it may be as bad as the record
		}
		l.Pause.Delay()
	}
}

// setAside declares that a record has not reached the remote. It is kept unless the config gives it up.
func (s *session) setAside(l *lane, r wal.Record, topic, cause string, kept bool) error {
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
func (l *lane) keep(ctx context.Context, r wal.Record, cause string) error {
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

// excerpt cuts a Topic down to what a report needs.
func excerpt(topic string) string {
	if len(topic) <= maxExcerptBytes {
		return topic
	}
	return strings.ToValidUTF8(topic[:maxExcerptBytes-3], "") + "..."
}

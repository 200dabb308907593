package bridge

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/packets"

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
		return &trial{offset: f.offset, witness: l.taken}
	}
	return &trial{offset: f.offset, witness: f.offset + 1}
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
			if len(l.flights) > 0 {
				l.trial = newTrial(l.flights[0])
			}
		}
	}
}

// refused deals with a lane's first flight, which the remote did not take.
func (s *session) refused(f *flight, code byte, cause string) {
	l, final, wait := f.lane, false, true
	switch code {
	case packets.PubackTopicNameInvalid, packets.PubackPayloadFormatInvalid, packets.DisconnectPacketTooLarge, packets.DisconnectRetainNotSupported:
		final = true
	case packets.PubackNotAuthorized:
		if final = l.SetAsideDenied; !final {
			cause += `; grant the right, or set when_denied = "set_aside"`
		}
	case 0, packets.PubackUnspecifiedError, packets.DisconnectMalformedPacket, packets.DisconnectProtocolError, packets.PubackImplementationSpecificError:
		if l.trial == nil || l.trial.offset != f.offset {
			l.trial = newTrial(f)
		}
		t := l.trial
		if t.failures++; t.vouched {
			t.strikes++
		}
		// With no pause before the witness, a remote that recovers is met by the record itself.
		t.call = t.failures >= failuresAlone
		final, wait = t.strikes >= failuresVouched, !t.call
		if l.retries { // it stays set aside, so a wrong verdict costs nothing
			final, t.call = t.call, false
		}
	}
	if final {
		err := s.setAside(f, cause, code != packets.PubackNotAuthorized || l.retries)
		if err == nil {
			s.finish(l)
			return
		}
		cause, wait = err.Error(), true
	}
	l.advance()
	l.rewind()
	if wait {
		s.pause(l, fmt.Sprintf("%q: %s", f.topic, cause))
	}
}

// sendWitness reports whether it has used the lane's turn.
func (s *session) sendWitness(l *lane) bool {
	t := l.trial
	if !t.call {
		return false
	}
	s.page.MaxRecords = 1
	if t.witness >= l.log.Bounds().Next || l.log.Read(t.witness, &s.page) != nil {
		t.call = false
		t.witness = min(t.witness, t.offset+1)
		s.wait(l) // with no witness to be had, only the record can be tried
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
		s.wait(l)
	}
}

// setAside declares that a record has not reached the remote. It is kept unless the config gives it up.
func (s *session) setAside(f *flight, cause string, kept bool) error {
	l := f.lane
	// The connection may be gone, which is how some remotes refuse.
	ctx, cancel := context.WithTimeout(context.Background(), stopGrace)
	defer cancel()
	if kept {
		if err := s.keep(ctx, f, cause); err != nil {
			return fmt.Errorf("it cannot be set aside (%w); sluice aside discard makes room, or have the remote take it: %s", err, cause)
		}
	}
	if l.retries {
		l.refusedAgain.Add(1)
		return nil
	}
	err := l.cursor.Declare(ctx, stream.Gap{
		Shard: l.shard, Span: wal.Span{Epoch: f.epoch, First: f.offset, Next: f.offset + 1},
		Cause: stream.SetAside, Detail: fmt.Sprintf("%q: %s", excerpt(f.topic), cause),
	})
	if err != nil {
		return err
	}
	l.setAside.Add(1)
	if gaps := l.cursor.Gaps(); len(gaps) > keptGaps {
		_ = l.cursor.Forget(ctx, gaps[0]) // else it is only kept longer
	}
	return nil
}

// excerpt cuts a Topic down to what a report needs.
func excerpt(topic string) string {
	if len(topic) <= maxExcerptBytes {
		return topic
	}
	return strings.ToValidUTF8(topic[:maxExcerptBytes-3], "") + "..."
}

func (s *session) wait(l *lane) { l.resumeAt = s.after(l.pauses.NextBackOff()) }

// pause holds a lane back for a while, and says why.
func (s *session) pause(l *lane, cause string) {
	s.wait(l)
	s.setPaused(l, cause)
}

func (s *session) resume(l *lane) {
	l.pauses.Reset()
	s.setPaused(l, "")
}

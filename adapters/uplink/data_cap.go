package uplink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sluice-mq/sluice/adapters/internal/link"
	"github.com/sluice-mq/sluice/wal"
)

const (
	// CapReached is why a forward is paused while the data cap holds it.
	CapReached = "the data cap is reached"
	// A session that lasted longer than shortSession was of use, even if it had nothing to send.
	shortSession = 5 * time.Minute
	// maxAddedBytes allows for a record's key and Sluice's own headers.
	maxAddedBytes = 512
	// cappedCheckEvery is how often a forward that the cap holds asks for a topic that is missing or denied.
	cappedCheckEvery = 10 * time.Minute
)

// capState is what the Uplink's goroutine keeps about the data cap.
type capState struct {
	// room is what was left under the cap at the last step, less what was in flight.
	room uint64
	// exempt is reused for the senders that the cap does not hold.
	exempt []*sender
	// heldSent is what the held forwards had sent when bounds were last reported.
	heldSent uint64
	// refused says that a refusal ended the last session.
	refused bool
}

// Paused says why nothing is being sent, or is empty. Any goroutine may ask.
func (f *forwarder) Paused() string {
	if cause := f.Forward.Paused(); cause != "" || !f.held() {
		return cause
	}
	return CapReached
}

// held reports whether the data cap has the forward wait.
func (f *forwarder) held() bool { return f.dataCap.Holds(f.Priority) }

// sendersWithinCap counts what is in flight as spent, as it cannot be called back.
func (s *session) sendersWithinCap() []*sender {
	left := s.dataCap.Left()
	s.reports.quietUntil = s.quietUntil()
	s.capped.room = left - min(left, uint64(s.wireBytes))
	if s.capped.room > 0 {
		return s.senders
	}
	s.capped.exempt = s.capped.exempt[:0]
	for _, l := range s.senders {
		if s.dataCap.Exempts(l.forward.Priority) {
			s.capped.exempt = append(s.capped.exempt, l)
		}
	}
	return s.capped.exempt
}

// fitPageToCap makes pages smaller near the cap, so that it is passed by one record at most.
// Half of the room is for the records' data, and half for what each gains on its way to Kafka.
func (s *session) fitPageToCap(l *sender, page *wal.Page) {
	half := int(min(s.capped.room/2, math.MaxInt32))
	if (half < page.MaxBytes || half/maxAddedBytes < page.MaxRecords) && !s.dataCap.Exempts(l.forward.Priority) {
		page.MaxBytes, page.MaxRecords = min(page.MaxBytes, half+1), min(page.MaxRecords, half/maxAddedBytes+1)
	}
}

// quietUntil puts off the reports to the state topic that a growing backlog would cause. Once one has
// told how far the held forwards came, the next is the hourly one that an idle gateway sends too.
func (u *Uplink) quietUntil() time.Time {
	if sent, held := u.sentByHeld(); !held || sent != u.capped.heldSent || u.losses.reportedAt.IsZero() {
		return time.Time{}
	}
	return u.losses.reportedAt.Add(cmp.Or(u.options.accountEvery, accountEvery))
}

func (u *Uplink) sentByHeld() (records uint64, held bool) {
	for _, f := range u.Forwards {
		if f.held() {
			records, held = records+f.Sent.Load(), true
		}
	}
	return records, held
}

// noteBoundsUnderCap is called as bounds are taken for a report.
func (u *Uplink) noteBoundsUnderCap(rep *report) {
	sent, _ := u.sentByHeld()
	rep.after = append(rep.after, func(context.Context) { u.capped.heldSent = sent })
}

// runSessionWithinCap spaces out the sessions that fail once the cap is reached.
func (u *Uplink) runSessionWithinCap(ctx context.Context) error {
	u.dataCap.AwaitRetry(u.link.Stopping(), u.link.Woken(), func() bool {
		u.pollIfDue()
		return u.retryIsUrgent()
	})
	before, began := u.sentByAll(), time.Now()
	err := u.runSession(ctx)
	_, u.capped.refused = errors.AsType[*link.RefusedError](err)
	u.dataCap.EndSession(err != nil && u.sentByAll() == before && time.Since(began) < shortSession && !u.retryIsUrgent())
	return err
}

// retryIsUrgent reports whether exempt records wait, and the last session did not end in a refusal, which another try is unlikely to change.
func (u *Uplink) retryIsUrgent() bool {
	u.passLeftOut()
	return !u.capped.refused && slices.ContainsFunc(u.Forwards, func(f *forwarder) bool { return !f.held() && f.hasWaiting() })
}

func (u *Uplink) sentByAll() (records uint64) {
	for _, f := range u.Forwards {
		records += f.Sent.Load()
	}
	return records
}

// heldError says why a forward's records cannot be sent again, or is nil.
func (u *Uplink) heldError(f *forwarder) error {
	if !f.held() {
		return nil
	}
	return fmt.Errorf("uplink %s has reached its data cap, which holds Stream %s; try again in the next period, or raise uplinks.%[1]s.data_cap.size",
		u.options.Name, f.Name)
}

package link

import (
	"cmp"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// A RefusedError says that the remote can be reached and has refused, so another try is less urgent.
type RefusedError struct {
	Err error
	// RetryAfter, if it is set, replaces the back-off.
	RetryAfter time.Duration
}

func (e *RefusedError) Error() string { return e.Err.Error() }
func (e *RefusedError) Unwrap() error { return e.Err }

// NewBackoff returns delays that double from a quarter of a second up to the longest.
func (l *Link) NewBackoff(longest time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval: l.Scaled(firstDelay), MaxInterval: l.Scaled(longest), Multiplier: 2, RandomizationFactor: cmp.Or(l.options.Jitter, 0.25),
	}
}

// Scaled applies the TimeScale.
func (l *Link) Scaled(d time.Duration) time.Duration { return d / cmp.Or(l.options.TimeScale, 1) }

// NextDelay is how long to wait after an error. Each call makes the next delay longer.
func (l *Link) NextDelay(err error) time.Duration {
	switch refusal, refused := errors.AsType[*RefusedError](err); {
	case !refused:
		return l.unreachable.NextBackOff()
	case refusal.RetryAfter > 0:
		return l.Scaled(refusal.RetryAfter)
	}
	return l.refused.NextBackOff()
}

// ResetBackoff is for a session that did some work or lasted long. Connecting is not
// enough, or a remote that hangs up at once would be tried without rest.
func (l *Link) ResetBackoff() {
	l.unreachable.Reset()
	l.refused.Reset()
}

// Sleep waits, unless the Link is closed first.
func (l *Link) Sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-l.stopping.Done():
	}
}

// Timeout doubles the usual timeout for each stall, so that a large record gets through a slow link in the end.
func (l *Link) Timeout(usual time.Duration) time.Duration { return usual << l.stalls }

// NoteOutcome says whether a session delivered something, and whether it timed out on a large record.
func (l *Link) NoteOutcome(delivered, stalled bool) {
	if delivered {
		l.stalls = 0
		l.ResetBackoff()
	} else if stalled {
		l.stalls = min(l.stalls+1, maxStalls)
	}
}

// Package wait polls for conditions in other processes.
package wait

import (
	"context"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Timeout is the deadline of any one wait. It is generous, because tests also run under
// emulation on busy machines.
const Timeout = 3 * time.Minute

// Until calls check until it returns nil. If Timeout runs out first, or check gives up, the
// error names what was awaited and carries check's last complaint.
func Until(what string, check func() error) error {
	pace := &backoff.ExponentialBackOff{
		InitialInterval: 2 * time.Millisecond,
		Multiplier:      1.25,
		MaxInterval:     250 * time.Millisecond,
	}
	_, err := backoff.Retry(context.Background(), func() (struct{}, error) { return struct{}{}, check() },
		backoff.WithBackOff(pace), backoff.WithMaxElapsedTime(Timeout))
	if err != nil {
		return fmt.Errorf("waiting for %s: %w", what, err)
	}
	return nil
}

// GiveUp marks an error from a check as one that waiting will not cure.
func GiveUp(err error) error { return backoff.Permanent(err) }

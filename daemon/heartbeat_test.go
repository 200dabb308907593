package daemon

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestHeartbeatFollowsItsInterval(t *testing.T) {
	inCabinet(t, func(t *testing.T, c *cabinet) {
		ctx, stop := context.WithCancel(t.Context())
		defer synctest.Wait()
		defer stop()
		intervals := make(chan time.Duration)
		go (&heartbeat{base{d: c.d}, intervals}).beat(ctx)
		for _, step := range []struct {
			interval, wait time.Duration
			beats          uint64
		}{
			{0, time.Hour, 0},
			{time.Minute, 150 * time.Second, 3},
			{time.Minute, 40 * time.Second, 4}, // a reload that changes nothing does not shift it
			{time.Hour, 10 * time.Minute, 5},
			{0, 3 * time.Hour, 5},
		} {
			intervals <- step.interval
			time.Sleep(step.wait)
			if got := c.stream.Shards()[0].Bounds().Next; got != step.beats {
				t.Errorf("%+v: there are %d", step, got)
			}
		}
	})
}

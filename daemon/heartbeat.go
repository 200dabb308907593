package daemon

import (
	"context"
	"time"

	"github.com/sluice-mq/sluice/router"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/namespace"
)

const heartbeatTopic = access.SystemPrefix + "sluice/heartbeat"

// A heartbeat publishes the Status at an interval.
type heartbeat struct {
	base
	intervals chan time.Duration
}

func newHeartbeat(d *Daemon) component {
	return &heartbeat{base: base{d: d}, intervals: make(chan time.Duration, 1)}
}

func (h *heartbeat) prepare(r *reload) (change, error) {
	return change{commit: func() {
		pushNewest(h.intervals, r.config.Heartbeat.Interval) // so that a reload never waits for a beat
		if r.isStart() {
			h.run(h.beat)
		}
	}}, nil
}

// beat beats at once on a new interval, so that a gateway that never stays up for one is seen.
func (h *heartbeat) beat(ctx context.Context) {
	d := h.d
	var every time.Duration
	var due <-chan time.Time
	for {
		select {
		case next := <-h.intervals:
			if next == every {
				continue
			}
			every, due = next, time.Tick(next)
			if due == nil {
				continue
			}
		case <-due:
		case <-ctx.Done():
			return
		}
		m := jsonMessage(heartbeatTopic, d.Status())
		// So that a fleet spreads over partitions, and compaction leaves each gateway's last.
		m.Key = []byte(d.config.Gateway.ID)
		_, _ = d.system(namespace.Default).Publish(ctx, &router.Publish{Messages: []*router.Message{m}}) // the next takes its place
	}
}

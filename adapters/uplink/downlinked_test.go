package uplink

import (
	"testing"

	"github.com/sluice-mq/sluice/adapters/internal/record"
	"github.com/sluice-mq/sluice/adapters/uplink/audit"
	"github.com/sluice-mq/sluice/router"
)

func TestWhatCameDownNeverGoesUpAndIsAccountedFor(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		const runs = maxUnreportedGaps + 10
		command := &router.Message{Topic: "factory/command", Headers: []router.Header{{Name: record.DownlinkHeader, Value: "cloud/c/0/0"}}}
		r.open()
		for range runs {
			r.publish(1, 0)
			must(t, r.Try(command, command))
		}
		r.start().drain()
		again, err := r.uplink.Resend(t.Context(), Selection{Stream: "telemetry", To: new(uint64(4))})
		must(t, err)
		if want := (Replayed{Sent: 2, Downlinked: 3}); again[0].Replayed != want {
			t.Errorf("a resend gave %+v; want %+v", again[0].Replayed, want)
		}
		r.stop()

		r.checkDelivered()
		if len(r.read("telemetry")) != runs+2 {
			t.Errorf("Kafka has %d records; want %d", len(r.read("telemetry")), runs+2)
		}
		report, err := audit.Run(t.Context(), audit.Options{Cluster: r.options.Cluster, StateTopic: r.options.StateTopic})
		must(t, err)
		want := audit.Counts{Stored: 3 * runs, Arrived: runs, InGaps: 2 * runs, Downlinked: 2 * runs, Resent: 2}
		if report.Total != want || len(report.Accounts[0].Gaps) > 0 {
			t.Errorf("the audit found %+v and the gaps %v; want %+v", report.Total, report.Accounts[0].Gaps, want)
		}
	})
}

//go:build !core

package daemon

import "github.com/sluice-mq/sluice/daemon/admin/metrics"

func bridgeMetrics(s *Status, p *metrics.Page) {
	for _, b := range s.Bridges {
		var received, failing uint64
		for _, sub := range b.Subscriptions {
			received += sub.Received
			if sub.Error != "" {
				failing++
			}
		}
		link := p.About("bridge", b.Name)
		link.Flag("bridge_up", b.Error == "", "1 while the remote broker is connected.")
		link.Flag("bridge_inward_paused", b.InwardPaused != "", "1 while the remote's messages cannot be stored.")
		link.Add("bridge_failing_subscriptions", float64(failing), "Subscriptions that the remote does not have.")
		link.Add("bridge_received_messages_total", float64(received), "Messages from the remote.")
		link.Add("bridge_refused_messages_total", float64(b.Refused), "The remote's messages that were given up on.")
		for _, f := range b.Forwards {
			m := p.About("bridge", b.Name, "stream", f.Stream)
			m.Add("bridge_backlog_records", float64(f.Backlog), "Records yet to be sent.")
			m.Add("bridge_sent_records_total", float64(f.Sent), "Records that the remote has acknowledged.")
			m.Add("bridge_set_aside_records_total", float64(f.SetAside), "Records that the remote refused.")
			m.Add("bridge_kept_aside_records", float64(f.KeptAside), "Records that the remote refused, and that are kept.")
			m.Add("bridge_set_aside_dropped_records_total", float64(f.SetAsideDropped), "Those that a full Stream then dropped, across restarts.")
			m.Add("bridge_expired_records_total", float64(f.Expired), "Records that expired before they could be sent.")
			m.Flag("bridge_paused", f.Paused != "", "1 while the forward is stopped by a refusal.")
		}
	}
}

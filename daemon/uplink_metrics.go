package daemon

import "github.com/sluice-mq/sluice/daemon/admin/metrics"

func uplinkMetrics(s *Status, p *metrics.Page) {
	for _, u := range s.Uplinks {
		link := p.About("uplink", u.Name)
		link.Flag("uplink_up", u.Error == "", "1 while Kafka can be reached.")
		link.Add("uplink_state_seconds", float64(u.StateSeconds), "How long it has been up, or down.")
		link.Add("uplink_sent_bytes_total", float64(u.SentBytes), "Bytes to Kafka.")
		link.Add("uplink_received_bytes_total", float64(u.ReceivedBytes), "Bytes from Kafka.")
		link.Flag("uplink_state_topic_failing", u.StateError != "", "1 while the state topic cannot be written.")
		for _, f := range u.Forwards {
			m := p.About("uplink", u.Name, "stream", f.Stream)
			m.Add("uplink_backlog_records", float64(f.Backlog), "Records yet to be sent.")
			m.Add("uplink_backlog_bytes", float64(f.BacklogBytes), "An estimate of their size.")
			m.Add("uplink_backlog_age_seconds", float64(f.OldestSeconds), "The age of the oldest of them.")
			m.Add("uplink_sent_records_total", float64(f.Sent), "Records that Kafka has acknowledged.")
			m.Add("uplink_set_aside_records", float64(f.SetAside), "Records that Kafka refused, and that are kept.")
			m.Add("uplink_set_aside_dropped_records_total", float64(f.SetAsideDropped), "Those that a full Stream then dropped, across restarts.")
			m.Add("uplink_missing_kept_records", float64(f.Missing.Kept), "Records that a new topic or cluster may lack, and that can be sent again.")
			m.Add("uplink_missing_gone_records", float64(f.Missing.Gone), "Records that it may lack, and that the Stream no longer has.")
			m.Flag("uplink_paused", f.Paused != "", "1 while the forward is stopped by a refusal.")
		}
	}
}

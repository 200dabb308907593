package daemon

import "github.com/sluice-mq/sluice/daemon/admin/metrics"

func (s *Status) streamMetrics(p *metrics.Page) {
	for _, st := range s.Streams {
		var ever, abandoned uint64
		for _, shard := range st.Shards {
			ever += shard.Next
		}
		for _, records := range st.Abandoned {
			abandoned += records
		}
		m := p.About("namespace", st.Namespace, "stream", st.Name)
		m.Add("stream_records", float64(st.Records), "Records held, sent or not.")
		m.Add("stream_stored_records_total", float64(ever), "Records ever stored, across restarts.")
		m.Add("stream_bytes", float64(st.Bytes), "Space taken.")
		m.Add("stream_max_bytes", float64(st.MaxBytes), "The size cap, or 0 if the Stream is no longer in the config.")
		m.Add("stream_abandoned_records", float64(abandoned), "The backlog that readers left when they were taken out of the config, and that no link has sent.")
		m.Add("stream_holds", float64(len(st.Held)), "Readers that were taken out of the config, and for which records are still kept.")
		if x := st.Index; x != nil {
			m.Add("stream_index_bytes", float64(x.Bytes), "The index's part of the space taken.")
			m.Add("stream_unindexed_records", float64(x.Behind), "Records that the index has yet to read.")
		}
	}
	for _, g := range s.Groups {
		m := p.About("namespace", g.Namespace, "stream", g.Stream, "group", g.Name)
		m.Add("group_backlog_records", float64(g.Backlog), "Records that a consumer group has yet to read.")
		m.Add("group_members", float64(g.Members), "The group's consumers.")
	}
}

func (s *Status) queueMetrics(p *metrics.Page) {
	for _, q := range s.Queues {
		m := p.About("namespace", q.Namespace, "queue", q.Name)
		m.Add("queue_messages", float64(q.Messages), "Messages not finished, with those in flight.")
		m.Add("queue_in_flight_messages", float64(q.InFlight), "Messages that a consumer has and has not acked.")
		m.Add("queue_consumers", float64(q.Consumers), "Consumers.")
		m.Add("queue_bindings", float64(q.Bindings), "Filters that clients have added.")
		m.Add("queue_bytes", float64(q.Bytes), "Space taken.")
		m.Add("queue_max_bytes", float64(q.MaxBytes), "The size cap, or 0 if the Queue is no longer in the config.")
		m.Flag("queue_held_up", q.Error != "", "1 while a fault stops the Queue.")
		m.Add("queue_redelivered_total", float64(q.Redelivered), "Deliveries after a message's first.")
		for _, end := range []struct {
			outcome  string
			messages uint64
		}{
			{"acked", q.Acked}, {"replaced", q.Replaced}, {"dead_lettered", q.DeadLettered}, {"expired", q.Expired},
			{"undeliverable", q.Undeliverable}, {"dropped", q.Dropped}, {"damaged", q.Damaged},
		} {
			p.About("namespace", q.Namespace, "queue", q.Name, "outcome", end.outcome).
				Add("queue_finished_total", float64(end.messages), "Messages that left the Queue, by how.")
		}
	}
}

func (s *Status) tableMetrics(p *metrics.Page) {
	for _, t := range s.Tables {
		m := p.About("namespace", t.Namespace, "table", t.Name)
		m.Add("table_rows", float64(t.Rows), "Keys that have a value.")
		m.Add("table_row_bytes", float64(t.RowBytes), "The size of the present values.")
		m.Add("table_bytes", float64(t.Bytes), "Space taken, with values that were replaced.")
		m.Add("table_max_bytes", float64(t.MaxBytes), "The size cap, or 0 if the Table is no longer in the config.")
		m.Add("table_damaged_total", float64(t.Damaged), "Rows lost to damage.")
	}
	for _, t := range s.Retained {
		m := p.About("namespace", t.Namespace)
		m.Add("retained_messages", float64(t.Rows), "Topics that have a retained message.")
		m.Add("retained_bytes", float64(t.RowBytes), "The size of the retained messages.")
		m.Add("retained_max_bytes", float64(t.MaxBytes), "Their size cap.")
	}
}

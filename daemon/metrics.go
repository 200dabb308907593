package daemon

import (
	"net/http"

	"github.com/sluice-mq/sluice/daemon/admin/metrics"
)

const secondsPerDay = 24 * 60 * 60

func (d *Daemon) serveMetrics(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", metrics.ContentType)
	_ = d.Status().metrics().Write(w) // the scraper has gone
}

// metrics labels only with names that the config gives or caps in number: never
// with a Topic, a client id or an error's text.
func (s *Status) metrics() *metrics.Page {
	p := new(metrics.Page)
	for _, add := range []func(*metrics.Page){
		s.gatewayMetrics, s.storageMetrics, s.outlookMetrics, s.mqttMetrics, s.kafkaMetrics, s.amqpMetrics, s.streamMetrics,
		s.transactionMetrics, s.databaseMetrics, s.migrationMetrics,
		s.queueMetrics, s.tableMetrics, s.routeMetrics, s.uplinkMetrics, s.downlinkMetrics, s.bridgeMetrics, s.hardwareMetrics,
	} {
		add(p)
	}
	return p
}

func (s *Status) gatewayMetrics(p *metrics.Page) {
	p.About("gateway", s.Gateway, "version", s.Version).Add("info", 1, "Always 1.")
	m := p.About()
	m.Flag("healthy", s.Healthy, "1 while messages can be stored, whether or not any link is up.")
	m.Add("problems", float64(len(s.Problems)), "Things that need a person; the console and sluice status word them.")
	m.Add("uptime_seconds", float64(s.UptimeSeconds), "Time since the daemon started.")
	m.Flag("config_refused", s.Config.Error != "", "1 while the config on disk is bad, and the last good one runs.")
	m.Flag("config_restart_needed", len(s.Config.RestartNeeded) > 0, "1 while a change waits for a restart.")
	m.Add("config_reloads_total", float64(s.Config.Reloads), "Reloads that were applied.")
	m.Add("messages_published_total", float64(s.Messages.Published), "Messages accepted.")
	m.Add("messages_refused_total", float64(s.Messages.Refused), "Messages that could not be stored, and were not acknowledged.")
	m.Add("messages_not_stored_total", float64(s.Messages.NotStored), "Messages that asked for no ack, and could not be stored.")
	m.Add("failed_logins_total", float64(s.Access.FailedLogins), "Logins refused, on any listener.")
	m.Add("denied_publishes_total", float64(s.Access.DeniedPublishes), "Publishes that the account had no right to.")
	m.Add("process_resident_memory_bytes", float64(s.Process.ResidentBytes), "The daemon's RSS.")
	m.Add("process_cpu_seconds_total", s.Process.CPUSeconds, "CPU time, user and system.")
	m.Add("process_goroutines", float64(s.Process.Goroutines), "Goroutines.")
}

func (s *Status) storageMetrics(p *metrics.Page) {
	m := p.About()
	m.Add("storage_free_bytes", float64(s.Storage.FreeBytes), "Free space on the data folder's disk.")
	m.Add("storage_written_bytes_total", float64(s.Storage.WrittenBytes), "An estimate of what has reached the flash.")
	m.Add("storage_commits_total", float64(s.Storage.Commits), "Rounds of writing and syncing.")
	m.Add("storage_daily_write_bytes", float64(s.Storage.BytesPerDay), "What the present load writes in a day.")
	m.Add("storage_daily_budget_bytes", float64(s.Storage.BudgetPerDay), "The write budget for a day, or 0 for none.")
	m.Flag("storage_over_budget", s.Storage.OverBudget, "1 while the load does not fit the write budget.")
}

// outlookMetrics leaves out an estimate that cannot be made, since 0 would raise an alarm.
func (s *Status) outlookMetrics(p *metrics.Page) {
	estimate := func(name string, value *int64, unit float64, help string) {
		if value != nil {
			p.About().Add(name, float64(*value)*unit, help)
		}
	}
	estimate("outlook_buffer_seconds", s.Outlook.BufferSeconds, 1, "How long the gateway could go on with no link, at the present load.")
	estimate("outlook_catch_up_seconds", s.Outlook.CatchUpSeconds, 1, "How long the backlog would take to send.")
	estimate("outlook_flash_life_seconds", s.Outlook.FlashLifeDays, secondsPerDay, "How long the flash would last at the present load.")
}

func (s *Status) mqttMetrics(p *metrics.Page) {
	m, b := p.About(), s.MQTT
	m.Add("mqtt_clients", float64(b.Clients), "Clients connected.")
	m.Add("mqtt_refused_connections_total", float64(b.Refused), "Connections turned away.")
	m.Add("mqtt_received_messages_total", float64(b.Received), "PUBLISH packets from clients.")
	m.Add("mqtt_sent_messages_total", float64(b.Sent), "PUBLISH packets to clients.")
	m.Add("mqtt_received_bytes_total", float64(b.BytesReceived), "Bytes from clients.")
	m.Add("mqtt_sent_bytes_total", float64(b.BytesSent), "Bytes to clients.")
	m.Add("mqtt_dropped_messages_total", float64(b.Dropped), "Messages that a subscriber missed, being slow or away.")
	m.Add("mqtt_subscriptions", float64(b.Subscriptions), "Subscriptions.")
	m.Add("mqtt_offline_sessions", float64(b.OfflineSessions), "Stored sessions that have no client.")
	m.Add("mqtt_session_messages", float64(b.Waiting), "Messages that wait for sessions.")
	m.Add("mqtt_session_bytes", float64(b.SessionBytes), "Space that the sessions' messages take.")
}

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

func (s *Status) uplinkMetrics(p *metrics.Page) {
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

func (s *Status) bridgeMetrics(p *metrics.Page) {
	for _, b := range s.Bridges {
		var received, failing uint64
		for _, sub := range b.Subscriptions {
			if received += sub.Received; sub.Error != "" {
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

func (s *Status) hardwareMetrics(p *metrics.Page) {
	h := s.Hardware
	p.About().Flag("hardware_power_failing", h.PowerFailing, "1 while the power-fail input is on.")
	p.About().Add("hardware_watchdog_timeout_seconds", float64(h.WatchdogSeconds), "The hardware watchdog's timeout, or 0 if it is not armed.")
	p.About().Add("hardware_problems", float64(len(h.Problems)), "Configured hardware that does not work.")
	for _, t := range h.Temperatures {
		p.About("sensor", t.Sensor).Add("hardware_temperature_celsius", t.Celsius, "A sensor's last reading.")
	}
	for _, chip := range h.EMMC {
		m := p.About("device", chip.Device)
		m.Add("hardware_emmc_life_used_ratio", float64(chip.LifeUsedPercent)/100, "The chip's own estimate, rounded up to a tenth; 1.1 past its rated life.")
		m.Flag("hardware_emmc_reserve_low", chip.Reserve == "warning" || chip.Reserve == "urgent", "1 once the chip has used most of its spare blocks.")
	}
	for _, in := range h.Inputs {
		m := p.About("input", in.Name)
		m.Flag("hardware_input_on", in.On, "An input's state.")
		m.Add("hardware_input_pulses_total", float64(in.Count), "How often it has turned on.")
		m.Add("hardware_input_dropped_total", float64(in.Dropped), "Changes that gave way to later ones before they were stored.")
	}
	for _, out := range h.Outputs {
		m := p.About("output", out.Name)
		m.Flag("hardware_output_on", out.On, "An output's state.")
		m.Add("hardware_output_ignored_total", float64(out.Ignored), "Messages that were no command, or gave way to later ones.")
	}
}

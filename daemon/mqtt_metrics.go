package daemon

import "github.com/sluice-mq/sluice/daemon/admin/metrics"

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

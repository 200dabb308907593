package daemon

import (
	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/adapters/mqtt"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/router/session"
)

// An MQTTStatus is the MQTT listener's condition.
type MQTTStatus struct {
	listen.Stats
	// Dropped counts the Messages that a subscriber missed, being slow or away.
	Dropped       uint64 `json:"dropped"`
	Subscriptions int    `json:"subscriptions"`
	// OfflineSessions have no client. Waiting and SessionBytes are what is stored for all sessions.
	OfflineSessions int   `json:"offline_sessions"`
	Waiting         int64 `json:"waiting"`
	SessionBytes    int64 `json:"session_bytes"`
}

type mqttListener struct {
	listener[*mqtt.Server]
	importFailure error // set before any goroutine reports
}

func newMQTT(d *Daemon) component {
	d.serveSessions()
	return &mqttListener{listener: listener[*mqtt.Server]{base: base{d: d}, name: "mqtt", portHint: " (often Mosquitto)", newServer: func(o listen.Options) *mqtt.Server {
		c := d.config.MQTT
		return mqtt.New(mqtt.Options{
			Options: o, Mark: d.mark, Version: Build().Version, MaxPacketBytes: int(c.MaxPacketSize), ConnectTimeout: c.ConnectTimeout,
			MaxUnackedBytes: int(c.MaxUnacked), MaxInFlight: c.MaxInflight, MaxPendingBytes: min(int64(c.MaxPending), o.Memory.Size()/6),
			MaxKeepAlive: c.MaxKeepalive, SystemInterval: c.SysInterval, SessionExpiry: c.Sessions.Expiry,
			Sessions: session.Options{
				MaxBytes: int64(c.Sessions.MaxSize), MaxSessionBytes: int64(c.Sessions.MaxSizeEach),
				MaxSessions: c.Sessions.MaxCount, MaxSubscriptions: c.Sessions.MaxSubscriptions,
			},
		})
	}}}
}

func (l *mqttListener) prepare(r *reload) (change, error) {
	ports, err := l.listener.prepare(r)
	if err != nil {
		return change{}, err
	}
	startSessions, closeSessions, err := l.server.PrepareNamespaces(r.namespaces...)
	if err != nil {
		ports.abandon()
		return change{}, err
	}
	commit := func() {
		startSessions()
		if r.isStart() {
			l.importFailure = l.d.importFromMosquitto()
		}
		l.server.DropForbidden(r.config.MQTT.DropForbidden)
		l.server.SetRules(mqttRules(r.config))
		ports.commit()
	}
	return change{commit: commit, abandon: func() { closeSessions(); ports.abandon() }}, nil
}

func (l *mqttListener) report(s *Status) {
	sessions := l.server.SessionStats()
	s.MQTT = MQTTStatus{
		Stats: l.reportWithNote(s, ""), Dropped: sessions.Dropped, Subscriptions: sessions.Subscriptions,
		OfflineSessions: sessions.Away, Waiting: sessions.Waiting, SessionBytes: sessions.Bytes,
	}
	if waiting := l.server.AwaitingAcks(); waiting > 0 {
		s.addProblemAt(urgent, "acks are withheld from %s until there is room; such a client may hold back its later messages, alarms included. "+
			`If a Stream is full and live messages matter more than its history, give it when_full = "drop_oldest"`, some(waiting, "MQTT 3 client"))
	}
	l.d.reportSessions(s)
	l.d.reportImport(s, l.importFailure)
}

func (l *mqttListener) metrics(s *Status, p *metrics.Page) {
	l.listener.metrics(s, p)
	m, b := p.About(), s.MQTT
	m.Add("mqtt_dropped_messages_total", float64(b.Dropped), "Messages that a subscriber missed, being slow or away.")
	m.Add("mqtt_subscriptions", float64(b.Subscriptions), "Subscriptions.")
	m.Add("mqtt_offline_sessions", float64(b.OfflineSessions), "Stored sessions that have no client.")
	m.Add("mqtt_session_messages", float64(b.Waiting), "Messages that wait for sessions.")
	m.Add("mqtt_session_bytes", float64(b.SessionBytes), "Space that the sessions' messages take.")
}

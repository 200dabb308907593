package daemon

import (
	"crypto/tls"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/sluice-mq/sluice/adapters/mqtt"
	"github.com/sluice-mq/sluice/daemon/config"
	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/session"
)

// An MQTTStatus is the MQTT listener's condition.
type MQTTStatus struct {
	Listeners []string `json:"listeners"`
	Clients   int      `json:"clients"`
	// Refused counts the connections that were turned away.
	Refused uint64 `json:"refused"`
	mqtt.Traffic
	// Dropped counts the Messages that a subscriber missed, being slow or away.
	Dropped       uint64 `json:"dropped"`
	Subscriptions int    `json:"subscriptions"`
	// OfflineSessions have no client. Waiting and SessionBytes are what is stored for all sessions.
	OfflineSessions int   `json:"offline_sessions"`
	Waiting         int64 `json:"waiting"`
	SessionBytes    int64 `json:"session_bytes"`
}

// A broker is the MQTT server, with what a reload may replace.
type broker struct {
	*mqtt.Server
	tls        atomic.Pointer[tls.Config]
	namespaces []*access.Namespace
}

func (d *Daemon) startMQTT() error {
	c, b := d.config.MQTT, &broker{}
	b.Server = mqtt.New(mqtt.Options{
		Login: d.gate.Login, MaxClients: d.maxClients, Mark: d.mark, Logger: d.log, Version: Build().Version,
		TLS:            d.listenerTLS(func(c *config.Config) *tls.Config { return c.MQTT.Certificates() }, &b.tls),
		MaxPacketBytes: int(c.MaxPacketSize), MaxConnections: c.MaxConnections, ConnectTimeout: c.ConnectTimeout,
		MaxUnackedBytes: int(c.MaxUnacked), MaxInFlight: c.MaxInflight, MaxPendingBytes: int64(c.MaxPending),
		MaxKeepAlive: c.MaxKeepalive, SystemInterval: c.SysInterval, SessionExpiry: c.Sessions.Expiry,
		Sessions: session.Options{
			MaxBytes: int64(c.Sessions.MaxSize), MaxSessionBytes: int64(c.Sessions.MaxSizeEach),
			MaxSessions: c.Sessions.MaxCount, MaxSubscriptions: c.Sessions.MaxSubscriptions,
		},
	})
	d.mqtt = b
	d.onStop(func() error { b.Close(); return nil })
	d.onStatus(func(s *Status) {
		stats := b.Stats()
		s.MQTT = MQTTStatus{
			Listeners: stats.Listeners, Clients: stats.Clients, Refused: stats.Refused, Traffic: stats.Traffic,
			Dropped: stats.Sessions.Dropped, Subscriptions: stats.Sessions.Subscriptions,
			OfflineSessions: stats.Sessions.Away, Waiting: stats.Sessions.Waiting, SessionBytes: stats.Sessions.Bytes,
		}
	})
	d.onStatus(d.reportSessions)
	return d.followListeners(d.setBroker)
}

func (d *Daemon) setBroker(c *config.Config) error {
	b := d.mqtt
	for _, n := range d.gate.Namespaces() {
		if !slices.Contains(b.namespaces, n) {
			if err := b.AddNamespace(n); err != nil {
				return err
			}
			b.namespaces = append(b.namespaces, n)
		}
	}
	if certificates := c.MQTT.Certificates(); certificates != nil {
		b.tls.Store(certificates)
	}
	var listeners []mqtt.Listener
	for _, l := range c.MQTT.Listen {
		listeners = append(listeners, mqtt.Listener{URL: l.URL(), Loopback: l.Loopback()})
	}
	if err := b.SetListeners(listeners); err != nil {
		return fmt.Errorf("%w; stop what has the port (often Mosquitto), or change mqtt.listen", err)
	}
	return nil
}

func (d *Daemon) maxClients(namespace string) int {
	for _, n := range d.reloader.live.Load().Namespaces {
		if n.Name == namespace {
			return n.MaxConnections
		}
	}
	return 0
}

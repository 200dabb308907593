package daemon

import (
	"crypto/tls"
	"fmt"
	"sync/atomic"

	"github.com/sluice-mq/sluice/adapters/amqp"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
)

// An AMQPStatus is the AMQP listener's condition.
type AMQPStatus amqp.Stats

func (d *Daemon) startAMQP() error {
	c := d.config.AMQP
	var certificates atomic.Pointer[tls.Config]
	d.amqp = amqp.New(amqp.Options{
		Login: d.gate.Login, MaxClients: d.maxClients, Logger: d.log, Version: Build().Version,
		TLS:            d.listenerTLS(func(c *config.Config) *tls.Config { return c.AMQP.Certificates() }, &certificates),
		MaxConnections: c.MaxConnections, MaxMessageBytes: int(c.MaxMessageSize), MaxChannels: c.MaxChannels, MaxConsumers: c.MaxConsumers,
		MaxExchanges: c.MaxExchanges, MaxBindings: c.MaxBindings, ConnectTimeout: c.ConnectTimeout, Heartbeat: c.Heartbeat,
	})
	d.onStop(func() error { d.amqp.Close(); return nil })
	d.onStatus(func(s *Status) { s.AMQP = AMQPStatus(d.amqp.Stats()) })
	return d.followListeners(func(c *config.Config) error {
		if next := c.AMQP.Certificates(); next != nil {
			certificates.Store(next)
		}
		var listeners []amqp.Listener
		for _, l := range c.AMQP.Listen {
			listeners = append(listeners, amqp.Listener{URL: l.URL(), Loopback: l.Loopback()})
		}
		if err := d.amqp.SetListeners(listeners); err != nil {
			return fmt.Errorf("%w; stop what has the port (often RabbitMQ), or change amqp.listen", err)
		}
		return nil
	})
}

func (s *Status) amqpMetrics(p *metrics.Page) {
	m, a := p.About(), s.AMQP
	m.Add("amqp_clients", float64(a.Clients), "Clients connected.")
	m.Add("amqp_refused_connections_total", float64(a.Refused), "Connections turned away.")
	m.Add("amqp_received_messages_total", float64(a.Received), "Publishes from clients.")
	m.Add("amqp_sent_messages_total", float64(a.Sent), "Deliveries to clients.")
	m.Add("amqp_received_bytes_total", float64(a.BytesReceived), "Bytes from clients.")
	m.Add("amqp_sent_bytes_total", float64(a.BytesSent), "Bytes to clients.")
	m.Add("amqp_unroutable_messages_total", float64(a.Unroutable), "Publishes that no Destination took.")
}

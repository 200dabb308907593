//go:build !core

package daemon

import (
	"github.com/dustin/go-humanize"

	"github.com/sluice-mq/sluice/adapters/amqp"
	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
)

func init() { builtIn["the AMQP listener"] = newAMQP }

type amqpListener struct{ listener[*amqp.Server] }

func newAMQP(d *Daemon) component {
	return &amqpListener{listener[*amqp.Server]{base: base{d: d}, name: "amqp", portHint: " (often RabbitMQ)", newServer: func(o listen.Options) *amqp.Server {
		c := d.config.AMQP
		return amqp.New(amqp.Options{
			Options: o, Version: Build().Version, MaxMessageBytes: int(c.MaxMessageSize), MaxChannels: c.MaxChannels, MaxConsumers: c.MaxConsumers,
			MaxExchanges: c.MaxExchanges, MaxBindings: c.MaxBindings, ConnectTimeout: c.ConnectTimeout, Heartbeat: c.Heartbeat,
		})
	}}}
}

func (l *amqpListener) report(s *Status) {
	unroutable := l.server.Unroutable()
	s.AMQP = AMQPStatus{l.reportWithNote(s, humanize.Comma(int64(unroutable))+" unroutable messages"), unroutable}
}

func (l *amqpListener) metrics(s *Status, p *metrics.Page) {
	l.listener.metrics(s, p)
	p.About().Add("amqp_unroutable_messages_total", float64(s.AMQP.Unroutable), "Publishes that no Destination took.")
}

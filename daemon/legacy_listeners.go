package daemon

import (
	"context"
	"errors"

	"github.com/sluice-mq/sluice/adapters/amqp"
	"github.com/sluice-mq/sluice/adapters/mqtt"
	"github.com/sluice-mq/sluice/daemon/admin"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/admin/web"
)

// ClientsPath is the API's route to the connected clients.
const ClientsPath = "/api/v1/clients"

type legacyListeners struct {
	amqp  *amqp.Server
	mqtt  *broker
	kafka kafkaListener
	web   *web.Server
}

type legacyListener struct{ *legacy }

func newMQTT(d *Daemon) component {
	admin.Handle(d.api, "GET "+ClientsPath, func(context.Context, struct{}) ([]mqtt.Client, error) {
		return mqtt.JoinClients(d.mqtt.Clients(), d.kafka.clients(), d.amqp.Clients()), nil
	})
	d.serveSessions()
	return legacyListener{newLegacy(d, (*Daemon).startMQTT, (*Daemon).prepareWeb)}
}

func newWeb(d *Daemon) component { return newLegacy(d, (*Daemon).startWeb) }

func init() {
	builtIn["the Kafka listener"] = func(d *Daemon) component { return newLegacy(d, (*Daemon).startKafka) }
	builtIn["the AMQP listener"] = func(d *Daemon) component { return newLegacy(d, (*Daemon).startAMQP) }
}

func (l legacyListener) report(s *Status) {
	l.legacy.report(s)
	if s.Admin.Error != "" {
		s.addProblemAt(minor, "%s", s.Admin.Error)
	}
}

func (l legacyListener) recheck() {
	l.d.mqtt.Recheck()
	l.d.kafka.recheck()
	l.d.web.Recheck()
	l.d.amqp.Recheck()
}

func (l legacyListener) checkHealth() error {
	return errors.Join(l.d.mqtt.Check(), l.d.kafka.check(), l.d.amqp.Check())
}

func (legacyListener) metrics(s *Status, p *metrics.Page) {
	s.mqttMetrics(p)
	s.kafkaMetrics(p)
	s.amqpMetrics(p)
}

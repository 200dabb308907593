//go:build !core

package daemon

import (
	"net/url"

	"github.com/sluice-mq/sluice/adapters/kafka"
	"github.com/sluice-mq/sluice/adapters/listen"
	"github.com/sluice-mq/sluice/daemon/config"
)

func init() { builtIn["the Kafka listener"] = newKafka }

type kafkaListener struct{ listener[*kafka.Server] }

func newKafka(d *Daemon) component {
	return &kafkaListener{listener[*kafka.Server]{base: base{d: d}, name: "kafka", newServer: func(o listen.Options) *kafka.Server {
		c := d.config.Kafka
		return kafka.New(kafka.Options{Options: o, Gateway: d.config.Gateway.ID, AutoCreate: c.AutoCreate, MaxBatchBytes: int(c.MaxBatchSize)})
	}}}
}

func (l *kafkaListener) prepare(r *reload) (change, error) {
	advertised := map[url.URL]string{}
	for i, address := range r.config.Kafka.Advertise {
		if address != config.AdvertiseAuto {
			advertised[*r.config.Kafka.Listen[i].URL()] = address
		}
	}
	ports, err := l.listener.prepare(r)
	return change{abandon: ports.abandon, commit: func() {
		l.server.Advertise(advertised)
		ports.commit()
	}}, err
}

func (l *kafkaListener) report(s *Status) { s.Kafka = l.reportWithNote(s, "") }

package daemon

import (
	"crypto/tls"
	"fmt"
	"sync/atomic"

	"github.com/sluice-mq/sluice/adapters/kafka"
	"github.com/sluice-mq/sluice/daemon/admin/metrics"
	"github.com/sluice-mq/sluice/daemon/config"
)

// A KafkaStatus is the Kafka listener's condition.
type KafkaStatus = kafka.Stats

// A kafkaListener has no Server until a config gives it an address.
type kafkaListener struct {
	server atomic.Pointer[kafka.Server]
	tls    atomic.Pointer[tls.Config]
}

func (d *Daemon) startKafka() error {
	k := &d.kafka
	d.onStop(func() error {
		if server := k.server.Load(); server != nil {
			server.Close()
		}
		return nil
	})
	d.onStatus(func(s *Status) {
		s.Kafka.Listeners = []string{}
		if server := k.server.Load(); server != nil {
			s.Kafka = server.Stats()
		}
	})
	return d.followListeners(d.setKafka)
}

func (d *Daemon) setKafka(c *config.Config) error {
	k := &d.kafka
	if k.server.Load() == nil {
		if len(c.Kafka.Listen) == 0 {
			return nil
		}
		fixed := d.config.Kafka
		k.server.Store(kafka.New(kafka.Options{
			Gate: d.gate, Gateway: d.config.Gateway.ID, AutoCreate: fixed.AutoCreate, MaxBatchBytes: int(fixed.MaxBatchSize),
			MaxConnections: fixed.MaxConnections, MaxClients: d.maxClients, Logger: d.log,
			TLS: d.listenerTLS(func(c *config.Config) *tls.Config { return c.Kafka.Certificates() }, &k.tls),
		}))
	}
	if certificates := c.Kafka.Certificates(); certificates != nil {
		k.tls.Store(certificates)
	}
	listeners := make([]kafka.Listener, len(c.Kafka.Listen))
	for i, l := range c.Kafka.Listen {
		listeners[i] = kafka.Listener{URL: l.URL(), Loopback: l.Loopback()}
		if i < len(c.Kafka.Advertise) && c.Kafka.Advertise[i] != config.AdvertiseAuto {
			listeners[i].Advertise = c.Kafka.Advertise[i]
		}
	}
	if err := k.server.Load().SetListeners(listeners); err != nil {
		return fmt.Errorf("%w; stop what has the port, or change kafka.listen", err)
	}
	return nil
}

func (k *kafkaListener) recheck() {
	if server := k.server.Load(); server != nil {
		server.Recheck()
	}
}

func (k *kafkaListener) check() error {
	if server := k.server.Load(); server != nil {
		return server.Check()
	}
	return nil
}

func (k *kafkaListener) clients() []kafka.Client {
	if server := k.server.Load(); server != nil {
		return server.Clients()
	}
	return nil
}

func (s *Status) kafkaMetrics(p *metrics.Page) {
	m, k := p.About(), s.Kafka
	m.Add("kafka_clients", float64(k.Clients), "Connections to the Kafka listener.")
	m.Add("kafka_refused_connections_total", float64(k.Refused), "Connections that the Kafka listener turned away.")
	m.Add("kafka_received_messages_total", float64(k.Received), "Records from Kafka producers.")
	m.Add("kafka_sent_messages_total", float64(k.Sent), "Records to Kafka consumers.")
	m.Add("kafka_received_bytes_total", float64(k.BytesReceived), "Bytes from Kafka clients.")
	m.Add("kafka_sent_bytes_total", float64(k.BytesSent), "Bytes to Kafka clients.")
}

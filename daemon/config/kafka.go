package config

import (
	"errors"
	"net"
	"time"
)

// AdvertiseAuto stands for the address by which a client came in.
const AdvertiseAuto = "auto"

// Kafka is [kafka].
type Kafka struct {
	Listen         []Listener  `toml:"listen" reload:"true"`
	Advertise      []string    `toml:"advertise" reload:"true"`
	AutoCreate     bool        `toml:"auto_create" default:"true"`
	MaxBatchSize   Size        `toml:"max_batch_size" default:"1MiB" min:"64KiB" max:"16MiB"`
	MaxConnections int         `toml:"max_connections" default:"256" min:"1" max:"100000"`
	TLS            ListenerTLS `toml:"tls" reload:"true"`
}

func (k *Kafka) listenerTable() ListenerTable {
	return ListenerTable{
		Protocol: "Kafka", Listen: k.Listen, MaxConnections: k.MaxConnections, TLS: &k.TLS,
		noWebSocket: "no Kafka client speaks WebSocket; use tcp:// or tls://",
	}
}

func (k *Kafka) check(c *Config, at place) {
	k.listenerTable().check(c, at)
	advertise := at.child("advertise")
	if len(k.Advertise) > 0 && len(k.Advertise) != len(k.Listen) {
		advertise.fail("it has %d addresses and listen has %d; give one for each, or %q", len(k.Advertise), len(k.Listen), AdvertiseAuto)
	}
	for i, address := range k.Advertise {
		if address == AdvertiseAuto {
			continue
		}
		host, port, err := splitAddress(address, "gateway.example.com:9092")
		if err == nil && (host == "" || port == 0 || net.ParseIP(host).IsUnspecified()) {
			err = errors.New("clients cannot connect to this; give the host and the port by which they reach the gateway")
		}
		advertise.item(i).refuse(err)
	}
}

// RuntimeStreams is [runtime_streams]: the settings of the Streams that clients create.
type RuntimeStreams struct {
	MaxCount  int           `toml:"max_count" default:"64" min:"0" max:"1000"`
	MaxShards int           `toml:"max_shards" default:"256" min:"1" max:"1000"`
	Shards    int           `toml:"shards" default:"1" min:"1" max:"64"`
	Engine    string        `toml:"engine" oneof:"wal file bolt mysql"`
	MaxSize   Size          `toml:"max_size" default:"256MiB" min:"4MiB"`
	MaxAge    time.Duration `toml:"max_age" default:"off" min:"1ms"`
}

func (r *RuntimeStreams) check(c *Config, at place) {
	// Kafka's clients take a topic to be durable.
	c.chooseEngine(at, &r.Engine)
	if r.Engine == "memory" {
		r.Engine = "wal"
	}
}

package config

import (
	"time"
)

// AMQP is [amqp].
type AMQP struct {
	Listen         []Listener    `toml:"listen" reload:"true"`
	MaxMessageSize Size          `toml:"max_message_size" default:"1MiB" min:"1KiB" max:"16MiB"`
	MaxConnections int           `toml:"max_connections" default:"200" min:"1" max:"100000"`
	MaxChannels    int           `toml:"max_channels" default:"128" min:"1" max:"65535"`
	MaxConsumers   int           `toml:"max_consumers" default:"128" min:"1" max:"10000"`
	MaxExchanges   int           `toml:"max_exchanges" default:"256" min:"0" max:"10000"`
	MaxBindings    int           `toml:"max_bindings" default:"2000" min:"0" max:"100000"`
	ConnectTimeout time.Duration `toml:"connect_timeout" default:"10s" min:"1ms" max:"1h"`
	Heartbeat      time.Duration `toml:"heartbeat" default:"60s" min:"1s" max:"18h"`
	TLS            ListenerTLS   `toml:"tls" reload:"true"`
}

func (a *AMQP) listenerTable() ListenerTable {
	return ListenerTable{
		Protocol: "AMQP", Listen: a.Listen, MaxConnections: a.MaxConnections, TLS: &a.TLS,
		noWebSocket: "not a scheme of this listener; use tcp:// for amqp, or tls:// for amqps",
	}
}

func (a *AMQP) check(c *Config, at place) { a.listenerTable().check(c, at) }

package config

import "time"

// HTTP is [http].
type HTTP struct {
	Listen         []Listener    `toml:"listen" reload:"true"`
	MaxMessageSize Size          `toml:"max_message_size" default:"1MiB" min:"1KiB" max:"16MiB"`
	MaxConnections int           `toml:"max_connections" default:"500" min:"1" max:"100000"`
	ConnectTimeout time.Duration `toml:"connect_timeout" default:"10s" min:"1ms" max:"1h"`
	// IdleTimeout is no round number, or it would meet the requests of devices that send once a minute.
	IdleTimeout time.Duration `toml:"idle_timeout" default:"75s" min:"1ms" max:"1d"`
	TLS         ListenerTLS   `toml:"tls" reload:"true"`
}

func (h *HTTP) listenerTable() ListenerTable {
	return ListenerTable{
		Protocol: "HTTP", Listen: h.Listen, MaxConnections: h.MaxConnections, TLS: &h.TLS,
		noWebSocket: "not a scheme of this listener; use tcp:// for HTTP, or tls:// for HTTPS",
	}
}

func (h *HTTP) check(c *Config, at place) { h.listenerTable().check(c, at) }

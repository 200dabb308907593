package config

import (
	"time"
)

// MQTT is [mqtt].
type MQTT struct {
	Listen         []Listener     `toml:"listen" default:"tcp://127.0.0.1:1883" reload:"true"`
	MaxPacketSize  Size           `toml:"max_packet_size" default:"1MiB" min:"1KiB" max:"16MiB"`
	MaxConnections int            `toml:"max_connections" default:"2000" min:"1" max:"1000000"`
	ConnectTimeout time.Duration  `toml:"connect_timeout" default:"10s" min:"1ms" max:"1h"`
	MaxUnacked     Size           `toml:"max_unacked" default:"1MiB" min:"1KiB" max:"1GiB"`
	MaxInflight    int            `toml:"max_inflight" default:"128" min:"1" max:"4096"`
	MaxPending     Size           `toml:"max_pending" default:"4MiB" min:"64KiB" max:"1GiB"`
	MaxKeepalive   time.Duration  `toml:"max_keepalive" default:"0s" max:"18h"`
	SysInterval    time.Duration  `toml:"sys_interval" default:"10s" max:"1d"`
	DropForbidden  bool           `toml:"drop_forbidden" default:"false" reload:"true"`
	Sessions       Sessions       `toml:"sessions"`
	TLS            ListenerTLS    `toml:"tls" reload:"true"`
	Listeners      []MQTTListener `toml:"listeners" named:"true" reload:"true"` // sorted by name
}

func (m *MQTT) listenerTable() ListenerTable {
	t := ListenerTable{Protocol: "MQTT", Listen: m.Listen, MaxConnections: m.MaxConnections, TLS: &m.TLS}
	for i := range m.Listeners {
		t.named = append(t.named, &m.Listeners[i].NamedListener)
	}
	return t
}

// Sessions is [mqtt.sessions].
type Sessions struct {
	Expiry           time.Duration `toml:"expiry" default:"30d" min:"1s" max:"36500d"`
	MaxCount         int           `toml:"max_count" default:"10000" min:"1" max:"1000000"`
	MaxSubscriptions int           `toml:"max_subscriptions" default:"10000" min:"1" max:"1000000"`
	MaxSize          Size          `toml:"max_size" default:"256MiB" min:"16MiB"`
	MaxSizeEach      Size          `toml:"max_size_each" default:"64MiB" min:"1KiB"`
}

func (m *MQTT) check(c *Config, at place) {
	if len(m.Listeners) > 0 && !at.child("listen").isSet() {
		m.Listen = nil // the default would take their port, or open one that nobody asked for
	}
	m.listenerTable().check(c, at)
	if len(m.Listen)+len(m.Listeners) == 0 {
		at.child("listen").warn(`there is no listener, so no device can connect; add one, as in ["tcp://127.0.0.1:1883"]`)
	}
	checkSecondsOrNone(at.child("max_keepalive"), m.MaxKeepalive)
	checkSecondsOrNone(at.child("sys_interval"), m.SysInterval)
}

func checkSecondsOrNone(at place, d time.Duration) {
	if d > 0 && d < time.Second {
		at.fail(`it is less than a second; use "1s" or more, or "0s" for none`)
	}
}

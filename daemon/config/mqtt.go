package config

import (
	"crypto/tls"
	"errors"
	"slices"
	"time"
)

// maxListeners is far more than a gateway has interfaces.
const maxListeners = 64

// MQTT is [mqtt].
type MQTT struct {
	Listen         []Listener    `toml:"listen" default:"tcp://127.0.0.1:1883" reload:"true"`
	MaxPacketSize  Size          `toml:"max_packet_size" default:"1MiB" min:"1KiB" max:"16MiB"`
	MaxConnections int           `toml:"max_connections" default:"2000" min:"1" max:"1000000"`
	ConnectTimeout time.Duration `toml:"connect_timeout" default:"10s" min:"1ms" max:"1h"`
	MaxUnacked     Size          `toml:"max_unacked" default:"1MiB" min:"1KiB" max:"1GiB"`
	MaxInflight    int           `toml:"max_inflight" default:"128" min:"1" max:"4096"`
	MaxPending     Size          `toml:"max_pending" default:"4MiB" min:"64KiB" max:"1GiB"`
	MaxKeepalive   time.Duration `toml:"max_keepalive" default:"0s" max:"18h"`
	SysInterval    time.Duration `toml:"sys_interval" default:"10s" max:"1d"`
	Sessions       Sessions      `toml:"sessions"`
	TLS            ListenerTLS   `toml:"tls" reload:"true"`

	loaded loadedTLS
}

// Certificates is the config of the tls:// and wss:// listeners, or nil if there is no certificate.
func (m MQTT) Certificates() *tls.Config { return m.loaded.config }

// Sessions is [mqtt.sessions].
type Sessions struct {
	Expiry           time.Duration `toml:"expiry" default:"30d" min:"1s" max:"36500d"`
	MaxCount         int           `toml:"max_count" default:"10000" min:"1" max:"1000000"`
	MaxSubscriptions int           `toml:"max_subscriptions" default:"10000" min:"1" max:"1000000"`
	MaxSize          Size          `toml:"max_size" default:"256MiB" min:"16MiB"`
	MaxSizeEach      Size          `toml:"max_size_each" default:"64MiB" min:"1KiB"`
}

func (m *MQTT) check(c *Config, at place) {
	listen, certs := at.child("listen"), at.child("tls")
	if len(m.Listen) > maxListeners {
		listen.fail("there are %d listeners; use at most %d", len(m.Listen), maxListeners)
		return
	}
	if len(m.Listen) == 0 {
		listen.warn(`there is no listener, so no device can connect; add one, as in ["tcp://127.0.0.1:1883"]`)
	}
	for key, d := range map[string]time.Duration{"max_keepalive": m.MaxKeepalive, "sys_interval": m.SysInterval} {
		if d > 0 && d < time.Second {
			at.child(key).fail(`it is less than a second; use "1s" or more, or "0s" for none`)
		}
	}
	var hasCert bool
	m.loaded, hasCert = m.TLS.load(certs)

	for i, l := range m.Listen {
		switch item := listen.item(i); {
		case slices.ContainsFunc(m.Listen[:i], l.clashes):
			item.refuse(errors.New("an earlier listener has this port; give each a port of its own"))
		case l.TLS() && !hasCert:
			item.refuse(errors.New("this listener needs a certificate; set cert_file and key_file under [mqtt.tls]"))
		case c.Auth.AllowsAnonymous(l) || c.Auth.PasswordFile != "" || l.TLS() && m.TLS.ClientCAFile != "":
		case c.Auth.AllowAnonymous == nil:
			item.warn("%s will refuse every client, because anonymous ones are admitted on loopback only; set password_file, or allow_anonymous = true, under [auth]", l)
		default:
			item.warn("%s will refuse every client, because there are no accounts; set password_file, or allow_anonymous = true, under [auth]", l)
		}
	}
	if m.TLS != (ListenerTLS{}) && !slices.ContainsFunc(m.Listen, Listener.TLS) {
		certs.warn("no listener uses it, so nothing is encrypted; add a tls:// or wss:// address to mqtt.listen")
	}
}

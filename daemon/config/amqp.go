package config

import (
	"crypto/tls"
	"errors"
	"slices"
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

	loaded loadedTLS
}

// Certificates is the config of the tls:// listeners, or nil if there is no certificate.
func (a AMQP) Certificates() *tls.Config { return a.loaded.config }

func (a *AMQP) check(c *Config, at place) {
	listen, certs := at.child("listen"), at.child("tls")
	if len(a.Listen) > maxListeners {
		listen.fail("there are %d listeners; use at most %d", len(a.Listen), maxListeners)
		return
	}
	var hasCert bool
	a.loaded, hasCert = a.TLS.load(certs)

	for i, l := range a.Listen {
		switch item := listen.item(i); {
		case l.Scheme == "":
		case l.Scheme != "tcp" && l.Scheme != "tls":
			item.refuse(errors.New("not a scheme of this listener; use tcp:// for amqp, or tls:// for amqps"))
		case slices.ContainsFunc(slices.Concat(a.Listen[:i], c.MQTT.Listen, c.Kafka.Listen, c.Admin.Listen), l.clashes):
			item.refuse(errors.New("another listener has this port; give each a port of its own"))
		case l.TLS() && !hasCert:
			item.refuse(errors.New("this listener needs a certificate; set cert_file and key_file under [amqp.tls]"))
		case !c.Auth.AllowsAnonymous(l) && c.Auth.PasswordFile == "" && (!l.TLS() || a.TLS.ClientCAFile == ""):
			item.warn("%s will refuse every client, because there are no accounts; set password_file, or allow_anonymous = true, under [auth]", l)
		}
	}
	if a.TLS != (ListenerTLS{}) && !slices.ContainsFunc(a.Listen, Listener.TLS) {
		certs.warn("no listener uses it, so nothing is encrypted; add a tls:// address to amqp.listen")
	}
}

package config

import (
	"errors"
	"net/url"
	"slices"
	"strings"

	"github.com/sluice-mq/sluice/router/topic"
)

// MQTTListener is [mqtt.listeners.NAME].
type MQTTListener struct {
	NamedListener
	MountPoint         string   `toml:"mount_point"`
	UsernameAsClientID bool     `toml:"username_as_client_id" default:"false"`
	ClientIDPrefix     string   `toml:"client_id_prefix"`
	AllowEmptyClientID bool     `toml:"allow_empty_client_id" default:"true"`
	ProtocolVersions   []string `toml:"protocol_versions"`
	MaxQoS             int      `toml:"max_qos" default:"2" min:"0" max:"2"`
	RetainAvailable    bool     `toml:"retain_available" default:"true"`
	MaxPayloadSize     Size     `toml:"max_payload_size" default:"0B"`
	WebSocketOrigins   []string `toml:"websocket_origins"`
}

func (l *MQTTListener) check(_ *Config, at place) {
	switch mount := at.child("mount_point"); {
	case l.MountPoint == "":
	case strings.HasPrefix(l.MountPoint, "$"):
		mount.refuse(errors.New(`it starts with $, as the gateway's own Topics and commands do; write a prefix such as "line1/"`))
	case topic.Check(l.MountPoint) != nil:
		mount.refuse(topic.Check(l.MountPoint))
	case !strings.HasSuffix(l.MountPoint, "/"):
		mount.warn("it does not end with /, so its clients cannot subscribe to #, and reach every Topic that starts with these letters; add a / unless their Topics start with one")
	}

	versions := at.child("protocol_versions")
	if versions.isSet() && len(l.ProtocolVersions) == 0 {
		versions.fail("it is empty, so no client could connect; list versions, or leave the key out to take all")
	}
	for i, version := range l.ProtocolVersions {
		if !slices.Contains([]string{"3.1", "3.1.1", "5"}, version) {
			versions.item(i).refuse(errors.New(`not a version of MQTT; use "3.1", "3.1.1" or "5"`))
		}
	}

	origins := at.child("websocket_origins")
	if origins.isSet() && len(l.WebSocketOrigins) == 0 {
		origins.fail("it is empty; list the web pages that may connect, or leave the key out to take all")
	}
	for i, origin := range l.WebSocketOrigins {
		if u, err := url.Parse(origin); origin != "null" && (err != nil || !strings.EqualFold(origin, u.Scheme+"://"+u.Host) || strings.Contains(origin, "*")) {
			origins.item(i).refuse(errors.New(`not an origin as a browser sends it; write the page's scheme, host and any port, with no path or wildcard, as in "https://hmi.example:8443"`))
		}
	}
}

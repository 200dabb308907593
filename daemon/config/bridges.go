package config

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sluice-mq/sluice/router/access"
	"github.com/sluice-mq/sluice/router/topic"
)

// Bridge is [bridges.NAME].
type Bridge struct {
	Name              string
	Namespace         string          `toml:"namespace" default:"default"`
	URL               Remote          `toml:"url" required:"\"tls://mqtt.example.com:8883\""`
	FallbackURLs      []Remote        `toml:"fallback_urls"`
	Protocol          string          `toml:"protocol" default:"5" oneof:"5 3.1.1 3.1"`
	ClientID          string          `toml:"client_id"`
	Username          string          `toml:"username"`
	Password          Secret          `toml:"password"` // also holds what PasswordFile did
	PasswordFile      Path            `toml:"password_file"`
	KeepAlive         time.Duration   `toml:"keepalive" default:"15s" min:"1s" max:"18h"`
	SessionExpiry     time.Duration   `toml:"session_expiry" default:"7d" off:"true" min:"1m" max:"3650d"`
	MaxPacketSize     Size            `toml:"max_packet_size" min:"1KiB" max:"17MiB"`
	MaxInFlight       int             `toml:"max_in_flight" default:"100" min:"1" max:"1000"`
	RenamedFrom       string          `toml:"renamed_from"`
	NotificationTopic string          `toml:"notification_topic"`
	NotifyRemote      string          `toml:"notify_remote" default:"retained" oneof:"retained unretained never"`
	MosquittoSession  string          `toml:"mosquitto_session"`
	TLS               RemoteTLS       `toml:"tls"`
	Forwards          []BridgeForward `toml:"forward"`
	Sources           []BridgeSource  `toml:"subscribe"`
	ProxyKeys
}

// bridgeHeadroom is for the prefix and the properties that a bridge adds to a
// message that only just fitted through the listener.
const bridgeHeadroom = 64 << 10

// TLSConfig reads the certificate files afresh and returns the config for dialling the remote.
// Its ServerName is empty unless the file sets one, so the dialler must use link.TLSFor.
func (b Bridge) TLSConfig() (*tls.Config, error) { return b.TLS.load() }

// BridgeOfMosquittoSession finds the bridge that takes over from one of Mosquitto's, by that one's local client id.
func (c *Config) BridgeOfMosquittoSession(clientID string) (Bridge, bool) {
	for _, b := range c.Bridges {
		if cmp.Or(b.MosquittoSession, "local."+b.ClientID) == clientID {
			return b, true
		}
	}
	return Bridge{}, false
}

// BridgeClientID is the default client id of a bridge.
func (c *Config) BridgeClientID(name string) string { return "sluice-" + c.Gateway.ID + "-" + name }

func (b *Bridge) check(c *Config, at place) {
	if coreBuild {
		return
	}
	b.fillGateway(c)
	b.ClientID = cmp.Or(b.ClientID, c.BridgeClientID(b.Name))
	b.MaxPacketSize = cmp.Or(b.MaxPacketSize, c.MQTT.MaxPacketSize+bridgeHeadroom)
	c.checkNamespace(at, b.Namespace)
	b.checkLogin(c, at)
	b.checkProxy(at)

	_, err := b.TLSConfig()
	refuseFiles(at.child("tls"), err)
	if at.child("tls").isSet() && b.URL.Scheme != "" && !b.URL.TLS() {
		at.child("tls").fail("the url is %s://, so nothing would be encrypted; use tls:// or wss://, or remove the table", b.URL.Scheme)
	}
	for i, fallback := range b.FallbackURLs {
		if b.URL.TLS() && fallback.Scheme != "" && !fallback.TLS() {
			at.child("fallback_urls").item(i).fail("the url has TLS and this has none, so blocking the first would expose the link; use tls:// or wss://")
		}
	}
	b.checkNotices(c, at)
	checkRename(at.child("renamed_from"), "a", "bridge", b.RenamedFrom, c.Bridges, Bridge.names)
	if !at.child("forward").isSet() && !at.child("subscribe").isSet() {
		at.warn("the bridge carries nothing; add [[%[1]s.forward]] with a stream, or [[%[1]s.subscribe]] with a filter", at.key)
	}
	b.checkForwards(c, at.child("forward"))
	b.checkSources(c, at.child("subscribe"))
}

func (b *Bridge) fillGateway(c *Config) {
	fillRemaps := func(remaps []BridgeRemap) {
		for i := range remaps {
			c.fillGateway(&remaps[i].Filter, &remaps[i].StripPrefix, &remaps[i].AddPrefix)
		}
	}
	c.fillGateway(&b.ClientID, &b.NotificationTopic)
	for i := range b.Forwards {
		c.fillGateway(&b.Forwards[i].StripPrefix, &b.Forwards[i].AddPrefix)
		fillRemaps(b.Forwards[i].Remaps)
	}
	for i := range b.Sources {
		c.fillGateway(&b.Sources[i].Filter, &b.Sources[i].StripPrefix, &b.Sources[i].AddPrefix)
		fillRemaps(b.Sources[i].Remaps)
	}
}

func (b *Bridge) checkNotices(c *Config, at place) {
	switch key, name := at.child("notification_topic"), b.NotificationTopic; {
	case name == "" && at.child("notify_remote").isSet():
		key.fail(`missing, though notify_remote is set; set it, for example to "$SYS/broker/connection/%s/state"`, b.Name)
	case name == "":
	case strings.HasPrefix(name, access.SystemPrefix+"sluice/"):
		key.fail("the gateway's own reports are under %ssluice/; choose another Topic", access.SystemPrefix)
	default:
		key.refuse(c.Limits.Topic().Check(name))
	}
}

func (b *Bridge) checkLogin(c *Config, at place) {
	if at.child("password").isSet() || at.child("password_file").isSet() {
		b.Password.resolve(at, "password", b.PasswordFile)
		if b.Username == "" && b.Protocol != "5" {
			at.child("username").fail("missing, and MQTT %s sends no password without one; set it", b.Protocol)
		}
		if b.URL.Scheme != "" && !b.URL.TLS() && !b.URL.Loopback() {
			at.child("url").warn("without TLS the network can read the password; use tls:// or wss://")
		}
	}
	for _, s := range [][2]string{{"client_id", b.ClientID}, {"username", b.Username}, {"password", b.Password.Reveal()}} {
		if len(s[1]) > 65535 || !utf8.ValidString(s[1]) {
			at.child(s[0]).fail("MQTT cannot carry it; use UTF-8 text of up to 65535 bytes")
		}
	}
	for _, other := range c.Bridges {
		if b.URL.Address != "" && other.URL.Address == b.URL.Address && other.ClientID == b.ClientID {
			at.child("client_id").fail("bridge %s has the same id at this remote, and each would disconnect the other; give each its own", joinKey(other.Name))
		}
	}
}

func (b Bridge) names() (name, renamedFrom string) { return b.Name, b.RenamedFrom }

// Remote is a parsed URL of an MQTT broker, in the terms of a Listener.
type Remote struct{ Listener }

// remoteSchemes maps each spelling that clients use to its scheme and usual port.
var remoteSchemes = map[string][2]string{
	"tcp": {"tcp", "1883"}, "mqtt": {"tcp", "1883"},
	"tls": {"tls", "8883"}, "mqtts": {"tls", "8883"}, "ssl": {"tls", "8883"},
	"ws": {"ws", "80"}, "wss": {"wss", "443"},
}

func (r *Remote) parse(text string) error {
	const example = "tls://mqtt.example.com:8883"
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || !strings.Contains(text, "://") {
		return errors.New(`not a URL; write scheme://host:port, as in "` + example + `"`)
	}
	known, ok := remoteSchemes[u.Scheme]
	switch webSocket := strings.HasPrefix(u.Scheme, "ws"); {
	case !ok:
		return errors.New("unknown scheme; use tcp://, tls://, ws:// or wss://")
	case u.User != nil:
		return errors.New("it holds a login; put that in username and password")
	case u.RawQuery != "" || u.Fragment != "" || !webSocket && strings.Trim(u.Path, "/") != "":
		return errors.New("it holds more than a scheme, a host and a port; remove the rest")
	case !webSocket:
		u.Path = ""
	}
	address := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), known[1]))
	if err := checkRemoteAddress(address, example); err != nil {
		return err
	}
	r.Listener = Listener{known[0], address, u.Path}
	return nil
}

// maxBridgeSources keeps dispatch, which tries each, quick.
const maxBridgeSources = 256

// BridgeForward is [[bridges.NAME.forward]].
type BridgeForward struct {
	Stream      string        `toml:"stream" required:"\"telemetry\""`
	Filters     []string      `toml:"filters"`
	StripPrefix string        `toml:"strip_prefix"`
	AddPrefix   string        `toml:"add_prefix"`
	Remaps      []BridgeRemap `toml:"remap"`
	Retain      bool          `toml:"retain" default:"true"`
	WhenDenied  string        `toml:"when_denied" default:"pause" oneof:"pause set_aside"`
}

// BridgeSource is [[bridges.NAME.subscribe]].
type BridgeSource struct {
	Filter      string        `toml:"filter" required:"\"commands/#\""`
	StripPrefix string        `toml:"strip_prefix"`
	AddPrefix   string        `toml:"add_prefix"`
	Remaps      []BridgeRemap `toml:"remap"`
	QoS         int           `toml:"qos" default:"1" min:"0" max:"1"`
}

// BridgeRemap is an item of remap: prefixes for the Topics that match its filter.
type BridgeRemap struct {
	Filter      string `toml:"filter" required:"\"factory/#\""`
	StripPrefix string `toml:"strip_prefix"`
	AddPrefix   string `toml:"add_prefix"`
}

func checkRemaps(c *Config, at place, remaps []BridgeRemap) {
	if len(remaps) > maxBridgeSources {
		at.fail("there are %d; use at most %d, with wildcards", len(remaps), maxBridgeSources)
		return
	}
	for i, r := range remaps {
		if r.Filter != "" {
			at.item(i).child("filter").refuse(c.Limits.Topic().CheckFilter(r.Filter))
		}
		checkPrefixes(at.item(i), r.Filter, r.StripPrefix, r.AddPrefix)
	}
}

func (b *Bridge) checkForwards(c *Config, at place) {
	forwarded := map[string]bool{}
	for i, f := range b.Forwards {
		if f.Stream == "" || at.doc.full() {
			continue
		}
		item := at.item(i)
		switch s, ok := c.Stream(f.Stream); {
		case ok && s.Namespace != b.Namespace && slices.Contains(c.NamespaceNames(), b.Namespace):
			item.child("stream").refuse(fmt.Errorf("the Stream is in another namespace than the bridge; set the bridge's namespace = %q", s.Namespace))
		case f.Stream == LedgerStream && s.Engine != "memory" && f.StripPrefix == "" && f.AddPrefix == "" && len(f.Remaps) == 0:
			item.child("stream").warn("brokers refuse Topics under %s, where the ledger's are; set strip_prefix or add_prefix", access.SystemPrefix)
		}
		c.checkForwarded(item.child("stream"), "bridge", f.Stream, forwarded)
		c.checkForwardFilters(item.child("filters"), f.Stream, f.Filters)
		checkPrefixes(item, "", f.StripPrefix, f.AddPrefix)
		checkRemaps(c, item.child("remap"), f.Remaps)
	}
}

func (b *Bridge) checkSources(c *Config, at place) {
	if len(b.Sources) > maxBridgeSources {
		at.fail("there are %d subscriptions; use at most %d, with wildcards", len(b.Sources), maxBridgeSources)
		return
	}
	for i, s := range b.Sources {
		if s.Filter == "" {
			continue
		}
		filter := at.item(i).child("filter")
		if err := b.checkSource(c, s); err != nil {
			filter.refuse(err)
		} else if slices.ContainsFunc(b.Sources[:i], func(other BridgeSource) bool { return other.Filter == s.Filter }) {
			filter.refuse(errors.New("the bridge has this filter already, and the remote would keep only one; remove one"))
		} else if strings.TrimSpace(s.Filter) != s.Filter {
			filter.warn("the filter starts or ends with a space, which Topics must then have too; remove it")
		}
		checkPrefixes(at.item(i), s.Filter, s.StripPrefix, s.AddPrefix)
		checkRemaps(c, at.item(i).child("remap"), s.Remaps)
	}
}

func (b *Bridge) checkSource(c *Config, s BridgeSource) error {
	if err := c.Limits.Topic().CheckFilter(s.Filter); err != nil {
		return err
	}
	kind, rest, _ := strings.Cut(s.Filter, "/")
	name, topics, _ := strings.Cut(rest, "/")
	switch named := slices.Contains([]string{"$queue", "$stream", "$table"}, kind); {
	case named && b.Protocol != "5":
		return errors.New("a " + kind + `/ source needs a Subscription Identifier to route its messages, and MQTT ` + b.Protocol + ` has none; set protocol = "5"`)
	case named && (name == "" || strings.ContainsAny(name, "+#")):
		return errors.New("the name is missing; write " + kind + "/NAME or " + kind + "/NAME/FILTER")
	case kind == "$share" && (name == "" || strings.ContainsAny(name, "+#") || topics == ""):
		return errors.New("the group or the filter is missing; write $share/GROUP/FILTER")
	case strings.HasPrefix(s.AddPrefix+strings.TrimPrefix(s.Filter, s.StripPrefix), access.SystemPrefix):
		return errors.New("only the gateway publishes under " + access.SystemPrefix + `; set another add_prefix, as in "remote/"`)
	}
	return nil
}

func checkPrefixes(at place, filter, strip, add string) {
	for _, p := range [][2]string{{"strip_prefix", strip}, {"add_prefix", add}} {
		key, prefix := at.child(p[0]), p[1]
		switch err := topic.Check(prefix); {
		case prefix == "":
		case err != nil:
			key.refuse(err)
		case filter != "" && filter == strip: // one whole Topic becomes another
		case !strings.HasSuffix(prefix, "/"):
			key.warn("the prefix does not end with /, so it ends within a level; add one")
		}
	}
}

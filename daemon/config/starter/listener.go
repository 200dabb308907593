package starter

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Sluice's defaults and bounds for the limits that carry over.
const (
	defaultConnections = 2000
	defaultPacketSize  = 1 << 20
	leastPacketSize    = 1 << 10
	longestKeepalive   = 18 * 60 * 60
)

// needs are the settings under which Sluice would serve one listener as Mosquitto does.
type needs struct {
	url                   string
	tls                   TLS
	passwordFile, aclFile string
	// anonymous says that clients get in without an account.
	anonymous, loopback bool
	limits              Limits
}

// translate works out a listener's needs. They count only if it adds no faults to the listener.
func (c *conf) translate(l *listener) {
	for key, setting := range l.settings {
		if rule := rules[key]; rule.lacking != "" && !slices.Contains(rule.harmless, setting.value) {
			l.fail(setting, rule.lacking)
		}
	}
	l.needs = needs{tls: c.tlsOf(l), limits: limitsOf(l)}
	l.url, l.loopback = l.address()
	c.addAccounts(l)
}

// fullHostName tells a host's name from an interface's, such as eth0 or eth0.100.
var fullHostName = regexp.MustCompile(`^([\w-]+\.)+[A-Za-z][\w-]*\.?$`)

func (l *listener) address() (listenURL string, loopback bool) {
	s := l.settings
	ip, notIP := netip.ParseAddr(l.host)
	localhost := strings.EqualFold(l.host, "localhost")
	domain := s["socket_domain"]
	const bothFamilies = "Sluice would listen on both IPv4 and IPv6; give one address of the gateway, or none if both will do"
	host := cmp.Or(l.host, "0.0.0.0")
	switch port, err := strconv.ParseUint(l.port, 10, 16); {
	case err != nil:
		l.fail(l.start, "the port is not between 1 and 65535")
	case port == 0:
		l.fail(l.start, "Sluice has no MQTT listener on a Unix socket")
	case l.host == "0.0.0.0" && domain.value != "ipv6" || l.host == "" && domain.value == "ipv4":
		host = "::ffff:0.0.0.0"
	case l.host == "" && domain.isSet():
		l.fail(domain, bothFamilies)
	case ip.Unmap().IsUnspecified():
		l.fail(l.start, bothFamilies)
	case l.host != "" && notIP != nil && !localhost && !fullHostName.MatchString(l.host):
		l.fail(l.start, "the address could be the name of an interface; give an IP address")
	case domain.isSet() && (domain.value == "ipv6") != ip.Is6():
		l.fail(domain, "the listener's address may be of the other family; give an IP address that fits")
	}

	scheme, secure := "tcp", "tls"
	if s["protocol"].value == "websockets" {
		scheme, secure = "ws", "wss"
	}
	if s["certfile"].isSet() {
		scheme = secure
	}
	if !l.start.isSet() && scheme != "tcp" {
		l.fail(cmp.Or(s["certfile"], s["protocol"]), "Mosquitto 2 ignores it in a file with no listener; put a listener line before it")
	}
	u := url.URL{Scheme: scheme, Host: net.JoinHostPort(host, l.port)}
	return u.String(), localhost || ip.IsLoopback()
}

func (c *conf) tlsOf(l *listener) TLS {
	s := l.settings
	required := s["require_certificate"]
	if !s["certfile"].isSet() || !s["keyfile"].isSet() {
		stray := cmp.Or(s["certfile"], s["keyfile"], s["cafile"], s["capath"], s["crlfile"])
		if required.isTrue() {
			stray = required
		}
		if stray.isSet() {
			l.fail(stray, "TLS needs both certfile and keyfile, after the listener line and in its file")
		}
		return TLS{}
	}
	t := TLS{CertFile: c.file(l, "certfile", nil), KeyFile: c.file(l, "keyfile", nil)}
	switch {
	case !required.isTrue():
		for _, key := range []string{"cafile", "capath", "crlfile"} {
			l.note(s[key], "no client is asked for a certificate")
		}
		return t
	case !s["cafile"].isSet():
		l.fail(required, "Sluice takes the clients' authorities only from a cafile; join those in capath into one")
	case s["capath"].isSet() && s["crlfile"].isSet():
		l.fail(s["capath"], "it may hold more revocation lists; put them in crlfile, and its authorities in cafile")
	}
	l.note(s["capath"], "only the authorities in cafile are trusted")
	t.ClientCAFile = c.file(l, "cafile", checkAuthorities)
	t.CRLFile = c.file(l, "crlfile", func(path string) error { return checkRevocations(path, t.ClientCAFile) })
	t.RequireCRL, t.FirstCommonName = t.CRLFile != "", true
	l.note(s["crlfile"], "the list carries over but not its expiry: once it is outdated Mosquitto refuses every device, and Sluice still only those listed")
	return t
}

// addAccounts compares how the two brokers name a client. Sluice goes by a password if there is
// a password file, else by a certificate's common name, and never by a name alone.
func (c *conf) addAccounts(l *listener) {
	s := l.settings
	required, passwords, acl := s["require_certificate"], s["password_file"], s["acl_file"]
	// With no listener in the file, Mosquitto admits anonymous clients unless told not to.
	l.anonymous = s["allow_anonymous"].isTrue() || !l.start.isSet() && !s["allow_anonymous"].isSet()
	l.aclFile = c.file(l, "acl_file", checkAccountFile)
	if acl.isSet() && s["check_retain_source"].isTrue() {
		l.fail(s["check_retain_source"], "Sluice keeps a retained message when its publisher loses the right to write it")
	}

	identity := s["use_identity_as_username"]
	if !identity.isTrue() {
		identity = s["use_subject_as_username"]
	}
	if identity.isTrue() && l.tls.CertFile != "" {
		l.anonymous = false
		l.note(passwords, "a listener that names clients by their certificates does not use it")
		if !required.isTrue() {
			l.fail(identity, "without require_certificate true, Mosquitto refuses every client")
		} else if identity.key == "use_subject_as_username" && acl.isSet() {
			l.fail(identity, "the ACL would go by the common name, not by the whole subject")
		}
		return
	}

	l.passwordFile = c.file(l, "password_file", checkAccountFile)
	mutual := l.tls.ClientCAFile != ""
	switch {
	case mutual && passwords.isSet():
		l.fail(required, "with password_file a client needs a password too, and Sluice would admit it on its certificate alone")
	case mutual && !l.anonymous:
		l.fail(required, "without use_identity_as_username or allow_anonymous, Mosquitto refuses every client")
	case mutual && acl.isSet():
		l.fail(required, "without use_identity_as_username the ACL goes by the name that a client gives, and in Sluice by its certificate")
	case l.anonymous && acl.isSet() && !passwords.isSet():
		l.fail(acl, "with no password_file, a client that gives a name would get the rights of anonymous ones; add a password_file, even an empty one")
	}
}

// limitsOf takes the limits that are tighter than Sluice's defaults.
func limitsOf(l *listener) (limits Limits) {
	least := func(ours int, hint string, keys ...string) (value int, at line) {
		for _, key := range keys {
			n, _ := strconv.Atoi(l.settings[key].value)
			switch {
			case n > ours:
				l.note(l.settings[key], hint)
			case n > 0 && n < cmp.Or(value, ours):
				value, at = n, l.settings[key]
			}
		}
		return value, at
	}
	limits.MaxConnections, _ = least(defaultConnections, "set max_connections under [mqtt]", "max_connections", "global_max_connections")
	size, at := least(defaultPacketSize, "set max_packet_size under [mqtt]", "max_packet_size", "message_size_limit")
	switch {
	case size == 0:
	case size < leastPacketSize:
		l.fail(at, "Sluice's max_packet_size is 1 KiB at the least")
	case at.key == "message_size_limit":
		l.note(at, "it became max_packet_size under [mqtt], which counts the Topic and the headers too")
	}
	limits.MaxPacketSize = size
	keepalive, _ := strconv.Atoi(l.settings["max_keepalive"].value)
	limits.MaxKeepalive = min(max(keepalive, 0), longestKeepalive)
	return limits
}

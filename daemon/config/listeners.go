package config

import (
	"errors"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxListeners is far more than a gateway has interfaces.
const maxListeners = 64

// A ListenerTable has the keys that the tables of all protocols share.
type ListenerTable struct {
	// Protocol is as in "AMQP". In lower case it is the table's key.
	Protocol       string
	Listen         []Listener
	MaxConnections int
	TLS            *ListenerTLS
	// noWebSocket is the refusal of ws:// and wss://, or empty if they are served.
	noWebSocket string
}

// A listening section is a protocol's. Its check must call that of its ListenerTable.
type listening interface{ listenerTable() ListenerTable }

// ListenerTables lists those of all protocols. The admin's listeners take no Messages, and have none.
func (c *Config) ListenerTables() (tables []ListenerTable) {
	for field, value := range reflect.ValueOf(c).Elem().Fields() {
		if !field.IsExported() {
			continue
		}
		if section, ok := value.Addr().Interface().(listening); ok {
			tables = append(tables, section.listenerTable())
		}
	}
	return tables
}

// ListenerTable returns the one at a key, which must be a protocol's.
func (c *Config) ListenerTable(key string) ListenerTable {
	tables := c.ListenerTables()
	return tables[slices.IndexFunc(tables, func(t ListenerTable) bool { return strings.EqualFold(t.Protocol, key) })]
}

// AdmitsAnonymous reports whether any protocol's listener admits clients that have no account.
func (c *Config) AdmitsAnonymous() bool {
	return slices.ContainsFunc(c.ListenerTables(), func(t ListenerTable) bool { return slices.ContainsFunc(t.Listen, c.Auth.AllowsAnonymous) })
}

func (t ListenerTable) check(c *Config, at place) {
	t.checkAddresses(c, at, t.TLS.load(at.child("tls")), func(l Listener, item place) {
		switch {
		case c.Auth.AllowsAnonymous(l) || c.Auth.PasswordFile != "" || l.TLS() && t.TLS.ClientCAFile != "":
		case c.Auth.AllowAnonymous == nil:
			item.warn("%s will refuse every client, because anonymous ones are admitted on loopback only; set password_file, or allow_anonymous = true, under [auth]", l)
		default:
			item.warn("%s will refuse every client, because there are no accounts; set password_file, or allow_anonymous = true, under [auth]", l)
		}
	})
}

// checkAddresses also serves [admin]. It calls checkLogin for each address that has no fault.
func (t ListenerTable) checkAddresses(c *Config, at place, hasCert bool, checkLogin func(Listener, place)) {
	listen := at.child("listen")
	if len(t.Listen) > maxListeners {
		listen.fail("there are %d listeners; use at most %d", len(t.Listen), maxListeners)
		return
	}
	var taken []Listener // by the tables that have been read
	for _, other := range append(c.ListenerTables(), c.Admin.addresses()) {
		if other.Protocol != t.Protocol {
			taken = append(taken, other.Listen...)
		}
	}
	for i, l := range t.Listen {
		item := listen.item(i)
		switch {
		case l.Scheme == "": // it could not be read
		case t.noWebSocket != "" && (l.Scheme == "ws" || l.Scheme == "wss"):
			item.refuse(errors.New(t.noWebSocket))
		case slices.ContainsFunc(slices.Concat(taken, t.Listen[:i]), l.clashes):
			item.refuse(errors.New("another listener has this port; give each a port of its own"))
		case l.TLS() && !hasCert:
			item.refuse(errors.New("this listener needs a certificate; set cert_file and key_file under [" + at.key + ".tls]"))
		default:
			checkLogin(l, item)
		}
	}
	if *t.TLS != (ListenerTLS{}) && !slices.ContainsFunc(t.Listen, Listener.TLS) {
		schemes := "tls://"
		if t.noWebSocket == "" {
			schemes += " or wss://"
		}
		at.child("tls").warn("no listener uses it, so nothing is encrypted; add a %s address to %s.listen", schemes, at.key)
	}
}

// Listener is a parsed listen URL.
type Listener struct {
	Scheme  string // tcp, tls, ws or wss
	Address string // host:port, as net.Listen takes it
	Path    string // of a WebSocket; empty if the URL has none
}

// String returns the URL.
func (l Listener) String() string { return l.URL().String() }

// URL returns the Listener as a URL.
func (l Listener) URL() *url.URL { return &url.URL{Scheme: l.Scheme, Host: l.Address, Path: l.Path} }

// TLS reports whether the Listener needs a certificate.
func (l Listener) TLS() bool { return l.Scheme == "tls" || l.Scheme == "wss" }

// Loopback reports whether only this machine can reach the Listener.
func (l Listener) Loopback() bool {
	host, _, _ := net.SplitHostPort(l.Address)
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}

// clashes reports whether both cannot be bound at once.
func (l Listener) clashes(other Listener) bool {
	host, port, _ := net.SplitHostPort(l.Address)
	otherHost, otherPort, _ := net.SplitHostPort(other.Address)
	everywhere := func(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }
	return port == otherPort && port != "0" && port != "" && (host == otherHost || everywhere(host) || everywhere(otherHost))
}

func (l *Listener) parse(text string) error {
	u, err := url.Parse(text)
	if err != nil || !strings.Contains(text, "://") {
		return errors.New(`not a listen URL; write scheme://host:port, as in "tcp://127.0.0.1:1883"`)
	}
	if u.Path == "/" {
		u.Path = ""
	}
	switch webSocket := u.Scheme == "ws" || u.Scheme == "wss"; {
	case !webSocket && u.Scheme != "tcp" && u.Scheme != "tls":
		return errors.New("unknown scheme; use tcp:// or tls://, or for MQTT also ws:// or wss://")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "" || u.Path != "" && !webSocket:
		return errors.New("it holds more than a scheme, a host and a port; remove the rest")
	}
	if _, _, err := splitAddress(u.Host, "tcp://127.0.0.1:1883"); err != nil {
		return err
	}
	*l = Listener{u.Scheme, u.Host, u.Path}
	return nil
}

// checkRemoteAddress checks a host:port that is to be dialled.
func checkRemoteAddress(address, example string) error {
	host, port, err := splitAddress(address, example)
	if err == nil && (host == "" || port == 0) {
		return errors.New(`the host or the port is missing; write both, as in "` + example + `"`)
	}
	return err
}

// A host name's last label is never all digits, so 10.0.0.256 is not one.
var hostName = regexp.MustCompile(`^([\w-]+\.)*[\w-]*[A-Za-z][\w-]*\.?$`)

func splitAddress(address, example string) (host string, port uint64, err error) {
	host, digits, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, errors.New(`not a host and a port; write both, as in "` + example + `", with an IPv6 address in [brackets]`)
	}
	if port, err = strconv.ParseUint(digits, 10, 16); err != nil {
		return "", 0, errors.New("bad port; use a number up to 65535")
	}
	if _, err := netip.ParseAddr(host); err != nil && host != "" && !hostName.MatchString(host) {
		return "", 0, errors.New("bad host; use an IP address or a host name")
	}
	return host, port, nil
}

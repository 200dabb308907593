package config

import (
	"errors"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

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

func checkBroker(text string) error {
	switch {
	case strings.Contains(text, "://") || strings.Contains(text, "@"):
		return errors.New("a broker is only host:port; set up encryption and the login in the uplink's tls and sasl tables")
	case strings.ContainsAny(text, ",;"):
		return errors.New(`several brokers in one string; quote each, as in ["a:9092", "b:9092"]`)
	}
	host, port, err := splitAddress(text, "kafka.example.com:9092")
	if err == nil && (host == "" || port == 0) {
		return errors.New(`the host or the port is missing; write both, as in "kafka.example.com:9092"`)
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

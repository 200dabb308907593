package config

import (
	"errors"
	"reflect"
	"regexp"
	"slices"
)

// NamedListener has the keys of a [PROTOCOL.listeners.NAME] that belong to no protocol. Once
// it is checked, it also has the values that it takes from [auth] and from its protocol's tls table.
type NamedListener struct {
	Name      string
	Listen    []Listener `toml:"listen" required:"[\"tcp://0.0.0.0:1883\"]"`
	Interface string     `toml:"interface"`
	Logins
	Namespace      string      `toml:"namespace"`
	MaxConnections int         `toml:"max_connections" default:"0" min:"0"`
	TLS            ListenerTLS `toml:"tls"`
}

// interfaceName is what Linux allows, less the characters that only a slip would bring.
var interfaceName = regexp.MustCompile(`^[\w.@+-]{1,15}$`)

// table is the listener's part of a protocol's table.
func (n *NamedListener) table(protocol ListenerTable) ListenerTable {
	protocol.Name, protocol.Listen, protocol.Interface, protocol.MaxConnections = n.Name, n.Listen, n.Interface, n.MaxConnections
	protocol.Namespace, protocol.TLS, protocol.logins, protocol.named = n.Namespace, &n.TLS, &n.Logins, nil
	return protocol
}

// checkNamed follows the check of the protocol's own tls table, which is at defaults.
func (n *NamedListener) checkNamed(c *Config, protocol ListenerTable, at, defaults place, defaultsHaveCert bool) {
	inherit(&n.Logins, &c.Auth.Logins, at)
	n.load(at, &c.Auth.Logins)
	if name := at.child("interface"); n.Interface != "" && (!interfaceName.MatchString(n.Interface) || isIPAddress(n.Interface)) {
		name.refuse(errors.New(`not the name of an interface; write one that "ip link" lists, as in "eth1", and put any address in listen`))
	}
	hasCert, own := defaultsHaveCert, at.child("tls")
	switch {
	case own.isSet():
		n.TLS.inherit(protocol.TLS, own, defaults)
		hasCert = n.TLS.load(own)
	case slices.ContainsFunc(n.Listen, Listener.TLS):
		n.TLS = *protocol.TLS
	}
	n.table(protocol).checkLogins(c, at, hasCert)
}

// inherit gives a table's keys that the file does not set, other than the listed ones, the values of the defaults.
func inherit(table, defaults any, at place, except ...string) {
	to, from := reflect.ValueOf(table).Elem(), reflect.ValueOf(defaults).Elem()
	for _, field := range keyFields(to.Type()) {
		if key := field.Tag.Get("toml"); !at.child(key).isSet() && !slices.Contains(except, key) {
			to.FieldByIndex(field.Index).Set(from.FieldByIndex(field.Index))
		}
	}
}

// inherit takes files that belong together either all from the defaults, or none.
func (t *ListenerTLS) inherit(defaults *ListenerTLS, at, defaultsAt place) {
	var own []string
	if at.child("cert_file").isSet() || at.child("key_file").isSet() {
		own = append(own, "cert_file", "key_file", "chain_file")
	}
	if at.child("client_ca_file").isSet() {
		own = append(own, "crl_file")
		if t.ClientCAFile == "" {
			own = append(own, "require_crl", "account_from")
		}
	}
	inherit(t, defaults, at, own...)
	for _, field := range keyFields(reflect.TypeFor[ListenerTLS]()) {
		if key := field.Tag.Get("toml"); !at.child(key).isSet() && defaultsAt.child(key).failed() {
			at.child(key).ignoreProblems() // it has been reported once
		}
	}
}

// checkListenerNamespaces comes last, as [namespaces] is read after the listeners.
func (c *Config) checkListenerNamespaces(root place) {
	for _, t := range c.ListenerTables() {
		if t.Namespace != "" {
			c.checkNamespace(t.in(root), t.Namespace)
		}
	}
}

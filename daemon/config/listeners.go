package config

import (
	"errors"
	"reflect"
	"slices"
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
	settings := *t.TLS
	settings.loaded = loadedTLS{}
	if settings != (ListenerTLS{}) && !slices.ContainsFunc(t.Listen, Listener.TLS) {
		schemes := "tls://"
		if t.noWebSocket == "" {
			schemes += " or wss://"
		}
		at.child("tls").warn("no listener uses it, so nothing is encrypted; add a %s address to %s.listen", schemes, at.key)
	}
}

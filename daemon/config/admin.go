package config

import (
	"crypto/tls"
	"errors"
	"slices"
)

// Admin is [admin].
type Admin struct {
	Listen       []Listener `toml:"listen"`
	Hosts        []string   `toml:"hosts"`
	RequireLogin bool       `toml:"require_login" default:"false"`
	TLS          AdminTLS   `toml:"tls"`

	certificates *tls.Config
}

// AdminTLS is [admin.tls].
type AdminTLS struct {
	CertFile Path `toml:"cert_file"`
	KeyFile  Path `toml:"key_file"`
}

// Certificates is the config of the tls:// listeners, or nil if there is no certificate.
func (a Admin) Certificates() *tls.Config { return a.certificates }

// NeedsLogin reports whether l serves admin accounts only.
func (a Admin) NeedsLogin(l Listener) bool { return a.RequireLogin || !l.Loopback() }

func (a *Admin) addresses() ListenerTable {
	return ListenerTable{
		Protocol: "admin", Listen: a.Listen, TLS: &ListenerTLS{CertFile: a.TLS.CertFile, KeyFile: a.TLS.KeyFile},
		noWebSocket: "not a scheme of this listener; use tcp:// for HTTP, or tls:// for HTTPS",
	}
}

func (a *Admin) check(c *Config, at place) {
	table := a.addresses()
	hasCert := table.TLS.load(at.child("tls"))
	a.certificates = table.TLS.Config()
	hasAdmin := slices.ContainsFunc(c.Accounts, func(account Account) bool {
		_, hasPassword := c.Auth.passwords[account.Name]
		return account.Admin && hasPassword
	})
	table.checkAddresses(c, at, hasCert, func(l Listener, item place) {
		if a.NeedsLogin(l) && !hasAdmin {
			item.warn("%s will answer only /healthz, because there is no admin account; add one to auth.password_file, and set admin = true under [accounts.NAME]", l)
		}
	})
	for i, host := range a.Hosts {
		if item := at.child("hosts").item(i); !item.failed() && !hostName.MatchString(host) {
			item.refuse(errors.New(`not a host name; write it with no scheme or port, as in "line-1.example.com" (IP addresses need no entry)`))
		}
	}
}

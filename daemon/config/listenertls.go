package config

import (
	"crypto/tls"
	"errors"
)

// ListenerTLS is a protocol's tls table, such as [mqtt.tls].
type ListenerTLS struct {
	CertFile     Path `toml:"cert_file"`
	KeyFile      Path `toml:"key_file"`
	ClientCAFile Path `toml:"client_ca_file"`
	CRLFile      Path `toml:"crl_file"`

	RequireCRL      bool `toml:"require_crl" default:"false"`
	FirstCommonName bool `toml:"first_common_name" default:"false"`

	loaded loadedTLS
}

// Config is that of the tls:// and wss:// listeners, or nil if there is no certificate.
func (t *ListenerTLS) Config() *tls.Config { return t.loaded.config }

// loadedTLS is what the files of a ListenerTLS held.
type loadedTLS struct {
	// config is nil if there is no certificate, and clients if none is asked of clients.
	config  *tls.Config
	clients *clientCAs
}

func newLoadedTLS(pair []tls.Certificate, clients *clientCAs) loadedTLS {
	if pair == nil {
		return loadedTLS{clients: clients}
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: pair}
	if clients != nil {
		// Revocation is left to the login, which also sees resumed TLS sessions and knows the client's id.
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, clients.pool()
	}
	return loadedTLS{config, clients}
}

// load reads the files, and reports their faults at the table's keys. hasCert
// is also true after a fault, so that the listeners are not blamed for it.
func (t *ListenerTLS) load(at place) (hasCert bool) {
	pair, pairErr := loadPair(t.CertFile, t.KeyFile)
	clients, err := t.loadClientCAs()
	if err != nil && at.doc.copies != nil {
		clients, err = t.inCopies(at.doc.copies).loadClientCAs()
		if clients != nil && len(clients.certificates) > 0 {
			err = nil // an earlier version may have accepted a list that revokes nothing
		}
		clients = t.reloadClientCAs(clients)
	}
	err = errors.Join(pairErr, err)
	refuseFiles(at, err)
	if clients != nil {
		warnOfOutdated(at.child("client_ca_file"), clients.inline)
		warnOfOutdated(at.child("crl_file"), clients.lists)
	}
	t.loaded = newLoadedTLS(pair, clients)
	return err != nil || t.CertFile != "" || at.failed() || at.child("cert_file").failed()
}

func (t ListenerTLS) inCopies(m *manifest) ListenerTLS {
	for _, path := range []*Path{&t.ClientCAFile, &t.CRLFile} {
		if *path != "" {
			*path = Path(m.copyOf(string(*path)))
		}
	}
	return t
}

// refreshClients reads client_ca_file and crl_file again.
func (t *ListenerTLS) refreshClients() {
	if l := t.loaded; l.config != nil && l.clients != nil {
		t.loaded = newLoadedTLS(l.config.Certificates, t.reloadClientCAs(l.clients))
	}
}

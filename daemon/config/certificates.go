package config

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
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

const pemAdvice = "give a PEM file, which has a -----BEGIN line (openssl converts DER and PFX files)"

// loadPool reads a file of certificates. It returns nil if path is not set.
func loadPool(key string, path Path) (*x509.CertPool, error) {
	if path == "" {
		return nil, nil
	}
	pem, err := path.read(key)
	if err != nil {
		return nil, err
	}
	return parsePool(key, pem)
}

func parsePool(key string, pem []byte) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, &fileError{key, errors.New("the file holds no certificate; " + pemAdvice)}
	}
	return pool, nil
}

// loadPair reads cert_file and key_file. It returns nil if neither is set.
func loadPair(certFile, keyFile Path) ([]tls.Certificate, error) {
	switch {
	case certFile == "" && keyFile == "":
		return nil, nil
	case certFile == "":
		return nil, &fileError{"cert_file", errors.New("missing, though key_file is set; set both")}
	case keyFile == "":
		return nil, &fileError{"key_file", errors.New("missing, though cert_file is set; set both")}
	}
	cert, certErr := certFile.read("cert_file")
	if certErr == nil {
		_, certErr = parsePool("cert_file", cert)
	}
	key, keyErr := keyFile.read("key_file")
	switch {
	case keyErr != nil:
	case !bytes.Contains(key, []byte("PRIVATE KEY-----")):
		keyErr = &fileError{"key_file", errors.New("the file holds no private key; " + pemAdvice)}
	case bytes.Contains(key, []byte("ENCRYPTED")):
		keyErr = &fileError{"key_file", errors.New("the key has a passphrase; remove it with: openssl pkey -in OLD -out NEW")}
	}
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, &fileError{"key_file", fmt.Errorf("%w; give the key of the first certificate in cert_file", err)}
	}
	return []tls.Certificate{pair}, nil
}

package config

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
)

// ListenerTLS is a protocol's tls table, such as [mqtt.tls].
type ListenerTLS struct {
	CertFile     Path `toml:"cert_file"`
	KeyFile      Path `toml:"key_file"`
	ChainFile    Path `toml:"chain_file"`
	ClientCAFile Path `toml:"client_ca_file" off:"true"`
	CRLFile      Path `toml:"crl_file" off:"true"`

	RequireCRL  bool   `toml:"require_crl" default:"false"`
	AccountFrom string `toml:"account_from" default:"either" oneof:"either common_name subject password"`

	MinVersion    string   `toml:"min_version" default:"1.2" oneof:"1.0 1.1 1.2 1.3"`
	LegacyCiphers bool     `toml:"legacy_ciphers" default:"false"`
	Ciphers       []Cipher `toml:"ciphers"`

	// What the files held. config is nil if there is no certificate, and clients if none is asked of clients.
	config  *tls.Config
	clients *clientCAs
	// chained are the certificate's authorities that came from chain_file.
	chained []*x509.Certificate
}

// Config is that of the tls:// and wss:// listeners, or nil if there is no certificate.
func (t *ListenerTLS) Config() *tls.Config { return t.config }

func (t *ListenerTLS) namesFiles() bool { return t.CertFile+t.KeyFile+t.ClientCAFile+t.CRLFile != "" }

func (t *ListenerTLS) use(pair []tls.Certificate, clients *clientCAs) {
	t.clients = clients
	if pair == nil {
		return
	}
	t.config = &tls.Config{
		Certificates: pair, MinVersion: cmp.Or(tlsVersions[t.MinVersion], tls.VersionTLS12), CipherSuites: cipherSuites(t.Ciphers, t.LegacyCiphers),
	}
	if clients != nil {
		// Revocation is left to the login, which also sees resumed TLS sessions and knows the client's id.
		t.config.ClientAuth, t.config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		for _, certificate := range clients.certificates {
			t.config.ClientCAs.AddCert(asAuthority(certificate))
		}
	}
}

// load reads the files, and reports their faults at the table's keys. hasCert
// is also true after a fault, so that the listeners are not blamed for it.
func (t *ListenerTLS) load(at place) (hasCert bool) {
	pair, pairErr := loadPair(t.CertFile, t.KeyFile)
	if pairErr == nil {
		t.chained, pairErr = completeChain(pair, t.ChainFile)
	}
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
		if clients.unreadable != nil {
			at.child("client_ca_file").warn("it refuses the clients of one authority: %v", clients.unreadable)
		}
	}
	t.use(pair, clients)
	t.checkCiphers(at.child("ciphers"))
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
	if t.config != nil && t.clients != nil {
		t.use(t.config.Certificates, t.reloadClientCAs(t.clients))
	}
}

const pemAdvice = "give a PEM file, which has a -----BEGIN line (openssl converts DER and PFX files)"

// readCertificates returns a file of certificates as text and as a pool. Both are nil if path is not set.
func readCertificates(key string, path Path) ([]byte, *x509.CertPool, error) {
	if path == "" {
		return nil, nil, nil
	}
	pem, err := path.read(key)
	if err != nil {
		return nil, nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, nil, noCertificate(key, pem)
	}
	return pem, pool, nil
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
	cert, _, certErr := readCertificates("cert_file", certFile)
	if err := unusableKey(cert); err != nil {
		certErr = &fileError{"cert_file", err}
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

//go:build !core

package config

import (
	"bytes"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice-mq/sluice/adapters/opcua"
)

// opcuaFiles are the contents of an OPC UA source's files. Each may be PEM, or DER as OPC UA's tools write it.
type opcuaFiles struct {
	pinned            []*x509.Certificate
	authorities       clientCAs
	application, user *opcua.KeyPair
}

// readFiles gives what it could read, even with an error.
func (s *OPCUA) readFiles() (*opcuaFiles, error) {
	f := new(opcuaFiles)
	var pinErr, applicationErr, userErr error
	f.pinned, pinErr = readChain("server_cert_file", s.ServerCertFile)
	f.application, applicationErr = readRSAPair("cert_file", s.CertFile, "key_file", s.KeyFile)
	f.user, userErr = readRSAPair("user_cert_file", s.UserCertFile, "user_key_file", s.UserKeyFile)
	if f.application != nil && len(ParseAuthorities(f.application.Certificate)[0].URIs) == 0 {
		applicationErr = &fileError{"cert_file", errors.New("the certificate has no URI among its alternative names, which OPC UA needs; " +
			"have it issued with one, or remove cert_file and key_file to let Sluice make its own")}
	}
	return f, errors.Join(pinErr, f.readAuthorities(s.CAFile, s.CRLFile), applicationErr, userErr)
}

func (f *opcuaFiles) readAuthorities(caFile, crlFile Path) (err error) {
	if caFile == "" {
		return nil
	}
	// The lists come first, as they would be checked in the words of a listener's keys.
	listErr := f.authorities.readLists(crlFile)
	if f.authorities.certificates, err = readChain("ca_file", caFile); err != nil || listErr != nil {
		return errors.Join(err, listErr)
	}
	text, _ := caFile.read("ca_file")
	if f.authorities.inline, err = parsePEMLists(text); err != nil {
		return &fileError{"ca_file", err}
	}
	for _, list := range f.authorities.lists {
		if len(f.authorities.signersOf(list)) == 0 {
			return &fileError{"crl_file", fmt.Errorf("no certificate in ca_file signed the revocation list of %q; add that authority's certificate, or remove its list", list.TBSCertList.Issuer)}
		}
	}
	return nil
}

func (f *opcuaFiles) trust() opcua.Trust {
	t := opcua.Trust{Pinned: f.pinned}
	for _, c := range f.authorities.certificates {
		t.CAs = append(t.CAs, asAuthority(c))
	}
	revoked := f.authorities.trust(ListenerTLS{}, slices.Concat(f.authorities.inline, f.authorities.lists))
	t.IsRevoked = func(c *x509.Certificate) bool { return f.authorities.isRevoked(c, revoked) }
	return t
}

func isPEM(text []byte) bool { return bytes.Contains(text, []byte("-----BEGIN ")) }

// readChain gives at least one certificate, unless the path is not set.
func readChain(key string, path Path) ([]*x509.Certificate, error) {
	if path == "" {
		return nil, nil
	}
	text, err := path.read(key)
	if err != nil {
		return nil, err
	}
	chain := ParseAuthorities(PEMBlocks(text, "CERTIFICATE"))
	if !isPEM(text) {
		chain, _ = x509.ParseCertificates(text)
	}
	if err := unreadableCertificate(text); err != nil {
		return nil, &fileError{key, err}
	}
	if len(chain) == 0 {
		return nil, &fileError{key, errors.New("the file holds no certificate; give one in PEM or DER (openssl converts PFX files)")}
	}
	return chain, nil
}

func readRSAPair(certKey string, certFile Path, keyKey string, keyFile Path) (*opcua.KeyPair, error) {
	switch {
	case certFile == "" && keyFile == "":
		return nil, nil
	case certFile == "":
		return nil, &fileError{certKey, fmt.Errorf("missing, though %s is set; set both", keyKey)}
	case keyFile == "":
		return nil, &fileError{keyKey, fmt.Errorf("missing, though %s is set; set both", certKey)}
	}
	chain, certErr := readChain(certKey, certFile)
	key, keyErr := readRSAKey(keyKey, keyFile)
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, err
	}
	if !key.PublicKey.Equal(chain[0].PublicKey) {
		return nil, &fileError{keyKey, fmt.Errorf("the key is another certificate's; give the key of the first certificate in %s", certKey)}
	}
	if bits := key.N.BitLen(); bits < 2048 || bits > 4096 {
		return nil, &fileError{keyKey, fmt.Errorf("the key has %d bits, and OPC UA takes 2048 to 4096; issue a certificate with such a key", bits)}
	}
	pair := &opcua.KeyPair{Key: key, File: "its " + certKey}
	for _, c := range chain {
		pair.Certificate = append(pair.Certificate, c.Raw)
	}
	return pair, nil
}

func readRSAKey(name string, path Path) (*rsa.PrivateKey, error) {
	text, err := path.read(name)
	if err != nil {
		return nil, err
	}
	if isPEM(text) && bytes.Contains(text, []byte("ENCRYPTED")) {
		return nil, &fileError{name, errors.New("the key has a passphrase; remove it with: openssl pkey -in OLD -out NEW")}
	}
	forms := [][]byte{text}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		forms = append(forms, block.Bytes)
	}
	for _, der := range forms {
		wrapped, _ := x509.ParsePKCS8PrivateKey(der)
		if key, ok := wrapped.(*rsa.PrivateKey); ok {
			return key, nil
		}
		if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
			return key, nil
		}
	}
	return nil, &fileError{name, errors.New("the file holds no RSA private key; give one in PEM or DER (openssl converts PFX files)")}
}

// expiries leaves out a pinned certificate, whose dates do not count.
func (s *OPCUA) expiries() (all []Expiry) {
	if s.files == nil {
		return nil
	}
	key := func(name string) string { return joinKey("opcua", s.Name, name) }
	if own := s.files.application; own != nil {
		all = chainExpiries(key("cert_file"), []tls.Certificate{{Certificate: own.Certificate}})
	}
	if user := s.files.user; user != nil {
		all = append(all, chainExpiries(key("user_cert_file"), []tls.Certificate{{Certificate: user.Certificate}})...)
	}
	return append(all, authorityExpiries(key("ca_file"), s.files.authorities.certificates, true)...)
}

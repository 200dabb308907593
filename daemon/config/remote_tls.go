package config

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// RemoteTLS has the keys for dialling a remote. It is all of [bridges.NAME.tls].
type RemoteTLS struct {
	CAFile         Path   `toml:"ca_file"`
	CertFile       Path   `toml:"cert_file"`
	KeyFile        Path   `toml:"key_file"`
	ServerName     string `toml:"server_name"`
	AnyName        bool   `toml:"any_name"`
	PinnedCertFile Path   `toml:"pinned_cert_file"`
	ALPN           string `toml:"alpn"`
}

// maxALPNBytes is TLS's own limit.
const maxALPNBytes = 255

// load reads the files. Without a server_name, the dialler must use link.TLSFor, or no name will match.
func (t RemoteTLS) load() (*tls.Config, error) {
	certs, certErr := loadPair(t.CertFile, t.KeyFile)
	_, roots, caErr := readCertificates("ca_file", t.CAFile)
	pinned, _, pinErr := readCertificates("pinned_cert_file", t.PinnedCertFile)
	if err := errors.Join(certErr, caErr, pinErr, t.conflict()); err != nil {
		return nil, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: certs, RootCAs: roots, ServerName: t.ServerName}
	if t.ALPN != "" {
		config.NextProtos = []string{t.ALPN}
	}
	if roots == nil && pinned == nil {
		return config, nil
	}
	pins := ParseAuthorities(PEMBlocks(pinned, "CERTIFICATE"))
	// The library's own check can take neither a pin nor a common name, so this one replaces it.
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) (err error) {
		if pinned != nil {
			err = verifyPinned(state.PeerCertificates[0], pins)
		} else {
			err = t.verifyIssued(state.PeerCertificates, roots, cmp.Or(t.ServerName, state.ServerName))
		}
		if err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return nil
	}
	return config, nil
}

func (t RemoteTLS) conflict() error {
	switch {
	case t.PinnedCertFile != "" && t.CAFile != "":
		return &fileError{"pinned_cert_file", errors.New("ca_file is set too, and would count for nothing; keep one of the two")}
	case t.AnyName && t.CAFile == "" && t.PinnedCertFile == "":
		return &fileError{"any_name", errors.New("anybody can get a certificate from the system's authorities; set ca_file to your own, or use pinned_cert_file")}
	case len(t.ALPN) > maxALPNBytes:
		return &fileError{"alpn", fmt.Errorf("it has %d bytes; give one protocol's name, of up to %d", len(t.ALPN), maxALPNBytes)}
	}
	return nil
}

// A notPinnedError names the certificate that a remote showed.
type notPinnedError struct{ *x509.Certificate }

func (e notPinnedError) Error() string {
	return fmt.Sprintf("it is not the pinned one, but %.64q with the SHA-256 fingerprint %X", e.Subject.CommonName, sha256.Sum256(e.Raw))
}

// Remedy is for the link's status.
func (notPinnedError) Remedy() string {
	return "if the remote has renewed it, add the new one to tls.pinned_cert_file"
}

func verifyPinned(shown *x509.Certificate, pins []*x509.Certificate) error {
	if !slices.ContainsFunc(pins, shown.Equal) {
		return notPinnedError{shown}
	}
	if now := time.Now(); now.Before(shown.NotBefore) || now.After(shown.NotAfter) {
		return x509.CertificateInvalidError{Cert: shown, Reason: x509.Expired}
	}
	return nil
}

func (t RemoteTLS) verifyIssued(shown []*x509.Certificate, roots *x509.CertPool, host string) error {
	leaf, intermediates := shown[0], x509.NewCertPool()
	for _, c := range shown[1:] {
		intermediates.AddCert(c)
	}
	chains, err := leaf.Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates})
	if err != nil || t.AnyName {
		return err
	}
	err = leaf.VerifyHostname(host)
	// An authority's limits on names do not reach a common name.
	unlimited := func(chain []*x509.Certificate) bool { return !slices.ContainsFunc(chain, limitsNames) }
	if err != nil && len(leaf.DNSNames)+len(leaf.IPAddresses) == 0 && slices.ContainsFunc(chains, unlimited) && commonNameIs(leaf, host) {
		return nil
	}
	return err
}

func limitsNames(c *x509.Certificate) bool {
	return len(c.PermittedDNSDomains)+len(c.ExcludedDNSDomains)+len(c.PermittedIPRanges)+len(c.ExcludedIPRanges) > 0
}

func commonNameIs(c *x509.Certificate, host string) bool {
	name := c.Subject.CommonName
	if address, err := netip.ParseAddr(host); err == nil {
		named, err := netip.ParseAddr(name)
		return err == nil && named == address
	}
	// A wildcard needs two labels after it, as in OpenSSL.
	if strings.Contains(name, "*") && strings.Count(name, ".") < 2 {
		return false
	}
	return (&x509.Certificate{DNSNames: []string{name}}).VerifyHostname(host) == nil
}

// expiries passes over a file that cannot be read, for which the config is refused.
func (t RemoteTLS) expiries(table string) []Expiry {
	pair, _ := loadPair(t.CertFile, t.KeyFile)
	all := chainExpiries(table+".cert_file", pair)
	for key, path := range map[string]Path{"ca_file": t.CAFile, "pinned_cert_file": t.PinnedCertFile} { // at most one is set
		if path != "" {
			text, _ := path.read(key)
			all = append(all, authorityExpiries(table+"."+key, ParseAuthorities(PEMBlocks(text, "CERTIFICATE")), true)...)
		}
	}
	return all
}

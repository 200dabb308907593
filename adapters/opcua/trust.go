package opcua

import (
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"
)

// Trust says which server is the right one. The zero Trust takes none.
type Trust struct {
	// Fingerprint and Pinned name the very certificate, so its dates and names do not count.
	Fingerprint string
	Pinned      []*x509.Certificate
	// CAs vouch for a certificate that names the host, or the ServerURI if that is set.
	CAs       []*x509.Certificate
	ServerURI string
	// IsRevoked may be nil.
	IsRevoked func(*x509.Certificate) bool
}

func (t Trust) isSet() bool { return t.Fingerprint != "" || len(t.Pinned)+len(t.CAs) > 0 }

// Fingerprint is a certificate's, as server_fingerprint takes it.
func Fingerprint(certificate []byte) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(certificate))
}

// An UntrustedError says why a server's certificate is refused, and what to do.
type UntrustedError struct {
	Fingerprint string
	text        string
}

func (e *UntrustedError) Error() string { return e.text }

// parseChain also takes a certificate that breaks the rules of X.509, as some machines' do, since a pin
// needs only its key. That one has no RawTBSCertificate, and comes without its issuers.
func parseChain(der []byte) ([]*x509.Certificate, error) {
	chain, refusal := x509.ParseCertificates(der)
	if refusal == nil {
		return chain, nil
	}
	var outline struct {
		Raw    asn1.RawContent
		Signed struct {
			Version                                           int `asn1:"optional,explicit,tag:0"`
			Serial, Algorithm, Issuer, Validity, Subject, Key asn1.RawValue
		}
	}
	if _, err := asn1.Unmarshal(der, &outline); err != nil {
		return nil, refusal
	}
	key, err := x509.ParsePKIXPublicKey(outline.Signed.Key.FullBytes)
	return []*x509.Certificate{{Raw: outline.Raw, PublicKey: key, Subject: pkix.Name{CommonName: "(not readable)"}}}, err
}

// verify takes the server's certificate, and then any of its issuers.
func (t Trust) verify(chain []*x509.Certificate, host string, now time.Time) error {
	leaf := chain[0]
	fingerprint := Fingerprint(leaf.Raw)
	pin := fmt.Sprintf("server_fingerprint = %q", fingerprint)
	var why string
	switch {
	case fingerprint == t.Fingerprint || slices.ContainsFunc(t.Pinned, leaf.Equal):
	case len(t.CAs) > 0:
		why = t.whyNotIssued(chain, host, now, pin)
	case t.isSet():
		why = "is not the pinned one; if the server has a new one and shows this fingerprint, replace the pin with " + pin
	default:
		why = "is not trusted yet; if the server shows the same fingerprint, add " + pin
	}
	if why == "" {
		return nil
	}
	return &UntrustedError{fingerprint, fmt.Sprintf("the server's certificate %.64q %s", leaf.Subject.CommonName, why)}
}

func (t Trust) whyNotIssued(chain []*x509.Certificate, host string, now time.Time, pin string) string {
	leaf, orPin := chain[0], ", or replace ca_file with "+pin
	if leaf.RawTBSCertificate == nil {
		return "breaks the rules of X.509, or has an issuer that does; have it issued anew" + orPin
	}
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: now}
	for _, c := range t.CAs {
		options.Roots.AddCert(c)
	}
	for _, c := range chain[1:] {
		options.Intermediates.AddCert(c)
	}
	verified, err := leaf.Verify(options)
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		day := func(t time.Time) string { return t.UTC().Format(time.DateOnly) }
		whose := "is"
		if !invalid.Cert.Equal(leaf) {
			whose = "has an issuer that is"
		}
		return fmt.Sprintf("%s valid from %s to %s, and this machine's clock reads %s; set the clock, or renew the certificate%s",
			whose, day(invalid.Cert.NotBefore), day(invalid.Cert.NotAfter), day(now), orPin)
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return fmt.Sprintf("is not signed by an authority in ca_file with SHA-256 or better, and names %.64q as its issuer; add that one%s", leaf.Issuer.CommonName, orPin)
	}
	isNamed := func(uri *url.URL) bool { return uri.String() == t.ServerURI }
	switch {
	case err != nil:
		return fmt.Sprintf("is refused (%.200q); have it issued anew%s", err.Error(), orPin)
	case t.IsRevoked != nil && slices.ContainsFunc(slices.Concat(verified...), t.IsRevoked):
		return "is revoked; give the server a new one"
	case t.ServerURI != "" && slices.ContainsFunc(leaf.URIs, isNamed), t.ServerURI == "" && leaf.VerifyHostname(host) == nil:
		return ""
	case len(leaf.URIs) == 0:
		return "names neither this server nor an application URI; have it issued anew" + orPin
	case t.ServerURI != "":
		return fmt.Sprintf("is for the application %.200q, not server_uri; check url, and correct server_uri if this is the right machine", leaf.URIs[0])
	}
	return fmt.Sprintf("does not name the host %s; if this is the right machine, add server_uri = %.200q", host, leaf.URIs[0])
}

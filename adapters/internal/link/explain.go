package link

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"
)

// A Wording is how one kind of link speaks of its remote.
type Wording struct {
	// It and Its name the remote, and AddressKey is where the config has its address.
	It, Its, AddressKey string
	// NoTLS is the remedy for a port that does not speak TLS.
	NoTLS string
}

// ExplainTLS gives the cause and the remedy of a handshake's failure, or "" for an error that it does not know.
func (w Wording) ExplainTLS(err error, now func() time.Time) string {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return fmt.Sprintf("TLS: %s certificate is valid from %s to %s, and this machine's clock reads %s; set the clock, or renew the certificate",
			w.Its, day(invalid.Cert.NotBefore), day(invalid.Cert.NotAfter), day(now()))
	}
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return fmt.Sprintf("TLS: %s certificate is signed by an unknown authority; set tls.ca_file to that authority's certificate, "+
			"or tls.pinned_cert_file to the certificate itself", w.Its)
	}
	if host, ok := errors.AsType[x509.HostnameError](err); ok {
		return w.explainName(host.Certificate, host.Host)
	}
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		remedy := "have it issued anew, or set tls.pinned_cert_file to the certificate itself"
		if own, ok := unverified.Err.(interface{ Remedy() string }); ok {
			remedy = own.Remedy()
		}
		return fmt.Sprintf("TLS: %s certificate is refused: %v; %s", w.Its, unverified.Err, remedy)
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return "TLS: the port does not speak TLS; " + w.NoTLS
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return fmt.Sprintf("TLS: %s refused this client (%v); %s", w.It, op.Err, alertRemedy(op.Err))
	}
	return ""
}

// maxNames caps those of a certificate that a message lists.
const maxNames = 4

func (w Wording) explainName(c *x509.Certificate, host string) string {
	names := slices.Clone(c.DNSNames)
	for _, ip := range c.IPAddresses {
		names = append(names, ip.String())
	}
	switch common := c.Subject.CommonName; {
	case len(names) > 0:
		return fmt.Sprintf("TLS: %s certificate is for %.64q, not %s; use such a name in %s, or set tls.server_name or tls.pinned_cert_file",
			w.Its, names[:min(len(names), maxNames)], host, w.AddressKey)
	case strings.EqualFold(common, host):
		return fmt.Sprintf("TLS: %s certificate has its name only as a common name, which counts if its authority is in tls.ca_file "+
			"and has no name constraints; set that key, or else tls.pinned_cert_file to the certificate itself", w.Its)
	default:
		return fmt.Sprintf("TLS: %s certificate has only the common name %.64q, not %s; set tls.server_name to that name "+
			"and tls.ca_file to its authority's certificate, or else tls.pinned_cert_file to the certificate itself", w.Its, common, host)
	}
}

// alertRemedy goes by an alert's text, as the library does not export its type.
func alertRemedy(alert error) string {
	const protocolVersion, unrecognizedName, noApplicationProtocol = 70, 112, 120
	switch alert.Error() {
	case tls.AlertError(protocolVersion).Error():
		return "it must offer TLS 1.2 or 1.3"
	case tls.AlertError(unrecognizedName).Error():
		return "set tls.server_name to a name that it serves"
	case tls.AlertError(noApplicationProtocol).Error():
		return "set tls.alpn to the name that it has for this protocol"
	}
	return "check tls.cert_file and tls.key_file"
}

func day(t time.Time) string { return t.UTC().Format(time.DateOnly) }

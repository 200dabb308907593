package link

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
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
		return fmt.Sprintf("TLS: %s certificate is signed by an unknown authority; set tls.ca_file to that authority's certificate", w.Its)
	}
	if host, ok := errors.AsType[x509.HostnameError](err); ok {
		return fmt.Sprintf("TLS: %v; use that name in %s, or set tls.server_name", host, w.AddressKey)
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return "TLS: the port does not speak TLS; " + w.NoTLS
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return fmt.Sprintf("TLS: %s refused this client (%v); check tls.cert_file and tls.key_file", w.It, op.Err)
	}
	return ""
}

func day(t time.Time) string { return t.UTC().Format(time.DateOnly) }

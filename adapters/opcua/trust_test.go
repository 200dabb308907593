package opcua

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net/url"
	"testing"
	"time"
)

func TestWhichServersAreTrusted(t *testing.T) {
	year := func(y int) time.Time { return time.Date(y, 1, 1, 0, 0, 0, 0, time.UTC) }
	issue := func(name string, own *KeyPair, issuer *x509.Certificate, signer *KeyPair, isCA bool) *x509.Certificate {
		c := &x509.Certificate{
			Subject: pkix.Name{CommonName: name}, NotBefore: year(2020), NotAfter: year(2030), BasicConstraintsValid: true, IsCA: isCA,
			DNSNames: []string{name}, URIs: []*url.URL{{Scheme: "urn", Opaque: name}},
		}
		if issuer == nil {
			issuer = c
		}
		return orPanic(x509.ParseCertificate(orPanic(x509.CreateCertificate(rand.Reader, c, issuer, &own.Key.PublicKey, signer.Key))))
	}
	root, impostor := issue("root", clientPair(), nil, clientPair(), true), issue("root", serverPair(), nil, serverPair(), true)
	site := issue("site", strangerPair(), root, clientPair(), true)
	oven := issue("oven", serverPair(), site, strangerPair(), false)
	cas := []*x509.Certificate{root}
	for name, c := range map[string]struct {
		trust Trust
		host  string
		year  int
		want  string
	}{
		"a fingerprint, in 1970":  {Trust{Fingerprint: Fingerprint(oven.Raw)}, "other", 1970, "<nil>"},
		"a copy, in 2099":         {Trust{Pinned: []*x509.Certificate{root, oven}}, "other", 2099, "<nil>"},
		"a pin of the issuer":     {Trust{Pinned: []*x509.Certificate{site}}, "oven", 2025, "not the pinned one"},
		"the host":                {Trust{CAs: cas}, "oven", 2025, "<nil>"},
		"another host":            {Trust{CAs: cas}, "press", 2025, `add server_uri = "urn:oven"`},
		"the URI":                 {Trust{CAs: cas, ServerURI: "urn:oven"}, "10.0.0.1", 2025, "<nil>"},
		"another URI":             {Trust{CAs: cas, ServerURI: "urn:press"}, "oven", 2025, `is for the application "urn:oven"`},
		"a CA of the same name":   {Trust{CAs: []*x509.Certificate{impostor}}, "oven", 2025, "not signed by an authority in ca_file"},
		"a clock that is wrong":   {Trust{CAs: cas}, "oven", 1970, "clock reads 1970-01-01"},
		"an old certificate":      {Trust{CAs: cas}, "oven", 2031, "to 2030-01-01"},
		"a revoked one":           {Trust{CAs: cas, IsRevoked: oven.Equal}, "oven", 2025, "is revoked"},
		"one of a revoked issuer": {Trust{CAs: cas, IsRevoked: site.Equal}, "oven", 2025, "is revoked"},
	} {
		t.Run(name, func(t *testing.T) {
			wantPart(t, fmt.Sprint(c.trust.verify([]*x509.Certificate{oven, site}, c.host, year(c.year))), c.want)
		})
	}
}

package certs

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"time"
)

// A Holder has a certificate and its key. It may be a device or an authority.
type Holder struct {
	cert  *x509.Certificate
	key   *ecdsa.PrivateKey
	files Pair
	dir   string
	// chain leads from its own certificate up to the root, which it leaves out.
	chain [][]byte
}

var authorityTemplate = x509.Certificate{IsCA: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign}

// NewRoot makes a self-signed authority, whose files and those of all it signs go into dir.
func NewRoot(dir, name string) (*Holder, error) {
	return issue(dir, name, nil, authorityTemplate)
}

// Intermediate signs another authority.
func (h *Holder) Intermediate(name string) (*Holder, error) {
	return issue(h.dir, name, h, authorityTemplate)
}

// Device signs a client certificate with a common name.
func (h *Holder) Device(name string) (*Holder, error) {
	return issue(h.dir, name, h, x509.Certificate{KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
}

// PEM is the certificate alone.
func (h *Holder) PEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: h.cert.Raw}))
}

// TLS is what the Holder shows as a client.
func (h *Holder) TLS() tls.Certificate {
	return tls.Certificate{Certificate: h.chain, PrivateKey: h.key}
}

// A List is a certificate revocation list in DER.
type List []byte

// PEM is the List as text.
func (l List) PEM() string { return string(pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: l})) }

// Revoke signs a List that is due for renewal at the given time. It has
// version 1, as from openssl ca with no crlnumber, which crypto/x509 cannot write.
func (h *Holder) Revoke(due time.Time, revoked ...*Holder) (List, error) {
	ecdsaWithSHA256 := pkix.AlgorithmIdentifier{Algorithm: asn1.ObjectIdentifier{1, 2, 840, 10045, 4, 3, 2}}
	issued := due.Add(-30 * 24 * time.Hour).UTC()
	body := struct {
		Algorithm   pkix.AlgorithmIdentifier
		Issuer      asn1.RawValue
		Issued, Due time.Time
		Revoked     []pkix.RevokedCertificate `asn1:"optional"`
	}{ecdsaWithSHA256, asn1.RawValue{FullBytes: h.cert.RawSubject}, issued, due.UTC(), nil}
	for _, r := range revoked {
		body.Revoked = append(body.Revoked, pkix.RevokedCertificate{SerialNumber: r.cert.SerialNumber, RevocationTime: issued})
	}
	signed, bodyErr := asn1.Marshal(body)
	digest := sha256.Sum256(signed)
	signature, signErr := h.key.Sign(rand.Reader, digest[:], crypto.SHA256)
	list, err := asn1.Marshal(struct {
		Body      asn1.RawValue
		Algorithm pkix.AlgorithmIdentifier
		Signature asn1.BitString
	}{asn1.RawValue{FullBytes: signed}, ecdsaWithSHA256, asn1.BitString{Bytes: signature, BitLength: 8 * len(signature)}})
	return list, errors.Join(bodyErr, signErr, err)
}

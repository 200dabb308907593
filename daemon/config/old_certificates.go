package config

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
)

// minRSABits is the least with which the library signs.
const minRSABits = 1024

// asAuthority lets a root sign that says so only by its key usage, as old ones do and OpenSSL allows.
func asAuthority(c *x509.Certificate) *x509.Certificate {
	if c.BasicConstraintsValid || c.KeyUsage&x509.KeyUsageCertSign == 0 || !bytes.Equal(c.RawSubject, c.RawIssuer) {
		return c
	}
	root := *c
	root.BasicConstraintsValid, root.IsCA, root.MaxPathLen = true, true, -1
	return &root
}

// unreadableCertificate says why a certificate in a PEM file is passed over, if one is.
func unreadableCertificate(text []byte) error {
	if bytes.Contains(text, []byte("BEGIN TRUSTED CERTIFICATE")) || bytes.Contains(text, []byte("BEGIN X509 CERTIFICATE")) {
		return errors.New("a certificate in the file is in a form that only OpenSSL reads; convert it with: openssl x509 -in OLD -out NEW")
	}
	for i, der := range PEMBlocks(text, "CERTIFICATE") {
		if _, err := x509.ParseCertificate(der); err != nil {
			return fmt.Errorf("certificate %d in the file is one that Sluice cannot read (%w); issue it again with a current OpenSSL, and an RSA or P-256 key", i+1, err)
		}
	}
	return nil
}

// noCertificate is the fault of a file in which none could be read.
func noCertificate(key string, text []byte) error {
	if err := unreadableCertificate(text); err != nil {
		return &fileError{key, err}
	}
	return &fileError{key, errors.New("the file holds no certificate; " + pemAdvice)}
}

// unusableKey looks for what would make every handshake with a cert_file fail, whatever the key_file holds.
func unusableKey(text []byte) error {
	blocks := PEMBlocks(text, "CERTIFICATE")
	if len(blocks) == 0 {
		return nil
	}
	own, err := x509.ParseCertificate(blocks[0])
	if err != nil {
		return unreadableCertificate(text)
	}
	if own.PublicKeyAlgorithm == x509.UnknownPublicKeyAlgorithm || own.PublicKeyAlgorithm == x509.DSA {
		return errors.New("the certificate has a kind of key that Sluice lacks, such as RSA-PSS, DSA or Ed448; issue one with an RSA or P-256 key")
	}
	if key, ok := own.PublicKey.(*rsa.PublicKey); ok && key.N.BitLen() < minRSABits {
		return fmt.Errorf("the certificate's RSA key has %d bits, which can be broken; issue one with 2048", key.N.BitLen())
	}
	return nil
}

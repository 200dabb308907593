// Package certs makes a throwaway certificate authority with a server and a client certificate.
package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Pair names the PEM files of a certificate and its PKCS #8 key.
type Pair struct{ Cert, Key string }

// Set is an authority and what it signed. The server is localhost and 127.0.0.1.
type Set struct {
	CA             string
	Server, Client Pair
}

// New writes a fresh Set into dir.
func New(dir string) (Set, error) { return NewUntil(dir, time.Time{}) }

// NewUntil is New with a server certificate that ends at a given time, and not in a year.
func NewUntil(dir string, end time.Time) (Set, error) {
	ca, err := issue(dir, "ca", nil, x509.Certificate{IsCA: true, KeyUsage: x509.KeyUsageCertSign})
	if err != nil {
		return Set{}, err
	}
	server, err := issue(dir, "server", ca, x509.Certificate{
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		NotAfter:    end,
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	})
	if err != nil {
		return Set{}, err
	}
	client, err := ca.Device("client")
	if err != nil {
		return Set{}, err
	}
	return Set{CA: ca.files.Cert, Server: server.files, Client: client.files}, nil
}

// issue signs cert by signer, or by its own key if signer is nil.
func issue(dir, name string, signer *Holder, cert x509.Certificate) (*Holder, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	cert.Subject = pkix.Name{CommonName: name}
	cert.NotBefore = time.Now().Add(-time.Hour)
	if cert.NotAfter.IsZero() {
		cert.NotAfter = time.Now().AddDate(1, 0, 0)
	}
	cert.BasicConstraintsValid = true
	id := &Holder{cert: &cert, key: key, dir: dir, files: Pair{filepath.Join(dir, name+".crt"), filepath.Join(dir, name+".key")}}
	if signer == nil {
		signer = id
	}
	certDER, err := x509.CreateCertificate(rand.Reader, &cert, signer.cert, &key.PublicKey, signer.key)
	if err != nil {
		return nil, err
	}
	if id.cert, err = x509.ParseCertificate(certDER); err != nil {
		return nil, err
	}
	if signer != id {
		id.chain = append([][]byte{certDER}, signer.chain...)
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return id, errors.Join(
		os.WriteFile(id.files.Cert, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o644),
		os.WriteFile(id.files.Key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600),
	)
}

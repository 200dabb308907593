package uaserver

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"time"
)

// An Identity is a certificate and its key, in PEM files. Unlike those of package certs it is RSA
// and has a URI, as OPC UA demands.
type Identity struct {
	CertFile, KeyFile string
	URI               string
	Fingerprint       string // as server_fingerprint takes it

	cert *x509.Certificate
	key  *rsa.PrivateKey
}

// NewCA makes a self-signed authority in dir.
func NewCA(dir, name string) (*Identity, error) {
	return issue(dir, name, nil, &x509.Certificate{IsCA: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign})
}

// NewIdentity makes the certificate of an application on 127.0.0.1, or of a user, whose name must
// start with "user". If ca is nil, it is self-signed.
func NewIdentity(dir, name string, ca *Identity) (*Identity, error) {
	usage := x509.KeyUsageDigitalSignature | x509.KeyUsageContentCommitment | x509.KeyUsageKeyEncipherment | x509.KeyUsageDataEncipherment
	if ca == nil {
		usage |= x509.KeyUsageCertSign
	}
	return issue(dir, name, ca, &x509.Certificate{
		KeyUsage:    usage,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	})
}

func issue(dir, name string, signer *Identity, template *x509.Certificate) (*Identity, error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return nil, err
	}
	uri := &url.URL{Scheme: "urn", Opaque: "sluice:test:" + name}
	template.Subject, template.URIs = pkix.Name{CommonName: name}, []*url.URL{uri}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	template.BasicConstraintsValid = true
	id := &Identity{CertFile: filepath.Join(dir, name+".pem"), KeyFile: filepath.Join(dir, name+".key"), URI: uri.String(), cert: template, key: key}
	if signer == nil {
		signer = id
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.cert, &key.PublicKey, signer.key)
	if err != nil {
		return nil, err
	}
	id.Fingerprint = fmt.Sprintf("sha256:%x", sha256.Sum256(der))
	if id.cert, err = x509.ParseCertificate(der); err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	return id, errors.Join(err, writePEM(id.CertFile, "CERTIFICATE", der), writePEM(id.KeyFile, "PRIVATE KEY", keyDER))
}

// Revoke writes an authority's revocation list to path.
func (id *Identity) Revoke(path string, revoked ...*Identity) error {
	list := &x509.RevocationList{Number: big.NewInt(1), ThisUpdate: id.cert.NotBefore, NextUpdate: id.cert.NotAfter}
	for _, r := range revoked {
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries,
			x509.RevocationListEntry{SerialNumber: r.cert.SerialNumber, RevocationTime: list.ThisUpdate})
	}
	der, err := x509.CreateRevocationList(rand.Reader, list, id.cert, id.key)
	return errors.Join(err, writePEM(path, "X509 CRL", der))
}

func writePEM(path, kind string, der []byte) error {
	return os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
}

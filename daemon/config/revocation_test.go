package config

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"testing"
	"time"

	"github.com/sluice-mq/sluice/router/access"
)

// A root that was made with the serial number 1 shares it with the first device that it signs.
func TestARootIsNotRevokedByItsOwnList(t *testing.T) {
	t.Chdir(t.TempDir())
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	public, private, err := ed25519.GenerateKey(nil)
	check(err)
	one := big.NewInt(1)
	template := &x509.Certificate{
		SerialNumber: one, Subject: pkix.Name{CommonName: "plant"},
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(err)
	root, err := x509.ParseCertificate(der)
	check(err)
	list, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number: one, NextUpdate: time.Now().Add(time.Hour),
		RevokedCertificateEntries: []x509.RevocationListEntry{{SerialNumber: one, RevocationTime: time.Now()}},
	}, root, private)
	check(err)
	write(t, "ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	write(t, "revoked", string(list))
	issue(t, "server")

	c := mustLoad(t, `mqtt.tls = {cert_file = "server.crt", key_file = "server.key", client_ca_file = "ca.pem", crl_file = "revoked"}`)
	trust := c.Policy().Trusts["MQTT"]
	if !trust.Revoked[access.IssuedBy(access.KeyOf(root), one)] {
		t.Error("the device is not revoked")
	}
	if len(trust.RevokedAuthorities) > 0 {
		t.Error("the root is revoked, and so every device")
	}
}

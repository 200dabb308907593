package config

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"testing"
	"time"
)

// expiring gives a certificate that ends in a year, and writes the key that all such share to the file "key".
func expiring(t *testing.T, subject, issuer string, year int) string {
	t.Helper()
	private := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: subject}, NotAfter: time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC)}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, &x509.Certificate{Subject: pkix.Name{CommonName: issuer}}, private.Public(), private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(certErr, keyErr); err != nil {
		t.Fatal(err)
	}
	write(t, "key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))
}

func wantExpiries(t *testing.T, text string, want ...string) {
	t.Helper()
	var got []string
	for _, e := range mustLoad(t, text).Expiries() {
		got = append(got, fmt.Sprint(e.Key, " ", e.Subject, " ", e.At.Year(), map[bool]string{true: " replaceable"}[e.Replaceable]))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestEveryCertificateInUseHasAnExpiry(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "own", expiring(t, "own", "ca", 2001))
	write(t, "ca", expiring(t, "ca", "ca", 2002))
	const pair = "cert_file = 'own', key_file = 'key'"
	text, want := "", []string{}
	for i, table := range []string{"mqtt", "kafka", "amqp", "http"} {
		text += fmt.Sprintf("%s = {listen = ['tls://127.0.0.1:%d'], tls = {%s, client_ca_file = 'ca'}}\n", table, i+1, pair)
		want = append(want, table+".tls.cert_file own 2001", table+".tls.client_ca_file ca 2002")
	}
	text += "admin = {listen = ['tls://127.0.0.1:9'], tls = {" + pair + "}}\n"
	want = append(want, "admin.tls.cert_file own 2001")
	for _, link := range [][2]string{
		{"uplinks.c", "brokers = ['k:1']"}, {"bridges.b", "url = 'tls://b:1'"}, {"storage.mysql", "address = 'db:1', username = 'u', password = 'p'"},
	} {
		text += fmt.Sprintf("%s = {%s, tls = {%s, ca_file = 'ca'}}\n", link[0], link[1], pair)
		want = append(want, link[0]+".tls.cert_file own 2001", link[0]+".tls.ca_file ca 2002")
	}
	wantExpiries(t, text, want...)
	wantExpiries(t, "mqtt.tls = {"+pair+"}\n"+uplink+"tls = {enabled = false, ca_file = 'ca'}")
}

func TestOnlyTheChainThatAPeerNeedsHasExpiries(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "own", expiring(t, "own", "site", 2005)+expiring(t, "site", "root", 2001)+expiring(t, "site", "root", 2004)+
		expiring(t, "root", "root", 2002)+expiring(t, "unrelated", "root", 2003))
	wantExpiries(t, uplink+"tls = {cert_file = 'own', key_file = 'key'}", "uplinks.c.tls.cert_file own 2005", "uplinks.c.tls.cert_file site 2004")
}

func TestAuthoritiesThatWereRenewedOrAreInAPublicBundleHaveNoExpiry(t *testing.T) {
	t.Chdir(t.TempDir())
	bundle := expiring(t, "old", "old", 2001) + expiring(t, "plant", "plant", 2002) + expiring(t, "plant", "plant", 2030)
	write(t, "ca", bundle)
	wantExpiries(t, uplink+"tls.ca_file = 'ca'", "uplinks.c.tls.ca_file plant 2030", "uplinks.c.tls.ca_file old 2001 replaceable")
	for i := range maxOwnAuthorities {
		bundle += expiring(t, fmt.Sprint(i), "public", 2010+i)
	}
	write(t, "ca", bundle)
	wantExpiries(t, uplink+"tls.ca_file = 'ca'", "uplinks.c.tls.ca_file plant 2030")
}

package config

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"math/big"
	"net"
	"strings"
	"testing"
	"time"
)

// issue writes name.crt, self-signed for the host name, and name.key, as Notepad would save them.
func issue(t *testing.T, name string) {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{SerialNumber: big.NewInt(1), DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour)}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(certErr, keyErr); err != nil {
		t.Fatal(err)
	}
	for ext, block := range map[string]*pem.Block{".crt": {Type: "CERTIFICATE", Bytes: cert}, ".key": {Type: "PRIVATE KEY", Bytes: key}} {
		write(t, name+ext, "\uFEFF"+strings.ReplaceAll(string(pem.EncodeToMemory(block)), "\n", "\r\n"))
	}
}

// handshake dials the config's listener as its first uplink, and returns the faults of both sides.
func handshake(t *testing.T, c *Config) error {
	t.Helper()
	server := c.MQTT.TLS.Config()
	client, err := c.Uplinks[0].TLS.Config()
	if err != nil {
		t.Fatal(err)
	}
	a, b := net.Pipe()
	served := make(chan error)
	go func() {
		err := tls.Server(a, server).Handshake()
		served <- errors.Join(err, a.Close())
	}()
	err = tls.Client(b, client).Handshake()
	_, _ = io.Copy(io.Discard, b) // a pipe has no buffer, so the server's alert needs a reader
	return errors.Join(err, <-served)
}

func TestTLSConfigsAuthenticateBothSides(t *testing.T) {
	t.Chdir(t.TempDir())
	issue(t, "server")
	issue(t, "client")
	const base = `mqtt.listen = ["tls://127.0.0.1:8883"]
		mqtt.tls = {cert_file = "server.crt", key_file = "server.key", client_ca_file = "client.crt"}
		` + uplink + `[uplinks.c.tls]
		ca_file = "server.crt"
		server_name = "server"
		`
	mutual := mustLoad(t, base+"cert_file = 'client.crt'\nkey_file = 'client.key'")
	if err := handshake(t, mutual); err != nil {
		t.Error(err)
	}
	if handshake(t, mustLoad(t, base)) == nil {
		t.Error("a client with no certificate got in")
	}
	before := mutual.MQTT.TLS.Config()
	issue(t, "server")
	if after := mustLoad(t, base).MQTT.TLS.Config(); after.Certificates[0].Leaf.Equal(before.Certificates[0].Leaf) {
		t.Error("the replaced certificate was not read")
	}
}

func TestUplinkTLSIsOnWhenItsTableIsThere(t *testing.T) {
	t.Chdir(t.TempDir())
	for table, want := range map[string]bool{"": false, "[uplinks.c.tls]": true, "tls = {enabled = false, ca_file = 'gone'}": false} {
		cfg, err := mustLoad(t, uplink+table).Uplinks[0].TLS.Config()
		if err != nil || (cfg != nil) != want {
			t.Errorf("%q: %v, %v", table, cfg, err)
		}
	}
}

func TestBadCertificateFilesAreExplained(t *testing.T) {
	t.Chdir(t.TempDir())
	issue(t, "a")
	issue(t, "b")
	write(t, "locked.key", "-----BEGIN ENCRYPTED PRIVATE KEY-----\n")
	refusals(t, map[string]string{
		"[mqtt.tls]\ncert_file = 'gone'\nkey_file = 'a.key'":       `2: mqtt.tls.cert_file: "gone": no such file`,
		"[mqtt.tls]\ncert_file = 'a.key'\nkey_file = 'a.key'":      "2: mqtt.tls.cert_file: …no certificate",
		"[mqtt.tls]\ncert_file = 'a.crt'\nkey_file = 'a.crt'":      "3: mqtt.tls.key_file: …no private key",
		"[mqtt.tls]\ncert_file = 'a.crt'\nkey_file = 'b.key'":      "3: mqtt.tls.key_file: …does not match",
		"[mqtt.tls]\ncert_file = 'a.crt'\nkey_file = 'locked.key'": "3: mqtt.tls.key_file: …passphrase",
		"[mqtt.tls]\ncert_file = 'a.crt'":                          "1: mqtt.tls.key_file: missing",
		uplink + "tls.ca_file = '.'":                               "3: uplinks.c.tls.ca_file: …is a directory",
	})
}

package config

import (
	"crypto/tls"
	"slices"
	"strings"
	"testing"
)

func TestCiphersGoByOpenSSLsNamesAndByIANAs(t *testing.T) {
	for name, want := range map[string]uint16{
		"AES128-SHA":                      tls.TLS_RSA_WITH_AES_128_CBC_SHA,
		"aes256-gcm-sha384":               tls.TLS_RSA_WITH_AES_256_GCM_SHA384,
		"DES-CBC3-SHA":                    tls.TLS_RSA_WITH_3DES_EDE_CBC_SHA,
		"ECDHE-RSA-DES-CBC3-SHA":          tls.TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA,
		"ECDHE-ECDSA-RC4-SHA":             tls.TLS_ECDHE_ECDSA_WITH_RC4_128_SHA,
		"ECDHE-ECDSA-AES128-SHA256":       tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256,
		"ECDHE-RSA-CHACHA20-POLY1305":     tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
		"TLS_RSA_WITH_AES_128_CBC_SHA256": tls.TLS_RSA_WITH_AES_128_CBC_SHA256,
	} {
		if got := findSuite(name); got == nil || got.ID != want {
			t.Errorf("%s is %v, want %s", name, got, tls.CipherSuiteName(want))
		}
	}
	for _, name := range []string{"", "HIGH", "DHE-RSA-AES128-SHA", "TLS_AES_128_GCM_SHA256"} {
		if HasCipher(name) {
			t.Errorf("%q is taken for a cipher", name)
		}
	}
}

func TestOldCiphersAreOffUnlessAskedFor(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "own", expiring(t, "own", "ca", 2100))
	const listener = "[mqtt]\nlisten = ['tls://127.0.0.1:8883']\n[mqtt.tls]\ncert_file = 'own'\nkey_file = 'key'\n"
	if c := mustLoad(t, listener).MQTT.TLS.Config(); c.MinVersion != tls.VersionTLS12 || c.CipherSuites != nil {
		t.Errorf("by default it has version %x and the ciphers %x", c.MinVersion, c.CipherSuites)
	}
	legacy := mustLoad(t, listener+"legacy_ciphers = true").MQTT.TLS.Config().CipherSuites
	for suite, want := range map[uint16]bool{
		tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256: true, tls.TLS_RSA_WITH_AES_128_CBC_SHA: true,
		tls.TLS_RSA_WITH_3DES_EDE_CBC_SHA: false, tls.TLS_RSA_WITH_RC4_128_SHA: false,
	} {
		if slices.Contains(legacy, suite) != want {
			t.Errorf("legacy_ciphers has %s: %t", tls.CipherSuiteName(suite), !want)
		}
	}
	c := mustLoad(t, listener+"legacy_ciphers = true\nciphers = ['DES-CBC3-SHA']")
	if got := c.MQTT.TLS.Config().CipherSuites; !slices.Equal(got, []uint16{tls.TLS_RSA_WITH_3DES_EDE_CBC_SHA}) {
		t.Errorf("ciphers gives %x", got)
	}
	if !strings.Contains(strings.Join(c.Warnings(), "\n"), "none of these suits the kind of key") {
		t.Errorf("the warnings are %q", c.Warnings())
	}
	for line, want := range map[string]string{
		"ciphers = []":                         "the list is empty",
		"ciphers = ['AES128-SHA:AES256-SHA']":  "list each by itself",
		"ciphers = ['DHE-RSA-AES128-SHA']":     "no such cipher in Sluice; use any of ECDHE-",
		"ciphers = ['TLS_AES_128_GCM_SHA256']": "always on",
		"min_version = 1.1":                    "quotes",
		"min_version = 'tlsv1.1'":              "1.0",
	} {
		if _, err := load(t, listener+line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

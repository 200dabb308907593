package config

import (
	"crypto/tls"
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

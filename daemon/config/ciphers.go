package config

import (
	"crypto/rsa"
	"crypto/tls"
	"errors"
	"slices"
	"strings"
)

var tlsVersions = map[string]uint16{"1.0": tls.VersionTLS10, "1.1": tls.VersionTLS11, "1.2": tls.VersionTLS12, "1.3": tls.VersionTLS13}

// A Cipher is a suite of TLS 1.2 or earlier, by OpenSSL's name.
type Cipher string

func (c *Cipher) parse(text string) error {
	suite := findSuite(text)
	switch {
	case suite != nil:
		*c = Cipher(openSSLName(suite))
		return nil
	case strings.HasPrefix(text, "TLS_") && !strings.Contains(text, "_WITH_"):
		return errors.New("the ciphers of TLS 1.3 are always on; remove it")
	case strings.ContainsAny(text, ":, !+@"):
		return errors.New(`not the name of one cipher; list each by itself, as in ["ECDHE-RSA-AES128-GCM-SHA256", "AES128-SHA"]`)
	}
	var names []string
	for _, s := range allSuites() {
		names = append(names, openSSLName(s))
	}
	return errors.New("there is no such cipher in Sluice; use any of " + strings.Join(names, ", "))
}

// HasCipher reports whether the key ciphers takes a name.
func HasCipher(name string) bool { return findSuite(name) != nil }

// OpenSSLDefaultCiphers names those of legacy_ciphers, which OpenSSL, and so Mosquitto, accepts by default.
func OpenSSLDefaultCiphers() (names []string) {
	for _, s := range allSuites() {
		if !isBroken(s) {
			names = append(names, openSSLName(s))
		}
	}
	return names
}

// isBroken reports whether a suite is allowed only by its name.
func isBroken(s *tls.CipherSuite) bool {
	return strings.Contains(s.Name, "_RC4_") || strings.Contains(s.Name, "_3DES_")
}

// allSuites leaves out those of TLS 1.3, which the library lets nobody choose.
func allSuites() []*tls.CipherSuite {
	return slices.DeleteFunc(append(tls.CipherSuites(), tls.InsecureCipherSuites()...), func(s *tls.CipherSuite) bool {
		return slices.Contains(s.SupportedVersions, tls.VersionTLS13)
	})
}

// findSuite takes IANA's name or OpenSSL's.
func findSuite(name string) *tls.CipherSuite {
	for _, s := range allSuites() {
		if strings.EqualFold(name, s.Name) || strings.EqualFold(name, openSSLName(s)) {
			return s
		}
	}
	return nil
}

var openSSLSpelling = strings.NewReplacer(
	"TLS_RSA_WITH_", "", "TLS_", "", "WITH_", "", "3DES_EDE_CBC", "DES-CBC3", "AES_", "AES", "CBC_", "", "RC4_128", "RC4", "POLY1305_SHA256", "POLY1305", "_", "-",
)

func openSSLName(s *tls.CipherSuite) string { return openSSLSpelling.Replace(s.Name) }

// cipherSuites is nil for the library's own choice, in which every suite has forward secrecy.
// The library picks the best that a client offers, in whatever order they are listed.
func cipherSuites(only []Cipher, legacy bool) (ids []uint16) {
	for _, s := range allSuites() {
		if slices.Contains(only, Cipher(openSSLName(s))) || legacy && len(only) == 0 && !isBroken(s) {
			ids = append(ids, s.ID)
		}
	}
	return ids
}

// checkCiphers follows use. It refuses a list that would mean the opposite of what it says, and warns of one that serves nobody.
func (t *ListenerTLS) checkCiphers(at place) {
	if at.isSet() && len(t.Ciphers) == 0 {
		at.fail(`the list is empty; remove it, or set min_version = "1.3" to allow only that version's ciphers`)
	}
	if t.config == nil || len(t.config.CipherSuites) == 0 || t.MinVersion == "1.3" {
		return
	}
	_, hasRSA := t.config.Certificates[0].PrivateKey.(*rsa.PrivateKey)
	if !slices.ContainsFunc(t.config.CipherSuites, func(id uint16) bool { return strings.Contains(tls.CipherSuiteName(id), "_RSA_") == hasRSA }) {
		at.warn("none of these suits the kind of key in cert_file, so only clients with TLS 1.3 can connect; a cipher with ECDSA in its name needs an ECDSA key, and any other an RSA key")
	}
}

package config

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"testing"
	"time"
)

func TestWhichHostsACommonNameStandsFor(t *testing.T) {
	for _, c := range []struct {
		name, host string
		want       bool
	}{
		{"hq.example", "HQ.example", true}, {"hq", "hq", true}, {"*.plant.example", "hq.plant.example", true}, {"::1", "0::1", true},
		{"hq.example", "other.example", false}, {"*.plant.example", "a.hq.plant.example", false}, {"*.example", "hq.example", false},
		{"*", "hq", false}, {"*.0.0.1", "127.0.0.1", false}, {"", "", false}, {"hq.example", "", false},
	} {
		if got := commonNameIs(&x509.Certificate{Subject: pkix.Name{CommonName: c.name}}, c.host); got != c.want {
			t.Errorf("%q for the host %q: got %t", c.name, c.host, got)
		}
	}
}

func TestAPinnedCertificateEndsOnItsDate(t *testing.T) {
	old := &x509.Certificate{Raw: []byte("old"), NotAfter: time.Now().Add(-time.Hour)}
	renewed := &x509.Certificate{Raw: []byte("renewed"), NotAfter: time.Now().Add(time.Hour)}
	pins := []*x509.Certificate{old, renewed}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](verifyPinned(old, pins)); !ok || invalid.Reason != x509.Expired {
		t.Error("an expired certificate was not refused as one")
	}
	if err := verifyPinned(renewed, pins); err != nil {
		t.Error(err)
	}
}
